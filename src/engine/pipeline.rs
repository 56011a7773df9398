//! A source, the transforms after it, and a lane for each sink. One pass runs them side by side.
//!
//! A lane that fails drops out of the pass, and the others go on. The watermark then stays behind, and a
//! later pass reads from there again.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::claim::Claim;
use super::intent;
use super::item::Inbox;
use super::job::Settings;
use super::lane::Lane;
use super::monitor::Monitor;
use super::outbox::Outbox;
use super::pass::{Pass, Shared};
use super::reader::{self, Reader};
use super::replay::{Admitted, Replayer};
use super::tracker::Tracker;
use super::wait::{StuckKeys, Wait, gravity};
use crate::config::OnError;
use crate::connector::sink::Sink;
use crate::connector::source::Source;
use crate::error::{Class, Error, Result};
use crate::record::PartialCopy;
use crate::stage::Transform;
use crate::state::keys;
use crate::state::letters::Gate;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Records,
    Letters,
    Alerts,
}

pub struct Pipeline {
    /// Empty for the one that reads the job's source.
    pub name: String,
    pub source: Box<dyn Source>,
    pub transforms: Vec<Box<dyn Transform>>,
    pub lanes: Vec<Lane>,
    pub(super) role: Role,
    source_prefix: Arc<[u8]>,
    marks_prefix: Vec<u8>,
    is_patient: bool,
    /// Whether it is known that no intent holds progress of the source.
    is_settled: bool,
    /// Whether the last pass came to the source's end with nothing failing.
    is_at_rest: bool,
    /// A failure of the source, of a shared transform or of the state.
    down: Option<Wait>,
    /// Until then, a pass that can only read the same backlog again is not worth its cost.
    reread_at: Option<Instant>,
}

/// What a pipeline needs of its job.
pub(super) struct Turn<'a> {
    pub settings: &'a Settings,
    pub claim: &'a Claim,
    pub monitor: &'a Monitor,
    pub replays: &'a [Admitted],
    pub wake: Option<&'a Notify>,
    pub stop: &'a CancellationToken,
}

#[derive(Default)]
pub(super) struct Passed {
    pub delivered: u64,
    pub dead_letters: u64,
    pub has_advanced: bool,
    /// Why the job's claim can no longer be used.
    pub broken: Option<Error>,
}

impl Pipeline {
    /// The first of a job's pipelines.
    pub fn from_source(source: Box<dyn Source>, transforms: Vec<Box<dyn Transform>>, lanes: Vec<Lane>) -> Self {
        Self {
            name: String::new(),
            source,
            transforms,
            lanes,
            role: Role::Records,
            source_prefix: keys::SOURCE.into(),
            marks_prefix: keys::SOURCE_MARKS.to_vec(),
            is_patient: true,
            is_settled: false,
            is_at_rest: false,
            down: None,
            reread_at: None,
        }
    }

    /// One whose source reads the scope of the inner lane `name`.
    pub fn after(name: &str, source: Box<dyn Source>, transforms: Vec<Box<dyn Transform>>, lanes: Vec<Lane>) -> Self {
        let (source_prefix, marks_prefix) = (keys::sink(name).into(), keys::marks(name));
        Self { name: name.to_owned(), source_prefix, marks_prefix, ..Self::from_source(source, transforms, lanes) }
    }

    pub fn dead_letters(lane: Lane) -> Self {
        Self::outbox("dead letters", keys::LETTER_OUTBOX, Role::Letters, lane)
    }

    pub fn alerts(lane: Lane) -> Self {
        Self::outbox("alerts", keys::ALERT_OUTBOX, Role::Alerts, lane)
    }

    fn outbox(name: &str, prefix: &[u8], role: Role, lane: Lane) -> Self {
        Self {
            source_prefix: prefix.into(),
            role,
            ..Self::after(name, Box::new(Outbox::new(name)), Vec::new(), vec![lane])
        }
    }

