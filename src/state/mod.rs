//! All that tidepoll remembers: the stores, and what lives in them.

pub mod codec;
#[cfg(test)]
mod conformance;
mod folder;
pub mod groups;
pub mod job;
pub mod keys;
pub mod letters;
#[cfg(test)]
pub mod memory;
mod open;
mod postgres;
pub mod queue;
mod rocks;
mod scope;
mod store;
mod transfer;
mod txn;

pub use job::JobState;
pub use open::{Location, Opened, State, random_hex};
pub use scope::{Pages, Scope};
pub use store::{Durability, Entry, Guard, KeyRange, Store};
pub use txn::{Append, Txn};
