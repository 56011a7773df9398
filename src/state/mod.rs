//! All that tidepoll remembers: the stores, and what lives in them.

pub mod codec;
pub mod keys;
#[cfg(test)]
pub mod memory;
pub mod queue;
mod scope;
mod store;
mod txn;

pub use scope::{Pages, Scope};
pub use store::{Durability, Entry, Guard, KeyRange, Store};
pub use txn::{Append, Txn};
