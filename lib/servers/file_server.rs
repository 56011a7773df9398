//! What the SFTP and FTP servers have in common. `ssh.rs` and `ftp.rs` start them.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::Server;

/// A server with the tester's own rights and no chroot, so `folder` has the same path on both sides.
pub struct FileServer {
    pub folder: PathBuf,
    pub user: String,
    pub password: Option<String>,
    pub key_file: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub implicit_tls: bool,
    /// `sftp`, `ftp` or `ftps`.
    pub scheme: &'static str,
    pub server: Server,
}

impl FileServer {
    pub(super) fn new(scheme: &'static str, user: &str, server: Server) -> Self {
        let folder = server.dir.join("drop");
        std::fs::create_dir(&folder).unwrap();
        let (password, key_file, known_hosts, ca_file) = (None, None, None, None);
        Self {
            folder,
            user: user.into(),
            password,
            key_file,
            known_hosts,
            ca_file,
            implicit_tls: false,
            scheme,
            server,
        }
    }

    /// The URL of `folder`.
    pub fn url(&self) -> String {
        self.url_via(self.server.port)
    }

    pub fn url_via(&self, port: u16) -> String {
        format!("{}://{}@127.0.0.1:{port}{}", self.scheme, self.user, self.folder.display())
    }

    /// The lines of a `[source]` or `[[sink]]` that reach `folder`, starting with its `type`.
    pub fn keys(&self) -> String {
        self.keys_via(self.server.port)
    }

    /// As `keys`, through the port of a `Proxy`. FTP's data connections go round it.
    pub fn keys_via(&self, port: u16) -> String {
        let kind = if self.scheme == "sftp" { "sftp" } else { "ftp" };
        let mut keys = format!("type = {kind:?}\nurl = {:?}\n", self.url_via(port));
        let known_hosts = self.known_hosts.as_ref().map(|file| self.known_hosts_via(file, port));
        for (key, path) in [("key_file", &self.key_file), ("known_hosts", &known_hosts), ("ca_file", &self.ca_file)] {
            if let Some(path) = path {
                writeln!(keys, "{key} = {path:?}").unwrap();
            }
        }
        if let Some(password) = &self.password {
            writeln!(keys, "password = {password:?}").unwrap();
        }
        if self.implicit_tls {
            keys.push_str("tls = \"implicit\"\n");
        }
        keys
    }

    fn known_hosts_via(&self, file: &Path, port: u16) -> PathBuf {
        if port == self.server.port {
            return file.to_owned();
        }
        let lines = std::fs::read_to_string(file).unwrap();
        let copy = file.with_extension(port.to_string());
        std::fs::write(&copy, lines.replace(&format!("]:{} ", self.server.port), &format!("]:{port} "))).unwrap();
        copy
    }

    /// Makes a file appear whole in `folder`.
    pub fn put(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        super::put(self.folder.join(name), content);
    }
}
