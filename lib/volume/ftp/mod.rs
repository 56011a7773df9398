//! FTP and FTPS, through suppaftp.
//!
//! A transfer counts only after the server's final reply. Times come from `MLSD`, `MLST` or `MDTM`, and
//! are otherwise unknown.

mod connection;
mod control;
mod lines;
mod listing;
mod modes;
pub mod settings;
mod survey;
mod tickets;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;

use suppaftp::{DataStream, TlsStream};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::keys::With;
use tidepoll_config::{Context, Secret};

use self::connection::Ftp;
use self::control::{ControlConnection, Data, DataReader, FtpLogin, fault, narrow, read_data};
use self::lines::Lister;
use self::settings::{FtpKeys, FtpsKeys, TlsStart};
use super::access::Access;
use super::interface::{Meta, Stamp, Volume};
use super::remote::Remote;
use super::remote::link::{Link, LinkError, LinkResult, Listed, Wanted};
use super::remote::server::{ServerAddress, link_error};
use crate::settings::{Protocol, VolumeSettings};

impl VolumeSettings for FtpKeys {
    fn protocol(&self) -> Protocol {
        Protocol::Ftp
    }

    fn url(&self) -> Option<&Secret> {
        Some(&self.1.url)
    }

    fn open(&self, context: &Context) -> Result<Arc<dyn Volume>> {
        let With(With(certificates, FtpsKeys { tls }), keys) = self;
        let tls_port = if *tls == Some(TlsStart::Implicit) { 990 } else { 21 };
        let server = ServerAddress::new(keys, &[("ftp", 21), ("ftps", tls_port)], context.idle_timeout())?;
        let tls = match (server.scheme.as_str(), tls.map(|_| "tls").or(certificates.first_given())) {
            ("ftp", None) => None,
            ("ftp", Some(key)) => {
                return Err(Error::setting(key, format!("`{key}` needs a `url` that starts with ftps://")));
            }
            _ => Some(tls.unwrap_or(if server.port == 990 { TlsStart::Implicit } else { TlsStart::Explicit })),
        };
        let certificates = certificates.resolve(context)?;
        let credentials = format!("{:?}", (tls, &certificates));
        let login = FtpLogin { tls, certificates, lacks_tickets: false.into() };
        Ok(Arc::new(Remote::<Ftp>::new(server, login, &credentials, keys, 1)?))
    }
}

pub struct FtpUpload {
    data: Data,
    path: Vec<u8>,
    access: Access,
}

impl Link for Ftp {
    type Login = FtpLogin;
    type Incoming = Data;
    type Outgoing = FtpUpload;
    const CAN_STOP_READING: bool = false;

    fn connect(server: &ServerAddress, login: &FtpLogin) -> Result<(Self, TcpStream)> {
        let (mut control, socket) = ControlConnection::connect(server, login)?;
        let mut ask = |verb: &str| control.ask(verb, b"").map_err(LinkError::into_error);
        let features = ask("FEAT")?.text.to_uppercase();
        let has = |feature: &str| {
            features.lines().any(|line| line.trim_start_matches(['2', '1', '-', ' ']).starts_with(feature))
        };
        if has("UTF8") {
            ask("OPTS UTF8 ON")?;
        }
        // The reply is `257 "/home/a ""b""" is current`, with each quote in the path doubled.
        let here = ask("PWD")?;
        let quoted = here.value().split_once('"').and_then(|(_, rest)| rest.rsplit_once('"'));
        let home = quoted.filter(|_| here.code == 257).map(|(home, _)| narrow(&home.replace("\"\"", "\"")));
        Ok((Self { lister: Lister { has_facts: has("MLS") }, control, home }, socket))
    }

    fn can_name(path: &[u8]) -> bool {
        control::can_name(path)
    }

    fn is_spent(&self, login: &FtpLogin) -> bool {
        self.control.is_spent(login)
    }

    fn home(&mut self) -> LinkResult<Vec<u8>> {
        let unknown =
            || Error::needs_person("the server does not tell the user's home").with_help("give an absolute path");
        Ok(self.home.clone().ok_or_else(unknown)?)
    }

    fn is_folder(&mut self, path: &[u8]) -> LinkResult<bool> {
        self.enter(path)
    }

