//! What one connection to an SFTP or FTP server does.

use std::io;
use std::net::TcpStream;
use std::ops::Range;

use tidepoll_base::error::{Error, Result};

use super::server::ServerAddress;
use crate::access::Access;
use crate::interface::Meta;

pub enum LinkError {
    /// The server said no, and the connection is sound.
    Refused(Error),
    Broken(Error),
}

pub type LinkResult<T> = Result<T, LinkError>;

impl From<Error> for LinkError {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

impl LinkError {
    pub fn into_error(self) -> Error {
        let (Self::Refused(error) | Self::Broken(error)) = self;
        error
    }
}

/// Lets a refusal be handled as an answer.
pub fn answered<T>(reply: LinkResult<T>) -> LinkResult<Result<T>> {
    match reply {
        Err(LinkError::Refused(error)) => Ok(Err(error)),
        other => other.map(Ok),
    }
}

pub enum Listed<'a> {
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
    /// Whether `end_read` can end a download without fetching its rest.
    const CAN_STOP_READING: bool;

    /// Also gives a second handle on the socket, by which it can be cut.
    fn connect(server: &ServerAddress, login: &Self::Login) -> Result<(Self, TcpStream)>;
    fn can_name(path: &[u8]) -> bool;
    /// Whether the connection is sound but should not be used again.
    fn is_spent(&self, _login: &Self::Login) -> bool {
        false
    }

    /// Whether a failure has just taught `login` what to avoid on this server, so that another try may succeed.
    fn has_adapted(_login: &Self::Login) -> bool {
        false
    }

    fn home(&mut self) -> LinkResult<Vec<u8>>;
    fn is_folder(&mut self, path: &[u8]) -> LinkResult<bool>;
    fn list(
        &mut self,
        folder: &[u8],
        wanted: &Wanted<'_>,
        each: &mut dyn FnMut(Listed<'_>) -> Result<()>,
    ) -> LinkResult<()>;
    fn stat(&mut self, path: &[u8]) -> LinkResult<Option<Meta>>;
    /// As `stat`, but may say `None` of a file that is only in use.
    fn stat_quickly(&mut self, path: &[u8]) -> LinkResult<Option<Meta>> {
        self.stat(path)
    }
    /// The server may refuse to replace a file, or do so unasked.
    fn rename(&mut self, from: &[u8], to: &[u8], replace: bool) -> LinkResult<()>;
    fn remove(&mut self, path: &[u8]) -> LinkResult<()>;
    fn make_folder(&mut self, path: &[u8]) -> LinkResult<()>;
    fn sync_folder(&mut self, path: &[u8]) -> LinkResult<()>;

    fn start_read(&mut self, path: &[u8], expected: Range<u64>) -> LinkResult<Self::Incoming>;
    fn read(transfer: &mut Self::Incoming, buffer: &mut [u8]) -> io::Result<usize>;
    /// `reached` is the offset after all that was read.
    fn end_read(&mut self, transfer: Self::Incoming, path: &[u8], reached: u64) -> LinkResult<Option<Meta>>;

    /// `access` counts only if `offset` is 0. Its path is absolute.
    fn start_write(&mut self, path: &[u8], offset: u64, access: &Access) -> LinkResult<Self::Outgoing>;
    fn write(transfer: &mut Self::Outgoing, data: &[u8]) -> io::Result<usize>;
    fn sync(&mut self, transfer: &mut Self::Outgoing) -> LinkResult<()>;
    fn end_write(&mut self, transfer: Self::Outgoing) -> LinkResult<()>;
}
