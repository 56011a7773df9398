//! The sink's work, from one recovery to the next. Its methods block.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use chrono::{DateTime, TimeDelta, Utc};
use tidepoll_base::error::{Error, Result};
use tidepoll_delta::{Commit, Draft, KeyIndex, Snapshot, Staged, Table, Trail};
use tidepoll_record::Batch;
use tidepoll_store::codec::{decode, encode};
use tidepoll_store::{Durability, Txn, keys};

use super::follow::{self, Need};
use super::plan::DeltaPlan;
use super::upkeep::{Announced, KEPT, Kept, Upkeep};
use crate::connector::shrinking::{self, DEFAULT_MAX_DELETES_PERCENT, FREE_DELETES};
use crate::connector::sink::{Readiness, Written};

const SWEEP_EVERY: TimeDelta = TimeDelta::hours(6);
/// In the sink's scope.
const INDEX: &[u8] = b"delta-index/";
const SWEPT_AT: &[u8] = b"delta-swept-at";
const EMPTY_SINCE: &[u8] = b"empty-since";
const EMPTY_NOTICE: &str = "empty";

/// The commit under way.
struct Open {
    draft: Draft,
    /// As it will be once the commit has landed.
    kept: Kept,
    began: Instant,
    /// It takes the place of all rows, of which there were so many.
    replaces: Option<u64>,
}

pub struct TableWriter {
    plan: Arc<DeltaPlan>,
    pub upkeep: Upkeep,
    table: Table,
    index: KeyIndex,
    open: Option<Open>,
    must_commit: bool,
    /// The source's columns, if they came while the draft had rows. The table follows them after its commit.
    announcement: Option<Arc<Batch>>,
    /// For a poll that takes the place of all rows: its columns, and whether the source has shown that it has rows.
    replacement: Option<(Arc<Batch>, bool)>,
    /// The records until the next `cut` are not all of their file or poll.
    pub is_fragment: bool,
    has_swept: bool,
}

impl TableWriter {
    pub fn new(plan: Arc<DeltaPlan>, upkeep: Upkeep) -> Self {
        let table = Table::new(Arc::clone(&plan.folder));
        let index = KeyIndex { state: upkeep.state.nested(INDEX), runtime: upkeep.runtime.clone() };
        let (open, announcement, replacement) = (None, None, None);
        Self {
            plan,
            upkeep,
            table,
            index,
            open,
            must_commit: false,
            announcement,
            replacement,
            is_fragment: false,
            has_swept: false,
        }
    }

    pub fn readiness(&self) -> Readiness {
        match &self.open {
            _ if self.must_commit => Readiness::Full,
            Some(open) if open.replaces.is_some() || self.plan.is_whole => Readiness::Open,
            Some(open) if open.draft.is_full() => Readiness::Full,
            Some(open) if open.began.elapsed() < self.plan.commit_every => Readiness::Open,
            _ => Readiness::Ready,
        }
    }

    fn open(&mut self) -> Result<Open> {
        if let Some(open) = self.open.take() {
            return Ok(open);
        }
        let kept = self.upkeep.review(&self.plan, &mut self.table)??;
        let mut draft = self.plan.draft(&self.table, self.upkeep.has_written(self.table.snapshot()))?;
        if kept.starts_afresh && self.plan.is_mirror() {
            draft.start_afresh()?;
        }
        Ok(Open { draft, kept, began: Instant::now(), replaces: None })
    }

