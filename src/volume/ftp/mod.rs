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

use self::control::{Control, Data, Login, fault, narrow};
use self::listing::{Line, number, parse_facts, parse_list, parse_time};
use super::remote::{Fault, Item, Link, Remote, Reply, Wanted, answered};
use super::server::{Server, link_error};
use super::{Meta, Stamp, Volume, path};
use crate::config::Context;
use crate::error::{Error, Result};
use crate::volume::settings::{Place, Tls};

const MAX_LINE_BYTES: u64 = 16 * 1024;
/// Pure-FTPd ends a listing after this many entries, by its new and its old default, and still says 226.
const LISTING_LIMITS: [usize; 2] = [10_000, 2_000];

pub fn open(place: Place<'_>, context: &Context) -> Result<Arc<dyn Volume>> {
    let tls_port = if place.tls == Some(Tls::Implicit) { 990 } else { 21 };
    let server = Server::new(place, &[("ftp", 21), ("ftps", tls_port)], context.idle_timeout())?;
    let ca_file = place.ca_file.map(|file| context.path(file));
    let tls = match (server.scheme.as_str(), place.tls) {
        ("ftp", None) if ca_file.is_none() => None,
        ("ftp", tls) => {
            let key = if tls.is_some() { "tls" } else { "ca_file" };
            return Err(Error::setting(key, format!("`{key}` needs a `url` that starts with ftps://")));
        }
        (_, tls) => Some(tls.unwrap_or(if server.port == 990 { Tls::Implicit } else { Tls::Explicit })),
    };
    if let Some(file) = &ca_file {
        crate::net::tls::client_config(Some(file))?;
    }
    Ok(Arc::new(Remote::<Ftp>::new(server, Login { tls, ca_file, lacks_tickets: false.into() }, place, 1)?))
}

struct Ftp {
    control: Control,
    home: Option<Vec<u8>>,
    /// Whether the server has `MLSD` and `MLST`.
    has_facts: bool,
}

