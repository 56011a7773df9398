//! What both kinds of lane do before their sink: its own transforms, and leaving out what it has.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_base::workers::{self, Reservation};

use super::chain::Chain;
use super::context::Pass;
use super::head_start::{HeadStart, pure_work};
use super::item::{Item, Records};
use super::marks;
use super::newer_rows::RowIdentity;
use super::sink_batch::SinkBatch;
use super::stuck_keys::StuckKeys;
use super::tracker::LaneIndex;
use super::trail::Reached;
use crate::connector::sink::Snapshots;
use crate::stage::Transform;

/// What both kinds of lane need of their `Lane` during a pass.
pub struct SinkSide<'a> {
    pub index: LaneIndex,
    pub name: &'a str,
    pub point: &'a str,
    pub label: &'a str,
    /// Its type and what it writes to.
    pub target: &'a str,
    pub transforms: &'a mut [Box<dyn Transform>],
    /// See `Lane`.
    pub delete_transforms: Option<&'a mut [Box<dyn Transform>]>,
    pub identity: Option<&'a RowIdentity>,
    pub snapshots: Option<Snapshots>,
    pub stuck: &'a mut StuckKeys,
    /// Whether the monitor shows what it delivers.
    pub is_watched: bool,
    /// The name of the pipeline of the sinks that follow it.
    pub followers: Option<&'a str>,
    pub is_otherwise: bool,
    /// Whether it takes the repeats of a load.
    pub is_loading: bool,
    pub was_down: bool,
    /// Whether the sink gets the records that it already has, too.
    pub takes_all_again: bool,
    pub has_succeeded: &'a mut bool,
}

impl SinkSide<'_> {
    /// The sink's work for `records` from `first` on. It covers at least one, and ends early if it grows large.
    pub async fn prepare(
        &mut self,
        pass: &Pass<'_>,
        item: &Arc<Item>,
        records: &Arc<Records>,
        first: usize,
    ) -> Result<SinkBatch> {
        let replayed_for = records.replay.as_ref().and_then(|route| route.sink.as_deref());
        let carried = (records.len > 0).then(|| records.chunk.positions.carried(0)).flatten();
        let is_asked_for = carried.is_some_and(|carried| carried.is_redelivered && carried.read_at.is_none());
        // A filter that failed on a record may now drop it, which leaves it to an `otherwise` sink.
        let may_be_dropped = |point: &str| {
            !records.is_transformed() && !is_asked_for && pass.routed_points.iter().any(|routed| routed == point)
        };
        let is_wanted =
            replayed_for.is_none_or(|only| only == self.point || (self.is_otherwise && may_be_dropped(only)));
        let is_news = !records.chunk.is_repeat() || records.chunk.batch.len() == 0;
        let is_wanted = is_wanted && (is_news || self.is_loading);
        let transforms = if is_wanted { &mut *self.transforms } else { &mut [] };
        let Records { chunk, batch, lineage, head_starts, .. } = &**records;
        let chain = match head_starts.take(self.index.0) {
            Some(head_start) => head_start.into_chain().await?,
            None => {
                Chain::new(&pass.settings.job, pass.ordering_key, chunk, batch, lineage, first).after(&records.masks)
            }
        };
        let mut made = chain.finish(transforms).await?;
        if batch.size_bytes() >= workers::MIN_INPUT_BYTES {
            self.begin_following(pass, records, made.batch.size_bytes());
        }
        made.steps.iter_mut().for_each(|step| step.lane = Some(self.point.to_owned()));
        let mut work = SinkBatch::new(pass, item, records, made, is_wanted.then_some(first));
        work.is_followed = self.followers.is_some();
        if is_wanted && self.delete_transforms.is_some() {
            work.find_dropped(first);
        }
        if !self.takes_all_again {
            let is_noted = item.trail.line.is_some() || pass.settings.trace.is_some();
            if is_noted && work.sink_records.iter().any(|sink_record| sink_record.output.is_some()) {
                let traced = work.sink_records.iter().take_while(|_| pass.settings.trace.is_some());
                let inputs = traced.map(|sink_record| sink_record.input).collect::<Vec<_>>().into();
                let (label, target) = (self.label.to_owned(), self.target.to_owned());
                let deleted = work.sink_records.iter().take_while(|_| work.batch.is_deletes());
                let deletes = deleted.map(|sink_record| sink_record.input).collect();
                let reached = Reached { label, target, inputs, deletes, stored: Default::default() };
                item.trail.reached.lock().push(Arc::clone(work.reached.insert(Arc::new(reached))));
            }
            marks::leave_out_marked(pass, self.name, &mut work).await?;
            if pass.is_gathered(item) && pass.had_marks().await? {
                warn_of_changed_groups(pass, self.name, self.label, &work).await?;
            }
        }
        Ok(work)
    }

    /// Gives a head start to the records that wait behind `records`, of which its transforms have made `output_bytes`.
    fn begin_following(&self, pass: &Pass<'_>, records: &Records, output_bytes: usize) {
        for later in records.following().take(workers::depth()) {
            let Records { chunk, batch, lineage, replay, head_starts, .. } = &*later;
            // Replays and repeats are not for every lane.
            if replay.is_some() || chunk.is_repeat() || head_starts.has(self.index.0) {
                continue;
            }
            let Some(pure) = pure_work(self.transforms, batch) else { return };
            let Some(room) = Reservation::try_new(output_bytes) else { return };
            let chain = Chain::new(&pass.settings.job, pass.ordering_key, chunk, batch, lineage, 0);
            head_starts.add(self.index.0, HeadStart::begin(chain, pure, room, 0));
        }
    }
}

async fn warn_of_changed_groups(pass: &Pass<'_>, name: &str, label: &str, work: &SinkBatch) -> Result<()> {
    let (changed, origin) = (marks::count_changed(pass, name, work).await?, &work.records.chunk.origin);
    if changed > 0 {
        tracing::warn!(
            "{origin} has changed in {changed} of the groups that sink \"{label}\" has, so those come again with all their members"
        );
    }
    Ok(())
}
