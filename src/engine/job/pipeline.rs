//! A source, the transforms after it, and a lane for each sink. One pass runs them side by side.
//!
//! A lane that fails drops out of the pass, and the others go on. The watermark then stays behind, and a
//! later pass reads from there again.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::future::join_all;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::OnError;
use tidepoll_record::PartialCopy;
use tidepoll_store::keys;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::lane::Lane;
use crate::connector::sink::Sink;
use crate::connector::source::Source;
use crate::engine::backoff::{Backoff, severity};
use crate::engine::claim::Claim;
use crate::engine::commits::Commits;
use crate::engine::dead_letters::by_origin::OutboxByOrigin;
use crate::engine::dead_letters::outbox::Outbox;
use crate::engine::dead_letters::replay::{Admitted, Replayer};
use crate::engine::dead_letters::writer::with_failed_sink;
use crate::engine::exactly_once::intent;
use crate::engine::followers::source::FollowerSource;
use crate::engine::gathering::link::{SetReceiver, Sets};
use crate::engine::gathering::source::GatheredSource;
use crate::engine::monitor::Monitor;
use crate::engine::pass::blockers::{Blockers, Noted};
use crate::engine::pass::context::{Pass, Shared};
use crate::engine::pass::handover::Handover;
use crate::engine::pass::history::HistoryWriter;
use crate::engine::pass::item::Inbox;
use crate::engine::pass::reader;
use crate::engine::pass::reader::SourceReader;
use crate::engine::pass::stuck_keys::StuckKeys;
use crate::engine::pass::tracker::{Counted, LaneIndex, Tracker};
use crate::engine::pass::trail::StageLines;
use crate::engine::settings::JobSettings;
use crate::stage::Transform;
use crate::stage::step::Step;
use crate::state::backfill;
use crate::state::letters::FailurePoint;
use crate::state::queue;
use crate::state::source::MAIN_SOURCE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Records,
    Letters,
    Alerts,
}

pub struct Pipeline {
    /// Whether its records are the job's own, which queries read.
    pub is_queried: bool,
    /// Whether it reads a transform's own source.
    pub is_joined: bool,
    /// Empty for the one that reads the job's main source.
    pub name: Arc<str>,
    /// Which of the job's sources it reads. `None` if it reads from the state.
    pub(super) source_name: Option<Arc<str>>,
    /// The source whose resets count for it: its own, that of the pipeline that it was split from, or else the main one.
    pub(super) reset_with: Arc<str>,
    /// That source's, under the claim in hand.
    pub(super) generation: u64,
    pub source: Box<dyn Source>,
    pub transforms: Vec<Box<dyn Transform>>,
    pub lanes: Vec<Lane>,
    /// If its name ends in a sink's label: what comes before that, and the label.
    pub named_after: Option<(String, String)>,
    pub(super) role: Role,
    pub(super) source_prefix: Arc<[u8]>,
    pub(super) marks_prefix: Arc<[u8]>,
    pub(super) backs_off: bool,
    /// False behind a sink that is followed, where each record has been counted already.
    pub is_counted: bool,
    /// Whether its records are groups whose members a `dedupe` has counted. One that is bad then blocks, under any `on_error`.
    pub has_counted_members: bool,
    /// Whether it is known that no intent holds progress of the source.
    has_recovered: bool,
    /// Whether the last pass came to the source's end with nothing failing.
    pub(super) is_at_rest: bool,
    /// A failure of the source, of a shared transform or of the state.
    pub(super) down: Option<Backoff>,
    /// Whether only a part of the source has failed, and nothing has asked for the rest since.
    is_retrying_part: bool,
    /// Until then, a pass that can only read the same backlog again is not worth its cost.
    reread_at: Option<Instant>,
    /// What feeds its next pass, after its own source.
    pub(super) feed: Option<SetReceiver>,
    /// Whether its stage gathers whole polls in the pass. A pass that is not fed then says nothing of the source.
    pub(super) is_fed_polls: bool,
    stage_lines: Option<StageLines>,
    /// For a backfill of one sink among several: the name that that sink's dead letters are kept under.
    pub(super) only_sink: Option<String>,
    /// The records at which it is held up, if the job traces.
    pub(super) blockers: Vec<Noted>,
}

