//! The rows whose watermark lies in a range, as they are now, for a backfill.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::{Value, not_a_record};
use tidepoll_record::{PartialCopy, Schema};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::compare::strangers::Strangers;
use super::delivery::{self, Delivery, Purpose, Shown};
use super::fetch::{FIRST_PAGE_ROWS, Fetched, Stretch, retuned};
use super::layout::{Hints, Layout};
use super::page::Page;
use super::pager::Pager;
use super::position::{TableReader, a_wrong_value};
use super::scale::Scale;
use super::settings::Settings;
use super::stored::{Edge, SEEN, SETTLED, Settled};
use crate::connector::ranged::{Ranged, Versions, WatermarkRange, no_range};
use crate::connector::source::{Read, Source};

/// A `Reached`.
const REACHED: &[u8] = b"reached";

#[derive(Clone, Serialize, Deserialize)]
struct Reached {
    /// Every row before it has succeeded.
    edge: Edge,
    /// The range's highest watermark at the start. A row that rises above it is the job's own to deliver.
    top: Value,
    /// The columns that those were made from.
    watermark: Vec<String>,
    key: Vec<String>,
}

pub struct TableRange {
    reader: TableReader,
    range: WatermarkRange,
    /// If the job compares.
    strangers: Option<Strangers>,
    /// The columns of the last pass that succeeded.
    announced: Option<Arc<Schema>>,
    /// Outlasts a pass. Where a query takes as long as a turn, each turn would otherwise read one small page.
    page_rows: usize,
    pass: Option<RangePass>,
    ready: VecDeque<Read>,
}

struct RangePass {
    layout: Arc<Layout>,
    state: Scope,
    pager: Pager,
    /// As it will be once all that was read has succeeded.
    reached: Reached,
}

impl TableRange {
    pub fn new(settings: Arc<Settings>, range: WatermarkRange) -> Result<Self> {
        if settings.deletes {
            return Err(no_range("after = \"delete\" has removed the rows that were delivered"));
        }
        let strangers = settings.compare.is_some().then(|| Strangers::new(range.live.clone()));
        let reader = TableReader::new(settings);
        Ok(Self {
            reader,
            range,
            strangers,
            announced: None,
            page_rows: FIRST_PAGE_ROWS,
            pass: None,
            ready: VecDeque::new(),
        })
    }

    /// A query's `:watermark` is the lowest there is, since its `>` would leave out the range's first rows.
    async fn layout(&mut self) -> Result<Arc<Layout>> {
        let scale = self.range.live.load::<Settled>(SETTLED).await?.and_then(|settled| settled.scale);
        self.reader.layout(Hints { scale, bound: None }).await
    }

    /// `None` if the range has no row.
    async fn start(&self, layout: &Layout) -> Result<Option<Reached>> {
        let Some((term, scale)) = &layout.watermark else {
            return Err(no_range(&format!("{} is read without a watermark column", layout.origin))
                .with_help("`tidepoll watermark reset JOB --to start` delivers all its rows again"));
        };
        let within = |error: Error| a_wrong_value(error).at(format!("watermark column \"{}\"", term.name));
        let parse = |text: &str| scale.parse(text, &term.kind).map(|value| term.padded(value)).map_err(within);
        let (from, to) = (parse(&self.range.from)?, parse(&self.range.to)?);
        if *scale != Scale::Opaque && scale.order(&from) >= scale.order(&to) {
            return Err(self.range.is_backwards());
        }
        let (lower, upper) = (layout.compare(">=", &from), layout.compare("<", &to));
        let mut database = self.reader.database.lock().await;
        layout.count(&mut database, &[&lower, &upper, "1 = 0"]).await.map_err(within)?;
        let top = layout.highest(&mut database, &[&lower, &upper], 0).await?;
        let (watermark, key) = (layout.catalog.watermark.clone(), layout.key_names());
        Ok(top.map(|top| Reached { edge: Edge::From(from), top, watermark, key }))
    }

