//! An FTP control connection: logs in, sends commands, and opens data connections.
//!
//! Data connections go only to the address of the control connection, whatever the server names.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustls::AlertDescription::{BadCertificate, CertificateRequired, UnknownCA};
use suppaftp::types::{FileType, Response};
use suppaftp::{
    DataStream, Encoding, FtpError, ImplFtpStream, Mode, RustlsConnector, RustlsFtpStream, Status, TlsConnector,
    TlsStream,
};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Secret;
use tidepoll_net::tls::TlsFiles;

use super::settings::TlsStart;
use super::tickets::Tickets;
use crate::remote::link::{LinkError, LinkResult, answered};
use crate::remote::server::{ServerAddress, dial, link_error};

/// Servers forget a session after some time, often half an hour or two.
const SESSION_LIFE: Duration = Duration::from_secs(20 * 60);

pub type Data = suppaftp::TransferStream<<RustlsConnector as TlsConnector>::Stream>;

type Configure = fn(&TlsFiles) -> Result<rustls::ClientConfig>;

pub struct FtpLogin {
    pub tls: Option<TlsStart>,
    pub certificates: TlsFiles,
    /// Whether a connection has run out of TLS 1.3 tickets. A TLS 1.2 session can be resumed at will.
    pub lacks_tickets: AtomicBool,
}

pub struct ControlConnection {
    stream: RustlsFtpStream,
    /// Whether the server has `EPSV`, once that is known.
    extended: Option<bool>,
    /// Under TLS: the session, and when it began.
    session: Option<(Arc<Tickets>, Instant)>,
}

pub struct FtpReply {
    pub code: u16,
    /// The whole reply, with its codes.
    pub text: String,
}

impl ControlConnection {
    pub fn connect(server: &ServerAddress, login: &FtpLogin) -> Result<(Self, TcpStream)> {
        if login.lacks_tickets.load(Ordering::Relaxed)
            && let Ok(connected) = Self::connect_with(server, login, TlsFiles::tls12_config)
        {
            return Ok(connected);
        }
        Self::connect_with(server, login, TlsFiles::config)
    }

    fn connect_with(server: &ServerAddress, login: &FtpLogin, configure: Configure) -> Result<(Self, TcpStream)> {
        let (socket, tickets) = (server.dial()?, Arc::default());
        let stream = log_in(socket.try_clone()?, server, login, configure, &tickets).map_err(|fault| match fault {
            LinkError::Refused(error) if error.class() == Class::NeedsPerson => error.with_help(
                "check the user in `url` and the `password`; use ftps:// if the server wants TLS, and ftp:// if it has none",
            ),
            fault => fault.into_error(),
        })?;
        Ok((Self { stream, extended: None, session: login.tls.map(|_| (tickets, Instant::now())) }, socket))
    }

    /// Whether a data connection could no longer count on resuming the session.
    pub fn is_spent(&self, login: &FtpLogin) -> bool {
        let Some((tickets, began)) = &self.session else { return false };
        login.lacks_tickets.fetch_or(tickets.have_run_out(), Ordering::Relaxed);
        tickets.have_run_out() || began.elapsed() > SESSION_LIFE
    }

    /// Any answer but one that ends the connection.
    pub fn ask(&mut self, verb: &str, path: &[u8]) -> LinkResult<FtpReply> {
        match self.stream.custom_command(command(verb, path), &[]) {
            Ok(response) => Ok(FtpReply::new(&response)),
            Err(FtpError::UnexpectedResponse(response)) if response.status != Status::NotAvailable => {
                Ok(FtpReply::new(&response))
            }
            Err(error) => Err(fault(error)),
        }
    }

    /// Fails unless the server agrees.
    pub fn order(&mut self, verb: &str, path: &[u8]) -> LinkResult<FtpReply> {
        let answer = self.ask(verb, path)?;
        if (200..400).contains(&answer.code) { Ok(answer) } else { Err(answer.refusal()) }
    }

    pub fn open_data(&mut self, verb: &str, path: &[u8], offset: u64) -> LinkResult<Data> {
        self.ask_for_data(verb, path, offset)?.map_err(|reply| reply.refusal())
    }