/// What a pipeline needs of its job.
pub(super) struct JobContext<'a> {
    pub settings: &'a JobSettings,
    pub claim: &'a Claim,
    pub monitor: &'a Monitor,
    pub replays: &'a Admitted,
    /// False if only the replays are to be delivered, and what they lead to.
    pub reads_source: bool,
    pub has_several_sources: bool,
    pub wake: Option<&'a Notify>,
    pub stop: &'a CancellationToken,
}

#[derive(Default)]
pub(super) struct PassOutcome {
    pub delivered: u64,
    pub filtered: u64,
    pub dead_letters: u64,
    pub has_advanced: bool,
    /// Whether all that the source had has succeeded, so that a stop has left nothing undone.
    pub is_whole: bool,
    /// Why the job's claim can no longer be used.
    pub broken: Option<Error>,
}

impl PassOutcome {
    pub fn add(&mut self, later: Self) {
        self.delivered += later.delivered;
        self.filtered += later.filtered;
        self.dead_letters += later.dead_letters;
        self.has_advanced |= later.has_advanced;
        self.broken = self.broken.take().or(later.broken);
    }
}

impl Pipeline {
    /// One that reads the job's source `name`. That is `MAIN_SOURCE` for the first of a job's pipelines.
    pub fn from_source(
        name: &str,
        source: Box<dyn Source>,
        transforms: Vec<Box<dyn Transform>>,
        lanes: Vec<Lane>,
    ) -> Self {
        Self {
            name: keys::source_pipeline(name).into(),
            source_name: Some(name.into()),
            reset_with: name.into(),
            generation: 0,
            source,
            transforms,
            lanes,
            named_after: None,
            role: Role::Records,
            source_prefix: keys::of_source(name, keys::SOURCE).into(),
            marks_prefix: keys::source_marks(name).into(),
            backs_off: true,
            is_counted: true,
            has_counted_members: false,
            has_recovered: false,
            is_queried: false,
            is_joined: false,
            is_at_rest: false,
            down: None,
            is_retrying_part: false,
            reread_at: None,
            feed: None,
            is_fed_polls: false,
            stage_lines: None,
            only_sink: None,
            blockers: Vec::new(),
        }
    }

    /// One whose source reads the scope of the inner lane `name`.
    pub fn after(name: &str, source: Box<dyn Source>, transforms: Vec<Box<dyn Transform>>, lanes: Vec<Lane>) -> Self {
        let mut pipeline = Self { source_name: None, ..Self::from_source(MAIN_SOURCE, source, transforms, lanes) };
        pipeline.rename(name);
        pipeline
    }

    /// For one behind a stateful stage: history gives the results that were stored lines of their own.
    #[must_use]
    pub fn with_history(self, is_source_live: bool) -> Self {
        Self { stage_lines: Some(StageLines { is_live: is_source_live }), ..self }
    }

    /// Of one that `after` made.
    pub(super) fn rename(&mut self, name: &str) {
        (self.name, self.source_prefix, self.marks_prefix) =
            (name.into(), keys::sink(name).into(), keys::marks(name).into());
    }

    /// One for the sinks that follow the lane whose `followers` is `name`.
    pub fn followers(name: &str, lanes: Vec<Lane>) -> Self {
        Self { is_counted: false, ..Self::after(name, Box::<FollowerSource>::default(), Vec::new(), lanes) }
    }

    pub fn dead_letters(lane: Lane) -> Self {
        Self::outbox("dead letters", keys::LETTER_OUTBOX, Role::Letters, vec![lane])
    }

    /// For a sink that writes a file for each origin.
    pub fn dead_letters_by_origin(lane: Lane, writes_tables: bool) -> Self {
        Self { source: Box::new(OutboxByOrigin::new(writes_tables)), ..Self::dead_letters(lane) }
    }

