//! FTP and FTPS, through suppaftp.
//!
//! A transfer counts only after the server's final reply. Times come from `MLSD`, `MLST` or `MDTM`, and
//! are otherwise unknown.

mod control;
mod listing;
mod tickets;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::Arc;

use suppaftp::{DataStream, TlsStream};

use self::control::{ControlConnection, Data, FtpLogin, fault, narrow};
use self::listing::{ListingLine, number, parse_facts, parse_list, parse_time};
use super::interface::{Meta, Stamp, Volume};
use super::path;
use super::remote::Remote;
use super::remote::link::{Link, LinkError, LinkResult, Listed, Wanted, answered};
use super::remote::server::{ServerAddress, link_error};
use crate::config::Context;
use crate::error::{Error, Result};
use crate::volume::settings::{TlsStart, VolumeKeys};

const MAX_LINE_BYTES: u64 = 16 * 1024;
/// Of one folder: the wanted files that each need a command of their own.
const MAX_UNDATED_FILES: usize = 1_000_000;
/// Pure-FTPd ends a listing after this many entries, by its new and its old default, and still says 226.
const LISTING_LIMITS: [usize; 2] = [10_000, 2_000];

pub fn open(place: VolumeKeys<'_>, context: &Context) -> Result<Arc<dyn Volume>> {
    let tls_port = if place.tls == Some(TlsStart::Implicit) { 990 } else { 21 };
    let server = ServerAddress::new(place, &[("ftp", 21), ("ftps", tls_port)], context.idle_timeout())?;
    let tls = match (server.scheme.as_str(), place.tls.map(|_| "tls").or(place.certificates.first_given())) {
        ("ftp", None) => None,
        ("ftp", Some(key)) => {
            return Err(Error::setting(key, format!("`{key}` needs a `url` that starts with ftps://")));
        }
        _ => Some(place.tls.unwrap_or(if server.port == 990 { TlsStart::Implicit } else { TlsStart::Explicit })),
    };
    let login = FtpLogin { tls, certificates: place.certificates.resolve(context)?, lacks_tickets: false.into() };
    Ok(Arc::new(Remote::<Ftp>::new(server, login, place, context, 1)?))
}

struct Ftp {
    control: ControlConnection,
    home: Option<Vec<u8>>,
    /// Whether the server has `MLSD` and `MLST`.
    has_facts: bool,
}

enum ListingGap<'a> {
    UnknownLine(&'a [u8]),
    /// After this many entries.
    CutShort(usize),
}

impl Ftp {
    /// Gives each line of a folder's listing. A missing folder fails at `CWD`, where `LIST` would seem empty.
    fn lines(
        &mut self,
        folder: &[u8],
        hidden: bool,
        each: &mut dyn FnMut(Result<ListingLine<'_>, ListingGap<'_>>) -> Result<()>,
    ) -> LinkResult<()> {
        self.control.order("CWD", folder)?;
        if self.has_facts {
            match answered(self.control.open_data("MLSD", b"", 0))? {
                Ok(data) => return read_lines(data, parse_facts, each).map(drop),
                Err(_) => self.has_facts = false,
            }
        }
        // A server that takes `-a` for a name refuses it or lists nothing.
        if hidden
            && let Ok(data) = answered(self.control.open_data("LIST -a", b"", 0))?
            && read_lines(data, parse_list, each)? > 0
        {
            return Ok(());
        }
        read_lines(self.control.open_data("LIST", b"", 0)?, parse_list, each).map(drop)
    }

