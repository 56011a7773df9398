//! The key and the hash of each row that a comparison knows of, and where the state keeps them.
//!
//! Most are in a chain of blocks, each a range of keys in the server's order. A row that was delivered by itself has a
//! loose entry, which counts before its block's until the next comparison folds it in. A row is entered as `UNSURE`
//! before it is sent, so whatever a sink may hold is known here, even after a crash or a reset.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_database::{Raw, Rows, Value};
use tidepoll_store::codec::{decode, encode, numbered};
use tidepoll_store::{Scope, Txn};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::layout::Layout;

/// Followed by a number: a `Block`. The first has the number 0.
const BLOCKS: &[u8] = b"~kept/block/";
/// Followed by the hash of a key: a `Loose`.
pub const LOOSE: &[u8] = b"~kept/loose/";

/// In place of a hash: the sinks may have any version of the row, or none.
pub const UNSURE: u64 = 0;

/// Entries one after another: the key's length, the key, the hash.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Entries(Vec<u8>);

impl Entries {
    /// `seed` differs after a reset, so that no row is as it was.
    pub fn of(layout: &Layout, rows: &Rows, seed: u64) -> Self {
        let seed = seed ^ layout.columns_hash();
        let (mut entries, mut key) = (Self(Vec::with_capacity(rows.len() * 24)), Vec::new());
        for row in 0..rows.len() {
            key.clear();
            layout.key.iter().for_each(|term| pack_value(rows.get(row, term.slot), &mut key));
            entries.push(&key, hash_row(rows, row, layout.kinds.len(), seed));
        }
        entries
    }

    pub fn push(&mut self, key: &[u8], hash: u64) {
        self.0.extend_from_slice(&(key.len() as u32).to_be_bytes());
        self.0.extend_from_slice(key);
        self.0.extend_from_slice(&hash.to_be_bytes());
    }

    pub fn append(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u64)> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let key = take_counted(&mut rest)?;
            let (hash, after) = rest.split_first_chunk()?;
            rest = after;
            Some((key, u64::from_be_bytes(*hash)))
        })
    }
}

fn take_counted<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, after) = rest.split_first_chunk()?;
    let (taken, after) = after.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *rest = after;
    Some(taken)
}

fn tagged(value: Raw<'_>) -> (u8, &[u8]) {
    match value {
        Raw::Null => (0, &[]),
        Raw::Text(bytes) => (1, bytes),
        Raw::Number(bytes) => (2, bytes),
        Raw::Blob(bytes) => (3, bytes),
    }
}

/// Of a row's first `width` values. Never `UNSURE`.
#[inline]
pub fn hash_row(rows: &Rows, row: usize, width: usize, seed: u64) -> u64 {
    let step = |hash: u64, (tag, bytes): (u8, &[u8])| xxh3_64_with_seed(bytes, hash.wrapping_add(tag.into()));
    (0..width).map(|slot| tagged(rows.get(row, slot))).fold(seed, step).max(1)
}

fn pack_value(value: Raw<'_>, key: &mut Vec<u8>) {
    let (tag, bytes) = tagged(value);
    key.extend_from_slice(&(bytes.len() as u32 + 1).to_be_bytes());
    key.push(tag);
    key.extend_from_slice(bytes);
}

/// The keys as the server gave them, a row for each.
pub fn unpack_keys<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Rows {
    let mut rows = Rows::with_budget(usize::MAX);
    for mut key in keys {
        while let Some([tag, bytes @ ..]) = take_counted(&mut key) {
            rows.push(match tag {
                0 => Raw::Null,
                1 => Raw::Text(bytes),
                2 => Raw::Number(bytes),
                _ => Raw::Blob(bytes),
            });
        }
        rows.end_row();
    }
    rows
}

/// Where a block's range ends, and the number of the block that begins there.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub last: Vec<Value>,
    pub next: u64,
}

#[derive(Clone, Default, PartialEq)]
pub struct Block {
    /// `None` for the last, whose range has no end.
    pub link: Option<Link>,
    pub entries: Entries,
}

impl Block {
    pub async fn load(state: &Scope, number: u64) -> Result<Self> {
        let Some(bytes) = state.get(&numbered(BLOCKS, number)).await? else { return Ok(Self::default()) };
        let mut rest = &bytes[..];
        let link = decode(take_counted(&mut rest).ok_or_else(damaged)?)?;
        Ok(Self { link, entries: Entries(rest.to_vec()) })
    }

    pub fn save(&self, number: u64, txn: &mut Txn) {
        let link = encode(&self.link);
        txn.put(numbered(BLOCKS, number), [&(link.len() as u32).to_be_bytes()[..], &link, &self.entries.0].concat());
    }

    pub fn delete(number: u64, txn: &mut Txn) {
        txn.delete(numbered(BLOCKS, number));
    }
}

pub struct Loose<'a> {
    pub key: &'a [u8],
    pub hash: u64,
    /// The walk that was under way when the row was delivered, and may have passed its block. Else 0.
    pub walk: u64,
}

impl<'a> Loose<'a> {
    pub fn place(key: &[u8]) -> Vec<u8> {
        [LOOSE, &xxh3_128(key).to_be_bytes()].concat()
    }

    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let (hash, rest) = bytes.split_first_chunk().ok_or_else(damaged)?;
        let (walk, key) = rest.split_first_chunk().ok_or_else(damaged)?;
        Ok(Self { key, hash: u64::from_be_bytes(*hash), walk: u64::from_be_bytes(*walk) })
    }

    pub fn save(&self, txn: &mut Txn) {
        txn.put(Self::place(self.key), [&self.hash.to_be_bytes()[..], &self.walk.to_be_bytes(), self.key].concat());
    }
}

/// The entries of one page, for a delivery that reports row by row.
pub struct PageHashes {
    keys: Vec<u8>,
    /// Where each row's key is, and its hash.
    rows: Vec<(Range<usize>, u64)>,
    walk: u64,
}

impl PageHashes {
    pub fn new(entries: &Entries, walk: u64) -> Self {
        let mut keys = Vec::new();
        let place = |(key, hash): (&[u8], u64)| {
            keys.extend_from_slice(key);
            (keys.len() - key.len()..keys.len(), hash)
        };
        let rows = entries.iter().map(place).collect();
        Self { keys, rows, walk }
    }

    fn key(&self, row: usize) -> &[u8] {
        &self.keys[self.rows[row].0.clone()]
    }

    pub fn announce(&self, row: usize, txn: &mut Txn) {
        Loose { key: self.key(row), hash: UNSURE, walk: self.walk }.save(txn);
    }

    pub fn confirm(&self, row: usize, txn: &mut Txn) {
        Loose { key: self.key(row), hash: self.rows[row].1, walk: self.walk }.save(txn);
    }

    /// Once the row's block has its hash.
    pub fn forget(&self, row: usize, txn: &mut Txn) {
        txn.delete(Loose::place(self.key(row)));
    }
}

fn damaged() -> Error {
    Error::needs_person("the state's entry of a compared row is cut short")
        .with_help("restore the state from a backup with `tidepoll state import`, or run `tidepoll state forget JOB`")
}
