//! How values are spelled in the state.
//!
//! A value is MessagePack with its fields' names. So a field may be added, with `#[serde(default)]`, and a variant too;
//! renaming one, or changing its type, makes a new state format.

use rmp_serde::config::BytesMode;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};

pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    let mut out = rmp_serde::Serializer::new(&mut bytes).with_struct_map().with_bytes(BytesMode::ForceIterables);
    value.serialize(&mut out).expect("stored types have a known length");
    bytes
}

pub fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(damaged)
}

/// A spelling without names (postcard), for keys, hashes and bulk data. Whatever is packed into the state can never
/// gain a field.
pub fn pack<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    postcard::to_stdvec(value).expect("packed types have a known length")
}

pub fn unpack<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(damaged)
}

/// Reads a counter, or the big-endian number that ends a key.
pub fn trailing_number(bytes: &[u8]) -> Result<u64> {
    bytes.last_chunk().map(|number| u64::from_be_bytes(*number)).ok_or_else(|| damaged("a number is cut short"))
}

/// `prefix` followed by `number`, so that keys sort as their numbers do.
pub fn numbered(prefix: &[u8], number: u64) -> Vec<u8> {
    [prefix, &number.to_be_bytes()].concat()
}

pub fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::needs_person(format!("an entry of the state cannot be read: {cause}"))
        .with_help("restore the state from a backup with `tidepoll state import`, or run `tidepoll state forget JOB`")
}
