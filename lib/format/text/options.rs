//! The settings that hold for every format of text.

use super::charset::Charset;
use crate::unpack::FilterCommand;

#[derive(Clone)]
pub struct TextOptions {
    pub charset: Option<Charset>,
    pub command: Option<FilterCommand>,
    /// A last record without its line end is not complete yet.
    pub growing: bool,
    pub max_record_bytes: usize,
    /// The most that is read at a time.
    pub block_bytes: usize,
}

/// The `records` of a document.
#[derive(Clone, Default)]
pub struct RecordsPath {
    /// Empty if it is not set.
    pub steps: Vec<String>,
    pub allow_empty: Option<bool>,
    /// It has given this job a record, so it is no slip of the pen.
    pub is_proven: bool,
}
