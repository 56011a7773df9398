//! The messages that a poll has taken in, and not yet handed on, where a queue gives each a number.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::Error;
use tidepoll_record::{Batch, Description, DocumentBuilder, FieldType};
use tidepoll_store::Txn;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::cursor::QueueCursor;
use super::payload::{self, with_headers};
use super::settings::QueueSource;
use crate::connector::source::{Chunk, Naming, Positions, Read, Unreadable};
use crate::state::queue::{Message, as_arguments};

/// Turns messages into chunks whose numbers have no gaps.
pub struct Inbox {
    pub queue: Arc<str>,
    pub headers_into: Option<String>,
    /// The last message that was taken in.
    pub last: QueueCursor,
    records: DocumentBuilder,
    /// That of `records`, as JSON, or empty.
    description: String,
    json_nulls: Vec<(usize, usize)>,
    ready: VecDeque<Read>,
}

impl Inbox {
    pub fn new(config: &QueueSource) -> Self {
        Self {
            queue: config.queue.as_str().into(),
            headers_into: config.headers_into.clone(),
            last: QueueCursor::default(),
            records: DocumentBuilder::default(),
            description: String::new(),
            json_nulls: Vec::new(),
            ready: VecDeque::new(),
        }
    }

    /// Forgets what was not read.
    pub fn start_after(&mut self, cursor: QueueCursor) {
        (self.last, self.records, self.ready) = (cursor, DocumentBuilder::default(), VecDeque::new());
        self.json_nulls.clear();
    }

    /// Its record is JSON on one line. `bytes` is the message as it came.
    pub fn push(&mut self, message: &Message<'_>, bytes: &[u8]) {
        let Message { number, headers, record, description, .. } = *message;
        let merged = match self.headers_into.as_deref().map(|field| with_headers(record, field, headers)).transpose() {
            Ok(merged) => merged,
            Err(error) => return self.push_bad(number, bytes, error),
        };
        if number != self.last.position + 1 || self.records.is_full() || description != self.description {
            self.end_chunk();
            description.clone_into(&mut self.description);
        }
        let index = self.records.len();
        self.json_nulls.extend(message.json_nulls.iter().map(|column| (index, *column)));
        self.records.push(merged.as_deref().unwrap_or(record));
        self.last.position = number;
    }

    pub fn push_bad(&mut self, number: u64, bytes: &[u8], error: Error) {
        self.end_chunk();
        self.last.position = number;
        let error = error.at_public(format!("message {number}"));
        self.ready.push_back(payload::bad(&self.queue, number.to_string(), bytes, error, self.last.progress()));
    }

    /// The messages up to `last` were removed before this job got them. That loss counts as one bad record.
    pub fn push_removed(&mut self, last: u64, job: &str) {
        self.end_chunk();
        let (first, queue, job) = (self.last.position + 1, &self.queue, as_arguments(job));
        let error = Error::bad_record(format!("messages {first} to {last} were removed before this job got them"))
            .with_help(format!(
                "have them published again, and go on without them with `tidepoll watermark reset {job} --to {last}`"
            ));
        self.last.position = last;
        let (origin, item, progress) = (Arc::clone(queue), first.to_string(), self.last.progress());
        self.ready.push_back(Read::Bad(Unreadable {
            origin,
            line: None,
            item,
            raw: None,
            error,
            result: None,
            progress,
        }));
    }

    pub fn end_chunk(&mut self) {
        let count = self.records.len() as u64;
        if count > 0 {
            let name = xxh3_128_with_seed(self.queue.as_bytes(), self.last.stream);
            let positions = Numbers { before: QueueCursor { position: self.last.position - count, ..self.last }, name };
            let (batch, origin) = (Arc::new(self.take_batch()), Arc::clone(&self.queue));
            self.ready.push_back(Read::Records(Chunk { batch, origin, positions: Arc::new(positions) }));
        }
    }

    fn take_batch(&mut self) -> Batch {
        let (documents, json_nulls) =
            (std::mem::take(&mut self.records).finish(), std::mem::take(&mut self.json_nulls));
        let Ok(mut description) = serde_json::from_str::<Description>(&self.description) else { return documents };
        if !description.columns.is_empty() {
            description.columns.extend(self.headers_into.clone().map(|field| (field, None)));
        }
        if let (Some(field), Some(known)) = (&self.headers_into, &mut description.record_type) {
            *known = known.with_field(field, FieldType::Json);
        }
        description.restore(documents, &json_nulls)
    }

    pub fn pop(&mut self) -> Option<Read> {
        self.end_chunk();
        self.ready.pop_front()
    }
}

struct Numbers {
    before: QueueCursor,
    name: u128,
}

impl Positions for Numbers {
    fn advance(&self, _batch: &Batch, records: Range<usize>, txn: &mut Txn) {
        QueueCursor { position: self.before.position + records.end as u64, ..self.before }.store(txn);
    }

    fn name(&self, _batch: &Batch, index: usize) -> Naming {
        Naming::Stream { stream: self.name, version: 0, ordinal: self.before.position + index as u64 }
    }
}