    /// Gives the reply if it opens no transfer.
    pub fn ask_for_data(&mut self, verb: &str, path: &[u8], offset: u64) -> LinkResult<Result<Data, FtpReply>> {
        let extended = match self.extended {
            Some(known) => known,
            None => self.ask("EPSV", b"")?.code == 229,
        };
        self.extended = Some(extended);
        self.stream.set_mode(if extended { Mode::ExtendedPassive } else { Mode::Passive });
        self.stream.resume_transfer(usize::try_from(offset).map_err(Error::outage)?).map_err(fault)?;
        let opened = self.stream.custom_data_command(command(verb, path), &[Status::AboutToSend, Status::AlreadyOpen]);
        match opened {
            Ok((_, data)) => Ok(Ok(data)),
            Err(FtpError::UnexpectedResponse(response)) if response.status != Status::NotAvailable => {
                Ok(Err(FtpReply::new(&response)))
            }
            Err(error) => Err(fault(error)),
        }
    }

    /// Ends a download that has been read to its end, and gives the server's final reply.
    ///
    /// suppaftp drops that reply's words if its code means success. So a `NOOP` is sent first: the final reply is read
    /// in the place of its answer, and `finish` reads the answer.
    pub fn final_reply(&mut self, mut data: Data) -> LinkResult<FtpReply> {
        // A server may hold its reply back until this side has closed. One that has closed already makes these fail.
        if let DataStream::Ssl(tls) = data.get_mut() {
            tls.mut_ref().conn.send_close_notify();
            let _ = tls.mut_ref().flush();
        }
        let _ = data.get_ref().get_ref().shutdown(Shutdown::Write);
        let first = self.ask("NOOP", b"")?;
        // A server that works on both at once may answer the `NOOP` first.
        let is_out_of_order = matches!(first.code, 200 | 500 | 502);
        match data.finish() {
            Ok(()) if is_out_of_order => Ok(FtpReply { code: 226, text: String::new() }),
            Ok(()) => Ok(first),
            Err(FtpError::UnexpectedResponse(second)) => {
                Ok(if is_out_of_order { FtpReply::new(&second) } else { first })
            }
            Err(error) => Err(fault(error)),
        }
    }
}

fn log_in(
    socket: TcpStream,
    server: &ServerAddress,
    login: &FtpLogin,
    configure: Configure,
    tickets: &Arc<Tickets>,
) -> LinkResult<RustlsFtpStream> {
    let (peer, timeout) = (socket.peer_addr().map_err(link_error)?, server.timeout);
    let tls = || -> Result<RustlsConnector> {
        let mut config = configure(&login.certificates).map_err(|error| error.with_class(Class::NeedsPerson))?;
        config.resumption = rustls::client::Resumption::store(Arc::clone(tickets) as _);
        Ok(Arc::new(config).into())
    };
    let stream = match login.tls {
        None => ImplFtpStream::connect_with_stream(socket),
        Some(TlsStart::Explicit) => {
            ImplFtpStream::connect_with_stream(socket).map_err(fault)?.into_secure(tls()?, &server.host)
        }
        Some(TlsStart::Implicit) => ImplFtpStream::connect_secure_implicit_with_stream(socket, tls()?, &server.host),
    };
    let mut stream = stream.map_err(fault)?.passive_stream_builder(move |named: SocketAddr| {
        let mut address = peer;
        address.set_port(named.port());
        dial(address, timeout).map_err(FtpError::ConnectionError)
    });
    let password = server.password.clone().unwrap_or_else(|| Secret::new("anonymous@"));
    stream.set_encoding(Bytewise { password });
    let user = if server.user.is_empty() { "anonymous" } else { &server.user };
    stream.login(widen(user.as_bytes()), PASSWORD.into()).map_err(fault)?;
    if login.tls == Some(TlsStart::Implicit) {
        for protection in ["PBSZ 0", "PROT P"] {
            // Some servers protect the data anyway, and refuse to be told.
            answered(stream.custom_command(protection, &[Status::CommandOk]).map_err(fault)).map(drop)?;
        }
    }
    stream.transfer_type(FileType::Binary).map_err(fault)?;
    Ok(stream)
}

