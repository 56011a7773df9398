//! `uuid`: a hash of the record's identity and of the number of calls so far, so that every try gives the same ones.
//! Users store them, so the hash must not change between releases.

use std::cell::Cell;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::value::Value;

pub const NAME: &str = "uuid";

thread_local! {
    /// The identity of the record that this thread evaluates.
    pub static IDENTITY: Cell<u128> = const { Cell::new(0) };
    /// How many that record has been given. An evaluation that starts again sets it back.
    pub static CALLS: Cell<u64> = const { Cell::new(0) };
}

/// In the form of version 4, which every system that takes UUIDs accepts.
pub fn next() -> Value {
    let hash = xxh3_128_with_seed(&IDENTITY.get().to_be_bytes(), CALLS.replace(CALLS.get() + 1));
    let mut text = format!("{:032x}", (hash & !((0xf << 76) | (0x3 << 62))) | (0x4 << 76) | (0x2 << 62));
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    text.into()
}
