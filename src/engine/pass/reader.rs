//! Reads a pipeline's source once, gives each read to the sequencer, and decides when the pass ends.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidepoll_base::error::Result;
use tidepoll_record::PartialCopy;
use tidepoll_store::Txn;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::context::Pass;
use super::item::{Body, Item};
use super::mark_keys;
use super::sequencer::Sequencer;
use crate::connector::source::{Read, Source};
use crate::engine::dead_letters::replay::Replayer;
use crate::failpoint;
use crate::stage::Transform;

/// How often a long poll lets the source delete or move what has succeeded.
const RELEASE_EVERY: Duration = Duration::from_secs(1);
/// How often senders get their answers while further requests wait to be read. Each time may cost a sync.
const ANSWER_EVERY: Duration = Duration::from_millis(20);
/// A live source's poll ends after this long even if records keep coming, so that the job's other
/// pipelines, its replays and its report get their turn.
const LIVE_POLL: Duration = Duration::from_secs(2);

pub struct SourceReader<'a, 'p> {
    pub pass: &'a Pass<'p>,
    pub source: &'a mut dyn Source,
    pub source_prefix: &'a Arc<[u8]>,
    pub transforms: &'a mut [Box<dyn Transform>],
    pub lanes: Vec<mpsc::UnboundedSender<Arc<Item>>>,
    /// Cancelled when the pass stops, or no lane is left.
    pub wanted: &'a CancellationToken,
    /// For a live source under the daemon: says that it has more.
    pub wake: Option<&'a Notify>,
    /// Whether the job has other sources. A live one then ends its pass as soon as it has no more, to give them their turn.
    pub takes_turns: bool,
    /// False for a pass of replays alone.
    pub reads_source: bool,
    /// Set once the source has been opened, and so has to be released and closed.
    pub opened: &'a mut bool,
}

impl SourceReader<'_, '_> {
    /// Whether it came to the end. An error ends the reading; what was read before it is still delivered.
    pub async fn run(mut self, mut replayer: Replayer<'_>, partial: Option<PartialCopy>) -> Result<bool> {
        let (transforms, lanes) = (std::mem::take(&mut self.transforms), std::mem::take(&mut self.lanes));
        let mut sequencer = Sequencer::new(self.pass, transforms, lanes, self.wanted, self.source.is_live());
        let job_scope = Arc::default();
        while let Some((read, route)) = replayer.next().await? {
            if !sequencer.feed(read, None, route, &job_scope).await? {
                return Ok(false);
            }
        }
        if sequencer.place > 0 {
            sequencer.step(Body::Boundary, Txn::default(), None).await;
        }

        if !self.reads_source {
            return Ok(false);
        }
        sequencer.lines.end();
        *self.opened = true;
        let (wanted, prefix, state) = (self.wanted, self.source_prefix, self.pass.scope.nested(self.source_prefix));
        let Some(opened) = wanted.run_until_cancelled(self.source.open(&state, partial)).await else {
            return Ok(false);
        };
        opened?;
        let (began, mut released, mut has_drained) = (Instant::now(), Instant::now(), false);
        let takes_requests = self.pass.takes_requests;
        let release_every = match self.source.is_live() {
            true if takes_requests => ANSWER_EVERY,
            true => Duration::ZERO,
            false => RELEASE_EVERY,
        };
        loop {
            if released.elapsed() >= release_every {
                let outcome = self.release_if_advanced().await;
                if outcome.is_err() {
                    sequencer.catch_up().await?;
                }
                outcome?;
                released = Instant::now();
            }
            let Some(read) = self.read(&mut sequencer).await? else { return Ok(false) };
            let is_end = matches!(read, Read::End);
            // A sender that waits for its answer must not have its request cut in two.
            let may_end = !takes_requests || is_end || matches!(read, Read::Boundary { .. });
            self.pass.monitor.set_fraction_read(self.source.fraction_read());
            if is_end {
                if !sequencer.catch_up().await? {
                    return Ok(false);
                }
                let Some(wake) = self.wake.filter(|_| sequencer.place > 0 && !self.takes_turns) else { break };
                has_drained = true;
                sequencer.step(Body::Drained, Txn::default(), None).await;
                if !self.wait_for_more(sequencer.place, wake).await? {
                    break;
                }
                if takes_requests {
                    released = Instant::now();
                }
            } else if !sequencer.take(read, prefix).await? {
                return Ok(false);
            }
            if let Some(wake) = self.wake {
                let is_over = match self.pass.retry_at() {
                    // Reading again from the watermark is slow, so new records are reached first.
                    // A sender should have its answer rather than wait for a retry.
                    Some(retry_at) => takes_requests || (has_drained && retry_at <= Instant::now()),
                    None => may_end && began.elapsed() >= LIVE_POLL,
                };
                if is_over {
                    wake.notify_one();
                    sequencer.catch_up().await?;
                    sequencer.step(Body::Drained, Txn::default(), None).await;
                    return Ok(false);
                }
            }
        }
        if sequencer.place > 0 {
            self.pass.had_marks().await?;
        } else if self.pass.is_at_rest {
            return Ok(true);
        }
        // A stop leaves the step out, and the lanes then never reach this place.
        self.pass.shared.end.get_or_init(|| sequencer.place + 1);
        sequencer.step(Body::Drained, Txn::default(), Some(mark_keys::of_rows_and_requests())).await;
        Ok(true)
    }

    /// `None` if nobody wants any more. The reads that wait in `sequencer` go on meanwhile, and come before an error.
    async fn read(&mut self, sequencer: &mut Sequencer<'_, '_>) -> Result<Option<Read>> {
        let has_read = Notify::new();
        let read = async {
            let read = self.wanted.run_until_cancelled(async {
                self.pass.monitor.tap.room().await;
                self.source.read().await
            });
            let read = read.await;
            has_read.notify_one();
            Ok(read.transpose())
        };
        let (read, ()) = tokio::try_join!(biased; read, sequencer.feed_until(&has_read))?;
        if read.is_err() {
            sequencer.catch_up().await?;
        }
        read
    }

    /// Keeps the pass open while some record is still on its way, so that new ones need not wait for it.
    /// False when the pass should end.
    async fn wait_for_more(&mut self, place: u64, wake: &Notify) -> Result<bool> {
        loop {
            self.release_if_advanced().await?;
            let (durable, has_gap) = {
                let tracker = self.pass.tracker().await;
                (tracker.durable(), tracker.has_gap())
            };
            if durable >= place || (has_gap && self.pass.takes_requests) {
                return Ok(false);
            }
            let retry_at = self.pass.retry_at();
            tokio::select! {
                biased;
                () = self.wanted.cancelled() => return Ok(false),
                () = wake.notified() => return Ok(true),
                () = tokio::time::sleep_until(retry_at.unwrap_or_else(Instant::now)), if retry_at.is_some() => return Ok(false),
                () = self.pass.shared.moved.notified() => {}
            }
        }
    }

    async fn release_if_advanced(&mut self) -> Result<()> {
        if self.pass.shared.advanced.swap(false, Relaxed) { release(self.pass, self.source).await } else { Ok(()) }
    }
}

/// Lets the source delete, move or acknowledge. The tracker is held meanwhile, so the source sees no
/// progress that a loss of power could undo.
pub async fn release(pass: &Pass<'_>, source: &mut dyn Source) -> Result<()> {
    let _tracker = pass.tracker().await;
    pass.commits.sync().await?;
    if pass.commits.first_record.get().is_some() {
        failpoint::reach("before-release");
    }
    source.release().await
}
