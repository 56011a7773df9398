//! Bytes to records and back. All of it blocks, so callers run it off the async threads.
//!
//! `Reader` unpacks an `Input`, tells its format, and hands it to that format's `FormatReader`. The
//! formats of text share one, in `text`, which drives their parsers. `Encoder` drives a format's `Writer`.

mod bookmark;
mod columns;
mod csv;
mod detect;
mod encoder;
mod encoding_ahead;
mod expected_columns;
mod fixed;
mod footer;
mod frame;
mod header;
mod input;
mod jq_lines;
mod json;
mod limits;
mod lines;
mod magic;
mod options;
pub mod parquet;
mod producer;
mod reader;
mod reading;
mod seekable;
pub mod settings;
mod shape;
mod tally;
#[cfg(test)]
mod tests;
mod text;
pub mod totals;
mod unpack;
mod write_options;
mod writing;
mod xlsx;
mod xml;
mod zip;

pub use bookmark::Bookmark;
pub use encoder::Encoder;
pub use input::Input;
pub use jq_lines::JqLines;
pub use json::json_line;
pub use magic::is_packed;
pub use options::ReadOptions;
pub use reader::{Reader, decode_text};
pub use reading::{Bookmarks, Piece, Start};
pub use text::options::Neighbours;
pub use tidepoll_record::MAX_DEPTH;
pub use unpack::FilterCommand;
pub use write_options::WriteOptions;
pub use writing::{Encoded, Stop, line_end};
pub use xlsx::{MAX_SHEET_RECORDS, SheetWriter};
