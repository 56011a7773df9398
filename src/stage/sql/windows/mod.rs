//! Windows in the state. `intake` adds records to those that are open, and `closing` hands on the rows of closed ones.
//!
//! Every entry lies under its *due time*, the frontier at which it closes. Intake touches only entries that the committed
//! frontier has not reached, and closing only those that it has, so neither needs to know what the other holds in memory.
//! The pieces of hopping windows that closing moves past the frontier have keys that intake never uses.
//!
//! A window that closes while intake holds all of it is never stored: intake stores its `finished` rows instead.

mod blocks;
pub mod closing;
pub mod distinct;
pub mod evaluator;
pub mod finished;
mod fixed;
mod groups;
mod histories;
mod history;
pub mod intake;
pub mod naming;
pub mod pace;
mod panes;
mod partitions;
pub mod round;
pub mod sessions;
mod sliding;
pub mod stored;
mod waiting;
