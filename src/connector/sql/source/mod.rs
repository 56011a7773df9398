//! Tables and queries as a source.
//!
//! An ID or a time is handed out at insert and becomes visible at commit, so a row can appear below the
//! watermark. Each poll therefore scans from a lower edge, `settled`, and delivers every row that the
//! seen map does not hold. The edge moves only over rows below which none can still appear (`settling`).

mod advice;
mod catalog;
mod layout;
mod outbox;
mod page;
mod pager;
mod plan;
mod reuse;
mod scale;
mod scan;
mod settings;
mod settling;
mod skipped;
mod stored;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use catalog::Catalog;
use layout::{Hints, Layout};
use page::Page;
use pager::{Pager, Stretch};
use plan::{Plan, Survey, TAIL_ROWS};
use reuse::Finding;
use scale::Scale;
use scan::Scan;
use settings::{Settings, Start};
use skipped::SkippedRows;
use stored::{Edge, FIRST_NOW, SEEN, SETTLED, Seen, Settled};
use tokio::sync::{Mutex, Notify};
use tokio_util::task::AbortOnDropHandle;

use crate::config::Context;
use crate::connector::source::{Amount, Explanation, Operable, Read, ResetTo, Source};
use crate::database::{Database, Role, Value, not_a_record};
use crate::error::{Class, Error, Result};
use crate::record::PartialCopy;
use crate::state::{Durability, KeyRange, Scope, Txn};

pub fn build(config: &super::settings::SqlSource, context: &Context) -> Result<Box<dyn Operable>> {
    let settings = Arc::new(Settings::new(config, context)?);
    Ok(Box::new(SqlSource {
        reader: Arc::new(Mutex::new(Database::new(settings.target.clone()))),
        deleter: Database::new(settings.target.clone().with_role(Role::Writer)),
        settings,
        catalog: None,
        poll: None,
        scan: None,
        next_null_count: None,
        logged: Vec::new(),
        listener: None,
    }))
}

struct SqlSource {
    settings: Arc<Settings>,
    /// The pager holds it during a scan.
    reader: Arc<Mutex<Database>>,
    deleter: Database,
    catalog: Option<Arc<Catalog>>,
    poll: Option<(Arc<Layout>, Scope)>,
    scan: Option<Scan>,
    next_null_count: Option<Instant>,
    /// The topics whose warning this process has logged.
    logged: Vec<&'static str>,
    listener: Option<AbortOnDropHandle<()>>,
}

/// Where a person gave the value, it is theirs.
fn a_wrong_value(error: Error) -> Error {
    if error.class() == Class::BadRecord { error.with_class(Class::Invalid) } else { error }
}

impl SqlSource {
    async fn layout(&mut self, hints: Hints<'_>) -> Result<Arc<Layout>> {
        let mut reader = self.reader.lock().await;
        reader.freshen().await;
        let catalog = Catalog::read(&mut reader, &self.settings, self.catalog.take()).await.map_err(not_a_record)?;
        let layout =
            Layout::new(&mut reader, &self.settings, Arc::clone(&catalog), hints).await.map_err(not_a_record)?;
        self.catalog = Some(catalog);
        Ok(Arc::new(layout))
    }

    /// The position just after `value`, or the beginning. A value that the column cannot hold is `Invalid`.
    async fn start_after(&mut self, value: Option<&str>) -> Result<(Arc<Layout>, Settled)> {
        let layout = self.layout(Hints { scale: None, bound: value }).await?;
        let floor = match (value, &layout.watermark) {
            (None, _) => None,
            (Some(_), None) => {
                return Err(Error::invalid("with watermark = \"none\" a job can only be reset to start"));
            }
            (Some(value), Some((term, scale))) => {
                let within = |error: Error| a_wrong_value(error).at(format!("watermark column \"{}\"", term.name));
                let floor = term.padded(scale.parse(value, &term.kind).map_err(within)?);
                let probe = [layout.compare("=", &floor), "1 = 0".into()];
                layout.count(&mut *self.reader.lock().await, &[&probe[0], &probe[1]]).await.map_err(within)?;
                Some(floor)
            }
        };
        let edge = floor.clone().map_or(Edge::Start, |floor| Edge::After(vec![floor]));
        let (scale, key) = (layout.scale(), layout.key_names());
        Ok((layout, Settled { edge, scale, key, bound: floor.clone(), floor, is_backfill: true, pass: 0 }))
    }

