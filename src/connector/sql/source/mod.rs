//! Tables and queries as a source.
//!
//! An ID or a time is handed out at insert and becomes visible at commit, so a row can appear below the
//! watermark. Each poll therefore scans from a lower edge, `settled`, and delivers every row that the
//! seen map does not hold. The edge moves only over rows below which none can still appear (`settling`).
//! Those that come all the same are found by `late`.

mod afresh;
mod ahead;
mod audit;
mod backfill;
mod catalog;
mod compare;
mod delivery;
mod explain;
mod fetch;
mod idle;
mod known_rows;
mod late;
mod layout;
mod notices;
mod outbox;
mod page;
mod pager;
mod plan;
mod position;
mod reuse;
mod row_hashes;
pub(super) mod scale;
mod scan;
mod settings;
mod settling;
mod skipped;
mod stored;
#[cfg(test)]
mod tests;
mod typed_key;
mod unchanged;
mod warnings;

use std::sync::Arc;

use async_trait::async_trait;
use compare::early::Early;
use compare::load;
use compare::progress::Progress;
use compare::run::Comparison;
use idle::{Basis, Idle, Verdict};
use late::pace::Pace;
use late::recheck::Recheck;
use layout::{Hints, Layout};
use plan::Survey;
use position::{TableReader, a_wrong_value};
use reuse::Finding;
use scale::Scale;
use scan::Scan;
pub(super) use settings::target;
use settings::{Settings, Start};
use skipped::SkippedRows;
use stored::{FIRST_NOW, SEEN, SETTLED, Settled, UNCHANGED};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_database::{Database, Role, Value, not_a_record};
use tidepoll_record::{PartialCopy, Schema};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;
use unchanged::UnchangedRows;

use crate::connector::audit::AuditedSource;
use crate::connector::comparison::REQUESTS;
use crate::connector::ranged::{Ranged, WatermarkRange};
use crate::connector::source::{Afresh, Amount, Explanation, Operable, Read, ResetTo, Source};
use crate::connector::table_context::Refill;

pub fn build(config: &super::settings::SqlSource, context: &Context) -> Result<Box<dyn Operable>> {
    let settings = Arc::new(Settings::new(config, context)?);
    Ok(Box::new(SqlSource {
        reader: TableReader::new(Arc::clone(&settings)),
        deleter: Database::new(settings.target.clone().with_role(Role::Writer)),
        settings,
        wake: None,
        announced: None,
        load: None,
        has_more: false,
        announcement: None,
        comparison: None,
        waiting: None,
        poll: None,
        scan: None,
        recheck: None,
        pace: Pace::default(),
        early: Early::default(),
        idle: Idle::default(),
        listener: None,
        for_windows: context.watermark_field.is_some().then(settling::Settling::default),
        settled_micros: None,
    }))
}

pub fn audited(
    config: &super::settings::SqlSource,
    context: &Context,
    state: &Scope,
) -> Result<Box<dyn AuditedSource>> {
    let settings = Arc::new(Settings::new(config, context)?);
    if settings.deletes {
        return Err(Error::setting("after", "after = \"delete\" leaves no rows to audit a copy by"));
    }
    Ok(Box::new(audit::AllRows::new(TableReader::new(settings), state.clone())))
}

pub fn ranged(
    config: &super::settings::SqlSource,
    context: &Context,
    range: WatermarkRange,
) -> Result<Box<dyn Ranged>> {
    Ok(Box::new(backfill::TableRange::new(Arc::new(Settings::new(config, context)?), range)?))
}

struct SqlSource {
    settings: Arc<Settings>,
    reader: TableReader,
    deleter: Database,
    /// Under the daemon: asks for another poll.
    wake: Option<Arc<Notify>>,
    /// The columns of the last poll that succeeded.
    announced: Option<Arc<Schema>>,
    /// The load that sinks wait for.
    load: Option<u64>,
    /// The last poll gave only the deletes by a former key.
    has_more: bool,
    poll: Option<(Arc<Layout>, Scope)>,
    /// A poll gives these in order: its columns if they are new, its part of a comparison or else its late rows, and
    /// its scan.
    announcement: Option<Read>,
    comparison: Option<Comparison>,
    waiting: Option<ScanStart>,
    recheck: Option<Recheck>,
    scan: Option<Scan>,
    pace: Pace,
    early: Early,
    idle: Idle,
    listener: Option<AbortOnDropHandle<()>>,
    /// The open transactions as of the last poll, if the job has windows that wait for them.
    for_windows: Option<settling::Settling>,
    settled_micros: Option<i64>,
}

/// A scan is planned only when the comparison before it has ended.
struct ScanStart {
    stored: Option<Settled>,
    settled: Settled,
    /// The catalog has just been read anew.
    is_thorough: bool,
    compared: Option<Progress>,
}

