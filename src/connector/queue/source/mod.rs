//! Queues as a source. A job's place in a queue is the number of the last message that has succeeded, and
//! it lives in the job's own state: the queue only hears of it afterwards.

mod built_in;
mod consumer;
mod jetstream;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::settings::QueueSource;
use crate::config::Context;
use crate::connector::source::{Amount, Chunk, Naming, Operable, Positions, Read, ResetTo, Unreadable};
use crate::error::{Error, Result};
use crate::net::nats::Broker;
use crate::record::{Batch, DocumentBuilder, json};
use crate::state::{Scope, Txn};

const CURSOR: &[u8] = b"cursor";

pub fn build(config: &QueueSource, context: &Context) -> Result<Box<dyn Operable>> {
    if config.ack_timeout.is_some_and(|timeout| timeout.0.is_zero()) {
        return Err(Error::setting("ack_timeout", "ack_timeout must be above zero"));
    }
    let inbox = Inbox::new(config);
    Ok(match config.server()? {
        Some(server) => {
            Box::new(jetstream::Reader::new(Broker::new(&config.queue, &server, context)?, inbox, config, context))
        }
        None => Box::new(built_in::Reader::new(inbox, context)),
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Cursor {
    /// Tells a broker's stream from an earlier one of the same name. 0 if there is no such mark.
    stream: u64,
    position: u64,
}

impl Cursor {
    fn store(self, txn: &mut Txn) {
        txn.save(CURSOR, &self);
        txn.set_watermark(&self.position.to_string());
    }

    fn progress(self) -> Txn {
        let mut txn = Txn::default();
        self.store(&mut txn);
        txn
    }
}

/// Where a reset puts the cursor, in a queue that holds the messages after `trimmed` up to `end`.
fn reset_position(to: &ResetTo, (trimmed, end): (u64, u64)) -> Result<u64> {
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

fn amount_after(to: &ResetTo, span: (u64, u64)) -> Result<Option<Amount>> {
    Ok(Some(Amount { count: span.1.saturating_sub(reset_position(to, span)?), unit: "messages" }))
}

/// Turns messages into chunks whose numbers have no gaps.
struct Inbox {
    queue: Arc<str>,
    headers_into: Option<String>,
    /// The last message that was taken in.
    last: Cursor,
    records: DocumentBuilder,
    ready: VecDeque<Read>,
}

impl Inbox {
    fn new(config: &QueueSource) -> Self {
        Self {
            queue: config.queue.as_str().into(),
            headers_into: config.headers_into.clone(),
            last: Cursor::default(),
            records: DocumentBuilder::default(),
            ready: VecDeque::new(),
        }
    }

    /// Forgets what was not read.
    fn start_after(&mut self, cursor: Cursor) {
        (self.last, self.records, self.ready) = (cursor, DocumentBuilder::default(), VecDeque::new());
    }

    /// `headers` is a JSON object or empty, and `record` is JSON on one line.
    fn push(&mut self, number: u64, headers: &str, record: &str) {
        let merged = match self.headers_into.as_deref().map(|field| with_headers(record, field, headers)).transpose() {
            Ok(merged) => merged,
            Err(error) => return self.push_bad(number, record.as_bytes(), error),
        };
        if number != self.last.position + 1 || self.records.is_full() {
            self.end_chunk();
        }
        self.records.push(merged.as_deref().unwrap_or(record));
        self.last.position = number;
    }

    fn push_bad(&mut self, number: u64, payload: &[u8], error: Error) {
        self.end_chunk();
        self.last.position = number;
        self.ready.push_back(Read::Bad(Unreadable {
            origin: Arc::clone(&self.queue),
            line: None,
            item: number.to_string(),
            raw: Some(String::from_utf8_lossy(payload).into_owned()),
            error: error.at(format!("message {number}")),
            progress: self.last.progress(),
        }));
    }

    /// Says that the messages up to `last` were removed before this job got them, and moves past them.
    async fn skip_removed(&mut self, last: u64, state: &Scope) -> Result<()> {
        let (first, queue) = (self.last.position + 1, &self.queue);
        let text = format!("messages {first} to {last} were removed from queue \"{queue}\" before this job got them");
        if state.set_notice("removed", Some(&text)).await? {
            tracing::warn!("{text}");
        }
        self.end_chunk();
        self.last.position = last;
        self.ready.push_back(Read::Progress(self.last.progress()));
        Ok(())
    }

    fn end_chunk(&mut self) {
        let count = self.records.len() as u64;
        if count > 0 {
            let name = xxh3_128_with_seed(self.queue.as_bytes(), self.last.stream);
            let positions = Numbers { before: Cursor { position: self.last.position - count, ..self.last }, name };
            let (batch, origin) = (Arc::new(std::mem::take(&mut self.records).finish()), Arc::clone(&self.queue));
            self.ready.push_back(Read::Records(Chunk { batch, origin, positions: Arc::new(positions) }));
        }
    }

    fn pop(&mut self) -> Option<Read> {
        self.end_chunk();
        self.ready.pop_front()
    }
}

fn with_headers(record: &str, field: &str, headers: &str) -> Result<String> {
    let members = json::members(record).filter(|members| members.iter().all(|(name, _)| name != field));
    let members = members.ok_or_else(|| {
        Error::bad_record(format!("`headers_into` needs an object that has no field \"{field}\" of its own"))
    })?;
    let open = record.trim_end().strip_suffix('}').unwrap_or(record);
    let (comma, headers) = (if members.is_empty() { "" } else { "," }, if headers.is_empty() { "{}" } else { headers });
    Ok(format!("{open}{comma}{}:{headers}}}", serde_json::Value::from(field)))
}

struct Numbers {
    before: Cursor,
    name: u128,
}

impl Positions for Numbers {
    fn advance(&self, _batch: &Batch, records: Range<usize>, txn: &mut Txn) {
        Cursor { position: self.before.position + records.end as u64, ..self.before }.store(txn);
    }

    fn name(&self, _batch: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: self.name, version: 0, ordinal: self.before.position + index as u64 }
    }
}