    /// The position that `start_after` asks for. `None` for a `now` that is yet to be taken.
    async fn configured_start(&mut self, state: Option<&Scope>) -> Result<Option<(Arc<Layout>, Settled)>> {
        let value = match (&self.settings.start, state) {
            (Start::Beginning, _) => None,
            (Start::After(value), _) => Some(value.clone()),
            (Start::Now, None) => return Ok(None),
            (Start::Now, Some(state)) => match state.load::<Option<Value>>(FIRST_NOW).await? {
                Some(value) => value.map(|value| value.to_string()),
                None => return Ok(None),
            },
        };
        self.start_after(value.as_deref()).await.map(Some).map_err(|error| match error.class() {
            Class::Invalid => error.with_class(Class::NeedsPerson).at("start_after"),
            _ => error,
        })
    }

    /// The state that skips every row that is there. The newest go into the seen map instead of behind the
    /// edge, so that rows of transactions which are still open can yet arrive among them.
    async fn skip_all(&mut self, state: &Scope) -> Result<(Txn, Option<Value>)> {
        let (layout, mut settled) = self.start_after(None).await?;
        if layout.watermark.is_none() {
            return Err(Error::invalid("with watermark = \"none\" a job can only be reset to start"));
        }
        let (mut txn, mut stretches) = (Txn::default(), Vec::new());
        let mut reader = self.reader.lock().await;
        if let Some(heights) = (Survey { database: &mut reader, layout: &layout, state }).heights(&Edge::Start).await? {
            let newest = heights.present.unwrap_or_else(|| heights.top.clone());
            settled.bound = layout.highest(&mut reader, &[&layout.compare("<=", &newest)], TAIL_ROWS).await?;
            settled.edge = settled.bound.clone().map_or(Edge::Start, |tail| Edge::After(vec![tail]));
            let is_past = heights.clock.zip(scale::end_of_tie(&newest)).is_some_and(|(clock, end)| end <= clock);
            if settled.bound.as_ref() == Some(&newest) && !is_past {
                // More rows may yet tie with the newest, as with today's date.
                settled.edge = Edge::From(newest.clone());
                settled.bound = layout.highest(&mut reader, &[&layout.compare("<", &newest)], 0).await?;
            }
            stretches.push(Stretch {
                from: settled.edge.clone(),
                until: layout.compare("<=", &heights.top),
                settles: false,
            });
            txn.set_watermark(&newest.to_string());
            settled.floor = Some(newest);
            txn.save(SETTLED, &Settled { is_backfill: false, ..settled.clone() });
        } else {
            // An empty SQLite table has yet to show what its watermark is.
            txn.save(SETTLED, &Settled { scale: None, ..settled.clone() });
        }
        drop(reader);
        let mut pager = Pager::start(Arc::clone(&self.reader), Arc::clone(&layout), stretches);
        let (mut skipped, mut count) = (SkippedRows::default(), 0);
        while let Some(fetched) = pager.next().await? {
            let page = Page::decode(Arc::clone(&layout), &fetched.rows)?;
            count += page.len();
            if count > 2 * TAIL_ROWS {
                skipped.add(&page)?;
                continue;
            }
            for row in 0..page.len() {
                txn.save(page.seen_key(row), &Seen { print: page.print(row), serial: 0, skipped: true });
            }
        }
        skipped.save(&mut txn);
        Ok((txn, settled.floor))
    }

    /// Goes on from a stored position, which must still make sense for the table as it is now.
    async fn resume(&mut self, mut settled: Settled, bound: bool) -> Result<(Arc<Layout>, Settled)> {
        let bound = settled.bound.as_ref().filter(|_| bound).map(Value::to_string);
        let layout = self.layout(Hints { scale: settled.scale, bound: bound.as_deref() }).await?;
        if settled.scale.is_some() && settled.scale != layout.scale() {
            return Err(Error::needs_person(format!("the watermark column of {} has changed its type", layout.origin))
                .with_help("say where to go on with `tidepoll watermark reset JOB --to VALUE`"));
        }
        if settled.key != layout.key_names() {
            settled.key = layout.key_names();
            // Reading some rows twice is the only way to miss none.
            settled.edge = match settled.edge {
                Edge::After(_) if layout.watermark.is_none() => Edge::Start,
                Edge::After(mut values) if values.len() > 1 => Edge::From(values.swap_remove(0)),
                edge => edge,
            };
        }
        settled.scale = layout.scale();
        Ok((layout, settled))
    }