impl SqlSource {
    async fn begin(&mut self, state: &Scope) -> Result<()> {
        // Windows move with the database's clock, which only a full poll reads.
        if self.wake.is_none() || self.load.is_some() || self.for_windows.is_some() {
            self.idle.disturb();
        }
        let verdict = self.idle.look(state, &self.early).await?;
        let has_changed = matches!(verdict, Verdict::Compare);
        match verdict {
            Verdict::Unchanged(layout) => {
                self.poll = Some((layout, state.clone()));
                return Ok(());
            }
            Verdict::PollAfresh => self.reader.catalog = None,
            Verdict::Poll | Verdict::Compare => {}
        }
        let known = self.reader.catalog.clone();
        let has_lost_position = self.reader.follow_watermark(state).await?;
        let mut compared = None;
        if self.settings.compare.is_some() {
            compared = Some(self.reader.comparison_progress(state, has_lost_position).await?);
        }
        let mut stored: Option<Settled> = state.load(SETTLED).await?;
        let start = if stored.is_none() { self.reader.configured_start(Some(state)).await? } else { None };
        if stored.is_none() && start.is_none() {
            let (mut txn, now) = self.reader.skip_all(state).await?;
            txn.save(FIRST_NOW, &now);
            state.commit(txn, Durability::Synced).await?;
            stored = state.load(SETTLED).await?;
        }
        let (layout, settled) = match (&stored, start) {
            (Some(stored), _) => self.reader.resume(stored.clone(), true).await?,
            (None, Some(start)) => start,
            // A preview's commit was thrown away, and nothing comes after now.
            (None, None) => return Ok(()),
        };
        self.poll = Some((Arc::clone(&layout), state.clone()));
        // The scan takes every row of an outbox as new, so what is owed must be gone first.
        self.release().await?;
        let is_whole = layout.delivered.source_table().is_some_and(|table| table.is_whole);
        let loaded: Option<u64> = if self.load.is_some() { state.load(keys::LOADED).await? } else { None };
        let load = self.load.filter(|load| loaded != Some(*load));
        let is_news = load.is_some() || self.announced.as_ref() != Some(&layout.delivered);
        self.announcement = match (is_whole, &compared) {
            (true, None) => Some(delivery::no_rows(&layout)),
            // A comparison of a whole table says itself when it gives the rows.
            (true, Some(_)) => is_news.then(|| load::columns_only(&layout)),
            (false, _) => is_news.then(|| delivery::no_rows(&layout)),
        };
        // A preview shows the rows that a watermark finds, without reading the whole table first.
        if let Some(progress) = compared.as_mut().filter(|_| !state.is_preview() || layout.watermark.is_none()) {
            let (database, wake) = (&self.reader.database, self.wake.clone());
            let is_early =
                wake.is_some() && self.early.is_wanted(&mut *database.lock().await, &layout, state, progress).await?;
            if is_early || has_changed {
                progress.make_due();
            }
            let last_walk = progress.walk;
            self.comparison = Comparison::start(database, &layout, state, progress, &settled.edge, wake, load).await?;
            if progress.walk != last_walk {
                self.early.note_comparison();
            }
            let (layout, walk) = (Arc::clone(&layout), (progress.seed, progress.walk));
            let basis = Basis { layout, stored: stored.clone(), edge: settled.edge.clone(), walk };
            self.idle.begin(basis, progress.walk != last_walk);
        } else if let Some(load) = load
            && let Some((all, start)) = self.reader.configured_start(Some(state)).await?
        {
            let (database, wake) = (&self.reader.database, self.wake.clone());
            self.comparison = Some(load::start(database, all, start.edge, state.clone(), load, wake));
        }
        if self.comparison.as_ref().is_some_and(|comparison| comparison.is_of_former_key) {
            (self.announcement, self.has_more) = (None, true);
            self.idle.disturb();
            return Ok(());
        }
        let is_thorough = known.is_none_or(|known| !Arc::ptr_eq(&known, &layout.catalog));
        let scans = layout.watermark.is_some() || compared.is_none();
        self.waiting = scans.then_some(ScanStart { stored, settled, is_thorough, compared });
        if self.comparison.is_none() { self.begin_scan().await } else { Ok(()) }
    }

