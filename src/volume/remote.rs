//! A folder on a server: what SFTP and FTP have in common.
//!
//! Connections are pooled and outlive a poll. One goes back to the pool only after a whole exchange;
//! any other is cut, so that no reply is ever taken for that of a later request.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::server::Server;
use super::{Download, Filter, Found, Meta, OWN_PREFIX, Renamed, Upload, Volume, path};
use crate::error::{Error, Result};
use crate::volume::settings::Place;

/// A connection that has been idle for longer is tested before it is trusted.
const TRUSTED_IDLE: Duration = Duration::from_millis(250);
/// Only a server that hides a loop of links has folders this deep.
const MAX_DEPTH: usize = 40;

pub enum Fault {
    /// The server said no, and the connection is sound.
    Refused(Error),
    Broken(Error),
}

pub type Reply<T> = Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

impl Fault {
    pub fn into_error(self) -> Error {
        let (Self::Refused(error) | Self::Broken(error)) = self;
        error
    }
}

/// Lets a refusal be handled as an answer.
pub fn answered<T>(reply: Reply<T>) -> Reply<Result<T>> {
    match reply {
        Err(Fault::Refused(error)) => Ok(Err(error)),
        other => other.map(Ok),
    }
}

pub enum Item<'a> {
    File(&'a [u8], Meta),
    Folder(&'a [u8]),
    LinkedFolder(&'a [u8]),
    Gap(String),
}

/// What a listing of one folder looks at, by name.
pub struct Wanted<'a> {
    pub file: &'a dyn Fn(&[u8]) -> bool,
    pub folder: &'a dyn Fn(&[u8]) -> bool,
    pub hidden: bool,
}

/// One logged-in connection. Its paths are absolute.
pub trait Link: Sized + Send + 'static {
    type Login: Send + Sync;
    type Incoming: Send;
    type Outgoing: Send;

    /// Also gives a second handle on the socket, by which it can be cut.
    fn connect(server: &Server, login: &Self::Login) -> Result<(Self, TcpStream)>;
    fn can_name(path: &[u8]) -> bool;
    /// Whether the connection is sound but should not be used again.
    fn is_spent(&self, _login: &Self::Login) -> bool {
        false
    }

    fn home(&mut self) -> Reply<Vec<u8>>;
    fn is_folder(&mut self, path: &[u8]) -> Reply<bool>;
    fn list(&mut self, folder: &[u8], wanted: &Wanted<'_>, each: &mut dyn FnMut(Item<'_>) -> Result<()>) -> Reply<()>;
    fn stat(&mut self, path: &[u8]) -> Reply<Option<Meta>>;
    /// The server may refuse to replace a file, or do so unasked.
    fn rename(&mut self, from: &[u8], to: &[u8], replace: bool) -> Reply<()>;
    fn remove(&mut self, path: &[u8]) -> Reply<()>;
    fn make_folder(&mut self, path: &[u8]) -> Reply<()>;
    fn sync_folder(&mut self, path: &[u8]) -> Reply<()>;

    fn start_read(&mut self, path: &[u8], expected: Range<u64>) -> Reply<Self::Incoming>;
    fn read(transfer: &mut Self::Incoming, buffer: &mut [u8]) -> io::Result<usize>;
    /// `reached` is the offset after all that was read.
    fn end_read(&mut self, transfer: Self::Incoming, path: &[u8], reached: u64) -> Reply<Option<Meta>>;

    fn start_write(&mut self, path: &[u8], offset: u64) -> Reply<Self::Outgoing>;
    fn write(transfer: &mut Self::Outgoing, data: &[u8]) -> io::Result<usize>;
    fn sync(transfer: &mut Self::Outgoing) -> Reply<()>;
    fn end_write(&mut self, transfer: Self::Outgoing) -> Reply<()>;
}

pub struct Remote<L: Link>(Arc<Pool<L>>);

struct Pool<L: Link> {
    server: Server,
    login: L::Login,
    lanes: usize,
    idle: Mutex<Vec<(Connection<L>, Instant)>>,
}