    async fn begin(&mut self, state: &Scope) -> Result<()> {
        let known = self.catalog.clone();
        let mut stored: Option<Settled> = state.load(SETTLED).await?;
        let start = if stored.is_none() { self.configured_start(Some(state)).await? } else { None };
        if stored.is_none() && start.is_none() {
            let (mut txn, now) = self.skip_all(state).await?;
            txn.save(FIRST_NOW, &now);
            state.commit(txn, Durability::Synced).await?;
            stored = state.load(SETTLED).await?;
        }
        let (layout, settled) = match (&stored, start) {
            (Some(stored), _) => self.resume(stored.clone(), true).await?,
            (None, Some(start)) => start,
            // A preview's commit was thrown away, and nothing comes after now.
            (None, None) => return Ok(()),
        };
        self.poll = Some((Arc::clone(&layout), state.clone()));
        // The scan takes every row of an outbox as new, so what is owed must be gone first.
        self.release().await?;
        let mut reader = Arc::clone(&self.reader).lock_owned().await;
        let plan = Survey { database: &mut reader, layout: &layout, state }.plan(&settled).await?;

        let is_thorough = known.is_none_or(|known| !Arc::ptr_eq(&known, &layout.catalog));
        let mut txn = match reuse::check(&mut reader, &layout, state, &settled.edge, is_thorough).await? {
            Finding::Nothing(txn) => txn,
            Finding::Reused(error, _) => return Err(error),
        };
        let edge = layout.scale().filter(|scale| *scale != Scale::Opaque).zip(settled.edge.first());
        let skipped =
            SkippedRows::load(state, edge.map(|(scale, edge)| scale.order(edge)).as_deref(), &mut txn).await?;

        // Until there is a row to go by, nothing is pinned, and a mistyped start_after can be mended.
        let mut watermark = state.watermark().await?;
        if stored.as_ref().is_some_and(|stored| stored.key != settled.key) {
            tracing::warn!(
                "the key of {} has changed, so rows that have not settled are delivered again",
                layout.origin
            );
            txn.clear(KeyRange::prefix(SEEN));
            txn.save(SETTLED, &settled);
        } else if stored.as_ref() != Some(&settled) && plan.top.is_some() {
            txn.save(SETTLED, &settled);
        }
        let floor = settled.floor.as_ref().map(Value::to_string);
        if let Some(floor) = floor.filter(|floor| stored.is_none() && watermark.as_ref() != Some(floor)) {
            txn.set_watermark(watermark.insert(floor));
        }
        state.commit(txn, Durability::Logged).await?;
        let delivered = watermark.as_deref().filter(|_| !settled.is_backfill);
        self.report(&mut reader, &layout, state, &plan, delivered).await?;
        self.scan = Some(Scan::start(&self.reader, layout, state.clone(), settled, plan, watermark, skipped));
        Ok(())
    }

    async fn report(
        &mut self,
        reader: &mut Database,
        layout: &Layout,
        state: &Scope,
        plan: &Plan,
        delivered: Option<&str>,
    ) -> Result<()> {
        let holder = plan.holder.as_ref().map(|holder| format!("the range of unsettled rows is kept open by {holder}"));
        state.set_notice("window", holder.as_deref()).await?;
        let mut warnings = Vec::new();
        if let Some(shown) = delivered.filter(|_| layout.scale() == Some(Scale::Number) && !self.settings.deletes) {
            warnings.push(("ids", advice::restarted_ids(reader, layout, plan.top.as_ref(), shown).await?));
        }
        // Counting gets at most a fiftieth of the time.
        if self.next_null_count.is_none_or(|next| Instant::now() >= next) {
            let started = Instant::now();
            warnings.push(("nulls", advice::null_watermarks(reader, layout).await?));
            self.next_null_count = Some(started + (started.elapsed() * 50).max(Duration::from_secs(1)));
        }
        for (topic, warning) in warnings {
            state.set_notice(topic, warning.as_deref()).await?;
            match warning {
                Some(warning) if !self.logged.contains(&topic) => {
                    tracing::warn!("{warning}");
                    self.logged.push(topic);
                }
                Some(_) => {}
                None => self.logged.retain(|logged| *logged != topic),
            }
        }
        Ok(())
    }