    /// For a source whose sender waits for the answer and sends again by itself: nothing backs off.
    #[must_use]
    pub fn impatient(self) -> Self {
        Self { is_patient: false, ..self }
    }

    /// The places at which it can stop a record: before all its sinks, and at each.
    pub(super) fn gates(&self) -> impl Iterator<Item = Gate> {
        let sinks = self.lanes.iter().map(|lane| Some(lane.gate.clone()));
        sinks.chain([None]).map(|sink| Gate { pipeline: self.name.clone(), sink })
    }

    /// What is failing, and when each is to be tried again.
    pub(super) fn waits(&self) -> impl Iterator<Item = &Wait> {
        let of_lanes = self.lanes.iter().flat_map(|lane| lane.down.iter().chain(lane.stuck.waits()));
        self.down.iter().chain(of_lanes)
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        let of_lane = |lane: &Lane| {
            lane.down.as_ref().map_or_else(|| lane.stuck.waits().map(|wait| wait.until).min(), |wait| Some(wait.until))
        };
        let Some(own) = &self.down else { return self.lanes.iter().filter_map(of_lane).min() };
        // A pass also needs one lane that is due.
        Some(own.until).max(self.lanes.iter().map(|lane| Some(lane.down.as_ref()?.until)).min().flatten())
    }

    pub(super) fn forget_waits(&mut self) {
        (self.down, self.reread_at) = (None, None);
        self.lanes.iter_mut().for_each(|lane| (lane.down, lane.stuck) = (None, StuckKeys::default()));
    }

    /// Under a new claim, nothing that is held in memory can be trusted.
    pub(super) async fn start_afresh(&mut self) {
        self.forget_waits();
        (self.is_settled, self.is_at_rest) = (false, false);
        for lane in &mut self.lanes {
            if let (Sink::Staged(sink), Some(_)) = (&mut lane.sink, lane.landed.take()) {
                sink.abandon().await;
            }
        }
    }

    fn is_due(&self) -> bool {
        let now = Instant::now();
        let is_worth_it = self.reread_at.is_none_or(|at| at <= now) || self.retry_at().is_none_or(|at| at <= now);
        self.down.as_ref().is_none_or(Wait::is_due) && self.lanes.iter().any(Lane::is_due) && is_worth_it
    }

