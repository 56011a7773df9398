//! All that tidepoll remembers: the stores, and what lives in them.

pub mod carried;
pub mod codec;
mod folder;
pub mod history;
pub mod job;
pub mod keys;
pub mod letters;
mod listeners;
mod migrate;
mod open;
pub mod queue;
mod random;
mod range;
mod scope;
pub mod store;
mod transfer;
mod txn;
mod version;

pub use job::JobState;
pub use open::{Location, Opened, State};
pub use random::random_hex;
pub use range::KeyRange;
pub use scope::{Pages, Scope};
pub use store::{Durability, Entry, Guard, Store};
pub use txn::{Append, Txn};
