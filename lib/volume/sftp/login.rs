//! Opens an SSH session. No credential is sent before the host key has been verified.

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use ssh2::{ErrorCode, KeyboardInteractivePrompt, MethodType, Prompt, Session};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Secret};

use super::errors::session_error;
use super::known_hosts::{KnownKeys, fingerprint, host_name, parse_fingerprint};
use super::settings::SshKeys;
use crate::remote::server::ServerAddress;

/// Each type of host key, with the signatures that it can make.
const KEY_TYPES: [(&str, &str); 5] = [
    ("ssh-ed25519", "ssh-ed25519"),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"),
    ("ssh-rsa", "rsa-sha2-512,rsa-sha2-256,ssh-rsa"),
    ("ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"),
    ("ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"),
];

/// libssh2's code for a server with which no algorithm is shared.
const NO_COMMON_ALGORITHM: ErrorCode = ErrorCode::Session(-5);

pub struct SftpLogin {
    key_file: Option<PathBuf>,
    passphrase: Option<Secret>,
    known_hosts: Vec<PathBuf>,
    pins: Vec<String>,
    /// Which of `KEY_TYPES` last matched a pin. A fingerprint does not tell its key's type.
    pinned_type: AtomicUsize,
    pub second_channel: Arc<SecondChannel>,
}

/// When the server last refused a second channel. Some hang up on it, which looks like any lost link, so it is asked
/// again after a while.
#[derive(Default)]
pub struct SecondChannel(Mutex<Option<Instant>>);

impl SecondChannel {
    pub fn avoid(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    pub fn is_avoided(&self) -> bool {
        self.0.lock().is_some_and(|failed| failed.elapsed() < Duration::from_secs(3600))
    }

    pub fn has_just_failed(&self) -> bool {
        self.0.lock().is_some_and(|failed| failed.elapsed() < Duration::from_secs(5))
    }
}

impl SftpLogin {
    pub fn new(keys: &SshKeys, server: &ServerAddress, context: &Context) -> Result<Self> {
        if server.user.is_empty() {
            return Err(Error::setting("url", "`url` names no user").with_help("write it as sftp://user@host/folder"));
        }
        if keys.key_passphrase.is_some() && keys.key_file.is_none() {
            return Err(Error::setting("key_passphrase", "`key_passphrase` needs a `key_file`"));
        }
        if keys.host_key.is_some() && keys.known_hosts.is_some() {
            return Err(Error::setting("host_key", "set either `host_key` or `known_hosts`, not both"));
        }
        let pins = keys.host_key.iter().flat_map(|pins| &pins.0).map(|pin| parse_fingerprint(pin));
        let pins = pins.collect::<Option<_>>().ok_or_else(|| {
            Error::setting("host_key", "`host_key` is not a SHA256:… fingerprint").with_help(
                "`ssh-keygen -lf KEY.pub` prints it, and so does `tidepoll check --connect` without `host_key`",
            )
        })?;
        let known_hosts = match &keys.known_hosts {
            Some(file) => vec![context.path(file)],
            None => vec![context.path("~/.ssh/known_hosts"), "/etc/ssh/ssh_known_hosts".into()],
        };
        let (key_file, passphrase) =
            (keys.key_file.as_ref().map(|file| context.path(file)), keys.key_passphrase.clone());
        Ok(Self {
            key_file,
            passphrase,
            known_hosts,
            pins,
            pinned_type: AtomicUsize::new(0),
            second_channel: Arc::default(),
        })
    }

    pub fn connect(&self, server: &ServerAddress) -> Result<(Session, TcpStream)> {
        let (session, socket) = if self.pins.is_empty() { self.meet_known(server) } else { self.meet_pinned(server) }?;
        self.authenticate(&session, server)?;
        Ok((session, socket))
    }

    fn meet_known(&self, server: &ServerAddress) -> Result<(Session, TcpStream)> {
        let host = host_name(&server.host, server.port);
        let known = KnownKeys::load(&self.known_hosts, &host)?;
        // A server has several keys, and must be asked for one that is on file.
        let mut types = KEY_TYPES;
        types.sort_by_key(|(name, _)| !known.has_type(name));
        let (session, socket) = handshake(server, &types)?;
        known.verify(host_key(&session), &host, &self.known_hosts[0].to_string_lossy())?;
        Ok((session, socket))
    }

