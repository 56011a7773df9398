//! One record a poll. A tick is kept until it has succeeded, so a retry sends the same one under the same key.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, SecondsFormat, Utc};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_record::{Batch, Cell, PartialCopy, Schema, TableBuilder};
use tidepoll_store::{Durability, Scope, Txn};

use super::settings::TickSource;
use crate::connector::source::{Chunk, Naming, Operable, Positions, Read, ResetTo, Source};

/// The tick that has not succeeded yet, in nanoseconds since 1970.
const PENDING: &[u8] = b"pending";

pub fn build(_config: &TickSource, _context: &Context) -> Result<Box<dyn Operable>> {
    Ok(Box::new(Ticker { unread: None }))
}

struct Ticker {
    unread: Option<Tick>,
}

struct Tick(i64);

impl Tick {
    fn time(&self) -> String {
        DateTime::from_timestamp_nanos(self.0).to_rfc3339_opts(SecondsFormat::Millis, true)
    }
}

#[async_trait]
impl Source for Ticker {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        let pending = state.load(PENDING).await?;
        let nanos = pending.or_else(|| Utc::now().timestamp_nanos_opt()).unwrap_or(i64::MAX);
        if pending.is_none() {
            let mut txn = Txn::default();
            txn.save(PENDING, &nanos);
            state.commit(txn, Durability::Logged).await?;
        }
        self.unread = Some(Tick(nanos));
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let Some(tick) = self.unread.take() else { return Ok(Read::End) };
        let mut table = TableBuilder::new(Schema::new(vec!["event_time".into()]));
        table.push(&Cell::text(&tick.time()));
        table.end_record();
        Ok(Read::Records(Chunk { batch: Arc::new(table.finish()), origin: "tick".into(), positions: Arc::new(tick) }))
    }
}

#[async_trait]
impl Operable for Ticker {
    async fn reset(&mut self, _state: &Scope, to: &ResetTo) -> Result<Txn> {
        match to {
            ResetTo::Value(_) => Err(Error::invalid("past ticks cannot be delivered again")
                .with_help("`--to now` drops a tick that keeps failing")),
            ResetTo::Start | ResetTo::Now => Ok(Txn::default()),
        }
    }
}

impl Positions for Tick {
    fn advance(&self, _batch: &Batch, _records: Range<usize>, txn: &mut Txn) {
        txn.delete(PENDING);
        txn.set_watermark(&self.time());
    }

    fn name(&self, _batch: &Batch, _index: usize) -> Naming {
        Naming::Row { key: self.0.unsigned_abs().into(), version: 0 }
    }
}

#[cfg(test)]
#[path = "tests/source.rs"]
mod tests;
