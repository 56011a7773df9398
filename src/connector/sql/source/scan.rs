//! One poll's pass over the rows.

use std::collections::VecDeque;
use std::sync::Arc;

use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tidepoll_database::{Database, Value};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use tokio::sync::Mutex;

use super::compare::progress::Progress;
use super::delivery::{Delivery, Purpose, Shown};
use super::fetch::{Fetched, Stretch};
use super::late::nulls::NullRows;
use super::late::record::{Passed, Recorder};
use super::late::watch::Watch;
use super::layout::Layout;
use super::page::Page;
use super::pager::Pager;
use super::plan::ScanPlan;
use super::row_hashes::{Entries, PageHashes};
use super::scale::Scale;
use super::skipped::SkippedRows;
use super::stored::{Edge, SEEN, SETTLED, Settled};
use super::unchanged::UnchangedRows;
use crate::connector::source::Read;

pub struct Scan {
    layout: Arc<Layout>,
    state: Scope,
    database: Arc<Mutex<Database>>,
    /// What is yet to be read, and in which order. A pager holds the database, so it starts only when its turn has come.
    unread: VecDeque<(Arc<Layout>, Vec<Stretch>)>,
    pager: Option<Pager>,
    /// If the job watches for late rows.
    recorder: Option<Recorder>,
    old_through: Option<Value>,
    ready: VecDeque<Read>,
    /// As it will be once all that was read has succeeded.
    settled: Settled,
    goal: Option<Settled>,
    shown: Shown,
    skipped: Option<SkippedRows>,
    /// `None` for an outbox, which has no seen map.
    unchanged: Option<UnchangedRows>,
    /// If the job compares, which must know what the scan delivers.
    compared: Option<Progress>,
    /// The watermark as it was, and as it is at the end of the scan.
    watermark: (Option<String>, Option<Value>),
    has_rows: bool,
    has_records: bool,
    /// The first watermark, the latest and the top, for a progress bar.
    span: Option<[f64; 3]>,
    top: Option<Value>,
}

impl Scan {
    pub fn start(
        database: &Arc<Mutex<Database>>,
        layout: Arc<Layout>,
        state: Scope,
        settled: Settled,
        plan: ScanPlan,
        watermark: Option<String>,
        skipped: Option<SkippedRows>,
    ) -> Self {
        let shown = match &layout.watermark {
            Some((term, scale)) if *scale != Scale::Opaque => Shown {
                above: watermark
                    .as_ref()
                    .and_then(|text| scale.parse(text, &term.kind).ok())
                    .map(|watermark| scale.order(&term.padded(watermark))),
                through: Some(plan.last_shown.map(|watermark| scale.order(&watermark)).unwrap_or_default()),
            },
            _ => Shown::default(),
        };
        let mut unread = VecDeque::from([(Arc::clone(&layout), plan.stretches)]);
        // An outbox delivers whatever is in it.
        if let Some(nulls) = layout.settings.deletes.then(|| NullRows::of(&layout)).flatten() {
            unread.push_front((Arc::clone(&nulls.layout), vec![nulls.stretch()]));
        }
        // A row that is only hours ahead was shown when it was delivered.
        let is_shown = |top: &Value| layout.scale().is_some_and(|scale| shown.admits(&scale.order(top)));
        let last = plan.top.clone().filter(is_shown).or(plan.present.filter(is_shown));
        Self {
            watermark: (watermark, last),
            layout,
            state,
            database: Arc::clone(database),
            unread,
            pager: None,
            recorder: None,
            old_through: plan.old_through,
            ready: VecDeque::new(),
            settled,
            goal: plan.goal,
            shown,
            skipped,
            unchanged: None,
            compared: None,
            has_rows: false,
            has_records: false,
            span: None,
            top: plan.top,
        }
    }

    #[must_use]
    pub fn beside(self, compared: Option<Progress>, unchanged: Option<UnchangedRows>) -> Self {
        Self { compared, unchanged, ..self }
    }

    /// Has the rows that settle put under `watch`.
    pub fn record_in(&mut self, watch: Watch) {
        let old_through = self.layout.scale().zip(self.old_through.as_ref()).map(|(scale, old)| scale.order(old));
        self.recorder = Some(Recorder::new(watch, old_through));
    }

    pub async fn read(&mut self) -> Result<Read> {
        loop {
            if let Some(read) = self.ready.pop_front() {
                self.has_records |= !matches!(read, Read::Progress(_));
                return Ok(read);
            }
            let Some(pager) = &mut self.pager else {
                let Some((layout, stretches)) = self.unread.pop_front() else { return Ok(Read::End) };
                self.pager = Some(Pager::start(Arc::clone(&self.database), layout, stretches));
                continue;
            };
            match pager.next().await? {
                Some(fetched) => self.take(fetched).await?,
                None if self.unread.is_empty() => self.end(),
                None => self.pager = None,
            }
        }
    }

