//! The address of a folder on a server, and the way to it.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use url::Url;

use crate::settings::ServerKeys;
use crate::{braces, path};

pub struct ServerAddress {
    pub scheme: String,
    /// An IPv6 address has no brackets.
    pub host: String,
    pub port: u16,
    /// Empty if the URL names none.
    pub user: String,
    pub password: Option<Secret>,
    /// Normalized. Unless it is absolute, it starts at the user's home.
    pub root: Vec<u8>,
    /// The URL without its credentials.
    pub location: String,
    pub timeout: Duration,
}

impl ServerAddress {
    /// `schemes` pairs each scheme that is allowed with its default port. No error quotes the URL.
    pub fn new(keys: &ServerKeys, schemes: &[(&str, u16)], timeout: Duration) -> Result<Self> {
        let wrong = |why: &dyn std::fmt::Display| {
            Error::setting("url", format!("`url` {why}")).with_help(format!(
                "write it as {}://user@host/folder, with any password in `password` and with # and ? as %23 and %3F",
                schemes[0].0
            ))
        };
        let url = Url::parse(keys.url.expose()).map_err(|error| wrong(&format_args!("is not a URL: {error}")))?;
        let Some((scheme, default_port)) = schemes.iter().find(|(scheme, _)| *scheme == url.scheme()) else {
            let known: Vec<&str> = schemes.iter().map(|(scheme, _)| *scheme).collect();
            return Err(wrong(&format_args!("must start with {}://", known.join(":// or "))));
        };
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or_else(|| wrong(&"names no host"))?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(wrong(&"holds a # or a ?"));
        }
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, port) = (decoded(url.username()), url.port().unwrap_or(*default_port));
        let password = keys.password.clone().or_else(|| url.password().map(|text| Secret::new(decoded(text))));
        let folder: Vec<u8> = percent_decode_str(url.path()).collect();
        if user.bytes().chain(folder.iter().copied()).any(|byte| byte.is_ascii_control()) {
            return Err(wrong(&"holds a control character"));
        }
        if password.as_ref().is_some_and(|password| password.expose().contains(['\r', '\n', '\0'])) {
            return Err(Error::setting("password", "the password holds a line break"));
        }
        let folder = path::normalize(&braces::plain_folder("url", &folder)?);
        Ok(Self {
            location: format!("{scheme}://{host}:{port}{}", path::text(&folder)),
            root: path::strip_folder(&folder, b"/~").unwrap_or(&folder).to_vec(),
            scheme: (*scheme).to_owned(),
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            user,
            password,
            timeout,
        })
    }

    pub fn failed(&self, error: Error, action: &str, path: &[u8]) -> Error {
        // A sink may name a file after a record's fields.
        let error = error.with_public_place(self.location.as_str());
        match path {
            [] => error.at(format!("cannot {action} {}", self.location)),
            path => error.at(format!("cannot {action} {:?} in {}", path::text(path), self.location)),
        }
    }

    pub fn dial(&self) -> Result<TcpStream> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for address in (self.host.as_str(), self.port).to_socket_addrs().map_err(Error::outage)? {
            outcome = dial(address, self.timeout);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.map_err(link_error)
    }
}

/// A connection on which no read or write waits longer than `timeout`.
pub fn dial(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, timeout)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    Ok(socket)
}

pub fn link_error(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => timed_out(),
        _ => Error::outage(error),
    }
}

pub fn timed_out() -> Error {
    Error::outage("timed out: the server was silent for longer than `timeout`")
}