    /// The position after a reset, unless it is to now.
    async fn reset_position(&mut self, state: &Scope, to: &ResetTo) -> Result<Option<(Arc<Layout>, Settled)>> {
        match to {
            ResetTo::Start => self.configured_start(Some(state)).await,
            ResetTo::Now => Ok(None),
            ResetTo::Value(value) => self.start_after(Some(value)).await.map(Some),
        }
    }

    /// Ends a piece of work, whether or not it failed.
    async fn rested<T>(&mut self, result: Result<T>) -> Result<T> {
        self.reader.lock().await.rest();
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
        let listening = self.settings.notify.clone().and_then(|channel| self.settings.target.listen(channel, wake));
        self.listener = listening.map(tokio::spawn).map(AbortOnDropHandle::new);
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        (self.scan, self.poll) = (None, None);
        self.begin(state).await.map_err(not_a_record)
    }

    async fn read(&mut self) -> Result<Read> {
        match &mut self.scan {
            Some(scan) => scan.read().await.map_err(not_a_record),
            None => Ok(Read::End),
        }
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
        (self.scan, self.poll) = (None, None);
        if failure.is_some() {
            self.catalog = None;
        }
        let _ = self.rested(Ok(())).await;
    }

    fn fraction_read(&self) -> Option<f64> {
        self.scan.as_ref()?.fraction_read()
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
                match self.reset_position(state, to).await? {
                    Some((_, settled)) => {
                        settled.floor.iter().for_each(|floor| txn.set_watermark(&floor.to_string()));
                        if *to != ResetTo::Start {
                            txn.save(SETTLED, &settled);
                        }
                    }
                    None => {
                        let (skipping, now) = self.skip_all(state).await.map_err(not_a_record)?;
                        txn = skipping;
                        first_now = first_now.or((self.settings.start == Start::Now).then_some(now));
                    }
                }
            }
            first_now.iter().for_each(|now| txn.save(FIRST_NOW, now));
            Ok(txn)
        };
        let result = work.await;
        self.rested(result).await
    }

    async fn count_after(&mut self, state: &Scope, to: &ResetTo) -> Result<Option<Amount>> {
        let work = async {
            let Some((layout, settled)) = self.reset_position(state, to).await? else { return Ok(0) };
            layout.count(&mut *self.reader.lock().await, &[&layout.past(&settled.edge)]).await.map_err(not_a_record)
        };
        let count = work.await;
        self.rested(count.map(|count| Some(Amount { count, unit: "rows" }))).await
    }

    async fn explain(&mut self, state: &Scope, item: &str) -> Result<Explanation> {
        let work = async {
            let settled = match state.load(SETTLED).await? {
                Some(stored) => Some(stored),
                None => self.configured_start(Some(state)).await?.map(|(_, settled)| settled),
            };
            let Some(settled) = settled else {
                let reason = "start_after = \"now\" skips every row that is there at the first poll".into();
                return Ok(Explanation { verdict: crate::connector::source::Verdict::Skipped, reason });
            };
            let (layout, settled) = self.resume(settled, false).await?;
            advice::explain(&mut *self.reader.lock().await, &layout, state, &settled, item).await.map_err(a_wrong_value)
        };
        let result = work.await;
        self.rested(result).await
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        let work = async {
            let layout = match self.configured_start(None).await? {
                Some((layout, _)) => layout,
                None => self.layout(Hints::default()).await?,
            };
            let mut reader = self.reader.lock().await;
            reader
                .rows(&format!("SELECT {} {} {}", layout.list, layout.rows_where(&["1 = 0"]), layout.order_by()))
                .await?;
            advice::warnings(&mut reader, &layout).await
        };
        let result = work.await;
        self.rested(result.map_err(not_a_record)).await
    }
}
