//! SFTP spoken directly, on a second channel of the session, for what the ssh2 crate cannot ask:
//! OpenSSH's extensions, and reads of more than 30,000 bytes.

use std::collections::HashMap;
use std::io::{self, Read, Write};

use bytes::{Buf, BufMut, Bytes};
use ssh2::{Channel, FileStat, Session};

const INIT: u8 = 1;
const OPEN: u8 = 3;
const CLOSE: u8 = 4;
const READ: u8 = 5;
const FSTAT: u8 = 8;
const STATUS: u8 = 101;
const HANDLE: u8 = 102;
const DATA: u8 = 103;
const ATTRIBUTES: u8 = 105;
const EXTENDED: u8 = 200;
const EXTENDED_REPLY: u8 = 201;

const OK: u32 = 0;
const END_OF_FILE: u32 = 1;

const PROTOCOL_VERSION: u32 = 3;
const REPLACE: &[u8] = b"posix-rename@openssh.com";
const LIMITS: &[u8] = b"limits@openssh.com";
const MAX_REPLY_BYTES: usize = 256 * 1024;
/// Above all that is ever asked for at once, so that the server never waits for it.
const WINDOW_BYTES: u32 = 32 << 20;
const PACKET_BYTES: u32 = 32 * 1024;

pub struct Wire<C = Channel> {
    channel: C,
    extensions: Bytes,
    last_id: u32,
    /// Requests go out together, when a reply is next wanted.
    unsent: Vec<u8>,
    /// Each request whose reply has not been taken, and that reply if it has come out of order.
    awaited: HashMap<u32, Option<(u8, Bytes)>>,
    /// What `read_data` has yet to give: from a reply that came out of order, or straight from the channel.
    held: Bytes,
    unread: usize,
}

/// A request that has been made. Its reply must be taken before the wire is used for anything else.
pub struct RequestId(u32);

enum PacketField<'a> {
    Number(u32),
    Offset(u64),
    Text(&'a [u8]),
}

impl Wire {
    /// `None` if the server allows no second channel.
    pub fn open(session: &Session) -> io::Result<Option<Self>> {
        let channel = session.channel_open("session", WINDOW_BYTES, PACKET_BYTES, None);
        channel.and_then(|mut channel| channel.subsystem("sftp").map(|()| channel)).ok().map(Self::greet).transpose()
    }
}

impl<C: Read + Write> Wire<C> {
    pub fn greet(channel: C) -> io::Result<Self> {
        let (extensions, unsent, awaited, held) = Default::default();
        let mut wire = Self { channel, extensions, last_id: 0, unsent, awaited, held, unread: 0 };
        wire.put(INIT, PROTOCOL_VERSION, &[]);
        let (_, _, length) = wire.receive_head()?;
        wire.extensions = wire.receive(length)?;
        Ok(wire)
    }

    /// Renames onto a file atomically, which plain SFTP refuses. False if the server cannot or will not.
    pub fn replace(&mut self, from: &[u8], to: &[u8]) -> io::Result<bool> {
        if !self.offers(REPLACE) {
            return Ok(false);
        }
        let (kind, mut body) =
            self.call(EXTENDED, &[PacketField::Text(REPLACE), PacketField::Text(from), PacketField::Text(to)])?;
        Ok(kind == STATUS && body.try_get_u32() == Ok(OK))
    }

    /// How much one read may ask for. `None` if the server does not say.
    pub fn read_limit(&mut self) -> io::Result<Option<u32>> {
        if !self.offers(LIMITS) {
            return Ok(None);
        }
        let (EXTENDED_REPLY, mut body) = self.call(EXTENDED, &[PacketField::Text(LIMITS)])? else { return Ok(None) };
        let (_packet_limit, read_limit) = (body.try_get_u64()?, body.try_get_u64()?);
        Ok((read_limit > 0).then_some(read_limit.min(MAX_REPLY_BYTES as u64 - 1024) as u32))
    }

    /// Gives the file's handle. `None` if the server refuses.
    pub fn open_to_read(&mut self, path: &[u8]) -> io::Result<Option<Bytes>> {
        let (read_only, no_attributes) = (PacketField::Number(1), PacketField::Number(0));
        match self.call(OPEN, &[PacketField::Text(path), read_only, no_attributes])? {
            (HANDLE, body) => text(body).map(Some),
            _ => Ok(None),
        }
    }

    pub fn ask_for_data(&mut self, handle: &[u8], offset: u64, length: u32) -> RequestId {
        self.ask(READ, &[PacketField::Text(handle), PacketField::Offset(offset), PacketField::Number(length)])
    }

    /// How many bytes `read_data` now has. `None` at the end of the file.
    pub fn data(&mut self, request: RequestId) -> io::Result<Option<usize>> {
        match self.reply(request)? {
            (DATA, _) if self.unread > 0 => return Ok(Some(self.unread)),
            (DATA, body) => self.held = text(body)?,
            reply => return expect_status(END_OF_FILE, reply).map(|()| None),
        }
        Ok(Some(self.held.len()))
    }