    fn may_be_listed(&mut self, path: &[u8]) -> LinkResult<bool> {
        let ((folder, wanted), mut found) = (path::split(path), false);
        if self.is_folder(folder)? {
            self.lines(folder, wanted.starts_with(b"."), &mut |line| {
                found |= match line {
                    Ok(ListingLine::File { name, .. }) => name == wanted,
                    Ok(_) => false,
                    Err(ListingGap::UnknownLine(line)) => line.ends_with(wanted),
                    Err(ListingGap::CutShort(_)) => true,
                };
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// `None` if the server cannot tell.
    fn modified(&mut self, path: &[u8]) -> LinkResult<Option<i64>> {
        let answer = self.control.ask("MDTM", path)?;
        match answer.code {
            213 => Ok(parse_time(answer.value())),
            500.. => Ok(None),
            _ => Err(answer.refusal()),
        }
    }

    /// `None` unless it is a file.
    fn size(&mut self, path: &[u8]) -> LinkResult<Option<u64>> {
        let answer = self.control.ask("SIZE", path)?;
        match answer.code {
            213 if let Some(size) = number(answer.value().trim().as_bytes()) => return Ok(Some(size)),
            _ if answer.is_missing() => return Ok(None),
            213 | 500.. => {}
            _ => return Err(answer.refusal()),
        }
        let ((folder, wanted), mut found) = (path::split(path), None);
        if self.is_folder(folder)? {
            self.lines(folder, wanted.starts_with(b"."), &mut |line| {
                if let Ok(ListingLine::File { name, size, .. }) = line
                    && name == wanted
                {
                    found = size;
                }
                Ok(())
            })?;
        }
        Ok(found)
    }
}

/// Gives the number of lines.
fn read_lines(
    data: Data,
    parse: fn(&[u8]) -> ListingLine<'_>,
    each: &mut dyn FnMut(Result<ListingLine<'_>, ListingGap<'_>>) -> Result<()>,
) -> LinkResult<usize> {
    let (mut data, mut line, mut count) = (BufReader::new(DataReader(data)), Vec::new(), 0);
    while data.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(link_error)? > 0 {
        let whole = line.strip_suffix(b"\n").map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        each(match whole.map(parse) {
            None | Some(ListingLine::Unknown) => Err(ListingGap::UnknownLine(line.trim_ascii_end())),
            Some(parsed) => Ok(parsed),
        })?;
        count += 1;
        line.clear();
    }
    data.into_inner().0.finish().map_err(|error| fault(error).into_error())?;
    // `.` and `..` count against the limit, and may or may not be shown.
    if LISTING_LIMITS.iter().any(|&limit| count == limit || count == limit - 2) {
        each(Err(ListingGap::CutShort(count)))?;
    }
    Ok(count)
}

struct DataReader(Data);

impl Read for DataReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ftp::read(&mut self.0, buffer)
    }
}

impl Link for Ftp {
    type Login = FtpLogin;
    type Incoming = Data;
    type Outgoing = Data;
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
        Ok((Self { has_facts: has("MLS"), control, home }, socket))
    }

    fn can_name(path: &[u8]) -> bool {
        !path.iter().any(|byte| b"\r\n\0".contains(byte))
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
        let answer = self.control.ask("CWD", path)?;
        if (200..300).contains(&answer.code) || answer.is_missing() {
            Ok(answer.code < 300)
        } else {
            Err(answer.refusal())
        }
    }

    fn list(
        &mut self,
        folder: &[u8],
        wanted: &Wanted<'_>,
        each: &mut dyn FnMut(Listed<'_>) -> Result<()>,
    ) -> LinkResult<()> {
        // What needs a command of its own must wait until the listing has ended.
        let mut unclear: Vec<(Box<[u8]>, Option<u64>)> = Vec::new();
        self.lines(folder, wanted.hidden, &mut |line| match line {
            Ok(ListingLine::File { name, size: Some(size), modified_ns: modified_ns @ Some(_) })
                if (wanted.file)(name) =>
            {
                each(Listed::File(name, Stamp::new(size, modified_ns).into()))
            }
            Ok(ListingLine::File { .. } | ListingLine::Link(_)) if unclear.len() == MAX_UNDATED_FILES => {
                each(Listed::Gap(format!("it has more than {MAX_UNDATED_FILES} files without exact times")))
            }
            Ok(ListingLine::File { name, size, .. }) if (wanted.file)(name) => {
                unclear.push((name.into(), size));
                Ok(())
            }
            Ok(ListingLine::Link(name)) if (wanted.file)(name) || (wanted.folder)(name) => {
                unclear.push((name.into(), None));
                Ok(())
            }
            Ok(ListingLine::Folder(name)) if (wanted.folder)(name) => each(Listed::Folder(name)),
            Ok(_) => Ok(()),
            Err(ListingGap::UnknownLine(line)) => {
                each(Listed::Gap(format!("the line {:?} is not understood", path::text(&line[..line.len().min(200)]))))
            }
            Err(ListingGap::CutShort(count)) => {
                each(Listed::Gap(format!("it has {count} entries, which is where some servers cut a listing short")))
            }
        })?;
        for (name, listed_size) in unclear {
            let path = path::join(folder, &name);
            if !Self::can_name(&name) || name.contains(&b'/') {
                each(Listed::Gap(format!("the server lists {:?}, which is no usable name", path::text(&name))))?;
            } else if let Some(size) = listed_size
                && let modified_ns @ Some(_) = self.modified(&path)?
            {
                each(Listed::File(&name, Stamp::new(size, modified_ns).into()))?;
            } else if let Some(meta) = self.stat_quickly(&path)? {
                if (wanted.file)(&name) {
                    each(Listed::File(&name, meta))?;
                }
            } else if listed_size.is_some() {
                each(Listed::Gap(format!("the server lists {:?}, but has no file of that name", path::text(&name))))?;
            } else if (wanted.folder)(&name) && answered(self.is_folder(&path))?.is_ok_and(|is| is) {
                each(Listed::LinkedFolder(&name))?;
            }
        }
        Ok(())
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
        // It must agree with the listing, and some servers' MDTM is in another zone than their MLSD.
        if self.has_facts {
            let answer = self.control.ask("MLST", path)?;
            if answer.is_missing() {
                return Ok(None);
            }
            let facts = narrow(answer.text.lines().nth(1).unwrap_or("").trim_start());
            match parse_facts(&facts) {
                ListingLine::File { size: Some(size), modified_ns: modified_ns @ Some(_), .. } => {
                    return Ok(Some(Stamp::new(size, modified_ns).into()));
                }
                ListingLine::Folder(_) => return Ok(None),
                _ => {}
            }
        }
        let Some(size) = self.size(path)? else { return Ok(None) };
        Ok(Some(Stamp::new(size, self.modified(path)?).into()))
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

    /// Many servers end TLS without a goodbye. The final reply and the size tell whether all has come.
    fn read(data: &mut Data, buffer: &mut [u8]) -> io::Result<usize> {
        data.read(buffer).or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(0) } else { Err(error) })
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

    fn start_write(&mut self, path: &[u8], offset: u64) -> LinkResult<Data> {
        self.control.open_data("STOR", path, offset)
    }

    fn write(data: &mut Data, bytes: &[u8]) -> io::Result<usize> {
        data.write(bytes)
    }

    fn sync(&mut self, data: &mut Data) -> LinkResult<()> {
        Ok(data.flush().map_err(link_error)?)
    }

    fn end_write(&mut self, mut data: Data) -> LinkResult<()> {
        // TLS 1.3 spends a ticket on each resumption, and the next ones are only found by reading.
        if let DataStream::Ssl(tls) = data.get_mut() {
            let tls = tls.mut_ref();
            tls.conn.send_close_notify();
            tls.flush().and_then(|()| tls.sock.shutdown(std::net::Shutdown::Write)).map_err(link_error)?;
            let _ = io::copy(tls, &mut io::sink());
        }
        data.finish().map_err(fault)
    }
}
