//! A job's place in a queue.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::Txn;

use crate::connector::source::{Amount, ResetTo};

pub const CURSOR: &[u8] = b"cursor";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueCursor {
    /// Tells a broker's stream from an earlier one of the same name. 0 if it has no ID.
    pub stream: u64,
    pub position: u64,
}

impl QueueCursor {
    pub fn store(self, txn: &mut Txn) {
        txn.save(CURSOR, &self);
        txn.set_watermark(&self.position.to_string());
    }

    pub fn progress(self) -> Txn {
        let mut txn = Txn::default();
        self.store(&mut txn);
        txn
    }
}

/// Where a reset puts the cursor, in a queue that holds the messages after `trimmed` up to `end`.
pub fn reset_position(to: &ResetTo, (trimmed, end): (u64, u64)) -> Result<u64> {
    match to {
        ResetTo::Start => Ok(trimmed),
        ResetTo::Now => Ok(end),
        ResetTo::Value(value) => {
            value.parse().ok().filter(|number| (trimmed..=end).contains(number)).ok_or_else(|| {
                Error::invalid(format!("this queue's watermark is a message's number, now from {trimmed} to {end}"))
                    .with_help("messages that every subscriber has are removed; `--to start` gives all that are left")
            })
        }
    }
}

pub fn amount_after(to: &ResetTo, span: (u64, u64)) -> Result<Option<Amount>> {
    Ok(Some(Amount { count: span.1.saturating_sub(reset_position(to, span)?), unit: "messages" }))
}