    /// Zero once all that `data` announced has been given.
    pub fn read_data(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = buffer.len().min(self.unread.max(self.held.len()));
        if self.unread > 0 {
            self.channel.read_exact(&mut buffer[..count])?;
            self.unread -= count;
        } else {
            self.held.copy_to_slice(&mut buffer[..count]);
        }
        Ok(count)
    }

    pub fn ignore(&mut self, request: RequestId) -> io::Result<()> {
        self.reply(request).map(drop)
    }

    /// Gives what the file was like just before, if the server can describe an open file.
    pub fn close(&mut self, handle: &[u8]) -> io::Result<Option<FileStat>> {
        let (described, closed) =
            (self.ask(FSTAT, &[PacketField::Text(handle)]), self.ask(CLOSE, &[PacketField::Text(handle)]));
        let (kind, body) = self.reply(described)?;
        expect_status(OK, self.reply(closed)?)?;
        (kind == ATTRIBUTES).then(|| attributes(body)).transpose()
    }

    pub fn offers_fsync(&self) -> bool {
        self.offers(b"fsync@openssh.com")
    }

    fn offers(&self, extension: &[u8]) -> bool {
        memchr::memmem::find(&self.extensions, extension).is_some()
    }

    fn call(&mut self, kind: u8, fields: &[PacketField<'_>]) -> io::Result<(u8, Bytes)> {
        let request = self.ask(kind, fields);
        self.reply(request)
    }

    fn ask(&mut self, kind: u8, fields: &[PacketField<'_>]) -> RequestId {
        self.last_id = self.last_id.wrapping_add(1);
        self.put(kind, self.last_id, fields);
        self.awaited.insert(self.last_id, None);
        RequestId(self.last_id)
    }

    /// Data that comes in order is left in the channel, which spares a copy of it.
    fn reply(&mut self, RequestId(wanted): RequestId) -> io::Result<(u8, Bytes)> {
        let unwanted = std::mem::take(&mut self.unread);
        self.receive(unwanted)?;
        self.held.clear();
        while let Some(None) = self.awaited.get(&wanted) {
            let (kind, id, length) = self.receive_head()?;
            self.unread = if (kind, id) == (DATA, wanted) { length.saturating_sub(4) } else { 0 };
            let body = self.receive(length - self.unread)?;
            if self.unread > 0 && body != (self.unread as u32).to_be_bytes()[..] {
                return Err(not_sftp());
            }
            *self.awaited.get_mut(&id).filter(|slot| slot.is_none()).ok_or_else(not_sftp)? = Some((kind, body));
        }
        self.awaited.remove(&wanted).flatten().ok_or_else(not_sftp)
    }

    /// A packet is its length, its kind, a number, and its fields.
    fn put(&mut self, kind: u8, number: u32, fields: &[PacketField<'_>]) {
        let mut packet = vec![kind];
        packet.put_u32(number);
        for field in fields {
            match field {
                PacketField::Number(number) => packet.put_u32(*number),
                PacketField::Offset(offset) => packet.put_u64(*offset),
                PacketField::Text(text) => put_text(text, &mut packet),
            }
        }
        put_text(&packet, &mut self.unsent);
    }

    /// The next packet's kind and number, and the length of the rest.
    fn receive_head(&mut self) -> io::Result<(u8, u32, usize)> {
        self.channel.write_all(&std::mem::take(&mut self.unsent))?;
        let mut head = self.receive(9)?;
        let (length, kind, number) = (head.get_u32() as usize, head.get_u8(), head.get_u32());
        (5..=MAX_REPLY_BYTES).contains(&length).then(|| (kind, number, length - 5)).ok_or_else(not_sftp)
    }

    fn receive(&mut self, length: usize) -> io::Result<Bytes> {
        let mut bytes = vec![0; length];
        self.channel.read_exact(&mut bytes).map(|()| bytes.into())
    }
}

fn put_text(text: &[u8], out: &mut Vec<u8>) {
    out.put_u32(text.len() as u32);
    out.put_slice(text);
}

fn text(mut body: Bytes) -> io::Result<Bytes> {
    let length = body.try_get_u32()? as usize;
    (length <= body.len()).then(|| body.split_to(length)).ok_or_else(not_sftp)
}

fn expect_status(wanted: u32, (kind, mut body): (u8, Bytes)) -> io::Result<()> {
    match (kind, body.try_get_u32()?) {
        (STATUS, code) if code == wanted => Ok(()),
        (STATUS, _) => Err(io::Error::other(format!("the server says: {}", text(body)?.escape_ascii()))),
        _ => Err(not_sftp()),
    }
}

/// Flags come first, and say which values follow.
fn attributes(mut body: Bytes) -> io::Result<FileStat> {
    let flags = body.try_get_u32()?;
    let size = (flags & 1 != 0).then(|| body.try_get_u64()).transpose()?;
    let mut next = |flag: u32| (flags & flag != 0).then(|| body.try_get_u32()).transpose();
    let (uid, gid, perm, atime, mtime) = (next(2)?, next(2)?, next(4)?, next(8)?, next(8)?);
    Ok(FileStat { size, uid, gid, perm, atime: atime.map(u64::from), mtime: mtime.map(u64::from) })
}

pub fn not_sftp() -> io::Error {
    io::Error::other("the server's reply is not SFTP")
}
