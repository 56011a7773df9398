//! SFTP, through libssh2.

mod bulk;
mod errors;
mod known_hosts;
mod login;
pub mod settings;
mod wire;

use std::ffi::OsStr;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ssh2::{ErrorCode, File, FileStat, FileType, OpenFlags, OpenType, Session};
use tidepoll_base::error::Result;
use tidepoll_config::keys::With;
use tidepoll_config::{Context, Secret};

use self::bulk::Bulk;
use self::errors::{fault, session_error};
use self::login::{SecondChannel, SftpLogin};
use self::settings::SftpKeys;
use self::wire::Wire;
use super::access::Access;
use super::interface::{Meta, SECOND_NS, Stamp, Volume};
use super::path;
use super::remote::Remote;
use super::remote::link::{Link, LinkResult, Listed, Wanted, answered};
use super::remote::server::{ServerAddress, link_error};
use crate::settings::{Protocol, VolumeSettings};

/// How much of a file is asked for ahead. libssh2 holds the replies in memory.
const AHEAD_BYTES: Range<u64> = 1 << 20..8 << 20;
/// This much for every millisecond of a round trip keeps a link of 200 MB/s full.
const AHEAD_BYTES_PER_MS: u64 = 200_000;
/// A smaller file does not pay for the round trips that open a second channel.
const BULK_BYTES: u64 = 8 << 20;

const WOULD_BLOCK: ErrorCode = ErrorCode::Session(-37);
const END_OF_FOLDER: ErrorCode = ErrorCode::Session(-16);
const DENIED: ErrorCode = ErrorCode::SFTP(3);
const UNSUPPORTED: ErrorCode = ErrorCode::SFTP(8);

impl VolumeSettings for SftpKeys {
    fn protocol(&self) -> Protocol {
        Protocol::Sftp
    }

    fn url(&self) -> Option<&Secret> {
        Some(&self.1.url)
    }

    fn open(&self, context: &Context) -> Result<Arc<dyn Volume>> {
        let With(ssh, keys) = self;
        let server = ServerAddress::new(keys, &[("sftp", 22)], context.idle_timeout())?;
        let login = SftpLogin::new(ssh, &server, context)?;
        let files = [&ssh.key_file, &ssh.known_hosts].map(|file| file.as_ref().map(|file| context.path(file)));
        let credentials = format!("{:?}", (files, ssh.key_passphrase.as_ref().map(Secret::expose), &ssh.host_key));
        Ok(Arc::new(Remote::<Sftp>::new(server, login, &credentials, keys, 4)?))
    }
}

struct Sftp {
    sftp: ssh2::Sftp,
    session: Session,
    /// Opened when first needed, and away during a bulk download.
    wire: Option<Option<Wire>>,
    second_channel: Arc<SecondChannel>,
}

enum SftpDownload {
    Plain(BufReader<File>),
    Bulk(Box<Bulk>),
}

impl Sftp {
    fn wire(&mut self) -> io::Result<&mut Option<Wire>> {
        Ok(match &mut self.wire {
            Some(opened) => opened,
            none if self.second_channel.is_avoided() => none.insert(None),
            none => {
                let opened = Wire::open(&self.session);
                if !matches!(opened, Ok(Some(_))) {
                    self.second_channel.avoid();
                }
                none.insert(opened?)
            }
        })
    }

    fn is_made_by(&self, maker: &str) -> bool {
        self.session.banner().and_then(|banner| banner.strip_prefix("SSH-2.0-")).is_some_and(|it| it.starts_with(maker))
    }

    /// libssh2 does not show what a server offers, and some fail or hang up when asked for what they do not.
    fn may_have_fsync(&self) -> bool {
        self.is_made_by("OpenSSH") || self.is_made_by("mod_sftp")
    }