struct Connection<L> {
    link: L,
    socket: TcpStream,
    /// The volume's folder, absolute.
    base: Vec<u8>,
}

/// Both libraries wait for the server when they are dropped, unless the socket is already closed.
impl<L> Drop for Connection<L> {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

impl<L: Link> Pool<L> {
    fn take(&self) -> Result<Connection<L>> {
        let kept = self.idle.lock().pop().filter(|(kept, _)| !kept.link.is_spent(&self.login));
        if let Some((mut kept, since)) = kept {
            if since.elapsed() < TRUSTED_IDLE || answered(kept.link.is_folder(&kept.base)).is_ok() {
                return Ok(kept);
            }
            self.idle.lock().clear();
        }
        let (server, root) = (&self.server, &self.server.root);
        let connect = || -> Reply<Connection<L>> {
            let (link, socket) = L::connect(server, &self.login)?;
            let mut connection = Connection { link, socket, base: root.clone() };
            if !root.starts_with(b"/") {
                connection.base = path::join(&connection.link.home()?, root);
            }
            Ok(connection)
        };
        connect().map_err(|fault| fault.into_error().at(format!("cannot connect to {}", server.location)))
    }

    /// Keeps the connection if it is sound, and says in an error what was being done.
    fn settle<T>(&self, connection: Connection<L>, reply: Reply<T>, action: &str, path: &[u8]) -> Result<T> {
        if !matches!(reply, Err(Fault::Broken(_))) {
            self.idle.lock().push((connection, Instant::now()));
        }
        reply.map_err(|fault| self.failed(fault.into_error(), action, path))
    }

    fn failed(&self, error: Error, action: &str, path: &[u8]) -> Error {
        match (path, &self.server.location) {
            ([], folder) => error.at(format!("cannot {action} {folder}")),
            (path, folder) => error.at(format!("cannot {action} {:?} in {folder}", path::text(path))),
        }
    }
}

impl<L: Link> Remote<L> {
    pub fn new(server: Server, login: L::Login, place: Place<'_>, default_lanes: usize) -> Result<Self> {
        let lanes = place.connections.unwrap_or(default_lanes);
        if !(1..=16).contains(&lanes) {
            return Err(Error::setting("connections", "`connections` must be from 1 to 16"));
        }
        Ok(Self(Arc::new(Pool { server, login, lanes, idle: Mutex::default() })))
    }

    /// `work` gets a connection, and the absolute form of `path`.
    fn call<T>(
        &self,
        action: &str,
        path: &[u8],
        work: impl FnOnce(&mut Connection<L>, &[u8]) -> Reply<T>,
    ) -> Result<T> {
        let mut connection = self.0.take()?;
        let whole = connection.resolve(path);
        let reply = work(&mut connection, &whole);
        self.0.settle(connection, reply, action, path)
    }

    fn moving<T>(&self, connection: Connection<L>, transfer: T, path: &[u8], offset: u64) -> Box<Moving<L, T>> {
        Box::new(Moving { connection, transfer, pool: Arc::clone(&self.0), path: path.to_vec(), offset })
    }
}

impl<L> Connection<L> {
    fn resolve(&self, path: &[u8]) -> Vec<u8> {
        path::normalize(&path::join(&self.base, path))
    }
}

impl<L: Link> Volume for Remote<L> {
    fn location(&self) -> &str {
        &self.0.server.location
    }

    fn root(&self) -> &[u8] {
        &self.0.server.root
    }

    fn lanes(&self) -> usize {
        self.0.lanes
    }

    fn identity(&self) -> Result<Option<u128>> {
        self.call("reach", b"", |it, root| Ok(it.link.is_folder(root)?.then_some(0)))
    }

    fn list(&self, filter: &dyn Filter, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
        let mut own_failure = None;
        let mut found = |item: Found<'_>| found(item).inspect_err(|error| own_failure = Some(error.clone()));
        let listed = self.call("list", b"", |it, root| walk(&mut it.link, root, filter, &mut found));
        match (own_failure, listed) {
            (Some(error), _) | (None, Err(error)) => Err(error),
            (None, Ok(exists)) => exists.then_some(()).ok_or_else(|| super::missing_folder(self.location())),
        }
    }

