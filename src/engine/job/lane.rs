//! One sink with its own transforms, and what is remembered of it from one pass to the next.

use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Txn, keys};
use tokio::time::Instant;

use crate::connector::sink::{Sink, Snapshots};
use crate::engine::at_least_once::lane::AtLeastOnceLane;
use crate::engine::backoff::Backoff;
use crate::engine::exactly_once::intent;
use crate::engine::exactly_once::intent::Landed;
use crate::engine::exactly_once::lane::ExactlyOnceLane;
use crate::engine::gathering::lane::{GatheringEnd, GatheringLane};
use crate::engine::gathering::link::FeedRequests;
use crate::engine::pass::context::Pass;
use crate::engine::pass::item::Inbox;
use crate::engine::pass::newer_rows::RowIdentity;
use crate::engine::pass::sink_side::SinkSide;
use crate::engine::pass::stuck_keys::StuckKeys;
use crate::engine::pass::tracker::LaneIndex;
use crate::engine::sets::SetLane;
use crate::stage::Transform;
use crate::stage::gather::Gather;

pub struct Lane {
    /// What the job file calls it.
    pub label: String,
    /// What it would be called if it had no `name`: by its target, and by that with its distinction.
    pub(super) default_names: Vec<String>,
    /// As `SinkCapabilities::series`.
    pub series: Option<String>,
    /// The name that its state is kept under, which outlasts a change of its label.
    pub(super) name: String,
    /// The name that its dead letters are kept under, which outlasts a change of its target too.
    pub(super) point: String,
    pub transforms: Vec<Box<dyn Transform>>,
    /// For a mirror whose transforms may drop a row: a second copy of them, the pipeline's included. They make its delete.
    pub delete_transforms: Option<Vec<Box<dyn Transform>>>,
    /// Whether its source compares, or a transform before its sink makes deletes.
    pub may_get_deletes: bool,
    /// Tells a newer version of a record, unless the sink has key fields of its own.
    pub identity: Option<RowIdentity>,
    /// Of the settings of all transforms before its sink, the job's included.
    pub transforms_hash: u64,
    /// As in `TableContext`.
    pub masks: Vec<(String, u64)>,
    /// As in `TableContext`.
    pub row_choice: Option<u64>,
    pub sink: Sink,
    /// Those that its sink keeps, or the only sink behind the stage that it feeds.
    pub snapshots: Option<Snapshots>,
    /// False for the lane that feeds a stateful stage: its records are not delivered yet.
    pub delivers: bool,
    /// For such a lane: how the stage takes whole files or polls in the pass, in place of `sink`.
    pub gather: Option<Box<dyn Gather>>,
    /// There while the pipeline behind that stage is ready to run beside this lane's.
    pub(super) feeds: Option<FeedRequests>,
    /// Until then that pipeline backs off, so there is no use in reading for it.
    pub(super) held_until: Option<Instant>,
    /// The name of the pipeline of the sinks that follow it.
    pub followers: Option<String>,
    /// Whether it gets what the other lanes' filters drop.
    pub is_otherwise: bool,
    /// Whether a lane of another pipeline writes to the same sink or stage. See `shared_sinks`.
    pub(super) is_shared: bool,
    /// `None` until a staged sink has recovered.
    pub(super) landed: Option<Landed>,
    pub(super) down: Option<Backoff>,
    pub(super) stuck: StuckKeys,
    /// Whether it is tried in the pass at hand.
    pub(super) takes_part: bool,
    /// Whether it takes the repeats of the pass at hand, because its sink has asked for a load.
    pub(super) is_loading: bool,
    /// When its sink last looked whether it needs one.
    pub(super) watched_at: Option<Instant>,
}

impl Lane {
    pub fn new(name: String, transforms: Vec<Box<dyn Transform>>, mut sink: Sink) -> Self {
        Self {
            snapshots: sink.as_folder().and_then(|folder| folder.snapshots()),
            point: name.clone(),
            label: name.clone(),
            default_names: Vec::new(),
            series: None,
            name,
            transforms,
            delete_transforms: None,
            may_get_deletes: false,
            identity: None,
            transforms_hash: 0,
            masks: Vec::new(),
            row_choice: None,
            sink,
            delivers: true,
            gather: None,
            feeds: None,
            held_until: None,
            followers: None,
            is_otherwise: false,
            is_shared: false,
            landed: None,
            down: None,
            stuck: StuckKeys::default(),
            takes_part: false,
            is_loading: false,
            watched_at: None,
        }
    }

    #[must_use]
    pub fn with_default_names(self, default_names: Vec<String>) -> Self {
        Self { default_names, ..self }
    }

    /// A lane whose sink keeps records in the state, for the pipeline that `Pipeline::after` makes.
    pub fn inner(name: String, transforms: Vec<Box<dyn Transform>>, sink: Sink) -> Self {
        Self { delivers: false, ..Self::new(name, transforms, sink) }
    }

    /// Whether its stage can gather in the pass, for the pipeline with this name.
    pub(super) fn feeds_in_pass(&self, pipeline: &str) -> bool {
        self.gather.is_some() && self.name == pipeline
    }

    pub(super) fn is_due(&self) -> bool {
        self.due_at().is_none_or(|at| at <= Instant::now())
    }

    /// `None` if it does not back off.
    pub(super) fn due_at(&self) -> Option<Instant> {
        self.down.as_ref().map(|wait| wait.until).max(self.held_until)
    }

