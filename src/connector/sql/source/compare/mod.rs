//! Finds what a watermark cannot show: deleted rows, and changes that leave it as it was.
//!
//! A comparison walks the table in key order and hashes each row. Its part of a poll comes before the watermark's scan,
//! and leaves to that scan every row that the scan will deliver, so no row goes out twice or after a newer version.

mod context;
mod deletes;
pub(super) mod early;
mod former_key;
mod hash_file;
pub(super) mod load;
pub(super) mod progress;
mod repeats;
pub(super) mod run;
pub(super) mod strangers;
mod walk;
mod whole;