impl FtpReply {
    fn new(response: &Response) -> Self {
        let text = widen(response.body.trim_ascii_end());
        let code = text.lines().last().and_then(|last| last.get(..3)?.parse().ok()).unwrap_or(0);
        Self { code, text }
    }

    /// What follows the code on the last line.
    pub fn value(&self) -> &str {
        self.text.lines().last().and_then(|last| last.get(4..)).unwrap_or("")
    }

    pub fn says_any(&self, phrases: &[&str]) -> bool {
        let words = self.text.to_lowercase();
        phrases.iter().any(|phrase| words.contains(phrase))
    }

    /// Whether the file may be missing. FTP has one code for that, a forbidden file and one in use.
    pub fn is_missing(&self) -> bool {
        let words = self.value().to_lowercase();
        // The path that some servers repeat before the colon could hold any word.
        let words = words.rsplit(": ").next().unwrap_or("");
        self.code == 550
            && !["denied", "not allowed", "not permitted", "forbidden"].iter().any(|word| words.contains(word))
    }

    pub fn refusal(&self) -> LinkError {
        let text = String::from_utf8_lossy(&narrow(&self.text)).replace(char::is_control, " ");
        let message = format!("the server says: {}", &text[..text.floor_char_boundary(300)]);
        match self.code {
            // A busy file, a local error, a full disk.
            450..=452 | 552 => LinkError::Refused(Error::outage(message)),
            500.. => {
                LinkError::Refused(Error::needs_person(message).with_help("check this user's rights on the server"))
            }
            _ => LinkError::Broken(Error::outage(message)),
        }
    }
}

pub fn fault(error: FtpError) -> LinkError {
    match error {
        FtpError::UnexpectedResponse(response) => FtpReply::new(&response).refusal(),
        FtpError::ConnectionError(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                LinkError::Broken(Error::needs_person(error).with_help(
                    "give the server's authority as `ca_file`, and use a host name that its certificate holds",
                ))
            }
            Some(rustls::Error::AlertReceived(CertificateRequired | BadCertificate | UnknownCA)) => LinkError::Broken(
                Error::needs_person(error)
                    .with_help("the server wants a certificate that it trusts in `client_cert` and `client_key`"),
            ),
            _ => LinkError::Broken(link_error(error)),
        },
        other => LinkError::Broken(Error::outage(other)),
    }
}

/// Many servers end TLS without a goodbye. The final reply and the size tell whether all has come.
pub fn read_data(data: &mut Data, buffer: &mut [u8]) -> io::Result<usize> {
    data.read(buffer).or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(0) } else { Err(error) })
}

pub struct DataReader(pub Data);

impl Read for DataReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read_data(&mut self.0, buffer)
    }
}

/// Whether a command can hold this path.
pub fn can_name(path: &[u8]) -> bool {
    !path.iter().any(|byte| b"\r\n\0".contains(byte))
}

fn command(verb: &str, path: &[u8]) -> String {
    if path.is_empty() { verb.to_owned() } else { format!("{verb} {}", widen(path)) }
}

/// suppaftp takes text, and names are bytes, so each byte travels as the character of that number.
fn widen(bytes: &[u8]) -> String {
    bytes.iter().map(|&byte| char::from(byte)).collect()
}

pub fn narrow(text: &str) -> Vec<u8> {
    text.chars().map(|char| char as u8).collect()
}

/// Stands for the password until a command is encoded, because suppaftp logs each command before that.
const PASSWORD: &str = "•••";

struct Bytewise {
    password: Secret,
}

impl fmt::Debug for Bytewise {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Bytewise")
    }
}

impl Encoding for Bytewise {
    fn decode(&self, bytes: &[u8]) -> String {
        widen(bytes)
    }

    fn encode(&self, text: &str) -> io::Result<Vec<u8>> {
        Ok(text.split(PASSWORD).map(narrow).collect::<Vec<_>>().join(self.password.expose().as_bytes()))
    }
}
