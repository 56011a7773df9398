//! Windows in the state. `intake` adds records to those that are open, and `closing` turns closed ones into rows.
//!
//! Every entry lies under its *due time*, the frontier at which it closes. Intake touches only entries that the frontier
//! has not reached, and closing only those that it has, so neither needs to know what the other holds in memory.

pub mod closing;
mod finished;
mod histories;
pub mod intake;
mod sessions;
pub mod stored;