    pub(super) async fn recover(&mut self, pass: &Pass<'_>) -> Result<()> {
        if let (Sink::ExactlyOnce(sink), None) = (&mut self.sink, self.landed) {
            match intent::recover(pass, &self.name, sink.as_mut()).await {
                Ok(landed) => self.landed = Some(landed),
                Err(error) => {
                    sink.abandon().await;
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    /// Makes its sink forget what it knows of its state and its target, so that it recovers before it is written to again.
    pub(super) async fn let_go(&mut self) {
        if let (Sink::ExactlyOnce(sink), Some(_)) = (&mut self.sink, self.landed.take()) {
            sink.abandon().await;
        }
    }

    pub(super) async fn run(
        &mut self,
        pass: &Pass<'_>,
        index: LaneIndex,
        is_watched: bool,
        mut inbox: Inbox,
    ) -> Result<()> {
        if self.takes_part {
            if pass.is_at_rest && !inbox.has_more().await {
                return Ok(());
            }
            let mut has_succeeded = false;
            let failure = self.deliver(pass, index, is_watched, &mut has_succeeded, &mut inbox).await;
            let earlier = self.down.take().filter(|_| !has_succeeded || failure.is_some());
            match failure {
                Some((error, tries)) => self.fail(pass, error, earlier.filter(|_| !has_succeeded), tries),
                None => return Ok(()),
            }
        }
        drop(inbox);
        self.down.iter().for_each(|wait| pass.note_backoff(wait));
        let mut tracker = pass.tracker().await;
        tracker.set_failed(index);
        pass.advance(&mut tracker, Txn::default()).await
    }

    pub(super) fn fail(&mut self, pass: &Pass<'_>, error: Error, earlier: Option<Backoff>, tries: u32) {
        let error = if pass.has_several_sinks { error.at_public(format!("sink \"{}\"", self.label)) } else { error };
        let failures = earlier.map_or(0, |wait| wait.failures).saturating_add(tries);
        self.down = Some(Backoff::new(pass.advise(error), failures, &pass.settings.retry));
    }

    /// Gives the error that stopped it, and how many tries that took.
    async fn deliver(
        &mut self,
        pass: &Pass<'_>,
        index: LaneIndex,
        is_watched: bool,
        has_succeeded: &mut bool,
        inbox: &mut Inbox,
    ) -> Option<(Error, u32)> {
        if let Err(error) = self.recover(pass).await {
            return Some((error, 1));
        }
        self.stuck.begin_pass();
        let (Some(feeds), Some(gather)) = (self.feeds.clone(), &self.gather) else {
            return self.write(pass, (index, is_watched), has_succeeded, inbox).await;
        };
        match gather.has_stored_start(&pass.scope.nested(&keys::sink(&self.name))).await {
            Ok(false) => {}
            Ok(true) => return self.write(pass, (index, is_watched), has_succeeded, inbox).await,
            Err(error) => return Some((error, 1)),
        }
        loop {
            let (side, _, gather) = self.parts((index, is_watched), has_succeeded);
            match GatheringLane::new(pass, side, gather?, &feeds).run(inbox).await {
                Ok(GatheringEnd::Done) => return None,
                Ok(GatheringEnd::AtReplay(item)) => inbox.resume_until_boundary(item),
                Err(error) => return Some((error, 1)),
            }
            // The next try may have other replays beside these, so they are stored.
            let failure = self.write(pass, (index, is_watched), has_succeeded, inbox).await;
            if failure.is_some() || !inbox.pass_boundary() {
                return failure;
            }
        }
    }

    fn parts<'a>(
        &'a mut self,
        (index, is_watched): (LaneIndex, bool),
        has_succeeded: &'a mut bool,
    ) -> (SinkSide<'a>, &'a mut Sink, Option<&'a dyn Gather>) {
        let (name, transforms, was_down) = (self.name.as_str(), self.transforms.as_mut_slice(), self.down.is_some());
        let side = SinkSide {
            index,
            name,
            point: &self.point,
            label: &self.label,
            target: self.default_names.first().unwrap_or(&self.label),
            transforms,
            delete_transforms: self.delete_transforms.as_deref_mut(),
            identity: self.identity.as_ref(),
            snapshots: self.snapshots,
            stuck: &mut self.stuck,
            is_watched,
            followers: self.followers.as_deref(),
            is_otherwise: self.is_otherwise,
            is_loading: self.is_loading,
            was_down,
            takes_all_again: false,
            has_succeeded,
        };
        (side, &mut self.sink, self.gather.as_deref())
    }

    /// Gives the inbox's records to the sink. `place` is the lane's index, and whether it is watched.
    async fn write(
        &mut self,
        pass: &Pass<'_>,
        place: (LaneIndex, bool),
        has_succeeded: &mut bool,
        inbox: &mut Inbox,
    ) -> Option<(Error, u32)> {
        // Stays `None` unless the lane ends well, so that the sink recovers after anything else.
        let mut landed = self.landed.take().unwrap_or_default();
        let (side, sink, _) = self.parts(place, has_succeeded);
        match sink {
            Sink::ExactlyOnce(sink) => {
                let ended = ExactlyOnceLane::new(pass, side, sink.as_mut(), &mut landed).run(inbox).await;
                if ended.is_err() {
                    sink.abandon().await;
                }
                sink.rest();
                self.landed = ended.is_ok().then_some(landed);
                ended.unwrap_or_else(Some).map(|error| (error, 1))
            }
            Sink::Sets(sink) => {
                Box::pin(SetLane::new(pass, side, sink.as_ref()).run(inbox)).await.err().map(|error| (error, 1))
            }
            Sink::AtLeastOnce(sink) => {
                let ended = AtLeastOnceLane::new(pass, side, sink.as_ref()).run(inbox).await;
                let rested = sink.rest().await;
                ended.unwrap_or_else(|error| Some((error, 1))).or(rested.err().map(|error| (error, 1)))
            }
        }
    }
}