    /// `None` if the file is left to libssh2, which also puts a refusal into words.
    fn start_bulk(&mut self, path: &[u8], expected: &Range<u64>) -> io::Result<Option<Bulk>> {
        // Other servers may hang up on a second channel.
        if !self.is_made_by("OpenSSH") || expected.end.saturating_sub(expected.start) < BULK_BYTES {
            return Ok(None);
        }
        let slot = self.wire()?;
        let Some(wire) = slot else { return Ok(None) };
        let began = Instant::now();
        let Some(read_bytes) = wire.read_limit()? else { return Ok(None) };
        let ahead_bytes = ahead_bytes(began.elapsed());
        let Some(handle) = wire.open_to_read(path)? else { return Ok(None) };
        Ok(slot.take().map(|wire| Bulk::new(wire, handle, expected.clone(), read_bytes, ahead_bytes)))
    }

    /// Follows links.
    fn attributes(&self, path: &[u8]) -> LinkResult<Option<FileStat>> {
        match self.sftp.stat(os(path)) {
            // No such file, no such path, not a folder.
            Err(error) if matches!(error.code(), ErrorCode::SFTP(2 | 10 | 19)) => Ok(None),
            outcome => outcome.map(Some).map_err(fault),
        }
    }

    fn open_at(&self, path: &[u8], flags: OpenFlags, offset: u64) -> LinkResult<File> {
        let mut file = self.sftp.open_mode(os(path), flags, 0o664, OpenType::File).map_err(fault)?;
        file.seek(SeekFrom::Start(offset)).map_err(link_error)?;
        Ok(file)
    }

    fn create(&self, path: &[u8], access: &Access) -> LinkResult<File> {
        let old = access.replaced.as_deref().map(|old| answered(self.attributes(old))).transpose()?;
        let old = old.and_then(|old| old.ok()?).and_then(|old| Some((old.perm?, old.gid)));
        let mode = old.map_or(access.limit(0o664), |(mode, _)| access.inherited(mode, false));
        let flags = OpenFlags::WRITE | OpenFlags::TRUNCATE;
        let mut file = self.sftp.open_mode(os(path), flags, mode.cast_signed(), OpenType::File).map_err(fault)?;
        // A server that refuses one of these steps leaves the file with fewer readers.
        if let Some((old_mode, gid)) = old
            && let Ok(new) = answered(file.stat().map_err(fault))?
        {
            let mut set = |change: FileStat| answered(file.setstat(change).map_err(fault)).map(|done| done.is_ok());
            let unchanged = || FileStat { size: None, uid: None, gid: None, perm: None, atime: None, mtime: None };
            let has_same_group =
                new.gid == gid || (new.uid.and(gid).is_some() && set(FileStat { uid: new.uid, gid, ..unchanged() })?);
            let mode = access.inherited(old_mode, has_same_group);
            if new.perm.is_some_and(|given| given & 0o777 != mode) {
                set(FileStat { perm: Some(mode), ..unchanged() })?;
            }
        }
        Ok(file)
    }
}

impl Link for Sftp {
    type Login = SftpLogin;
    type Incoming = SftpDownload;
    type Outgoing = File;
    const CAN_STOP_READING: bool = true;

    fn connect(server: &ServerAddress, login: &SftpLogin) -> Result<(Self, TcpStream)> {
        let (session, socket) = login.connect(server)?;
        let sftp = start_sftp(&session, &socket).map_err(session_error)?;
        Ok((Self { sftp, session, wire: None, second_channel: Arc::clone(&login.second_channel) }, socket))
    }

    fn can_name(path: &[u8]) -> bool {
        !path.contains(&0)
    }

    fn has_adapted(login: &SftpLogin) -> bool {
        login.second_channel.has_just_failed()
    }

    fn home(&mut self) -> LinkResult<Vec<u8>> {
        Ok(self.sftp.realpath(Path::new(".")).map_err(fault)?.into_os_string().into_encoded_bytes())
    }