    async fn begin_scan(&mut self) -> Result<()> {
        let (Some(start), Some((layout, state))) = (self.waiting.take(), self.poll.clone()) else { return Ok(()) };
        let (ScanStart { stored, settled, is_thorough, compared }, state) = (start, &state);
        let mut reader = Arc::clone(&self.reader.database).lock_owned().await;
        let mut survey = Survey { database: &mut reader, layout: &layout, state };
        if let Some(settling) = &mut self.for_windows {
            self.settled_micros = survey.settled_micros(settling).await?;
        }
        let plan = survey.plan(&settled).await?;
        if !plan.has_settled(&settled.edge) {
            self.idle.disturb();
        }
        let mut txn = match reuse::check(&mut reader, &layout, state, &settled.edge, is_thorough).await? {
            Finding::Nothing(txn) => txn,
            Finding::Reused(error, _) if compared.is_none() => return Err(error),
            Finding::Reused(_, mut txn) => {
                txn.add(REQUESTS, 1);
                self.wake.iter().for_each(|wake| wake.notify_one());
                txn
            }
        };
        let edge = layout.scale().filter(|scale| *scale != Scale::Opaque).zip(settled.edge.first());
        let skipped =
            SkippedRows::load(state, edge.map(|(scale, edge)| scale.order(edge)).as_deref(), &mut txn).await?;

        // Until there is a row to go by, nothing is pinned, and a mistyped start_after can be fixed.
        let mut watermark = state.watermark().await?;
        if stored.as_ref().is_some_and(|stored| stored.key != settled.key) {
            tracing::warn!(
                "the key of {} has changed, so rows that have not settled are delivered again",
                layout.origin
            );
            txn.clear(KeyRange::prefix(SEEN));
            txn.delete(UNCHANGED);
            txn.save(SETTLED, &settled);
        } else if stored.as_ref() != Some(&settled) && plan.top.is_some() {
            txn.save(SETTLED, &settled);
        }
        let floor = settled.floor.as_ref().map(Value::to_string);
        if let Some(floor) = floor.filter(|floor| stored.is_none() && watermark.as_ref() != Some(floor)) {
            txn.set_watermark(watermark.insert(floor));
        }
        state.commit(txn, Durability::Logged).await?;
        let delivered = watermark.as_deref().filter(|_| !settled.is_backfill && compared.is_none());
        notices::update(&mut reader, &layout, state, &plan, delivered).await?;
        drop(reader);
        if let Some((watch, is_new)) = late::start::resume(&self.reader.database, &layout, state, &settled).await? {
            let mut recheck = Recheck::new(&self.reader.database, &layout, state, watch, settled.pass);
            let limit = reuse::examined(&layout, state).await?;
            recheck.choose(&mut self.pace, self.wake.is_none(), is_new, limit).await?;
            self.recheck = Some(recheck);
        }
        let unchanged = if self.settings.deletes { None } else { Some(UnchangedRows::load(state).await?) };
        let scan = Scan::start(&self.reader.database, layout, state.clone(), settled, plan, watermark, skipped);
        self.scan = Some(scan.beside(compared, unchanged));
        Ok(())
    }

    async fn next(&mut self) -> Result<Read> {
        if let Some(announcement) = self.announcement.take() {
            return Ok(announcement);
        }
        if let Some(comparison) = &mut self.comparison {
            if let Some(read) = comparison.next().await? {
                return Ok(read);
            }
            self.comparison = None;
            self.begin_scan().await?;
        }
        if let Some(recheck) = &mut self.recheck
            && let Some(read) = recheck.next(&mut self.pace).await?
        {
            return Ok(read);
        }
        let Some(scan) = &mut self.scan else { return Ok(Read::End) };
        if let Some(recheck) = self.recheck.take() {
            scan.record_in(recheck.into_watch());
        }
        scan.read().await
    }

    fn forget_poll(&mut self) {
        (self.announcement, self.comparison, self.waiting, self.scan, self.poll) = (None, None, None, None, None);
        self.recheck = None;
    }

    /// Ends a piece of work, whether or not it failed.
    async fn rested<T>(&mut self, result: Result<T>) -> Result<T> {
        self.reader.rest().await;
        self.deleter.rest();
        result
    }
}

#[async_trait]
impl Source for SqlSource {
    fn fingerprint(&self) -> Option<String> {
        Some(self.settings.fingerprint())
    }

    fn watch(&mut self, wake: Arc<Notify>) {
        self.wake = Some(Arc::clone(&wake));
        let listening = self.settings.notify.clone().and_then(|channel| self.settings.target.listen(channel, wake));
        self.listener = listening.map(tokio::spawn).map(AbortOnDropHandle::new);
    }

    fn refill(&self) -> Refill {
        let Settings { deletes, compare, watermark, may_lack_watermark, .. } = &*self.settings;
        match () {
            () if *deletes => Refill::Never,
            () if compare.is_none() && watermark.is_empty() && !may_lack_watermark => Refill::EveryPoll,
            () => Refill::OnRequest { compares: compare.is_some() },
        }
    }

    fn set_load(&mut self, load: Option<u64>) {
        (self.load, self.has_more) = (load, false);
    }

