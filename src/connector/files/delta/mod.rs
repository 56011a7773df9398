//! A folder as a Delta Lake table. `lib/delta` writes the table; this decides what a job's records do to it.
//!
//! A commit's receipt is its entry for the table's log. Publishing lands that entry, and so does recovery.

mod audit;
mod follow;
mod outlived;
mod plan;
mod sink;
mod upkeep;
mod writer;

pub use self::audit::audited;
pub use self::plan::{capabilities, refuse_its_keys, subfolder};
pub use self::sink::build;
