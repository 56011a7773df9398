//! Dovecot with one user, whose mail is a Maildir. It has STARTTLS on its main port, and TLS on another.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use super::util::{free_port, is_root, program, random_password, run, user_name, wait_until};
use super::{Certificate, Server};

pub struct Dovecot {
    /// Of the INBOX, without TLS from the start.
    pub url: String,
    pub tls_url: String,
    /// XOAUTH2 takes it as the token.
    pub password: String,
    pub ca_file: PathBuf,
    pub server: Server,
}

/// What the server has sent, in all sessions.
#[derive(Clone, Copy, Debug)]
pub struct Served {
    pub bytes: u64,
    pub headers: u64,
    pub bodies: u64,
}

impl Dovecot {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// With more lines for the server's configuration, such as `imap_capability` or `ssl = no`.
    pub fn start_with(settings: &str) -> Self {
        let (password, tls_port) = (random_password().replace([':', '@'], ""), free_port());
        // Dovecot serves no mail as root.
        let user = if is_root() { "nobody".to_owned() } else { user_name() };
        let group = run(Command::new("id").args(["-gn", &user]));
        let own_users =
            format!("default_login_user = {user}\ndefault_internal_user = {user}\ndefault_internal_group = {group}");
        let own_users = if is_root() { "" } else { &own_users };
        let server = Server::launch(|dir, port| {
            Certificate::create(dir);
            fs::create_dir(dir.join("home")).unwrap();
            run(Command::new("chown").arg(&user).arg(dir.join("home")));
            fs::write(dir.join("users"), format!("user@example.com:{{PLAIN}}{password}\n")).unwrap();
            let at = dir.display();
            let config = format!(
                "{own_users}\nprotocols = imap\nlisten = 127.0.0.1\nbase_dir = {at}/run\nstate_dir = {at}/state\n\
                 log_path = /dev/stderr\nssl_cert = <{at}/server.pem\nssl_key = <{at}/server.key\n\
                 mail_location = maildir:~/Maildir\nmail_fsync = never\nfirst_valid_uid = 1\n\
                 auth_mechanisms = plain xoauth2\nauth_failure_delay = 0\n\
                 imap_logout_format = served %o %{{fetch_hdr_count}} %{{fetch_body_count}}\n\
                 passdb {{\n driver = passwd-file\n args = {at}/users\n}}\n\
                 userdb {{\n driver = static\n args = uid={user} gid={group} home={at}/home\n}}\n\
                 service anvil {{\n chroot =\n unix_listener anvil-auth-penalty {{\n mode = 0\n }}\n}}\n\
                 service imap-login {{\n chroot =\n inet_listener imap {{\n port = {port}\n }}\n\
                 inet_listener imaps {{\n port = {tls_port}\n }}\n}}\n{settings}\n"
            );
            fs::write(dir.join("dovecot.conf"), config).unwrap();
            let mut dovecot = Command::new(program("dovecot"));
            dovecot.arg("-F").arg("-c").arg(dir.join("dovecot.conf"));
            dovecot
        });
        Self {
            url: format!("imap://user@example.com@127.0.0.1:{}/INBOX", server.port),
            tls_url: format!("imaps://user@example.com@127.0.0.1:{tls_port}/INBOX"),
            password,
            ca_file: Certificate::within(&server.dir).ca_file,
            server,
        }
    }

    /// A source's keys, with STARTTLS.
    pub fn keys(&self) -> String {
        format!("type = 'mail'\nurl = {:?}\npassword = {:?}\nca_file = {:?}\n", self.url, self.password, self.ca_file)
    }

    /// Runs these commands in one session, and gives the untagged lines that answer the last. Each must succeed.
    #[track_caller]
    pub fn ask(&self, commands: &[impl AsRef<[u8]>]) -> Vec<String> {
        let mut socket = TcpStream::connect(("127.0.0.1", self.server.port)).unwrap();
        let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
        let (login, mut answer) = (format!("LOGIN user@example.com \"{}\"", self.password), Vec::new());
        for command in [login.as_bytes()].into_iter().chain(commands.iter().map(AsRef::as_ref)) {
            socket.write_all(&[b"a ", command, b"\r\n"].concat()).unwrap();
            answer.clear();
            let verdict = lines.by_ref().inspect(|line| answer.push(line.clone())).find(|line| line.starts_with("a "));
            assert!(verdict.is_some_and(|line| line.starts_with("a OK")), "{answer:?}");
            answer.pop();
        }
        answer
    }

    pub fn append(&self, message: impl AsRef<[u8]>) {
        let message = message.as_ref();
        self.ask(&[[format!("APPEND INBOX {{{}+}}\r\n", message.len()).as_bytes(), message].concat()]);
    }

    /// Delivers many at once, as files.
    pub fn deliver(&self, messages: impl Iterator<Item = String>) {
        self.ask(&["SELECT INBOX"]);
        for (number, message) in messages.enumerate() {
            let file = self.server.dir.join(format!("home/Maildir/cur/1.M{number:07}.test:2,"));
            fs::write(&file, message).unwrap();
            fs::set_permissions(file, fs::Permissions::from_mode(0o644)).unwrap();
        }
    }

    /// How many messages of a mailbox fit a search, such as `ALL` or `SEEN`.
    pub fn count(&self, mailbox: &str, search: &str) -> usize {
        let answer = self.ask(&[format!("EXAMINE \"{mailbox}\""), format!("SEARCH {search}")]);
        answer.iter().find_map(|line| line.strip_prefix("* SEARCH")).unwrap().split_whitespace().count()
    }

    /// As a migration does: the same messages, in a new INBOX with UIDs from 1.
    pub fn renumber(&self) {
        let validity = || self.ask(&["STATUS INBOX (UIDVALIDITY)"]).concat();
        let before = validity();
        self.served();
        for entry in fs::read_dir(self.server.dir.join("home/Maildir")).unwrap().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with("dovecot.") || name == "dovecot-uidlist" {
                fs::remove_file(entry.path()).unwrap();
            }
        }
        assert_ne!(validity(), before);
    }

    /// Waits until every session has ended.
    pub fn served(&self) -> Served {
        let log = || self.server.log();
        wait_until("all sessions to end", || log().matches(" served ").count() >= log().matches("Login: ").count());
        let log = log();
        let sum = |column: usize| {
            let figures = log.lines().filter_map(|line| line.split_once(" served ")?.1.split(' ').nth(column));
            figures.map(|figure| figure.parse::<u64>().unwrap()).sum()
        };
        Served { bytes: sum(0), headers: sum(1), bodies: sum(2) }
    }
}