    /// An alert waits in the one outbox until each lane has sent or dropped it. Marks say which lanes have.
    pub fn alerts(lanes: Vec<Lane>) -> Self {
        Self::outbox("alerts", keys::ALERT_OUTBOX, Role::Alerts, lanes)
    }

    fn outbox(name: &str, prefix: &[u8], role: Role, lanes: Vec<Lane>) -> Self {
        Self {
            source_prefix: prefix.into(),
            role,
            is_counted: false,
            ..Self::after(name, Box::new(Outbox::new(name)), Vec::new(), lanes)
        }
    }

    /// For a source whose sender waits for the answer and sends again by itself: nothing backs off.
    #[must_use]
    pub fn without_backoff(self) -> Self {
        Self { backs_off: false, ..self }
    }

    fn joined_source(&self) -> Option<&str> {
        self.source_name.as_deref().filter(|_| self.is_joined)
    }

    /// A source's advice knows only the job, and would have the main source reset or changed.
    fn with_own_advice(&self, job: &str, error: Error) -> Error {
        let (Some(name), Some(help)) = (self.joined_source(), error.help()) else { return error };
        let help =
            help.replace(&queue::subscriber(job, name), job).replace("[source", &format!("[transform.sources.{name}"));
        error.with_help(help.replace("watermark reset", &format!("watermark reset --source {name}")))
    }

    /// The places at which it can stop a record: before all its sinks, and at each.
    pub(super) fn points(&self) -> impl Iterator<Item = FailurePoint> {
        let sinks = self.lanes.iter().map(|lane| Some(lane.point.clone()));
        sinks.chain([None]).map(|sink| FailurePoint { pipeline: self.name.to_string(), sink })
    }

    /// Its transforms that keep state, those of its lanes included.
    pub(super) fn steps(&mut self) -> impl Iterator<Item = &mut dyn Step> {
        let of_lanes = self.lanes.iter_mut().flat_map(|lane| &mut lane.transforms);
        self.transforms.iter_mut().chain(of_lanes).filter_map(|transform| transform.as_step())
    }

    /// The longest `commit_every` of its sinks. A sender that waits for its answer is not kept waiting.
    pub(super) fn commit_every(&self) -> Option<Duration> {
        let of_lane = |lane: &Lane| if let Sink::ExactlyOnce(sink) = &lane.sink { sink.commit_every() } else { None };
        self.lanes.iter().filter_map(of_lane).max().filter(|every| self.backs_off && !every.is_zero())
    }

    /// What is failing, and when each is to be tried again.
    pub(super) fn backoffs(&self) -> impl Iterator<Item = &Backoff> {
        let of_lanes = self.lanes.iter().flat_map(|lane| lane.down.iter().chain(lane.stuck.backoffs()));
        self.down.iter().chain(of_lanes)
    }

    /// The failure to report. It names its source, unless that is the main one.
    pub(super) fn worst_backoff(&self) -> Option<Backoff> {
        let worst = self.backoffs().max_by_key(|wait| wait.rank())?.clone();
        Some(match self.source_name.as_deref() {
            None | Some(MAIN_SOURCE) => worst,
            Some(name) => Backoff { error: worst.error.at_public(format!("source \"{name}\"")), ..worst },
        })
    }

    pub(super) fn retry_at(&self) -> Option<Instant> {
        let of_lane = |lane: &Lane| lane.due_at().or_else(|| lane.stuck.backoffs().map(|wait| wait.until).min());
        let Some(own) = &self.down else { return self.lanes.iter().filter_map(of_lane).min() };
        // A pass also needs one lane that is due.
        Some(own.until).max(self.lanes.iter().map(Lane::due_at).min().flatten())
    }

    pub(super) fn forget_backoffs(&mut self) {
        (self.down, self.reread_at, self.is_retrying_part) = (None, None, false);
        self.lanes
            .iter_mut()
            .for_each(|lane| (lane.down, lane.stuck, lane.held_until) = (None, StuckKeys::default(), None));
    }

