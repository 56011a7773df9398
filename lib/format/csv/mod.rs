//! CSV, and its kin with other delimiters.

mod cut;
mod fast;
mod options;
mod read;
mod row;
mod sniff;
mod write;

pub use options::CsvOptions;
pub use read::CsvParser;
pub use sniff::sniff;
pub use write::{CsvStyle, CsvWriter};
