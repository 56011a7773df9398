//! Where marks are stored.
//!
//! | Key | For |
//! |---|---|
//! | `s` stream, last ordinal, length, part, sink | a block of a file's or queue's records |
//! | `r` key, part, sink | one row |
//! | `q` sink, request key | the members of a request in flight |
//!
//! The value of a mark is the serial number of the commit that makes it true (0 if it already is) and one
//! hash for each record; a hash of 0 is a gap.

use std::ops::Range;

use tidepoll_store::codec::numbered;
use tidepoll_store::{KeyRange, keys};

/// A block never crosses a multiple of this, so a look-up knows how far to scan.
pub const PAGE: u64 = 1024;
pub const STREAM_KEY_BYTES: usize = 1 + 16 + 8 + 2 + 4;
const ROW_KEY_BYTES: usize = 1 + 16 + 4;

pub fn stream_prefix(stream: u128) -> Vec<u8> {
    [b"s".as_slice(), &stream.to_be_bytes()].concat()
}

pub fn block_key(stream: u128, first: u64, count: usize, part: u32, sink: &str) -> Vec<u8> {
    let head = numbered(&stream_prefix(stream), first + count as u64 - 1);
    [head.as_slice(), &(count as u16).to_be_bytes(), &part.to_be_bytes(), sink.as_bytes()].concat()
}

/// The stream of the block with this key.
pub fn stream_of(key: &[u8]) -> Option<u128> {
    key.strip_prefix(b"s")?.first_chunk().copied().map(u128::from_be_bytes)
}

pub fn row_key(key: u128, part: u32, sink: &str) -> Vec<u8> {
    [b"r".as_slice(), &key.to_be_bytes(), &part.to_be_bytes(), sink.as_bytes()].concat()
}

/// The blocks that end at one of `ordinals`.
pub fn of_ordinals(stream: u128, ordinals: Range<u64>) -> KeyRange {
    let prefix = stream_prefix(stream);
    KeyRange::new(numbered(&prefix, ordinals.start), numbered(&prefix, ordinals.end))
}

pub fn of_stream(stream: u128) -> KeyRange {
    KeyRange::prefix(stream_prefix(stream))
}

/// What a poll that has wholly succeeded leaves no use for.
pub fn of_rows_and_requests() -> KeyRange {
    KeyRange::new(b"q".as_slice(), b"s".as_slice())
}

pub fn requests(sink: &str) -> Vec<u8> {
    keys::section(b"q", sink)
}

/// The sink whose mark has this key.
pub fn owner(key: &[u8]) -> Option<&[u8]> {
    match key.first()? {
        b's' => key.get(STREAM_KEY_BYTES..),
        b'r' => key.get(ROW_KEY_BYTES..),
        _ => None,
    }
}
