//! All that tidepoll remembers: the stores, and what lives in them.

pub mod actions;
pub mod backfill;
pub mod blockers;
pub mod carried;
mod folder;
pub mod history;
pub mod job;
pub mod letters;
mod logins;
mod migrate;
pub mod nodes;
mod open;
pub mod queue;
mod random;
pub mod results;
pub mod source;
mod store;
pub mod tokens;
mod transfer;
mod version;

pub use job::JobState;
pub use open::{Location, Opened, State};
pub use random::random_hex;