    fn has_more(&self) -> bool {
        self.has_more
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        self.forget_poll();
        self.begin(state).await.map_err(not_a_record)
    }

    async fn read(&mut self) -> Result<Read> {
        let read = self.next().await.map_err(not_a_record)?;
        match read {
            Read::Progress(_) => {}
            Read::End => self.idle.end(),
            _ => self.idle.disturb(),
        }
        Ok(read)
    }

    async fn release(&mut self) -> Result<()> {
        match &self.poll {
            Some((layout, state)) if self.settings.deletes && !state.is_preview() => {
                outbox::delete_owed(&mut self.deleter, layout, state).await.map_err(not_a_record)
            }
            _ => Ok(()),
        }
    }

    async fn close(&mut self, failure: Option<&Error>) {
        self.announced = self
            .poll
            .as_ref()
            .filter(|_| failure.is_none() && !self.has_more)
            .map(|(layout, _)| Arc::clone(&layout.delivered));
        self.forget_poll();
        if failure.is_some() {
            self.reader.catalog = None;
            self.idle.disturb();
        }
        let _ = self.rested(Ok(())).await;
    }

    fn settled_micros(&self) -> Option<i64> {
        self.settled_micros
    }

    fn fraction_read(&self) -> Option<f64> {
        self.scan.as_ref()?.fraction_read()
    }

    async fn read_afresh(&mut self, _state: &Scope, item: &str) -> Result<Afresh> {
        let work = async {
            let layout = self.reader.layout(Hints::default()).await?;
            afresh::read(&mut *self.reader.database.lock().await, &layout, item).await.map_err(a_wrong_value)
        };
        let result = work.await;
        self.rested(result).await
    }
}

#[async_trait]
impl Operable for SqlSource {
    async fn reset(&mut self, state: &Scope, to: &ResetTo) -> Result<Txn> {
        let work = async {
            let mut first_now: Option<Option<Value>> = state.load(FIRST_NOW).await?;
            let mut txn = Txn::default();
            // The beginning needs no word from the database, which may be the one that is gone.
            if *to != ResetTo::Start || self.settings.start != Start::Beginning {
                match self.reader.reset_position(state, to).await? {
                    Some((_, settled)) => {
                        settled.floor.iter().for_each(|floor| txn.set_watermark(&floor.to_string()));
                        if *to != ResetTo::Start {
                            txn.save(SETTLED, &settled);
                        }
                    }
                    None => {
                        let (skipping, now) = self.reader.skip_all(state).await.map_err(not_a_record)?;
                        txn = skipping;
                        first_now = first_now.or((self.settings.start == Start::Now).then_some(now));
                    }
                }
            }
            late::start::after_reset(&mut self.reader, state, to, &mut txn).await.map_err(not_a_record)?;
            first_now.iter().for_each(|now| txn.save(FIRST_NOW, now));
            Ok(txn)
        };
        let result = work.await;
        self.rested(result).await
    }

    async fn count_after(&mut self, state: &Scope, to: &ResetTo) -> Result<Option<Amount>> {
        let work = async {
            let Some((layout, settled)) = self.reader.reset_position(state, to).await? else { return Ok(0) };
            layout
                .count(&mut *self.reader.database.lock().await, &[&layout.past(&settled.edge)])
                .await
                .map_err(not_a_record)
        };
        let count = work.await;
        self.rested(count.map(|count| Some(Amount { count, unit: "rows" }))).await
    }

    async fn explain(&mut self, state: &Scope, item: &str) -> Result<Explanation> {
        let work = async {
            let settled = match state.load(SETTLED).await? {
                Some(stored) => Some(stored),
                None => self.reader.configured_start(Some(state)).await?.map(|(_, settled)| settled),
            };
            let Some(settled) = settled else {
                let reason = "start_after = \"now\" skips every row that is there at the first poll".into();
                return Ok(Explanation { verdict: crate::connector::source::Verdict::Skipped, reason });
            };
            let (layout, settled) = self.reader.resume(settled, false).await?;
            explain::row(&mut *self.reader.database.lock().await, &layout, state, &settled, item)
                .await
                .map_err(a_wrong_value)
        };
        let result = work.await;
        self.rested(result).await
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let work = async {
            let layout = match self.reader.configured_start(None).await? {
                Some((layout, _)) => layout,
                None => self.reader.layout(Hints::default()).await?,
            };
            let mut reader = self.reader.database.lock().await;
            reader
                .rows(&format!("SELECT {} {} {}", layout.list, layout.rows_where(&["1 = 0"]), layout.order_by()))
                .await?;
            warnings::of_table(&mut reader, &layout).await
        };
        let result = work.await;
        self.rested(result.map_err(not_a_record)).await
    }
}
