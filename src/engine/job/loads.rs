//! Runs a pipeline's passes for one poll: one, and a further one if a sink has asked for a load meanwhile.
//!
//! `connector::table_context` says how a load is asked for, and what a crash leaves of it.

use std::time::Duration;

use futures_util::future::join_all;
use tidepoll_base::error::{Class, Result};
use tidepoll_config::Retry;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, Scope, Txn, keys};
use tokio::time::Instant;

use super::lane::Lane;
use super::pipeline::{JobContext, PassOutcome, Pipeline, Role};
use crate::connector::sink::Sink;
use crate::connector::table_context::{Refill, TableContext};
use crate::engine::backoff::Backoff;
use crate::engine::pass::marks;
use crate::stage::Transform;
use crate::state::job::Fence;

/// How often an idle sink looks whether its table is still there.
const WATCH_EVERY: Duration = Duration::from_secs(15);
/// Enough for the deletes by a former key, the rows by the new one, and a load. Any rest is left to the next poll.
const MOST_PASSES: usize = 4;

/// In a sink's scope: the last load for which its marks were removed.
const PURGED_FOR: &[u8] = b"marks-purged-for-load";

fn sink_key(sink: &str, key: &[u8]) -> Vec<u8> {
    [keys::sink(sink).as_slice(), key].concat()
}

fn load_key(lane: &Lane) -> Vec<u8> {
    sink_key(&lane.name, keys::LOAD)
}

fn has_step(transforms: &mut [Box<dyn Transform>]) -> bool {
    transforms.iter_mut().any(|transform| transform.as_step().is_some())
}

impl Lane {
    /// A target that cannot be reached is reported when there is something to deliver.
    async fn watch_target(&mut self, retry: &Retry) -> Result<()> {
        let is_due = self.watched_at.is_none_or(|at| at.elapsed() >= WATCH_EVERY);
        let Sink::ExactlyOnce(sink) = &mut self.sink else { return Ok(()) };
        if !is_due || self.landed.is_none() || self.down.is_some() {
            return Ok(());
        }
        let Some(table) = sink.as_table() else { return Ok(()) };
        let watched = table.watch().await;
        sink.rest();
        self.watched_at = Some(Instant::now());
        match watched {
            Err(error) if matches!(error.class(), Class::Fatal | Class::Superseded) => return Err(error),
            Err(error) => tracing::debug!("cannot look at the table of sink \"{}\": {error}", self.label),
            // The next pass ends the back-off, so the table is looked at again right after it.
            Ok(Some(error)) => (self.down, self.watched_at) = (Some(Backoff::new(error, 1, retry)), None),
            Ok(None) => {}
        }
        Ok(())
    }
}

impl Pipeline {
    pub(super) async fn run_with_loads(&mut self, job: &JobContext<'_>) -> PassOutcome {
        let mut total = PassOutcome::default();
        if let Err(error) = self.run_passes(job, &mut total).await {
            total.broken = Some(error);
        }
        for lane in self.lanes.iter_mut().filter(|lane| lane.is_shared) {
            lane.let_go().await;
        }
        total
    }

    async fn run_passes(&mut self, job: &JobContext<'_>, total: &mut PassOutcome) -> Result<()> {
        let (scope, refill) = (&job.claim.scope, self.source.refill());
        let has_tables = self.role == Role::Records && self.lanes.iter_mut().any(|lane| lane.sink.as_table().is_some());
        let may_load = has_tables && matches!(refill, Refill::OnRequest { .. });
        if has_tables {
            self.give_contexts(job, refill).await?;
        }
        let mut load = if may_load { self.find_load(scope).await? } else { None };
        let mut passes = 0;
        while passes < MOST_PASSES {
            self.source.set_load(load);
            let passed = self.run(job).await;
            total.delivered += passed.delivered;
            total.filtered += passed.filtered;
            total.dead_letters += passed.dead_letters;
            total.has_advanced |= passed.has_advanced;
            total.is_whole = passed.is_whole && !may_load && !self.source.has_more();
            passed.broken.map_or(Ok(()), Err)?;
            if job.stop.is_cancelled() {
                break;
            }
            let served = load;
            if has_tables && refill != Refill::EveryPoll {
                let watched = join_all(self.lanes.iter_mut().map(|lane| lane.watch_target(&job.settings.retry))).await;
                watched.into_iter().collect::<Result<()>>()?;
                self.is_at_rest &= self.lanes.iter().all(|lane| lane.down.is_none());
            }
            if may_load {
                load = self.find_load(scope).await?;
            }
            let has_more = self.source.has_more() && self.backoffs().next().is_none();
            if !has_more && (load.is_none() || load == served) {
                break;
            }
            // A broker gives a few messages at a time, and `--once` has no next poll to leave the rest to.
            passes += usize::from(!(has_more && self.source.is_live() && job.wake.is_none() && job.reads_source));
        }
        Ok(())
    }