    fn stat(&self, path: &[u8]) -> Result<Option<Meta>> {
        if L::can_name(path) { self.call("reach", path, |it, path| it.link.stat(path)) } else { Ok(None) }
    }

    fn read(&self, path: &[u8], expected: Range<u64>) -> Result<Option<Box<dyn Download>>> {
        let mut connection = self.0.take()?;
        let whole = connection.resolve(path);
        let reply = match connection.link.start_read(&whole, expected.clone()) {
            Ok(transfer) => return Ok(Some(self.moving(connection, transfer, path, expected.start))),
            Err(fault) => unless_gone(&mut connection.link, &whole, fault),
        };
        self.0.settle(connection, reply, "read", path).map(|()| None)
    }

    fn write(&self, path: &[u8], offset: u64) -> Result<Box<dyn Upload>> {
        let mut connection = self.0.take()?;
        let whole = connection.resolve(path);
        match connection.link.start_write(&whole, offset) {
            Ok(transfer) => Ok(self.moving(connection, transfer, path, offset)),
            Err(fault) => self.0.settle(connection, Err(fault), "write", path),
        }
    }

    fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> Result<Renamed> {
        self.call("rename a file to", to, |it, to| {
            let from = it.resolve(from);
            rename(&mut it.link, &from, to, replace)
        })
    }

    fn remove(&self, path: &[u8]) -> Result<()> {
        self.call("delete", path, |it, path| {
            it.link.remove(path).or_else(|fault| unless_gone(&mut it.link, path, fault))
        })
    }

    fn make_folder(&self, path: &[u8]) -> Result<()> {
        self.call("make the folder", path, |it, path| make_folders(&mut it.link, path))
    }

    fn sync_folder(&self, path: &[u8]) -> Result<()> {
        self.call("sync", path, |it, path| it.link.sync_folder(path))
    }

    fn can_name(&self, path: &[u8]) -> bool {
        is_plain(path) && L::can_name(path)
    }

