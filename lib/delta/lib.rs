//! Delta Lake tables on any volume. Nothing here knows of jobs, and all of it blocks.
//!
//! A `Table` follows the log. A `Draft` writes rows into files that no version names yet, and becomes a `Commit`: one entry for
//! the log, which can be stored and landed any number of times, by anyone, with one outcome.

mod admit;
mod comparison;
mod data;
mod draft;
mod folder;
mod index;
mod key_rows;
mod keys;
mod log;
mod merging;
mod resolve;
mod shape;
mod sweep;

pub use self::admit::declared_type;
pub use self::comparison::{Comparison, Verdict};
pub use self::draft::{Draft, Staged, Writing};
pub use self::folder::Folder;
pub use self::index::KeyIndex;
pub use self::log::commit::Commit;
pub use self::log::snapshot::Snapshot;
pub use self::log::table::Table;
pub use self::log::trail::Trail;
pub use self::shape::is_same_name;
pub use self::sweep::sweep;
