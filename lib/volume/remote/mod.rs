//! A folder on a server: what SFTP and FTP have in common.

pub mod link;
mod pool;
pub mod server;
mod steps;
mod transfer;

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;

use self::link::{Link, LinkResult};
use self::pool::{Borrowed, ConnectionPool, Demand};
use self::server::ServerAddress;
use self::steps::{is_plain, make_folders, rename, unless_gone, walk};
use self::transfer::{BufferedDownload, BufferedUpload, start_download, start_upload};
use super::access::Access;
use super::by_rename::ByRename;
use super::interface::{Download, Filter, Found, Meta, Renamed, Volume, missing_folder};
use super::settings::{ServerKeys, checked_connections};
use super::staging::{Staging, StagingOwner, Upload};

/// Fetching this much of a file that nobody wants is quicker than logging in again.
const DRAINED_BYTES: u64 = 1 << 20;

pub struct Remote<L: Link>(Arc<ConnectionPool<L>>);

impl<L: Link> Remote<L> {
    /// `credentials` spells out `login`. Volumes share their connections only if it is the same.
    pub fn new(
        server: ServerAddress,
        login: L::Login,
        credentials: &str,
        keys: &ServerKeys,
        default_connections: usize,
    ) -> Result<Self> {
        let connections = checked_connections(keys.connections.unwrap_or(default_connections))?;
        let max_connections = keys.max_connections;
        if max_connections == Some(0) {
            return Err(Error::setting("max_connections", "`max_connections` must be at least 1"));
        }
        let password = server.password.as_ref().map(Secret::expose);
        let all = format!("{:?}", (&server.scheme, server.timeout, password, credentials));
        let demand = Demand { credentials: xxhash_rust::xxh3::xxh3_128(all.as_bytes()), connections, max_connections };
        Ok(Self(Arc::new(ConnectionPool::new(server, login, demand))))
    }

    /// `work` gets a connection, and the absolute form of `path`.
    fn call<T>(
        &self,
        action: &str,
        path: &[u8],
        work: impl FnOnce(&mut Borrowed<L>, &[u8]) -> LinkResult<T>,
    ) -> Result<T> {
        let mut connection = self.0.take()?;
        let whole = connection.resolve(path);
        let reply = work(&mut connection, &whole);
        self.0.give_back(connection, reply, action, path)
    }

    fn upload(&self, path: &[u8], offset: u64, access: &Access) -> Result<Box<dyn Upload>> {
        match self.0.stream_permit() {
            None => Ok(Box::new(BufferedUpload::new(&self.0, path, offset, access.clone()))),
            permit => start_upload(&self.0, path, offset, access, permit),
        }
    }

    fn adapting<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        attempt().or_else(|error| if L::has_adapted(&self.0.login) { attempt() } else { Err(error) })
    }
}

impl<L: Link> Volume for Remote<L> {
    fn location(&self) -> &str {
        &self.0.server.location
    }

    fn root(&self) -> &[u8] {
        &self.0.server.root
    }

    fn concurrency(&self) -> usize {
        self.0.demand.connections
    }

    fn identity(&self) -> Result<Option<u128>> {
        Ok(self.is_folder(b"")?.then_some(0))
    }

    fn is_folder(&self, path: &[u8]) -> Result<bool> {
        self.call("reach", path, |it, path| it.link().is_folder(path))
    }

    fn list(&self, filter: &dyn Filter, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
        let mut own_failure = None;
        let mut found = |item: Found<'_>| found(item).inspect_err(|error| own_failure = Some(error.clone()));
        let listed = self.call("list", b"", |it, root| walk(it.link(), root, filter, &mut found));
        match (own_failure, listed) {
            (Some(error), _) | (None, Err(error)) => Err(error),
            (None, Ok(exists)) => exists.then_some(()).ok_or_else(|| missing_folder(self.location())),
        }
    }

    fn stat(&self, path: &[u8]) -> Result<Option<Meta>> {
        if L::can_name(path) { self.call("reach", path, |it, path| it.link().stat(path)) } else { Ok(None) }
    }

    fn stat_quickly(&self, path: &[u8]) -> Result<Option<Meta>> {
        if L::can_name(path) { self.call("reach", path, |it, path| it.link().stat_quickly(path)) } else { Ok(None) }
    }

    fn read(&self, path: &[u8], expected: Range<u64>) -> Result<Option<Box<dyn Download>>> {
        self.adapting(|| match self.0.stream_permit() {
            permit @ Some(_) => start_download(&self.0, path, expected.clone(), permit),
            None => start_download(&self.0, path, expected.clone(), None)?
                .map(|download| BufferedDownload::of(download, expected.end.saturating_sub(expected.start)))
                .transpose(),
        })
    }

    fn read_range(&self, path: &[u8], range: Range<u64>) -> Result<Option<Vec<u8>>> {
        let Some(mut download) = start_download(&self.0, path, range.clone(), None)? else { return Ok(None) };
        let mut bytes = Vec::new();
        download.by_ref().take(range.end - range.start).read_to_end(&mut bytes)?;
        if L::CAN_STOP_READING || io::copy(&mut download.by_ref().take(DRAINED_BYTES), &mut io::sink())? < DRAINED_BYTES
        {
            download.finish()?;
        }
        Ok(Some(bytes))
    }

    fn write(&self, path: &[u8], offset: u64) -> Result<Box<dyn Upload>> {
        self.upload(path, offset, &Access::default())
    }

    fn create(&self, path: &[u8], access: &Access) -> Result<Box<dyn Upload>> {
        self.upload(path, 0, access)
    }

    fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> Result<Renamed> {
        self.adapting(|| {
            self.call("rename a file to", to, |it, to| {
                let from = it.resolve(from);
                rename(it.link(), &from, to, replace)
            })
        })
    }

    fn remove(&self, path: &[u8]) -> Result<()> {
        self.call("delete", path, |it, path| {
            it.link().remove(path).or_else(|fault| unless_gone(it.link(), path, fault))
        })
    }

    fn make_folder(&self, path: &[u8]) -> Result<()> {
        self.call("make the folder", path, |it, path| make_folders(it.link(), path))
    }

    fn staging(self: Arc<Self>, owner: StagingOwner) -> Arc<dyn Staging> {
        ByRename::on(self, owner)
    }

    fn sync_folder(&self, path: &[u8]) -> Result<()> {
        self.call("sync", path, |it, path| it.link().sync_folder(path))
    }

    fn can_name(&self, path: &[u8]) -> bool {
        is_plain(path) && L::can_name(path)
    }

    fn rest(&self) {
        self.0.rest();
    }
}
