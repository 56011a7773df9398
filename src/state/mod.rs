//! All that tidepoll remembers: the stores, and what lives in them.

pub mod codec;
mod folder;
pub mod job;
pub mod keys;
pub mod letters;
mod open;
pub mod queue;
mod scope;
pub mod store;
mod transfer;
mod txn;

pub use job::JobState;
pub use open::{Location, Opened, State, random_hex};
pub use scope::{Pages, Scope};
pub use store::{Durability, Entry, Guard, KeyRange, Store};
pub use txn::{Append, Txn};