impl Ftp {
    /// Gives each line of a folder's listing. A missing folder fails at `CWD`, where `LIST` would seem empty.
    fn lines(
        &mut self,
        folder: &[u8],
        hidden: bool,
        each: &mut dyn FnMut(Result<Line<'_>, String>) -> Result<()>,
    ) -> Reply<()> {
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

    /// `None` if the server cannot tell.
    fn modified(&mut self, path: &[u8]) -> Reply<Option<i64>> {
        let answer = self.control.ask("MDTM", path)?;
        match answer.code {
            213 => Ok(parse_time(answer.value())),
            500.. => Ok(None),
            _ => Err(answer.refusal()),
        }
    }

    /// `None` unless it is a file.
    fn size(&mut self, path: &[u8]) -> Reply<Option<u64>> {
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
                if let Ok(Line::File { name, size, .. }) = line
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
    parse: fn(&[u8]) -> Line<'_>,
    each: &mut dyn FnMut(Result<Line<'_>, String>) -> Result<()>,
) -> Reply<usize> {
    let (mut data, mut line, mut count) = (BufReader::new(Incoming(data)), Vec::new(), 0);
    while data.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(link_error)? > 0 {
        let whole = line.strip_suffix(b"\n").map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        each(match whole.map(parse) {
            None | Some(Line::Unknown) => Err(format!(
                "the line {:?} is not understood",
                path::text(line[..line.len().min(200)].trim_ascii_end())
            )),
            Some(parsed) => Ok(parsed),
        })?;
        count += 1;
        line.clear();
    }
    data.into_inner().0.finish().map_err(|error| fault(error).into_error())?;
    // `.` and `..` count against the limit, and may or may not be shown.
    if LISTING_LIMITS.iter().any(|&limit| count == limit || count == limit - 2) {
        each(Err(format!("it has {count} entries, which is where some servers cut a listing short")))?;
    }
    Ok(count)
}

struct Incoming(Data);

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ftp::read(&mut self.0, buffer)
    }
}

impl Link for Ftp {
    type Login = Login;
    type Incoming = Data;
    type Outgoing = Data;

    fn connect(server: &Server, login: &Login) -> Result<(Self, TcpStream)> {
        let (mut control, socket) = Control::connect(server, login)?;
        let mut ask = |verb: &str| control.ask(verb, b"").map_err(Fault::into_error);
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

    fn is_spent(&self, login: &Login) -> bool {
        self.control.is_spent(login)
    }

    fn home(&mut self) -> Reply<Vec<u8>> {
        let unknown =
            || Error::needs_person("the server does not tell the user's home").with_help("give an absolute path");
        Ok(self.home.clone().ok_or_else(unknown)?)
    }

    fn is_folder(&mut self, path: &[u8]) -> Reply<bool> {
        let answer = self.control.ask("CWD", path)?;
        if (200..300).contains(&answer.code) || answer.is_missing() {
            Ok(answer.code < 300)
        } else {
            Err(answer.refusal())
        }
    }

    fn list(&mut self, folder: &[u8], wanted: &Wanted<'_>, each: &mut dyn FnMut(Item<'_>) -> Result<()>) -> Reply<()> {
        // What needs a command of its own must wait until the listing has ended.
        let mut unclear: Vec<(Box<[u8]>, Option<u64>)> = Vec::new();
        self.lines(folder, wanted.hidden, &mut |line| match line {
            Ok(Line::File { name, size: Some(size), modified_ns: modified_ns @ Some(_) }) if (wanted.file)(name) => {
                each(Item::File(name, Stamp { size, modified_ns }.into()))
            }
            Ok(Line::File { name, size, .. }) if (wanted.file)(name) => {
                unclear.push((name.into(), size));
                Ok(())
            }
            Ok(Line::Link(name)) if (wanted.file)(name) || (wanted.folder)(name) => {
                unclear.push((name.into(), None));
                Ok(())
            }
            Ok(Line::Folder(name)) if (wanted.folder)(name) => each(Item::Folder(name)),
            Ok(_) => Ok(()),
            Err(gap) => each(Item::Gap(gap)),
        })?;
        for (name, listed_size) in unclear {
            let path = path::join(folder, &name);
            if !Self::can_name(&name) || name.contains(&b'/') {
                each(Item::Gap(format!("the server lists {:?}, which is no usable name", path::text(&name))))?;
            } else if let Some(size) = listed_size
                && let modified_ns @ Some(_) = self.modified(&path)?
            {
                each(Item::File(&name, Stamp { size, modified_ns }.into()))?;
            } else if let Some(meta) = self.stat(&path)? {
                if (wanted.file)(&name) {
                    each(Item::File(&name, meta))?;
                }
            } else if listed_size.is_some() {
                each(Item::Gap(format!("the server lists {:?}, but has no file of that name", path::text(&name))))?;
            } else if (wanted.folder)(&name) && answered(self.is_folder(&path))?.is_ok_and(|is| is) {
                each(Item::LinkedFolder(&name))?;
            }
        }
        Ok(())
    }

    fn stat(&mut self, path: &[u8]) -> Reply<Option<Meta>> {
        // It must agree with the listing, and some servers' MDTM is in another zone than their MLSD.
        if self.has_facts {
            let answer = self.control.ask("MLST", path)?;
            if answer.is_missing() {
                return Ok(None);
            }
            let facts = narrow(answer.text.lines().nth(1).unwrap_or("").trim_start());
            match parse_facts(&facts) {
                Line::File { size: Some(size), modified_ns: modified_ns @ Some(_), .. } => {
                    return Ok(Some(Stamp { size, modified_ns }.into()));
                }
                Line::Folder(_) => return Ok(None),
                _ => {}
            }
        }
        let Some(size) = self.size(path)? else { return Ok(None) };
        Ok(Some(Stamp { size, modified_ns: self.modified(path)? }.into()))
    }

    fn rename(&mut self, from: &[u8], to: &[u8], _replace: bool) -> Reply<()> {
        self.control.order("RNFR", from)?;
        self.control.order("RNTO", to).map(drop)
    }

    fn remove(&mut self, path: &[u8]) -> Reply<()> {
        self.control.order("DELE", path).map(drop)
    }

    fn make_folder(&mut self, path: &[u8]) -> Reply<()> {
        self.control.order("MKD", path).map(drop)
    }

    fn sync_folder(&mut self, _path: &[u8]) -> Reply<()> {
        Ok(())
    }

    fn start_read(&mut self, path: &[u8], expected: Range<u64>) -> Reply<Data> {
        match self.control.open_data("RETR", path, expected.start) {
            // A server without REST must send the start again.
            Err(Fault::Refused(_)) if expected.start > 0 => {
                let mut data = Incoming(self.control.open_data("RETR", path, 0)?);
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

    fn end_read(&mut self, data: Data, path: &[u8], reached: u64) -> Reply<Option<Meta>> {
        let mut data = Incoming(data);
        let sent = reached + io::copy(&mut data, &mut io::sink()).map_err(link_error)?;
        data.0.finish().map_err(|error| Error::outage(fault(error).into_error().message()))?;
        match self.stat(path)? {
            Some(Meta { stamp: Stamp { size, .. }, .. }) if size < sent => Err(Fault::Refused(Error::outage(format!(
                "the server sent {sent} bytes, but gives the size as {size}"
            )))),
            now => Ok(now),
        }
    }

    fn start_write(&mut self, path: &[u8], offset: u64) -> Reply<Data> {
        self.control.open_data("STOR", path, offset)
    }

    fn write(data: &mut Data, bytes: &[u8]) -> io::Result<usize> {
        data.write(bytes)
    }

    fn sync(data: &mut Data) -> Reply<()> {
        Ok(data.flush().map_err(link_error)?)
    }

    fn end_write(&mut self, mut data: Data) -> Reply<()> {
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
