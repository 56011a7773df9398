//! A source over a range of watermarks, for a backfill.
//!
//! It has a scope of its own, starts from what that holds, and deletes, moves or acknowledges nothing.

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::Scope;

use super::source::Source;

/// In its scope: counts progress that passes no record, such as a page with none in the range.
pub const STEPS: &[u8] = b"~steps";

/// From `from` up to but not including `to`, as a person typed them.
#[derive(Clone)]
pub struct WatermarkRange {
    pub from: String,
    pub to: String,
    pub asked_at: DateTime<Utc>,
    /// The scope of the job's own source. Its position must stay as it is.
    pub live: Scope,
}

impl WatermarkRange {
    pub fn is_backwards(&self) -> Error {
        Error::invalid(format!("nothing lies from {} up to {}", self.from, self.to))
            .with_help("--to is not included, and must come after --from")
    }
}

/// After a pass that has come to the end, `Source::has_more` asks for another.
#[async_trait]
pub trait Ranged: Source {
    fn versions(&self) -> Versions;

    /// Comes when the backfill is asked for. A range that makes no sense is an error of class `Invalid`.
    async fn check_range(&mut self) -> Result<()>;

    /// Whether no two records, in the range or after it, have the same values in these fields.
    async fn is_unique_by(&mut self, _fields: &[String]) -> Result<bool> {
        Ok(false)
    }
}

/// Whether what a source gives may have been overtaken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Versions {
    /// It gives each record as it is now.
    Present,
    /// A later file may hold a newer version of a record.
    Files,
    /// As `Files`, and a later file may have had the same name.
    MovedFiles,
}

/// Why a source cannot be backfilled.
pub fn no_range(cause: &str) -> Error {
    Error::invalid(format!("there is no range to backfill: {cause}"))
}
