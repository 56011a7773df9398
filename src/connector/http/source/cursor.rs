//! What one poll of an API leaves for the next.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidepoll_store::Txn;

use super::parent::Parent;
use super::waiting::WaitingPage;

pub const CURSOR: &[u8] = b"cursor";
/// By `Parent::id`: its cursor.
pub const PARENTS: &[u8] = b"parent/";

pub fn of_parent(id: u128) -> Vec<u8> {
    [PARENTS, &id.to_be_bytes()].concat()
}

/// Counted from 1970.
pub fn day_of(time: DateTime<Utc>) -> u32 {
    u32::try_from(time.timestamp() / 86_400).unwrap_or(0)
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiCursor {
    pub watermark: Option<String>,
    /// From `start_after` or a reset: no record below it is delivered, nor at it unless `ties_pass`.
    pub floor: Option<String>,
    pub ties_pass: bool,
    /// Where the last walk would have put the watermark, had its pages not shifted under it, or had its export been sure to
    /// be a snapshot.
    pub withheld: Option<String>,
    /// Tells polls apart where records have neither a key nor a watermark of their own.
    pub round: u64,
    /// The day of the last complete poll.
    pub day: u32,
    /// The pages that the next poll asks for first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<WaitingPage>,
    /// A walk for `changes` has had just as many records as the API's total said.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_exact_total: bool,
}

impl ApiCursor {
    pub fn store(&self, txn: &mut Txn) {
        txn.save(CURSOR, self);
        self.watermark.iter().for_each(|watermark| txn.set_watermark(watermark));
    }

    pub fn store_for(&self, parent: Option<&Parent>, txn: &mut Txn) {
        match parent {
            Some(parent) => txn.save(of_parent(parent.id()), self),
            None => self.store(txn),
        }
    }
}
