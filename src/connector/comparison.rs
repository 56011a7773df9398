//! What an operator and a source that compares its table tell each other, through the source's scope.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Counts the comparisons that were asked for at once.
pub const REQUESTS: &[u8] = b"comparison-requests";
/// Counts the times that a comparison was allowed past `max_deletes`.
pub const ALLOWANCES: &[u8] = b"comparison-allowances";
/// The names of the watermark's columns, where they depend on the table.
pub const CHOSEN_WATERMARK: &[u8] = b"chosen-watermark";
/// A `Compared`. Like all under `keys::KEPT`, it outlives a reset.
pub const LAST: &[u8] = b"~kept/last-comparison";
/// Since when a small table has been empty, while its deletes are held back.
pub const EMPTY_SINCE: &[u8] = b"~kept/empty-since";

/// A comparison that has ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Compared {
    #[schemars(with = "String")]
    pub at: DateTime<Utc>,
    /// The time spent on the source, without that spent waiting for sinks.
    pub seconds: f64,
    pub rows: u64,
    /// Rows that it delivered: new ones, and changes that the watermark did not show.
    pub changed: u64,
    pub deleted: u64,
}
