//! Downloads and uploads: streamed on a connection of their own, or by way of a temporary file where none can be spared.

use std::io::{self, BufReader, Read, Seek, Write};
use std::ops::Range;
use std::sync::Arc;

use tempfile::SpooledTempFile;
use tidepoll_base::error::Result;

use super::link::Link;
use super::pool::{Borrowed, ConnectionPool, StreamPermit};
use super::server::link_error;
use super::steps::unless_gone;
use crate::access::Access;
use crate::interface::{Download, Meta};
use crate::staging::Upload;

/// A longer transfer that cannot be streamed goes to disk.
const MEMORY_BYTES: usize = 256 * 1024;

/// The connection is dropped before the transfer.
pub struct Transfer<L: Link, T> {
    connection: Borrowed<L>,
    transfer: T,
    pool: Arc<ConnectionPool<L>>,
    path: Vec<u8>,
    /// How far it has come.
    offset: u64,
    /// Without one, it must be finished at once.
    _permit: Option<StreamPermit>,
}

/// `None` if the file is gone.
pub fn start_download<L: Link>(
    pool: &Arc<ConnectionPool<L>>,
    path: &[u8],
    expected: Range<u64>,
    _permit: Option<StreamPermit>,
) -> Result<Option<Box<dyn Download>>> {
    let mut connection = pool.take()?;
    let (whole, offset) = (connection.resolve(path), expected.start);
    let reply = match connection.link().start_read(&whole, expected) {
        Ok(transfer) => {
            let (pool, path) = (Arc::clone(pool), path.to_vec());
            return Ok(Some(Box::new(Incoming(Transfer { connection, transfer, pool, path, offset, _permit }))));
        }
        Err(fault) => unless_gone(connection.link(), &whole, fault),
    };
    pool.give_back(connection, reply, "read", path).map(|()| None)
}

pub fn start_upload<L: Link>(
    pool: &Arc<ConnectionPool<L>>,
    path: &[u8],
    offset: u64,
    access: &Access,
    _permit: Option<StreamPermit>,
) -> Result<Box<dyn Upload>> {
    let mut connection = pool.take()?;
    let whole = connection.resolve(path);
    let access = Access { replaced: access.replaced.as_deref().map(|old| connection.resolve(old)), ..*access };
    match connection.link().start_write(&whole, offset, &access) {
        Ok(transfer) => {
            let (pool, path) = (Arc::clone(pool), path.to_vec());
            Ok(Box::new(Outgoing(Transfer { connection, transfer, pool, path, offset, _permit })))
        }
        Err(fault) => pool.give_back(connection, Err(fault), "write", path),
    }
}

impl<L: Link, T> Transfer<L, T> {
    fn broken(&self, error: io::Error, action: &str) -> io::Error {
        match error.kind() {
            io::ErrorKind::Interrupted => error,
            _ => self.pool.server.failed(link_error(error), action, &self.path).into(),
        }
    }
}

struct Incoming<L: Link>(Transfer<L, L::Incoming>);

impl<L: Link> Read for Incoming<L> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = L::read(&mut self.0.transfer, buffer).map_err(|error| self.0.broken(error, "read"))?;
        self.0.offset += count as u64;
        Ok(count)
    }
}

impl<L: Link> Download for Incoming<L> {
    fn finish(self: Box<Self>) -> Result<Option<Meta>> {
        let Transfer { mut connection, transfer, pool, path, offset, _permit } = self.0;
        let whole = connection.resolve(&path);
        let reply = connection.link().end_read(transfer, &whole, offset);
        pool.give_back(connection, reply, "read", &path)
    }
}

struct Outgoing<L: Link>(Transfer<L, L::Outgoing>);

impl<L: Link> Write for Outgoing<L> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        L::write(&mut self.0.transfer, data).map_err(|error| self.0.broken(error, "write"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<L: Link> Upload for Outgoing<L> {
    fn sync(&mut self) -> Result<()> {
        let Transfer { connection, transfer, pool, path, .. } = &mut self.0;
        connection.link().sync(transfer).map_err(|fault| pool.server.failed(fault.into_error(), "sync", path))
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.sync()?;
        let Transfer { mut connection, transfer, pool, path, _permit, .. } = self.0;
        let reply = connection.link().end_write(transfer);
        pool.give_back(connection, reply, "write", &path)
    }
}

/// A download that has been made whole already.
pub struct BufferedDownload {
    content: SpooledTempFile,
    after: Option<Meta>,
}

impl BufferedDownload {
    pub fn of(download: Box<dyn Download>, length: u64) -> Result<Box<dyn Download>> {
        let mut content = SpooledTempFile::new(MEMORY_BYTES);
        let mut download = BufReader::with_capacity(MEMORY_BYTES, download.take(length));
        io::copy(&mut download, &mut content)?;
        content.rewind()?;
        Ok(Box::new(Self { content, after: download.into_inner().into_inner().finish()? }))
    }
}

impl Read for BufferedDownload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.content.read(buffer)
    }
}

impl Download for BufferedDownload {
    fn opened(&self) -> Option<Meta> {
        self.after
    }

    fn finish(self: Box<Self>) -> Result<Option<Meta>> {
        Ok(self.after)
    }
}

/// An upload that starts only once it is whole.
pub struct BufferedUpload<L: Link> {
    content: SpooledTempFile,
    pool: Arc<ConnectionPool<L>>,
    path: Vec<u8>,
    offset: u64,
    access: Access,
}

impl<L: Link> BufferedUpload<L> {
    pub fn new(pool: &Arc<ConnectionPool<L>>, path: &[u8], offset: u64, access: Access) -> Self {
        Self {
            content: SpooledTempFile::new(MEMORY_BYTES),
            pool: Arc::clone(pool),
            path: path.to_vec(),
            offset,
            access,
        }
    }
}

impl<L: Link> Write for BufferedUpload<L> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.content.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<L: Link> Upload for BufferedUpload<L> {
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.content.rewind()?;
        let mut upload = start_upload(&self.pool, &self.path, self.offset, &self.access, None)?;
        io::copy(&mut BufReader::with_capacity(4 * MEMORY_BYTES, &mut self.content), &mut upload)?;
        upload.finish()
    }
}