    async fn begin(&mut self, state: &Scope) -> Result<()> {
        let (layout, mut txn) = (self.layout().await?, Txn::default());
        let mut reached = match state.load::<Reached>(REACHED).await? {
            Some(reached) => reached,
            None => {
                let Some(reached) = self.start(&layout).await? else { return Ok(()) };
                txn.save(REACHED, &reached);
                reached
            }
        };
        if reached.watermark != layout.catalog.watermark {
            return Err(Error::invalid(format!("{} now has another watermark column", layout.origin)));
        }
        if reached.key != layout.key_names() {
            // Reading some rows twice is the only way to miss none.
            reached.edge = reached.edge.first().cloned().map_or(Edge::Start, Edge::From);
            reached.key = layout.key_names();
            txn.clear(KeyRange::prefix(SEEN));
            txn.save(REACHED, &reached);
        }
        state.commit(txn, Durability::Logged).await?;
        if let Some(strangers) = &mut self.strangers {
            strangers.refresh().await?;
        }
        if self.announced.as_ref() != Some(&layout.delivered) {
            self.ready.push_back(delivery::no_rows(&layout));
        }
        let stretch = Stretch { from: reached.edge.clone(), until: layout.compare("<=", &reached.top), settles: true };
        let pager =
            Pager::start_with(Arc::clone(&self.reader.database), Arc::clone(&layout), vec![stretch], self.page_rows);
        self.pass = Some(RangePass { layout, state: state.clone(), pager, reached });
        Ok(())
    }

    async fn next(&mut self) -> Result<Read> {
        loop {
            if let Some(read) = self.ready.pop_front() {
                return Ok(read);
            }
            let Some(pass) = &mut self.pass else { return Ok(Read::End) };
            let Some(Fetched { rows, next, .. }) = pass.pager.next().await? else { return Ok(Read::End) };
            if !rows.is_empty() {
                self.page_rows = retuned(&pass.layout, &rows);
            }
            if let Some(strangers) = &self.strangers {
                strangers.announce(&pass.layout, &rows).await?;
            }
            pass.reached.edge = next.unwrap_or_else(|| Edge::After(vec![pass.reached.top.clone()]));
            let (layout, mut closing) = (Arc::clone(&pass.layout), Txn::default());
            closing.save(REACHED, &pass.reached);
            let page = blocking::run(move || Page::decode(layout, &rows)).await?;
            let purpose =
                Purpose::Scan { seen: page.look_up(&pass.state).await?, shown: Shown::default(), hashes: None };
            self.ready = Delivery { page, closing: Some(closing), pass: 0, purpose }.unseen().1.into();
        }
    }

    async fn has_twins(&mut self, fields: &[String]) -> Result<bool> {
        let layout = self.layout().await?;
        if layout.is_unique && layout.key.iter().all(|term| fields.contains(&term.name)) {
            return Ok(false);
        }
        let columns = fields.iter().map(|name| Some(layout.catalog.column(name)?.sort.as_str()));
        let Some(columns) = columns.collect::<Option<Vec<_>>>() else { return Ok(true) };
        let known: Vec<String> = columns.iter().map(|column| format!("{column} IS NOT NULL")).collect();
        let rows = layout.rows_where(&known.iter().map(String::as_str).collect::<Vec<_>>());
        let twins = format!("SELECT 1 AS tp_0 {rows} GROUP BY {} HAVING COUNT(*) > 1", columns.join(", "));
        let count = self.reader.database.lock().await.text(&format!("SELECT COUNT(*) FROM ({twins}) tp_twins")).await?;
        Ok(count.as_deref() != Some("0"))
    }
}

#[async_trait]
impl Source for TableRange {
    fn fingerprint(&self) -> Option<String> {
        Some(self.reader.settings.fingerprint())
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        (self.pass, self.ready) = (None, VecDeque::new());
        self.begin(state).await.map_err(not_a_record)
    }

    async fn read(&mut self) -> Result<Read> {
        self.next().await.map_err(not_a_record)
    }

    async fn close(&mut self, failure: Option<&Error>) {
        self.announced = self.pass.take().filter(|_| failure.is_none()).map(|pass| Arc::clone(&pass.layout.delivered));
        self.ready.clear();
        if failure.is_some() {
            self.reader.catalog = None;
        }
        self.reader.rest().await;
    }
}

#[async_trait]
impl Ranged for TableRange {
    fn versions(&self) -> Versions {
        Versions::Present
    }

    async fn check_range(&mut self) -> Result<()> {
        let checked = match self.layout().await {
            Ok(layout) => self.start(&layout).await.map(drop),
            Err(error) => Err(error),
        };
        self.reader.rest().await;
        checked.map_err(not_a_record)
    }

    async fn is_unique_by(&mut self, fields: &[String]) -> Result<bool> {
        let has_twins = self.has_twins(fields).await;
        self.reader.rest().await;
        Ok(!has_twins.map_err(not_a_record)?)
    }
}
