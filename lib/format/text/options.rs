//! The settings that hold for every format of text.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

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
    pub neighbours: Neighbours,
}

/// The names of the XML elements that have stood beside records, such as a statement's balances. Readers add to them. Any
/// other element in a file without records may be a record under a new name. `None` until a file with records has ended.
pub type Neighbours = Arc<Mutex<Option<BTreeSet<String>>>>;