    fn is_folder(&mut self, path: &[u8]) -> LinkResult<bool> {
        Ok(self.attributes(path)?.is_some_and(|stat| stat.is_dir()))
    }

    fn list(
        &mut self,
        folder: &[u8],
        wanted: &Wanted<'_>,
        each: &mut dyn FnMut(Listed<'_>) -> Result<()>,
    ) -> LinkResult<()> {
        let mut entries = self.sftp.opendir(os(folder)).map_err(fault)?;
        loop {
            let (name, mut stat) = match entries.readdir() {
                Err(error) if error.code() == END_OF_FOLDER => return entries.close().map_err(fault),
                entry => entry.map_err(fault)?,
            };
            let name = name.as_os_str().as_bytes();
            let linked = stat.file_type() == FileType::Symlink;
            if matches!(name, b"." | b"..") || !((wanted.file)(name) || (wanted.folder)(name)) {
                continue;
            }
            if linked || stat.perm.is_none() || stat.size.is_none() {
                match answered(self.attributes(&path::join(folder, name)))? {
                    Ok(Some(target)) => stat = target,
                    Ok(None) => continue,
                    Err(_) if linked && !(wanted.file)(name) => continue,
                    Err(error) => {
                        each(Listed::Gap(format!("cannot reach {:?}: {}", path::text(name), error.message())))?;
                        continue;
                    }
                }
            }
            match meta(&stat) {
                Some(meta) if (wanted.file)(name) => each(Listed::File(name, meta))?,
                None if stat.is_dir() && (wanted.folder)(name) => {
                    each(if linked { Listed::LinkedFolder(name) } else { Listed::Folder(name) })?;
                }
                None if stat.size.is_none() && !stat.is_dir() => {
                    each(Listed::Gap(format!("the server gives no size for {:?}", path::text(name))))?;
                }
                _ => {}
            }
        }
    }

    fn stat(&mut self, path: &[u8]) -> LinkResult<Option<Meta>> {
        Ok(self.attributes(path)?.as_ref().and_then(meta))
    }

    fn rename(&mut self, from: &[u8], to: &[u8], replace: bool) -> LinkResult<()> {
        if replace
            && let Some(wire) = self.wire().map_err(link_error)?
            && wire.replace(from, to).map_err(link_error)?
        {
            return Ok(());
        }
        self.sftp.rename(os(from), os(to), (!replace).then(ssh2::RenameFlags::empty)).map_err(fault)
    }

    fn remove(&mut self, path: &[u8]) -> LinkResult<()> {
        self.sftp.unlink(os(path)).map_err(fault)
    }

    fn make_folder(&mut self, path: &[u8]) -> LinkResult<()> {
        self.sftp.mkdir(os(path), 0o775).map_err(fault)
    }

    /// OpenSSH lets a folder be opened and synced like a file. Other servers refuse, and that is all they can do.
    fn sync_folder(&mut self, path: &[u8]) -> LinkResult<()> {
        if !self.may_have_fsync() {
            return Ok(());
        }
        let synced = self.open_at(path, OpenFlags::READ, 0).and_then(|mut folder| folder.fsync().map_err(fault));
        answered(synced).map(drop)
    }

    fn start_read(&mut self, path: &[u8], expected: Range<u64>) -> LinkResult<SftpDownload> {
        if let Some(bulk) = self.start_bulk(path, &expected).map_err(link_error)? {
            return Ok(SftpDownload::Bulk(Box::new(bulk)));
        }
        let began = Instant::now();
        let file = self.open_at(path, OpenFlags::READ, expected.start)?;
        // Requests past the end cost a reply each, which would slow small files.
        let ahead_bytes = ahead_bytes(began.elapsed()).min(expected.end.saturating_sub(expected.start).max(32 * 1024));
        // libssh2 asks ahead for four times what is read.
        Ok(SftpDownload::Plain(BufReader::with_capacity(ahead_bytes as usize / 4, file)))
    }

    fn read(transfer: &mut SftpDownload, buffer: &mut [u8]) -> io::Result<usize> {
        match transfer {
            SftpDownload::Bulk(bulk) => bulk.read(buffer),
            // The buffer's size alone must steer the read-ahead. A read of just that size skips the buffer.
            SftpDownload::Plain(file) => {
                let length = buffer.len().min(file.capacity());
                file.read(&mut buffer[..length])
            }
        }
    }

    fn end_read(&mut self, transfer: SftpDownload, path: &[u8], _reached: u64) -> LinkResult<Option<Meta>> {
        let stat = match transfer {
            SftpDownload::Bulk(bulk) => {
                let (wire, stat) = bulk.finish().map_err(link_error)?;
                self.wire = Some(Some(wire));
                stat
            }
            SftpDownload::Plain(file) => {
                let mut file = file.into_inner();
                let stat = answered(file.stat().map_err(fault))?.ok();
                file.close().map_err(fault)?;
                stat
            }
        };
        // Some servers cannot describe an open file, and a mailbox removes it as it is closed.
        let now = stat.as_ref().and_then(meta).filter(|now| now.stamp.modified_ns.is_some());
        match now {
            Some(_) if self.is_made_by("OpenSSH") => Ok(now),
            _ => Ok(self.stat(path)?.map(|named| now.unwrap_or(named))),
        }
    }

    fn start_write(&mut self, path: &[u8], offset: u64, access: &Access) -> LinkResult<File> {
        if offset == 0 { self.create(path, access) } else { self.open_at(path, OpenFlags::WRITE, offset) }
    }

    fn write(file: &mut File, data: &[u8]) -> io::Result<usize> {
        file.write(data)
    }

    fn sync(&mut self, file: &mut File) -> LinkResult<()> {
        if !self.may_have_fsync() {
            return Ok(());
        }
        let Err(error) = file.fsync() else { return Ok(()) };
        let was_never_offered = match error.code() {
            DENIED | UNSUPPORTED => true,
            ErrorCode::SFTP(_) => self.wire().map_err(link_error)?.as_ref().is_none_or(|wire| !wire.offers_fsync()),
            ErrorCode::Session(_) => false,
        };
        if was_never_offered { Ok(()) } else { Err(fault(error)) }
    }

    fn end_write(&mut self, mut file: File) -> LinkResult<()> {
        file.close().map_err(fault)
    }
}

/// OpenSSH holds its reply back until its notices after the login are acknowledged, which Linux would put off
/// for 40 ms. Sending the request undoes a wish for quick acknowledgements, so that comes second.
fn start_sftp(session: &Session, socket: &TcpStream) -> Result<ssh2::Sftp, ssh2::Error> {
    session.set_blocking(false);
    let begun = session.sftp();
    session.set_blocking(true);
    let _ = rustix::net::sockopt::set_tcp_quickack(socket, true);
    begun.or_else(|error| if error.code() == WOULD_BLOCK { session.sftp() } else { Err(error) })
}

fn ahead_bytes(round_trip: Duration) -> u64 {
    (round_trip.as_millis() as u64 * AHEAD_BYTES_PER_MS).clamp(AHEAD_BYTES.start, AHEAD_BYTES.end)
}

fn os(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// `None` unless it is a file. Some servers leave the type's bits out for one.
fn meta(stat: &FileStat) -> Option<Meta> {
    let modified_ns = stat.mtime.and_then(|seconds| i64::try_from(seconds).ok()?.checked_mul(SECOND_NS));
    // Some servers send no rights at all for a file that they do serve.
    let mode = stat.perm.filter(|mode| mode & 0o777 != 0);
    let is_file = matches!(stat.file_type(), FileType::RegularFile | FileType::Other(0));
    stat.size.filter(|_| is_file).map(|size| Meta { mode, ..Stamp::new(size, modified_ns).into() })
}