    fn meet_pinned(&self, server: &ServerAddress) -> Result<(Session, TcpStream)> {
        let (first, mut shown) = (self.pinned_type.load(Ordering::Relaxed), Vec::new());
        for index in (first..KEY_TYPES.len()).chain(0..first) {
            let mut types = KEY_TYPES;
            types.rotate_left(index);
            let (session, socket) = handshake(server, &types)?;
            let print = fingerprint(host_key(&session));
            if self.pins.contains(&print) {
                self.pinned_type.store(index, Ordering::Relaxed);
                return Ok((session, socket));
            }
            if !shown.contains(&print) {
                shown.push(print);
            }
        }
        Err(Error::needs_person(format!(
            "the server's host key is not that of `host_key`: it shows {}",
            shown.join(", ")
        ))
        .with_help("this may mean an impostor; change `host_key` only if the server's owner confirms the new key"))
    }

    /// Offers every credential that the job has, since a server may want both a key and a password.
    fn authenticate(&self, session: &Session, server: &ServerAddress) -> Result<()> {
        let user = &server.user;
        let methods = || session.auth_methods(user).map(str::to_owned).map_err(session_error);
        let (mut offered, mut causes) = (methods(), Vec::new());
        if session.authenticated() {
            return Ok(());
        }
        offered.as_ref().map_err(Error::clone)?;
        let by_key = match (&self.key_file, &server.password) {
            (Some(file), _) => {
                std::fs::File::open(file).map_err(|error| {
                    Error::needs_person(format!("cannot read the `key_file` {}: {error}", file.display()))
                })?;
                let passphrase = self.passphrase.as_ref().map_or("", Secret::expose);
                session
                    .userauth_pubkey_file(user, None, file, Some(passphrase))
                    .map_err(|error| format!("key_file: {}", error.message()))
            }
            (None, None) => ask_agent(session, user).map_err(|cause| format!("ssh-agent: {cause}")),
            (None, Some(_)) => Ok(()),
        };
        if let Err(cause) = by_key {
            causes.push(cause);
            offered = methods();
        }
        let offered = offered?;
        for method in ["password", "keyboard-interactive"] {
            let Some(password) = &server.password else { break };
            if !session.authenticated() && offered.split(',').any(|offered| offered == method) {
                let outcome = match method {
                    "password" => session.userauth_password(user, password.expose()),
                    _ => session.userauth_keyboard_interactive(user, &mut PasswordPrompt(password)),
                };
                if let Err(error) = outcome {
                    causes.push(format!("{method}: {}", error.message()));
                    // libssh2 reports a link that breaks here as a refusal. A server that still answers meant it.
                    methods().map_err(|error| error.at(causes.join("; ")))?;
                }
            }
        }
        causes.push(format!("the server takes {offered}"));
        session.authenticated().then_some(()).ok_or_else(|| {
            Error::needs_person(format!("the login was refused ({})", causes.join("; ")))
                .with_help("check the user in `url`, and `password`, or `key_file` and `key_passphrase`")
        })
    }
}

fn handshake(server: &ServerAddress, key_types: &[(&str, &str)]) -> Result<(Session, TcpStream)> {
    let socket = server.dial()?;
    let mut session = Session::new().map_err(session_error)?;
    session.set_timeout(u32::try_from(server.timeout.as_millis()).unwrap_or(u32::MAX).max(1));
    session.set_tcp_stream(socket.try_clone()?);
    let signatures: Vec<&str> = key_types.iter().map(|(_, signatures)| *signatures).collect();
    session.method_pref(MethodType::HostKey, &signatures.join(",")).map_err(session_error)?;
    // libssh2's first cipher, ChaCha20, is also its fastest: it hands AES to OpenSSL 16 bytes at a time.
    session.handshake().map_err(|error| match error.code() {
        NO_COMMON_ALGORITHM => {
            session_error(error).with_help("if this lasts, the server may offer only outdated algorithms")
        }
        _ => session_error(error),
    })?;
    Ok((session, socket))
}

fn host_key(session: &Session) -> &[u8] {
    session.host_key().map_or(&[], |(key, _)| key)
}

/// Tries each of the agent's keys, where `Session::userauth_agent` tries only the first.
fn ask_agent(session: &Session, user: &str) -> Result<(), String> {
    let cause = |error: ssh2::Error| error.message().to_owned();
    let mut agent = session.agent().map_err(cause)?;
    agent.connect().and_then(|()| agent.list_identities()).map_err(cause)?;
    let keys = agent.identities().map_err(cause)?;
    let accepted = keys.iter().any(|key| agent.userauth(user, key).is_ok());
    accepted.then_some(()).ok_or_else(|| format!("none of its {} keys was accepted", keys.len()))
}

struct PasswordPrompt<'a>(&'a Secret);

impl KeyboardInteractivePrompt for PasswordPrompt<'_> {
    /// What the server would show on a screen is not a request for the password.
    fn prompt(&mut self, _user: &str, _instructions: &str, prompts: &[Prompt<'_>]) -> Vec<String> {
        prompts.iter().map(|prompt| if prompt.echo { "" } else { self.0.expose() }.to_owned()).collect()
    }
}
