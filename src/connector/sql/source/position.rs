//! Finds where in its table a job stands: at its start, after a reset, or where the state left off.

use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::{Database, Value, not_a_record};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use tokio::sync::Mutex;

use super::catalog::Catalog;
use super::compare::progress::{PROGRESS, Progress};
use super::fetch::Stretch;
use super::layout::{Hints, Layout};
use super::page::Page;
use super::pager::Pager;
use super::plan::{Heights, Survey, TAIL_ROWS};
use super::scale::end_of_tie;
use super::settings::{Settings, Start};
use super::skipped::SkippedRows;
use super::stored::{Edge, FIRST_NOW, SAMPLE, SEEN, SETTLED, SETTLING, SKIPPED, SWEPT, Seen, Settled, UNCHANGED};
use crate::connector::comparison::CHOSEN_WATERMARK;
use crate::connector::source::ResetTo;

pub struct TableReader {
    pub settings: Arc<Settings>,
    /// A pager or a comparison holds it while it reads.
    pub database: Arc<Mutex<Database>>,
    pub catalog: Option<Arc<Catalog>>,
    /// The catalog has been read in this piece of work.
    is_current: bool,
}

/// Where a person gave the value, it is theirs.
pub fn a_wrong_value(error: Error) -> Error {
    if error.class() == Class::BadRecord { error.with_class(Class::Invalid) } else { error }
}

impl TableReader {
    pub fn new(settings: Arc<Settings>) -> Self {
        let database = Arc::new(Mutex::new(Database::new(settings.target.clone())));
        Self { settings, database, catalog: None, is_current: false }
    }

    /// Ends a piece of work.
    pub async fn rest(&mut self) {
        self.is_current = false;
        self.database.lock().await.rest();
    }

    async fn current_catalog(&mut self) -> Result<Arc<Catalog>> {
        if let Some(catalog) = self.catalog.as_ref().filter(|_| self.is_current) {
            return Ok(Arc::clone(catalog));
        }
        let mut database = self.database.lock().await;
        database.freshen().await;
        let catalog = Catalog::read(&mut database, &self.settings, self.catalog.take()).await.map_err(not_a_record)?;
        self.is_current = true;
        Ok(Arc::clone(self.catalog.insert(catalog)))
    }

    pub async fn layout(&mut self, hints: Hints<'_>) -> Result<Arc<Layout>> {
        let catalog = self.current_catalog().await?;
        let mut database = self.database.lock().await;
        Layout::new(&mut database, &self.settings, catalog, hints).await.map(Arc::new).map_err(not_a_record)
    }

    /// The position just after `value`, or the beginning. A value that the column cannot hold is `Invalid`.
    pub async fn start_after(&mut self, value: Option<&str>) -> Result<(Arc<Layout>, Settled)> {
        let layout = self.layout(Hints { scale: None, bound: value }).await?;
        let floor = match (value, &layout.watermark) {
            (None, _) => None,
            (Some(_), None) => {
                return Err(Error::invalid("without a watermark column a job can only be reset to start"));
            }
            (Some(value), Some((term, scale))) => {
                let within = |error: Error| a_wrong_value(error).at(format!("watermark column \"{}\"", term.name));
                let floor = term.padded(scale.parse(value, &term.kind).map_err(within)?);
                let probe = [layout.compare("=", &floor), "1 = 0".into()];
                layout.count(&mut *self.database.lock().await, &[&probe[0], &probe[1]]).await.map_err(within)?;
                Some(floor)
            }
        };
        let edge = floor.clone().map_or(Edge::Start, |floor| Edge::After(vec![floor]));
        let (scale, key) = (layout.scale(), layout.key_names());
        Ok((layout, Settled { edge, scale, key, bound: floor.clone(), floor, is_backfill: true, pass: 0 }))
    }