    fn list(
        &mut self,
        folder: &[u8],
        wanted: &Wanted<'_>,
        each: &mut dyn FnMut(Listed<'_>) -> Result<()>,
    ) -> LinkResult<()> {
        survey::list(self, folder, wanted, each)
    }

    /// IIS answers 550 for a file that is in use, as all servers do for one that is missing. Only a listing tells them apart.
    fn stat(&mut self, path: &[u8]) -> LinkResult<Option<Meta>> {
        let found = self.stat_quickly(path)?;
        if found.is_some() || !self.may_be_listed(path)? {
            return Ok(found);
        }
        let unclear =
            Error::outage("the server does not describe the file, but its listing does not show that it is gone")
                .with_help(
                    "the job goes on once no other program has the file open, and the folder can be listed in full",
                );
        self.stat_quickly(path)?.map(Some).ok_or(LinkError::Refused(unclear))
    }

    fn stat_quickly(&mut self, path: &[u8]) -> LinkResult<Option<Meta>> {
        self.describe(path)
    }

    fn rename(&mut self, from: &[u8], to: &[u8], _replace: bool) -> LinkResult<()> {
        self.control.order("RNFR", from)?;
        self.control.order("RNTO", to).map(drop)
    }

    fn remove(&mut self, path: &[u8]) -> LinkResult<()> {
        self.control.order("DELE", path).map(drop)
    }

    fn make_folder(&mut self, path: &[u8]) -> LinkResult<()> {
        self.control.order("MKD", path).map(drop)
    }

    fn sync_folder(&mut self, _path: &[u8]) -> LinkResult<()> {
        Ok(())
    }

    fn start_read(&mut self, path: &[u8], expected: Range<u64>) -> LinkResult<Data> {
        match self.control.open_data("RETR", path, expected.start) {
            // A server without REST must send the start again.
            Err(LinkError::Refused(_)) if expected.start > 0 => {
                let mut data = DataReader(self.control.open_data("RETR", path, 0)?);
                io::copy(&mut data.by_ref().take(expected.start), &mut io::sink()).map_err(link_error)?;
                Ok(data.0)
            }
            outcome => outcome,
        }
    }

    fn read(data: &mut Data, buffer: &mut [u8]) -> io::Result<usize> {
        read_data(data, buffer)
    }

    fn end_read(&mut self, data: Data, path: &[u8], reached: u64) -> LinkResult<Option<Meta>> {
        let mut data = DataReader(data);
        let sent = reached + io::copy(&mut data, &mut io::sink()).map_err(link_error)?;
        data.0.finish().map_err(|error| Error::outage(fault(error).into_error().message()))?;
        match self.stat(path)? {
            Some(Meta { stamp: Stamp { size, .. }, .. }) if size < sent => Err(LinkError::Refused(Error::outage(
                format!("the server sent {sent} bytes, but gives the size as {size}"),
            ))),
            now => Ok(now),
        }
    }

    fn start_write(&mut self, path: &[u8], offset: u64, access: &Access) -> LinkResult<FtpUpload> {
        let data = self.control.open_data("STOR", path, offset)?;
        Ok(FtpUpload { data, path: path.to_vec(), access: access.clone() })
    }

    fn write(upload: &mut FtpUpload, bytes: &[u8]) -> io::Result<usize> {
        upload.data.write(bytes)
    }

    fn sync(&mut self, upload: &mut FtpUpload) -> LinkResult<()> {
        Ok(upload.data.flush().map_err(link_error)?)
    }

    fn end_write(&mut self, FtpUpload { mut data, path, access }: FtpUpload) -> LinkResult<()> {
        // TLS 1.3 spends a ticket on each resumption, and the next ones are only found by reading.
        if let DataStream::Ssl(tls) = data.get_mut() {
            let tls = tls.mut_ref();
            tls.conn.send_close_notify();
            tls.flush().and_then(|()| tls.sock.shutdown(std::net::Shutdown::Write)).map_err(link_error)?;
            let _ = io::copy(tls, &mut io::sink());
        }
        data.finish().map_err(fault)?;
        modes::apply(self, &path, &access)
    }
}