    /// The schedule wants a poll. The parts of the source that have not failed wait for no back-off.
    pub(super) fn keep_to_schedule(&mut self) {
        let has_sound_parts = std::mem::take(&mut self.is_retrying_part);
        if let Some(down) = self.down.as_mut().filter(|down| has_sound_parts && down.error.retry_after().is_none()) {
            down.until = Instant::now();
        }
    }

    /// Under a new claim, nothing that is held in memory can be trusted.
    pub(super) async fn start_afresh(&mut self, claim: &Claim) -> Result<()> {
        self.forget_backoffs();
        (self.has_recovered, self.is_at_rest) = (false, false);
        for lane in &mut self.lanes {
            lane.let_go().await;
        }
        self.generation = claim.generation_of(&self.reset_with).await?;
        Ok(())
    }

    pub(super) fn is_due(&self) -> bool {
        let now = Instant::now();
        let is_worth_it = self.reread_at.is_none_or(|at| at <= now) || self.retry_at().is_none_or(|at| at <= now);
        self.down.as_ref().is_none_or(Backoff::is_due) && self.lanes.iter().any(Lane::is_due) && is_worth_it
    }

    /// Makes one pass, unless all that it could try is still backing off. Failures are left in `waits`.
    pub(super) async fn run(&mut self, job: &JobContext<'_>) -> PassOutcome {
        if !self.backs_off {
            self.forget_backoffs();
        }
        let (sets, progress) = self.feed.take().map(|feed| (feed.sets, feed.progress)).unzip();
        if !self.is_due() {
            return PassOutcome::default();
        }
        self.source.set_retry(std::mem::take(&mut self.is_retrying_part));
        let (pass, began) = (self.new_pass(job, progress.map(Handover::new)), Instant::now());
        pass.tracker().await.tap = self.is_queried.then(|| Arc::clone(&job.monitor.tap));
        pass.tracker().await.pass = (Arc::clone(&self.name), pass.read_order(0));
        // An intent may hold records that are parked behind a letter to be replayed.
        self.has_recovered &= job.replays.is_empty();
        let mut is_open = false;
        // A sink's dead letter that is ahead of the watermark has a mark.
        let may_read_again =
            !job.replays.is_empty() && self.steps().next().is_some() && pass.had_marks().await.unwrap_or(true);
        for step in self.steps() {
            let state = pass.scope.nested(&keys::sink(&step.name().name));
            step.open(state, pass.generation, may_read_again);
        }
        let read = match recover_lanes(&pass, &mut self.lanes, self.role, &mut self.has_recovered).await {
            Ok(()) if self.lanes.iter().any(|lane| lane.takes_part) => self.flow(&pass, job, sets, &mut is_open).await,
            recovered => recovered.map(|()| false),
        };
        self.steps().for_each(Step::close);
        let durable = pass.tracker().await.own_durable();
        let has_advanced = pass.commits.first_record.get().is_some_and(|&first| first < durable);
        let released =
            if is_open { reader::release(&pass, self.source.as_mut()).await } else { pass.commits.sync().await };

        let has_ended = matches!(read, Ok(true)) && !pass.stop.is_cancelled();
        let earlier = self.down.take().filter(|_| !has_advanced);
        self.down = read
            .and(released)
            .err()
            .map(|error| match self.lanes.iter().find(|lane| lane.down.is_some()) {
                Some(lane) => with_failed_sink(pass.advise(error), &lane.label),
                None => pass.advise(error),
            })
            .map(|error| self.with_own_advice(&job.settings.job, error))
            .map(|error| Backoff::after(earlier.as_ref(), error, &job.settings.retry));
        self.update_blockers(&pass);
        self.is_retrying_part = is_open && self.down.is_some() && self.source.has_failed_in_part();
        let broken = self.conclude(&pass, has_ended, is_open, began).await;
        let (delivered, dead_letters) = (pass.commits.delivered.load(Relaxed), pass.commits.dead_letters.load(Relaxed));
        let is_whole = broken.is_none() && pass.shared.end.get().is_some_and(|&end| end <= durable);
        let filtered = pass.commits.filtered.load(Relaxed);
        PassOutcome { delivered, filtered, dead_letters, has_advanced, is_whole, broken }
    }

