//! Atomic replacement, by the `posix-rename@openssh.com` extension.
//!
//! Plain SFTP refuses to rename onto a file, and the ssh2 crate does not expose the extension. So this
//! one request is spoken here, on a channel of its own.

use std::io::{self, Read, Write};

use ssh2::{Channel, Session};

const EXTENSION: &[u8] = b"posix-rename@openssh.com";
const INIT: u8 = 1;
const EXTENDED: u8 = 200;
const STATUS: u8 = 101;
const PROTOCOL_VERSION: u32 = 3;
const MAX_REPLY_BYTES: usize = 256 * 1024;

pub struct Replacer(Channel);

impl Replacer {
    /// `None` if the server lacks the extension, or allows no second channel.
    pub fn open(session: &Session) -> io::Result<Option<Self>> {
        let channel = session.channel_session().and_then(|mut channel| channel.subsystem("sftp").map(|()| channel));
        let Ok(mut replacer) = channel.map(Self) else { return Ok(None) };
        let extensions = replacer.exchange(INIT, PROTOCOL_VERSION, &[])?;
        Ok(memchr::memmem::find(&extensions, EXTENSION).map(|_| replacer))
    }

    /// False if the server refused.
    pub fn replace(&mut self, from: &[u8], to: &[u8]) -> io::Result<bool> {
        Ok(matches!(self.exchange(EXTENDED, 0, &[EXTENSION, from, to])?[..], [STATUS, _, _, _, _, 0, 0, 0, 0, ..]))
    }

    /// A packet is its length, its kind, a number, and strings that each start with their length.
    fn exchange(&mut self, kind: u8, number: u32, strings: &[&[u8]]) -> io::Result<Vec<u8>> {
        let framed = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        let mut packet = [&[kind][..], &number.to_be_bytes()].concat();
        packet.extend(strings.iter().flat_map(|string| framed(string)));
        self.0.write_all(&framed(&packet))?;

        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_REPLY_BYTES {
            return Err(io::Error::other("the server's reply is not SFTP"));
        }
        let mut reply = vec![0; length];
        self.0.read_exact(&mut reply).map(|()| reply)
    }
}
