//! JSON and JSON Lines.

mod lines;
mod read;
mod scan;
mod write;

pub use lines::JsonLinesParser;
pub use read::{JsonParser, may_start_value, nothing_at, push_line, skip_space};
pub use scan::json_line;
pub use write::{JsonArrayWriter, JsonLinesWriter};