    pub fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>) -> Result<Written> {
        self.follow_if_waiting()?;
        let mut open = self.open()?;
        let staged = self.stage(&mut open, batch, records);
        self.open = Some(open);
        Ok(match staged? {
            Staged::Took(taken) => Written { taken, rejected: None },
            Staged::Rejected(error) => Written { taken: 0, rejected: Some(error) },
            Staged::NeedsCommit => {
                self.must_commit = true;
                Written { taken: 0, rejected: None }
            }
        })
    }

    fn stage(&mut self, open: &mut Open, batch: &Arc<Batch>, records: Range<usize>) -> Result<Staged> {
        let plan = Arc::clone(&self.plan);
        let bad = |why: &str, help: &str| Ok(Staged::Rejected(Error::bad_record(why).with_help(help)));
        if self.is_fragment && plan.is_mirror() && plan.key_for(batch).is_empty() {
            return bad(
                "only part of a file or poll is at hand, which cannot replace the table",
                "have all of it read again, with `tidepoll redeliver` or a reset",
            );
        }
        let key = plan.required_key(batch)?;
        self.upkeep.take_over(&plan, self.table.snapshot(), &mut open.kept, &mut open.draft, batch)?;
        if batch.is_deletes() && key.is_empty() {
            return bad("a delete needs a sink that finds rows by key", "use the mode mirror");
        } else if self.is_fragment && self.upkeep.can_load() && !open.kept.key.is_empty() && open.kept.key != key {
            return bad(
                "the record is from before the table's key changed",
                "the table has been loaded anew since, so discard it",
            );
        } else if plan.replaces(batch) {
            self.replace(open, batch)?;
        } else if plan.is_mirror() && !batch.is_deletes() && (open.draft.rows() == 0 || open.kept.key != key) {
            if batch.source_table().is_some_and(|source| plan.compares_sets || !source.name.is_empty()) {
                self.upkeep.check_not_late(&plan, &open.kept)?;
            }
            follow::check_new_key(&plan, &open.kept, &open.draft, key)?;
            open.kept.key = key.to_vec();
        }
        if plan.is_mirror() {
            check_one_table(&plan, &mut open.kept, batch)?;
        }
        open.draft.write(batch, records, key, self.is_fragment)
    }

    /// Has the draft take the place of all rows, with the columns of `batch`.
    fn replace(&mut self, open: &mut Open, batch: &Arc<Batch>) -> Result<()> {
        if open.replaces.is_none() {
            open.replaces = Some(self.table.snapshot().map_or(0, Snapshot::rows));
            // If the source gets a key, its rows come again under that.
            (open.kept.key, open.kept.announced) = (Vec::new(), Some(Announced::default()));
            open.draft.start_afresh()?;
            open.draft.declare(batch)?;
        }
        Ok(())
    }

    pub fn write_none(&mut self, batch: Arc<Batch>, was_filtered: bool) -> Result<()> {
        // Only a table's own source knows all its columns.
        let knows_columns = batch.source_table().is_some_and(|source| !source.columns.is_empty());
        if self.plan.replaces(&batch) {
            if !self.is_fragment {
                let has_rows = was_filtered || self.replacement.as_ref().is_some_and(|(_, has_rows)| *has_rows);
                self.replacement = Some((batch, has_rows));
            }
        } else if knows_columns && !was_filtered && !batch.is_deletes() {
            self.announcement = Some(batch);
            self.must_commit |= !self.plan.is_whole && self.open.as_ref().is_some_and(|open| open.draft.rows() > 0);
            self.follow_if_waiting()?;
        }
        Ok(())
    }

    fn follow_if_waiting(&mut self) -> Result<()> {
        let has_rows = self.open.as_ref().is_some_and(|open| open.draft.rows() > 0);
        let Some(batch) = self.announcement.take_if(|_| !has_rows) else { return Ok(()) };
        let mut open = self.open()?;
        let (plan, before) = (&*self.plan, open.kept.clone());
        self.upkeep.take_over(plan, self.table.snapshot(), &mut open.kept, &mut open.draft, &batch)?;
        if let Some(source) = batch.source_table().filter(|_| plan.is_mirror()) {
            let now = Announced::of(&batch, source);
            match follow::follow(plan, &open.kept, &mut open.draft, &batch, &now, self.upkeep.source_compares())? {
                Need::Nothing => {}
                Need::Load(why) => self.upkeep.remember(plan, &open.kept, Some(why))?,
                Need::FreshLoad(why) => {
                    open.kept.starts_afresh = true;
                    self.upkeep.remember(plan, &open.kept, Some(why))?;
                    open.draft.start_afresh()?;
                }
            }
            (open.kept.key, open.kept.announced) = (plan.key_for(&batch).to_vec(), Some(now));
        }
        open.draft.declare(&batch)?;
        // A poll that lands whole has one commit, which takes the columns too.
        if open.kept != before || open.draft.alters(&self.table) {
            (self.open, self.must_commit) = (Some(open), !plan.is_whole);
        }
        Ok(())
    }

    pub fn cut(&mut self) -> Result<()> {
        self.follow_if_waiting()?;
        self.is_fragment = false;
        self.must_commit |=
            self.open.as_ref().is_some_and(|open| open.draft.rows() == 0 && open.draft.alters(&self.table));
        let replacement = self.replacement.take();
        if replacement.is_none() && self.open.as_ref().is_none_or(|open| open.replaces.is_none()) {
            return Ok(());
        }
        let mut open = self.open()?;
        if let Some((batch, has_rows)) = replacement.filter(|_| open.replaces.is_none()) {
            if !has_rows && self.waits_for_rows()? {
                return Ok(());
            }
            self.replace(&mut open, &batch)?;
        }
        self.check_replacement(open.replaces.unwrap_or(0), open.draft.rows())?;
        self.open = Some(open);
        Ok(())
    }

    /// For a source table that is empty: whether the few rows of its copy stay for now. A source that compares has waited already.
    fn waits_for_rows(&self) -> Result<bool> {
        let (upkeep, rows) = (&self.upkeep, self.table.snapshot().map_or(0, Snapshot::rows));
        if upkeep.source_compares()
            || upkeep.has_allowance()?
            || !(1..=FREE_DELETES).contains(&rows)
            || !upkeep.runtime.block_on(shrinking::is_newly_empty(&upkeep.state, EMPTY_SINCE))?
        {
            return Ok(false);
        }
        let origin = format!("the source of table {}", self.plan.location());
        self.set_notice(Some(&shrinking::pending_notice(&origin, rows, &self.plan.job))).map(|()| true)
    }

    fn set_notice(&self, text: Option<&str>) -> Result<()> {
        let Upkeep { context, runtime, .. } = &self.upkeep;
        context.as_ref().map_or(Ok(()), |context| runtime.block_on(context.set_notice(EMPTY_NOTICE, text)))
    }

    fn check_replacement(&self, before: u64, now: u64) -> Result<()> {
        self.set_notice(None)?;
        let (location, most) = (self.plan.location(), DEFAULT_MAX_DELETES_PERCENT);
        // A source that compares has a limit of its own.
        if self.upkeep.source_compares()
            || !shrinking::is_too_many(before.saturating_sub(now), before, most)
            || self.upkeep.has_allowance()?
        {
            return Ok(());
        }
        Err(Error::needs_person(format!(
            "{now} rows would replace the {before} of table {location}, which loses more than {most}%, so the table stays as it was"
        ))
        .public()
        .with_help(format!(
            "fix the source; if the rows are meant to be gone, run `tidepoll trigger {} --allow-deletes`",
            self.plan.job
        )))
    }

    pub fn prepare(&mut self) -> Result<(Option<Vec<u8>>, Txn)> {
        self.must_commit = false;
        let (mut txn, plan) = (Txn::default(), &*self.plan);
        let Some(Open { mut draft, mut kept, replaces, .. }) = self.open.take() else { return Ok((None, txn)) };
        draft.end_files()?;
        let now = self.upkeep.review(plan, &mut self.table)??;
        if (&now.table_id, now.sequence, now.starts_afresh) != (&kept.table_id, kept.sequence, kept.starts_afresh) {
            return Err(overtaken(plan));
        }
        if let Some(context) = self.upkeep.context.as_ref().filter(|_| replaces.is_some()) {
            // An allowance serves only one replacement.
            txn.save(keys::ALLOWANCES_USED, &context.allowances);
            txn.delete(EMPTY_SINCE);
        }
        let commit = draft.prepare(&self.table, Some((&self.upkeep.writer, kept.sequence + 1)), Some(&self.index))?;
        kept.has_rows = commit.as_ref().map_or(now.has_rows, |commit| commit.leaves_rows);
        kept.trail = commit.as_ref().map(Trail::after).or(now.trail);
        if let Some(commit) = &commit {
            (kept.table_id, kept.sequence) = (Some(commit.table_id.clone()), kept.sequence + 1);
            kept.starts_afresh &= !commit.leaves_rows;
        }
        if kept.has_rows && !self.upkeep.can_load() {
            txn.delete(keys::MISSED);
        }
        txn.save(KEPT, &kept);
        Ok((commit.as_ref().map(encode), txn))
    }

    /// Says whether the commit has landed. `is_old` is as in `Commit::land`.
    pub fn land(&mut self, receipt: &[u8], is_old: bool) -> Result<bool> {
        let commit: Commit = decode(receipt).map_err(|_| {
            Error::needs_person("this sink's last commit was not for a Delta table, and may not have landed")
                .with_help("give the sink its earlier `format` until the job has run once")
        })?;
        if !commit.land(&mut self.table, is_old)? {
            return Ok(false);
        }
        if let Err(error) = self.table.checkpoint_if_due() {
            tracing::warn!("no checkpoint could be written, so the next commit tries again: {error}");
        }
        Ok(true)
    }

    /// Gives the error that blocks the sink.
    pub fn watch(&mut self) -> Result<Option<Error>> {
        if self.open.is_some() || self.upkeep.load::<Kept>(KEPT)?.is_none() {
            return Ok(None);
        }
        match self.upkeep.review(&self.plan, &mut self.table)? {
            Ok(_) => self.sweep_if_due().map(|()| None),
            Err(blocked) => Ok(Some(blocked)),
        }
    }

    pub fn publish(&mut self, receipt: &[u8]) -> Result<()> {
        if !self.land(receipt, false)? {
            return Err(overtaken(&self.plan));
        }
        self.index.extend(&self.table)?;
        self.sweep_if_due()
    }

    fn sweep_if_due(&mut self) -> Result<()> {
        let is_cheap = !self.has_swept && self.table.snapshot().is_some_and(Snapshot::has_few_files);
        let is_due =
            self.upkeep.load::<DateTime<Utc>>(SWEPT_AT)?.is_none_or(|at| (Utc::now() - at).abs() >= SWEEP_EVERY);
        if (is_cheap || is_due) && self.upkeep.has_written(self.table.snapshot()) {
            let mut txn = Txn::default();
            txn.save(SWEPT_AT, &Utc::now());
            self.upkeep.runtime.block_on(self.upkeep.state.commit(txn, Durability::Logged))?;
            self.has_swept = true;
            if let Err(error) = tidepoll_delta::sweep(&mut self.table) {
                tracing::warn!("old files of {} could not be removed: {error}", self.plan.location());
            }
        }
        Ok(())
    }
}

fn overtaken(plan: &DeltaPlan) -> Error {
    Error::outage(format!(
        "another writer has changed the Delta table {}, so the records are written again",
        plan.location()
    ))
}

/// The rows of two tables would take each other's place wherever their keys are the same.
fn check_one_table(plan: &DeltaPlan, kept: &mut Kept, batch: &Batch) -> Result<()> {
    let Some(source) = batch.source_table().filter(|source| source.publisher.is_some() && !source.name.is_empty())
    else {
        return Ok(());
    };
    let known = kept.published_table.get_or_insert_with(|| source.name.clone());
    if *known == source.name {
        return Ok(());
    }
    let (location, name) = (plan.location(), &source.name);
    Err(Error::needs_person(format!(
        "the Delta table {location} mirrors table {known}, but the queue has rows of {name} too"
    ))
    .with_help("give each table a queue and a sink of its own"))
}