    pub fn fraction_read(&self) -> Option<f64> {
        let [first, latest, top] = self.span?;
        (top > first).then(|| ((latest - first) / (top - first)).clamp(0.0, 1.0))
    }

    async fn take(&mut self, Fetched { rows, settles, next }: Fetched) -> Result<()> {
        self.has_rows |= !rows.is_empty();
        let Settled { pass, edge: from, bound, .. } = self.settled.clone();
        let mut closing = settles.then(|| self.settle(next));
        // A few rows are not worth the trip to another thread.
        let (layout, is_large) = (Arc::clone(&self.layout), rows.size_bytes() > 32 * 1024);
        let compared = self.compared.as_ref().map(|progress| (progress.seed, progress.walk));
        let mut unchanged = self.unchanged.take_if(|_| !settles);
        let decode = move || {
            let rows = match &mut unchanged {
                Some(unchanged) => unchanged.leave_out(&layout, rows),
                None => rows,
            };
            let hashes = compared.map(|(seed, walk)| PageHashes::new(&Entries::of(&layout, &rows, seed), walk));
            Ok((Page::decode(layout, &rows)?, hashes, unchanged))
        };
        let (page, hashes, unchanged) = if is_large { blocking::run(decode).await? } else { decode()? };
        self.unchanged = unchanged.or(self.unchanged.take());
        self.measure(&page);
        if let (Some(recorder), Some(closing)) = (&mut self.recorder, &mut closing) {
            let passed = Passed { page: &page, from: &from, to: &self.settled.edge, bound: bound.as_ref() };
            recorder.record(&self.state, passed, closing).await?;
        }
        let mut seen = page.look_up(&self.state).await?;
        self.skipped.iter().for_each(|skipped| skipped.fill_in(&page, &mut seen));
        let is_slow = is_large && (!seen.is_empty() || hashes.is_some());
        let delivery =
            Delivery { page, closing, pass, purpose: Purpose::Scan { seen, shown: self.shown.clone(), hashes } };
        let (mut announced, reads) =
            if is_slow { blocking::run(|| Ok(delivery.unseen())).await? } else { delivery.unseen() };
        if let Some(unchanged) = self.unchanged.as_mut().filter(|_| !reads.is_empty()) {
            unchanged.drop_stored(&mut announced);
        }
        self.state.commit(announced, Durability::Logged).await?;
        self.ready = reads.into();
        Ok(())
    }

    /// Moves the edge to `next`, or at the end of the stretch to the goal.
    fn settle(&mut self, next: Option<Edge>) -> Txn {
        let mut txn = Txn::default();
        match (next, self.goal.clone()) {
            (Some(next), _) => self.settled.edge = next,
            (None, Some(goal)) => {
                if let Some((scale, watermark)) =
                    self.layout.scale().filter(|scale| *scale != Scale::Opaque).zip(goal.edge.first())
                {
                    let ties = KeyRange::prefix([SEEN, &scale.order(watermark)].concat());
                    txn.clear(KeyRange::new(
                        SEEN,
                        if matches!(goal.edge, Edge::From(_)) { ties.start } else { ties.end },
                    ));
                }
                self.settled = goal;
            }
            (None, None) if !self.has_rows && self.settled.edge == Edge::Start => return txn,
            // Without a watermark, the next poll starts over.
            (None, None) => {
                txn.clear(KeyRange::prefix(SEEN));
                self.settled = Settled { edge: Edge::Start, pass: self.settled.pass + 1, ..self.settled.clone() };
            }
        }
        txn.save(SETTLED, &self.settled);
        txn
    }

    fn end(&mut self) {
        self.pager = None;
        let (mut txn, before) = (Txn::default(), self.settled.clone());
        if let Some(unchanged) = self.unchanged.take() {
            unchanged.save(&mut txn);
        }
        self.settled.is_backfill &= self.top.is_none();
        self.settled.pass += u64::from(self.layout.settings.deletes && self.has_records);
        if self.settled != before {
            txn.save(SETTLED, &self.settled);
        }
        if let Some(last) = self.watermark.1.as_ref().map(Value::to_string)
            && (self.has_records || self.watermark.0.as_ref() != Some(&last))
        {
            txn.set_watermark(&last);
        }
        self.ready.extend((!txn.is_empty()).then_some(Read::Progress(txn)));
    }

    fn measure(&mut self, page: &Page) {
        let size = |watermark: &Value| match watermark {
            Value::Number(text) => text.parse().ok(),
            other => tidepoll_database::values::parse_time(&other.to_string())
                .map(|(time, _)| time.and_utc().timestamp() as f64),
        };
        let Some(last) = page.len().checked_sub(1) else { return };
        let first = self.span.map(|[first, ..]| first).or_else(|| size(&page.watermark(0)?));
        self.span = (|| Some([first?, size(&page.watermark(last)?)?, size(self.top.as_ref()?)?]))();
    }
}