    /// Makes one pass, unless all that it could try is still backing off. Failures are left in `waits`.
    pub(super) async fn run(&mut self, turn: &Turn<'_>) -> Passed {
        if !self.is_patient {
            self.forget_waits();
        }
        if !self.is_due() {
            return Passed::default();
        }
        let (settings, of_records, began) = (turn.settings, self.role == Role::Records, Instant::now());
        let watched = self.lanes.iter().position(|lane| lane.delivers && of_records);
        let pass = Pass {
            settings,
            claim: turn.claim,
            monitor: turn.monitor,
            scope: &turn.claim.scope,
            pipeline: &self.name,
            marks_prefix: &self.marks_prefix,
            on_error: if of_records { settings.on_error } else { OnError::Block },
            ordering_key: settings.ordering_key.as_deref().filter(|_| of_records),
            concurrency: if of_records { settings.concurrency } else { 1 },
            has_one_lane: self.lanes.len() == 1,
            is_at_rest: self.is_at_rest,
            stop: turn.stop.child_token(),
            tracker: Tracker::new(self.lanes.len(), &self.marks_prefix, watched.is_some()).into(),
            shared: Shared::default(),
        };

        let (mut opened, mut has_advanced) = (false, false);
        // An intent may hold records that are parked behind a letter to be replayed.
        self.is_settled &= turn.replays.is_empty();
        let mut read = settle(&pass, &mut self.lanes, &mut self.is_settled).await.map(|()| false);
        if read.is_ok() && self.lanes.iter().any(|lane| lane.takes_part) {
            let (wanted, running) = (pass.stop.child_token(), AtomicUsize::new(self.lanes.len()));
            let (senders, inboxes): (Vec<_>, Vec<_>) = self.lanes.iter().map(|_| Inbox::new()).unzip();
            let partial = common_partial_copy(&self.lanes);
            let reader = Reader {
                pass: &pass,
                wake: turn.wake.filter(|_| self.source.is_live()),
                source: self.source.as_mut(),
                source_prefix: &self.source_prefix,
                transforms: &mut self.transforms,
                lanes: senders,
                wanted: &wanted,
                is_patient: self.is_patient,
                opened: &mut opened,
            };
            let lanes = self.lanes.iter_mut().zip(inboxes).enumerate().map(|(index, (lane, inbox))| {
                let (pass, wanted, running) = (&pass, &wanted, &running);
                async move {
                    // The only error is that of a commit, which the pass remembers.
                    let _ = lane.run(pass, index, watched == Some(index), inbox).await;
                    if running.fetch_sub(1, Relaxed) == 1 {
                        wanted.cancel();
                    }
                }
            });
            let replayer = Replayer::new(pass.scope, turn.replays, &self.name);
            (read, _) = tokio::join!(reader.run(replayer, partial), join_all(lanes));
            let durable = pass.tracker().await.durable();
            has_advanced = pass.shared.first_record.get().is_some_and(|&first| first < durable);
        }
        let released = if opened { reader::release(&pass, self.source.as_mut()).await } else { pass.sync().await };

        let earlier = self.down.take().filter(|_| !has_advanced);
        let has_ended = matches!(read, Ok(true)) && !pass.stop.is_cancelled();
        self.down = read.and(released).err().map(|error| Wait::after(earlier.as_ref(), error, &settings.retry));
        let worst = self.waits().map(|wait| &wait.error).max_by_key(|error| gravity(error)).cloned();
        self.is_at_rest = has_ended && worst.is_none();
        let broken = pass
            .broken()
            .or_else(|| worst.clone().filter(|error| matches!(error.class(), Class::Superseded | Class::Fatal)));
        let (delivered, dead_letters) = (pass.shared.delivered.load(Relaxed), pass.shared.dead_letters.load(Relaxed));
        if opened {
            // The mildest, so that a sender is never told to drop a record that only met an outage.
            let mildest = self.waits().map(|wait| &wait.error).min_by_key(|error| gravity(error)).cloned();
            self.source.close(broken.as_ref().or(mildest.as_ref())).await;
        }
        // A live source's pass waits for new records by itself.
        self.reread_at = worst.filter(|_| !self.source.is_live()).map(|_| Instant::now() + began.elapsed() * 3);
        Passed { delivered, dead_letters, has_advanced, broken }
    }
}

/// Decides which lanes take part, and recovers their sinks first if what is read may depend on an intent.
/// Otherwise each lane recovers by itself, so that one whose server is slow to fail delays no other.
async fn settle(pass: &Pass<'_>, lanes: &mut [Lane], is_settled: &mut bool) -> Result<()> {
    lanes.iter_mut().for_each(|lane| lane.takes_part = lane.is_due());
    if *is_settled && !pass.has_one_lane {
        return Ok(());
    }
    for lane in lanes {
        if let Err(error) = lane.recover(pass).await {
            if !pass.has_one_lane && intent::holds_progress(pass.scope, &lane.name).await? {
                return Err(error);
            }
            let earlier = lane.down.take();
            lane.fail(pass, error, earlier, 1);
            lane.takes_part = false;
        }
    }
    *is_settled = true;
    Ok(())
}

fn common_partial_copy(lanes: &[Lane]) -> Option<PartialCopy> {
    let copies = lanes.iter().filter(|lane| lane.takes_part).map(|lane| match &lane.sink {
        Sink::Staged(sink) if lane.landed.is_some() => sink.partial_copy(),
        _ => None,
    });
    copies.reduce(|one, other| {
        Some(PartialCopy {
            length: one?.length.min(other?.length),
            ..one.filter(|one| Some(one.version) == other.map(|other| other.version))?
        })
    })?
}