    fn update_blockers(&mut self, pass: &Pass<'_>) {
        let mut kept = std::mem::take(&mut self.blockers);
        let failures: Vec<&Error> = self.backoffs().map(|wait| &wait.error).collect();
        pass.shared.blockers.update(&mut kept, &failures);
        self.blockers = kept;
    }

    /// The lane whose deliveries are counted and shown.
    fn watched_lane(&self) -> Option<LaneIndex> {
        self.lanes.iter().position(|lane| lane.delivers && self.is_counted).map(LaneIndex)
    }

    fn new_pass<'a>(&self, job: &JobContext<'a>, handover: Option<Handover>) -> Pass<'a> {
        let (settings, of_records, stop) = (job.settings, self.role == Role::Records, job.stop.child_token());
        let counted = Counted { delivered: self.watched_lane().is_some(), filtered: self.is_counted };
        let has_otherwise = self.lanes.iter().any(|lane| lane.is_otherwise);
        let routed = self.lanes.iter().filter(|lane| has_otherwise && !lane.is_otherwise);
        let mut tracker = Tracker::new(self.lanes.len(), &self.marks_prefix, counted);
        let (is_fed, mut shared) = (handover.is_some(), Shared::default());
        shared.way_out = self.source.way_out().map(OnceLock::from).unwrap_or_default();
        let stage = self.stage_lines.is_some().then(|| Arc::clone(&self.name));
        shared.blockers = Arc::new(Blockers::new(settings.trace.clone().filter(|_| of_records), stage));
        *shared.has_part_of_poll.get_mut() = self.is_fed_polls && !is_fed;
        tracker.history = HistoryWriter::new(settings, &self.name, self.source_name.as_deref(), is_fed);
        tracker.handover = handover;
        tracker.is_backfill = self.source_name.as_deref() == Some(backfill::SOURCE);
        Pass {
            settings,
            claim: job.claim,
            commits: Commits::new(job.claim, stop.clone()),
            monitor: job.monitor,
            scope: &job.claim.scope,
            pipeline: Arc::clone(&self.name),
            source: self.source_name.clone(),
            generation: self.generation,
            marks_prefix: Arc::clone(&self.marks_prefix),
            number: job.claim.passes.fetch_add(1, Relaxed),
            routed_points: routed.map(|lane| lane.point.clone()).collect(),
            has_counted_members: self.has_counted_members,
            only_sink: self.only_sink.clone(),
            on_error: if of_records && !self.has_counted_members { settings.on_error } else { OnError::Block },
            ordering_key: settings.ordering_key.as_deref().filter(|_| of_records && self.joined_source().is_none()),
            concurrency: if of_records { settings.concurrency } else { 1 },
            has_one_lane: self.lanes.len() == 1 && !is_fed,
            has_several_sinks: self.lanes.len() > 1,
            is_fed,
            is_at_rest: self.is_at_rest && !is_fed,
            takes_requests: !self.backs_off,
            commits_each_request: self.source.commits_each_request(),
            stop,
            tracker: tracker.into(),
            keeps_outputs: of_records && !settings.keep_history.is_zero(),
            stage_lines: self.stage_lines.filter(|_| !is_fed),
            shared,
        }
    }

    /// Runs the reader and the lanes side by side, and says whether the source came to its end.
    async fn flow(
        &mut self,
        pass: &Pass<'_>,
        job: &JobContext<'_>,
        sets: Option<Sets>,
        is_open: &mut bool,
    ) -> Result<bool> {
        let (wanted, running) = (&pass.stop.child_token(), &AtomicUsize::new(self.lanes.len()));
        let (senders, inboxes): (Vec<_>, Vec<_>) = self.lanes.iter().map(|_| Inbox::new()).unzip();
        let (partial, watched) = (common_partial_copy(&mut self.lanes), self.watched_lane());
        // With `commit_every`, a live source's pass must end, so that the daemon can wait.
        let takes_turns = job.has_several_sources || self.commit_every().is_some();
        let (wake, mut gathered) = (job.wake.filter(|_| self.source.is_live()), None);
        let source: &mut dyn Source = match sets {
            Some(sets) => gathered.insert(GatheredSource::new(pass, self.source.as_mut(), sets)),
            None => self.source.as_mut(),
        };
        let reader = SourceReader {
            pass,
            wake,
            source,
            source_prefix: &self.source_prefix,
            transforms: &mut self.transforms,
            lanes: senders,
            wanted,
            reads_source: job.reads_source || self.source_name.is_none(),
            takes_turns,
            opened: is_open,
        };
        let lanes = self.lanes.iter_mut().zip(inboxes).enumerate().map(|(index, (lane, inbox))| async move {
            // The only error is that of a commit, which the pass remembers.
            let _ = lane.run(pass, LaneIndex(index), watched == Some(LaneIndex(index)), inbox).await;
            if running.fetch_sub(1, Relaxed) == 1 {
                wanted.cancel();
            }
        });
        let replayer = Replayer::new(pass.scope, job.replays, &self.name, &pass.marks_prefix);
        tokio::join!(reader.run(replayer, partial), join_all(lanes)).0
    }

    /// Closes the source, and notes when the next pass is worth making. Gives why the job's claim is lost, if it is.
    async fn conclude(&mut self, pass: &Pass<'_>, has_ended: bool, is_open: bool, began: Instant) -> Option<Error> {
        // Beside another failure, the watermark may have stopped before the bad record.
        let rank = |error: &&Error| (severity(error), error.class() == Class::BadRecord);
        let mildest = self.backoffs().map(|backoff| &backoff.error).min_by_key(rank).cloned();
        let worst = self.backoffs().map(|backoff| &backoff.error).max_by_key(|error| severity(error)).cloned();
        let ends_claim =
            worst.filter(|error| matches!(error.class(), Class::Superseded | Class::Fatal) || pass.scope.is_in_doubt());
        let broken = pass.commits.broken().or(ends_claim);
        self.is_at_rest = has_ended && mildest.is_none() && !self.lanes.iter_mut().any(|lane| lane.sink.writes_empty());
        if is_open {
            // The mildest, so that a sender is never told to drop a record that only met an outage.
            self.source.close(broken.as_ref().or(mildest.as_ref())).await;
        }
        // A live source's pass waits for new records by itself. A new alert must not wait because one sink is down.
        let may_wait = !self.source.is_live() && self.role != Role::Alerts;
        self.reread_at = mildest.filter(|_| may_wait).map(|_| Instant::now() + began.elapsed() * 3);
        broken
    }
}