    fn rest(&self) {
        self.0.idle.lock().truncate(1);
    }
}

/// Whether a path stays inside its folder, on a Windows server too.
fn is_plain(path: &[u8]) -> bool {
    path::is_inside(path) && !path.split(|byte| b"/\\".contains(byte)).any(|name| name == b"..")
}

/// False if `root` does not exist.
fn walk<L: Link>(
    link: &mut L,
    root: &[u8],
    filter: &dyn Filter,
    found: &mut dyn FnMut(Found<'_>) -> Result<()>,
) -> Reply<bool> {
    let mut folders = vec![(Vec::new(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        let inside = |name: &[u8]| path::join(&folder, name);
        let usable = |name: &[u8]| !name.contains(&b'/') && is_plain(name) && L::can_name(name);
        let wanted = Wanted {
            file: &|name| !usable(name) || filter.wants(&inside(name)),
            folder: &|name| filter.enters(&inside(name)),
            hidden: filter.wants_hidden(),
        };
        let mut each = |item: Item<'_>| match item {
            Item::File(name, _) | Item::Folder(name) if !usable(name) => {
                found(Found::Gap(format!("the server lists {:?}, which is no usable name", path::text(name))))
            }
            Item::File(name, meta) => found(Found::File(&inside(name), meta)),
            Item::Folder(_) if depth == MAX_DEPTH => {
                found(Found::Gap(format!("{:?} is nested {MAX_DEPTH} deep", path::text(&folder))))
            }
            Item::Folder(name) => {
                folders.push((inside(name), depth + 1));
                Ok(())
            }
            Item::LinkedFolder(name) => found(super::linked_folder(&inside(name))),
            Item::Gap(gap) => found(Found::Gap(gap)),
        };
        match answered(link.list(&path::join(root, &folder), &wanted, &mut each))? {
            Ok(()) => {}
            Err(_) if folder.is_empty() && !link.is_folder(root)? => return Ok(false),
            Err(error) if folder.is_empty() => return Err(Fault::Refused(error)),
            Err(error) => {
                found(Found::Gap(format!("{:?} cannot be listed: {}", path::text(&folder), error.message())))?
            }
        }
    }
    Ok(true)
}

/// Servers refuse a missing file and a forbidden one with the same code, so it takes a second look.
fn unless_gone<L: Link>(link: &mut L, path: &[u8], fault: Fault) -> Reply<()> {
    if matches!(fault, Fault::Refused(_)) && link.stat(path)?.is_none() { Ok(()) } else { Err(fault) }
}

fn rename<L: Link>(link: &mut L, from: &[u8], to: &[u8], replace: bool) -> Reply<Renamed> {
    if !replace && link.stat(to)?.is_some() {
        return Ok(if link.stat(from)?.is_some() { Renamed::Taken } else { Renamed::Gone });
    }
    let Err(refusal) = answered(link.rename(from, to, replace))? else { return Ok(Renamed::Done) };
    if link.stat(from)?.is_none() {
        return Ok(Renamed::Gone);
    }
    if link.stat(to)?.is_none() {
        return Err(Fault::Refused(refusal));
    }
    if !replace {
        return Ok(Renamed::Taken);
    }
    // This server cannot replace a file. The old one is set aside rather than deleted, because someone
    // else may have renamed `from` meanwhile, so that the file in the way is the very one to keep.
    let (folder, name) = path::split(from);
    let own = if name.starts_with(OWN_PREFIX.as_bytes()) { &b""[..] } else { OWN_PREFIX.as_bytes() };
    let aside = path::join(folder, &[own, name, format!("-{:08x}", fastrand::u32(..)).as_bytes()].concat());
    link.rename(to, &aside, false)?;
    match answered(link.rename(from, to, false))? {
        Ok(()) => link.remove(&aside).map(|()| Renamed::Done),
        Err(refusal) => {
            link.rename(&aside, to, false)?;
            unless_gone(link, from, Fault::Refused(refusal)).map(|()| Renamed::Gone)
        }
    }
}

fn make_folders<L: Link>(link: &mut L, folder: &[u8]) -> Reply<()> {
    let parent = path::split(folder).0;
    if parent == folder || link.is_folder(folder)? {
        return Ok(());
    }
    make_folders(link, parent)?;
    match answered(link.make_folder(folder))? {
        Err(refusal) if !link.is_folder(folder)? => Err(Fault::Refused(refusal)),
        _ => link.sync_folder(parent),
    }
}

/// A download or upload, with the connection that carries it. The connection is dropped first.
struct Moving<L: Link, T> {
    connection: Connection<L>,
    transfer: T,
    pool: Arc<Pool<L>>,
    path: Vec<u8>,
    /// How far a download has come.
    offset: u64,
}

impl<L: Link, T> Moving<L, T> {
    fn broken(&self, error: io::Error, action: &str) -> io::Error {
        match error.kind() {
            io::ErrorKind::Interrupted => error,
            _ => self.pool.failed(super::server::link_error(error), action, &self.path).into(),
        }
    }
}

impl<L: Link> Read for Moving<L, L::Incoming> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = L::read(&mut self.transfer, buffer).map_err(|error| self.broken(error, "read"))?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl<L: Link> Download for Moving<L, L::Incoming> {
    fn finish(self: Box<Self>) -> Result<Option<Meta>> {
        let Self { mut connection, transfer, pool, path, offset } = *self;
        let whole = connection.resolve(&path);
        let reply = connection.link.end_read(transfer, &whole, offset);
        pool.settle(connection, reply, "read", &path)
    }
}

impl<L: Link> Write for Moving<L, L::Outgoing> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        L::write(&mut self.transfer, data).map_err(|error| self.broken(error, "write"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<L: Link> Upload for Moving<L, L::Outgoing> {
    fn sync(&mut self) -> Result<()> {
        L::sync(&mut self.transfer).map_err(|fault| self.pool.failed(fault.into_error(), "sync", &self.path))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.sync()?;
        let Self { mut connection, transfer, pool, path, .. } = *self;
        let reply = connection.link.end_write(transfer);
        pool.settle(connection, reply, "write", &path)
    }
}