    pub(super) async fn give_contexts(&mut self, job: &JobContext<'_>, refill: Refill) -> Result<()> {
        let (scope, generation) = (&job.claim.scope, job.claim.fence.generation);
        let allowances = scope.count(keys::DELETE_ALLOWANCES).await?;
        let has_shared_step = has_step(&mut self.transforms);
        for lane in &mut self.lanes {
            let Some(table) = lane.sink.as_table() else { continue };
            // What a step has passed depends on the rows before, so the rows as they are now do not tell.
            let refill = if has_shared_step || has_step(&mut lane.transforms) { Refill::Never } else { refill };
            let (state, notices) = (scope.nested(&keys::sink(&lane.name)), scope.nested(keys::SOURCE));
            let (topic, transforms) = (TableContext::topic_of(&lane.name), lane.transforms_hash);
            let masks = lane.masks.clone();
            table.set_context(TableContext {
                refill,
                generation,
                allowances,
                transforms,
                masks,
                row_choice: lane.row_choice,
                state,
                notices,
                topic,
            });
        }
        Ok(())
    }

    /// The load that the next pass is to serve. Ends one that the source has finished.
    async fn find_load(&mut self, scope: &Scope) -> Result<Option<u64>> {
        let places = self.lanes.iter().map(load_key).chain([[&*self.source_prefix, keys::LOADED].concat()]);
        let stored = scope.get_many(places.collect::<Vec<_>>()).await?;
        let mut numbers: Vec<Option<u64>> =
            stored.iter().map(|bytes| bytes.as_deref().map(decode).transpose()).collect::<Result<_>>()?;
        let loaded = numbers.pop().flatten();
        let load = numbers.iter().flatten().copied().reduce(u64::wrapping_add);
        let (is_done, mut are_due, mut ended) = (load == loaded, true, Txn::default());
        for (lane, _) in self.lanes.iter().zip(&numbers).filter(|(_, number)| number.is_some()) {
            are_due &= lane.is_due();
            if is_done {
                ended.delete(load_key(lane));
            }
        }
        scope.commit(ended, Durability::Logged).await?;
        // Reading the whole table is of no use while one of those sinks backs off.
        let load = load.filter(|_| !is_done && are_due);
        for (lane, number) in self.lanes.iter_mut().zip(&numbers) {
            lane.is_loading = load.is_some() && number.is_some();
            let purged = sink_key(&lane.name, PURGED_FOR);
            if lane.is_loading && scope.load(&purged).await? != *number {
                // What the sink had ahead of the watermark may be gone with the rest. What it gets from now on is not.
                marks::purge(scope, &lane.name, 0).await?;
                let mut txn = Txn::default();
                txn.save(purged, &number.unwrap_or_default());
                scope.commit(txn, Durability::Logged).await?;
            }
        }
        Ok(load)
    }
}

/// For a sink that is new or has come back: notes that it has missed records, if the job has had any.
pub(super) async fn note_missed(scope: &Scope, sink: &str, txn: &mut Txn) -> Result<()> {
    // What was allowed before it came was not meant for it.
    txn.save(sink_key(sink, keys::ALLOWANCES_USED), &scope.count(keys::DELETE_ALLOWANCES).await?);
    if scope.count(keys::DELIVERED).await? > 0 || scope.count(keys::FILTERED).await? > 0 {
        let fence: Fence = scope.load(keys::FENCE).await?.unwrap_or_default();
        txn.save(sink_key(sink, keys::MISSED), &fence.generation);
    }
    Ok(())
}
