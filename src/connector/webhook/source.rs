//! Requests to `/hooks/{job}` as a source.
//!
//! A request is held in memory only, so it is answered with success only once the state says that all its
//! records have succeeded. On any other answer, the records are still the sender's.

use std::collections::{HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use chrono::{SecondsFormat, Utc};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_format::settings::ReadFormat;
use tidepoll_format::{Piece, is_packed};
use tidepoll_record::{Batch, PartialCopy};
use tidepoll_store::{Scope, Txn};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::{Instant, timeout};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::settings::WebhookSource;
use crate::connector::body::{Body, BodyFormat};
use crate::connector::hook::{Hook, HookAnswer, HookRequest};
use crate::connector::settings::BuiltSource;
use crate::connector::source::{Chunk, Naming, Operable, Positions, Read, ResetTo, Source};

/// The ID of the last request that has succeeded.
const SUCCEEDED: &[u8] = b"succeeded";
/// The ID of the last request of which some record has succeeded.
const BEGUN: &[u8] = b"begun";
/// How long a request waits for a job that is not polling: paused, standing by or backing off.
const GRACE: Duration = Duration::from_secs(2);
/// The bodies that are being read at once, and again those that have been parsed, unless one alone is larger.
const MEMORY_BYTES: usize = 32 * 1024 * 1024;
/// JSON up to this size is parsed faster than it is handed to another thread.
const QUICK_BYTES: usize = 8 * 1024;

pub fn build(config: &WebhookSource, context: &Context) -> Result<BuiltSource> {
    let token = config.token.expose().trim();
    if token.is_empty() {
        return Err(Error::setting("token", "the token is empty, so anyone could feed this job")
            .with_help("make one with `openssl rand -hex 24`"));
    }
    let limit_bytes = config.max_size.map_or(Ok(context.max_record_bytes), |size| {
        let sane = usize::try_from(size.0).ok().filter(|bytes| (1..=1 << 30).contains(bytes));
        sane.ok_or_else(|| Error::setting("max_size", "max_size must be from 1 byte to 1GiB"))
    })?;
    let settings = ReadFormat {
        format: config.format,
        encoding: config.encoding.clone(),
        records: config.records.clone(),
        allow_empty: config.allow_empty,
        csv: config.csv.clone(),
        xml: config.xml.clone(),
        ..ReadFormat::default()
    };
    let intake = Arc::new(Intake {
        token_digest: Sha256::digest(token).into(),
        limit_bytes,
        format: BodyFormat::new(settings, context)?,
        idle_timeout: context.idle_timeout(),
        call_timeout: context.call_timeout(),
        unparsed: Arc::new(Semaphore::new(MEMORY_BYTES)),
        parsed: Arc::new(Semaphore::new(MEMORY_BYTES)),
        backlog: Mutex::default(),
    });
    let (state, taken, unread, suspects) = Default::default();
    let source = Webhook { intake: Arc::clone(&intake), state, taken, unread, suspects };
    Ok(BuiltSource { source: Box::new(source), hook: Some(Arc::new(WebhookHook(intake))) })
}

struct Intake {
    token_digest: [u8; 32],
    limit_bytes: usize,
    format: Arc<BodyFormat>,
    idle_timeout: Duration,
    call_timeout: Duration,
    /// In bytes. A request takes from the first and then from the second, so none waits for another in a circle.
    unparsed: Arc<Semaphore>,
    parsed: Arc<Semaphore>,
    backlog: Mutex<Backlog>,
}

impl Intake {
    async fn reserve(&self, memory: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let reserved =
            Arc::clone(memory).acquire_many_owned(u32::try_from(bytes.min(MEMORY_BYTES)).unwrap_or(u32::MAX));
        timeout(self.idle_timeout, reserved).await.ok().and_then(Result::ok).ok_or_else(busy)
    }
}

#[derive(Default)]
struct Backlog {
    waiting: VecDeque<ParsedRequest>,
    wake: Option<Arc<Notify>>,
    polling: bool,
}

struct ParsedRequest {
    id: u128,
    chunks: Vec<(Arc<Batch>, Arc<RecordNames>)>,
    answer: oneshot::Sender<Result<()>>,
    _memory: OwnedSemaphorePermit,
}

/// The API's end of a webhook source.
struct WebhookHook(Arc<Intake>);

#[async_trait]
impl Hook for WebhookHook {
    fn accepts(&self, token: &str) -> bool {
        Sha256::digest(token).as_slice().ct_eq(&self.0.token_digest).into()
    }

    fn limit_bytes(&self) -> usize {
        self.0.limit_bytes
    }

    async fn admit(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.0.reserve(&self.0.unparsed, bytes).await
    }

    async fn deliver(&self, request: HookRequest) -> Result<HookAnswer> {
        let HookRequest { content_type, idempotency_key, body, memory: mut unparsed } = request;
        let intake = &self.0;
        // A body of unknown length was admitted as the largest.
        drop(unparsed.split(unparsed.num_permits().saturating_sub(body.len())));
        intake.backlog.lock().waiting.retain(|request| !request.answer.is_closed());
        let unpacked_limit = is_packed(&body).then_some(intake.limit_bytes);
        let memory = intake.reserve(&intake.parsed, unpacked_limit.unwrap_or(body.len())).await?;

        let id = fastrand::u128(..);
        let request = idempotency_key.map_or(id, |key| xxh3_128(key.as_bytes()));
        let format = Arc::clone(&intake.format);
        let is_quick = body.len() <= QUICK_BYTES && matches!(body.first(), Some(b'{' | b'['));
        // The parse goes on if the sender hangs up, so it holds the reservations.
        let work = move || -> Result<_> {
            let _unparsed = unparsed;
            Ok((parse(&format, content_type.as_deref(), body, unpacked_limit)?, memory))
        };
        let (batches, memory) = if is_quick { work()? } else { blocking::run(work).await? };
        let Some(batches) = batches else { return Ok(HookAnswer::TooLarge) };
        let count = batches.iter().map(|(batch, _)| batch.len() as u64).sum();
        if count == 0 {
            return Ok(HookAnswer::Delivered(0));
        }
        let named = |(batch, first)| (Arc::new(batch), Arc::new(RecordNames { id, request, first }));
        let (answer, answered) = oneshot::channel();
        {
            let mut backlog = intake.backlog.lock();
            backlog.waiting.push_back(ParsedRequest {
                id,
                chunks: batches.into_iter().map(named).collect(),
                answer,
                _memory: memory,
            });
            backlog.wake.iter().for_each(|wake| wake.notify_one());
        }
        self.wait(id, answered).await.map(|()| HookAnswer::Delivered(count))
    }
}

impl WebhookHook {
    async fn wait(&self, id: u128, mut answered: oneshot::Receiver<Result<()>>) -> Result<()> {
        let (intake, since) = (&self.0, Instant::now());
        let mut was_idle = true;
        loop {
            if let Ok(answer) = timeout(GRACE, &mut answered).await {
                return answer.unwrap_or_else(|_| Err(stopped()));
            }
            let mut backlog = intake.backlog.lock();
            let place = backlog.waiting.iter().position(|request| request.id == id);
            let idle = place.is_some() && !backlog.polling;
            let error = match place {
                Some(_) if idle && was_idle => {
                    Error::outage("the job is not running: it is paused, standing by or failing")
                }
                Some(_) if since.elapsed() >= intake.idle_timeout => busy(),
                None if since.elapsed() >= intake.call_timeout => {
                    Error::outage("the records have not all succeeded in time, though they still may")
                }
                _ => {
                    was_idle = idle;
                    continue;
                }
            };
            place.and_then(|place| backlog.waiting.remove(place));
            return Err(error);
        }
    }
}

fn busy() -> Error {
    Error::outage("the job is busy with earlier requests")
}

fn stopped() -> Error {
    Error::outage("the job stopped before all the records had succeeded")
}

/// Each batch with its first record's ordinal. One bad record refuses the whole body. `None` past `unpacked_limit`.
fn parse(
    format: &BodyFormat,
    content_type: Option<&str>,
    body: Bytes,
    unpacked_limit: Option<usize>,
) -> Result<Option<Vec<(Batch, u64)>>> {
    // Padding, or one endless record, never shows in the size of the batches.
    if unpacked_limit
        .is_some_and(|limit| matches!(format.text(Body::Memory(body.clone()), content_type, limit), Ok(None)))
    {
        return Ok(None);
    }
    match body.trim_ascii_start().first() {
        None => return Err(Error::invalid("the body is empty")),
        Some(b'{' | b'[' | b'<') => {}
        // Any text passes for CSV, and one line of it for a header with no records.
        Some(_) if !format.is_known(content_type) => {
            return Err(Error::invalid("the body's format is not known")
                .with_help("send Content-Type: application/json, application/x-ndjson, text/csv or application/xml"));
        }
        Some(_) => {}
    }
    let read = || {
        let (mut reader, mut batches) = (format.reader(Body::Memory(body), content_type)?, Vec::new());
        let mut held_bytes = 0;
        while let Some(piece) = reader.next_piece()? {
            if let Piece::Records { batch, .. } = &piece {
                held_bytes += batch.size_bytes();
            }
            match piece {
                _ if unpacked_limit.is_some_and(|limit| held_bytes > limit) => return Ok(None),
                Piece::Records { batch, first, .. } => batches.push((batch, first)),
                Piece::Bad { line, error, .. } => return Err(error.at(format!("line {line}"))),
            }
        }
        Ok(Some(batches))
    };
    read().map_err(|error: Error| Error::invalid(format!("the body cannot be read: {}", error.message())))
}

struct RecordNames {
    id: u128,
    /// From the sender's idempotency key if there is one, so that its retry is passed on as a retry.
    request: u128,
    first: u64,
}

impl Positions for RecordNames {
    fn advance(&self, _batch: &Batch, _records: Range<usize>, txn: &mut Txn) {
        txn.save(BEGUN, &self.id);
    }

    fn name(&self, batch: &Batch, index: usize) -> Naming {
        let key = xxh3_128_with_seed(&self.request.to_be_bytes(), self.first + index as u64);
        Naming::Row { key, version: batch.record(index).content_hash() }
    }
}

struct Webhook {
    intake: Arc<Intake>,
    state: Option<Scope>,
    /// The requests of this poll that have no answer yet, in order.
    taken: VecDeque<ParsedRequest>,
    /// The rest of the last of them.
    unread: VecDeque<Read>,
    /// The IDs of the requests that a block has left without an answer, in order. Any of them may be its cause.
    suspects: Vec<u128>,
}

impl Webhook {
    /// Answers the suspects that cannot be read again without a duplicate: those whose commit recovery has just finished, and
    /// one that has succeeded in part.
    async fn answer_delivered_suspects(&mut self, state: &Scope) -> Result<()> {
        let (last, begun) = (state.load::<u128>(SUCCEEDED).await?, state.load::<u128>(BEGUN).await?);
        let count = self.suspects.iter().position(|id| Some(*id) == last).map_or(0, |place| place + 1);
        let succeeded: HashSet<u128> = self.suspects[..count].iter().copied().collect();
        let mut backlog = self.intake.backlog.lock();
        for request in std::mem::take(&mut backlog.waiting) {
            if succeeded.contains(&request.id) {
                drop(request.answer.send(Ok(())));
            } else if Some(request.id) == begun {
                drop(request.answer.send(Err(stopped())));
            } else {
                backlog.waiting.push_back(request);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Source for Webhook {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    fn is_live(&self) -> bool {
        true
    }

    fn commits_each_request(&self) -> bool {
        !self.suspects.is_empty()
    }

    fn watch(&mut self, wake: Arc<Notify>) {
        self.intake.backlog.lock().wake = Some(wake);
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        // A poll that panicked was never closed.
        self.taken.clear();
        self.unread.clear();
        if !self.suspects.is_empty() {
            self.answer_delivered_suspects(state).await?;
        }
        self.state = Some(state.clone());
        self.intake.backlog.lock().polling = true;
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        while self.unread.is_empty() {
            let Some(request) = self.intake.backlog.lock().waiting.pop_front() else { break };
            if request.answer.is_closed() {
                continue;
            }
            self.unread.extend(
                request
                    .chunks
                    .iter()
                    .cloned()
                    .map(|(batch, positions)| Read::Records(Chunk { batch, origin: "webhook".into(), positions })),
            );
            let mut progress = Txn::default();
            progress.save(SUCCEEDED, &request.id);
            progress.set_watermark(&Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true));
            self.unread.push_back(Read::Boundary { progress, stream: None });
            self.taken.push_back(request);
        }
        Ok(self.unread.pop_front().unwrap_or(Read::End))
    }

    async fn release(&mut self) -> Result<()> {
        let Some(state) = self.state.as_ref().filter(|_| !self.taken.is_empty()) else { return Ok(()) };
        let last = state.load::<u128>(SUCCEEDED).await?;
        let succeeded = self.taken.iter().position(|request| Some(request.id) == last).map_or(0, |place| place + 1);
        self.taken.drain(..succeeded).for_each(|request| drop(request.answer.send(Ok(()))));
        Ok(())
    }

    async fn close(&mut self, failure: Option<&Error>) {
        (self.state, self.unread) = Default::default();
        let mut backlog = self.intake.backlog.lock();
        backlog.polling = false;
        let has_committed_each = !std::mem::take(&mut self.suspects).is_empty();
        match failure {
            // The watermark stops at the request that holds the bad record. The others get another poll.
            Some(error) if error.class() == Class::BadRecord => {
                if let Some(request) = self.taken.pop_front() {
                    drop(request.answer.send(Err(error.clone())));
                }
            }
            // One request may cause a block, as with a value that does not fit its column. That throws away all that was staged,
            // so the watermark stops at that request only if each has had a commit of its own.
            Some(error) if error.class() == Class::NeedsPerson => {
                if has_committed_each || self.taken.len() == 1 {
                    self.taken.pop_front();
                }
                self.suspects = self.taken.iter().map(|request| request.id).collect();
            }
            // The cause is for the job's owner to read, not for its senders.
            _ => self.taken.clear(),
        }
        self.taken.drain(..).rev().for_each(|request| backlog.waiting.push_front(request));
        if !backlog.waiting.is_empty() {
            backlog.wake.iter().for_each(|wake| wake.notify_one());
        }
    }
}

#[async_trait]
impl Operable for Webhook {
    async fn reset(&mut self, _state: &Scope, to: &ResetTo) -> Result<Txn> {
        match to {
            ResetTo::Value(_) => Err(Error::invalid("a webhook keeps no requests, so none can be delivered again")
                .with_help("have the sender repeat them")),
            ResetTo::Start | ResetTo::Now => Ok(Txn::default()),
        }
    }
}

#[cfg(test)]
#[path = "tests/source.rs"]
mod tests;