/// Decides which lanes take part, and recovers their sinks first if what is read may depend on an intent.
/// Otherwise each lane recovers by itself, so that one whose server is slow to fail delays no other.
async fn recover_lanes(pass: &Pass<'_>, lanes: &mut [Lane], role: Role, has_recovered: &mut bool) -> Result<()> {
    lanes.iter_mut().for_each(|lane| lane.takes_part = lane.is_due());
    if *has_recovered && pass.has_several_sinks {
        return Ok(());
    }
    for lane in lanes {
        // Alerts are never replayed, so only an intent that moves their outbox has to be settled first.
        if role == Role::Alerts && pass.has_several_sinks && !intent::holds_progress(pass, &lane.name).await? {
            continue;
        }
        if let Err(error) = lane.recover(pass).await {
            if pass.has_several_sinks && intent::holds_progress(pass, &lane.name).await? {
                return Err(error);
            }
            let earlier = lane.down.take();
            lane.fail(pass, error, earlier, 1);
            lane.takes_part = false;
        }
    }
    *has_recovered = true;
    Ok(())
}

fn common_partial_copy(lanes: &mut [Lane]) -> Option<PartialCopy> {
    let taking_part = lanes.iter_mut().filter(|lane| lane.takes_part);
    let copies = taking_part.map(|lane| lane.sink.as_folder().filter(|_| lane.landed.is_some())?.partial_copy());
    copies.reduce(|one, other| {
        Some(PartialCopy {
            length: one?.length.min(other?.length),
            ..one.filter(|one| Some(one.version) == other.map(|other| other.version))?
        })
    })?
}
