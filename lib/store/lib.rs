//! The ordered map of bytes that holds all state: its interface, its transactions, and two stores in memory.

pub mod codec;
mod interface;
pub mod keys;
pub mod listeners;
pub mod memory;
mod range;
mod scope;
pub mod scratch;
mod txn;

pub use interface::{Durability, Entry, Guard, SCAN_BYTES, Store};
pub use range::KeyRange;
pub use scope::{Pages, Scope};
pub use txn::{Append, Txn};