    /// The position that `start_after` asks for. `None` for a `now` that is yet to be taken.
    pub async fn configured_start(&mut self, state: Option<&Scope>) -> Result<Option<(Arc<Layout>, Settled)>> {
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
    pub async fn skip_all(&mut self, state: &Scope) -> Result<(Txn, Option<Value>)> {
        let (layout, mut settled) = self.start_after(None).await?;
        if layout.watermark.is_none() {
            return Err(Error::invalid("without a watermark column a job can only be reset to start"));
        }
        let (mut txn, mut stretches) = (Txn::default(), Vec::new());
        let mut reader = self.database.lock().await;
        if let Some(heights) = (Survey { database: &mut reader, layout: &layout, state }).heights(&Edge::Start).await? {
            let newest = leave_tail(&mut reader, &layout, &heights, &mut settled).await?;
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
        let mut pager = Pager::start(Arc::clone(&self.database), Arc::clone(&layout), stretches);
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
    pub async fn resume(&mut self, mut settled: Settled, bound: bool) -> Result<(Arc<Layout>, Settled)> {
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

    /// The position after a reset, unless it is to now.
    pub async fn reset_position(&mut self, state: &Scope, to: &ResetTo) -> Result<Option<(Arc<Layout>, Settled)>> {
        match to {
            ResetTo::Start => self.configured_start(Some(state)).await,
            ResetTo::Now => Ok(None),
            ResetTo::Value(value) => self.start_after(Some(value)).await.map(Some),
        }
    }

    /// Where the table decides which column is the watermark, it may come to be another. Says whether the position has
    /// been dropped for that reason, which only a job that compares can afford.
    pub async fn follow_watermark(&mut self, state: &Scope) -> Result<bool> {
        let (catalog, compares) = (self.current_catalog().await?, self.settings.compare.is_some());
        if !compares && !self.settings.may_lack_watermark {
            return Ok(false);
        }
        let by = match (&catalog.watermark[..], catalog.key.is_empty()) {
            _ if catalog.watermark == self.settings.watermark && !catalog.watermark.is_empty() => None,
            ([], true) => Some("it has no key, so it goes by compare alone, and is delivered whole".to_owned()),
            ([], false) => Some("it goes by compare alone".to_owned()),
            (names, _) if names == catalog.key => Some(format!("it goes by its key, {}", names[0])),
            (names, _) => Some(format!("it goes by {}", names.join(", "))),
        };
        state.set_text(keys::METHOD.to_vec(), by.as_deref().filter(|_| self.settings.may_lack_watermark)).await?;
        let before: Option<Vec<String>> = state.load(CHOSEN_WATERMARK).await?;
        if before.as_ref() == Some(&catalog.watermark) {
            return Ok(false);
        } else if before.is_some() && !compares {
            return Err(Error::needs_person(format!("{} now has another watermark column", self.settings.origin()))
                .with_help("say where to go on with `tidepoll watermark reset JOB --to VALUE`"));
        }
        let mut txn = Txn::default();
        if before.is_some() {
            [SETTLED, SETTLING, SWEPT, SAMPLE, UNCHANGED, keys::WATERMARK].into_iter().for_each(|key| txn.delete(key));
            [SEEN, SKIPPED].into_iter().for_each(|prefix| txn.clear(KeyRange::prefix(prefix)));
        }
        txn.save(CHOSEN_WATERMARK, &catalog.watermark);
        state.commit(txn, Durability::Logged).await.map(|()| before.is_some())
    }

    /// How far comparing has come. A job that starts from the beginning leaves all but the newest rows to its first
    /// comparison, which needs no index on the watermark and no entry for each row.
    pub async fn comparison_progress(&mut self, state: &Scope, has_lost_position: bool) -> Result<Progress> {
        let stored: Option<Progress> = state.load(PROGRESS).await?;
        if let Some(stored) = stored.as_ref().filter(|_| !has_lost_position) {
            return Ok(stored.clone());
        }
        let has_start = self.settings.start != Start::Beginning || state.get(SETTLED).await?.is_some();
        let progress = match stored {
            Some(mut stored) => {
                stored.make_due();
                stored
            }
            None => Progress { seed: fastrand::u64(..), is_silent: has_start, ..Progress::default() },
        };
        let mut txn = Txn::default();
        txn.save(PROGRESS, &progress);
        if !has_start {
            let (layout, mut settled) = self.start_after(None).await?;
            let mut database = self.database.lock().await;
            if let Some(heights) =
                (Survey { database: &mut database, layout: &layout, state }).heights(&Edge::Start).await?
            {
                leave_tail(&mut database, &layout, &heights, &mut settled).await?;
                txn.save(SETTLED, &settled);
            }
        }
        state.commit(txn, Durability::Logged).await.map(|()| progress)
    }
}

/// Puts the edge just before the newest rows, and gives the newest watermark.
async fn leave_tail(
    database: &mut Database,
    layout: &Layout,
    heights: &Heights,
    settled: &mut Settled,
) -> Result<Value> {
    let newest = heights.present.clone().unwrap_or_else(|| heights.top.clone());
    settled.bound = layout.highest(database, &[&layout.compare("<=", &newest)], TAIL_ROWS).await?;
    settled.edge = settled.bound.clone().map_or(Edge::Start, |tail| Edge::After(vec![tail]));
    let is_past = heights.clock.zip(end_of_tie(&newest)).is_some_and(|(clock, end)| end <= clock);
    if settled.bound.as_ref() == Some(&newest) && !is_past {
        // More rows may yet tie with the newest, as with today's date.
        settled.edge = Edge::From(newest.clone());
        settled.bound = layout.highest(database, &[&layout.compare("<", &newest)], 0).await?;
    }
    Ok(newest)
}
