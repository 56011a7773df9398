//! A mirror's rows, for an audit. A repair is a commit like any other program's, so it works beside the running job.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_delta::{Comparison, Draft, Snapshot, Staged, Table, Verdict, is_same_name};
use tidepoll_record::{Batch, Record, json};
use tidepoll_volume::settings::VolumeSettings;

use super::plan::DeltaPlan;
use crate::connector::audit::{AuditedSink, Company, Mismatch, MismatchKind, Opened};
use crate::connector::files::settings::FileSink;

/// How often a repair is made before it gives way to other writers.
const TRIES: usize = 5;

/// `None` unless the table is a mirror.
pub fn audited(
    volume: &dyn VolumeSettings,
    keys: &FileSink,
    context: &Context,
) -> Result<Option<Box<dyn AuditedSink>>> {
    let plan = Arc::new(DeltaPlan::new(volume, keys, context)?);
    if !plan.is_mirror() {
        return Ok(None);
    }
    let table = Table::new(Arc::clone(&plan.folder));
    let work = Work { plan: Arc::clone(&plan), table, key: Vec::new(), comparison: None, replacement: None };
    Ok(Some(Box::new(AuditedTable { plan, work: Arc::new(Mutex::new(work)) })))
}

struct AuditedTable {
    plan: Arc<DeltaPlan>,
    /// Only one thread at a time has it.
    work: Arc<Mutex<Work>>,
}

/// Its methods block.
struct Work {
    plan: Arc<DeltaPlan>,
    table: Table,
    key: Vec<String>,
    comparison: Option<Comparison>,
    /// Without a key: what is to take the place of all rows.
    replacement: Option<Draft>,
}

impl Work {
    fn comparison(&mut self) -> Result<&mut Comparison> {
        self.comparison.as_mut().ok_or_else(|| Error::outage("the audit has not begun"))
    }

    fn draft(&mut self) -> Result<Draft> {
        self.table.refresh()?;
        self.plan.draft(&self.table, false)
    }

    /// False if another writer came first.
    fn commit(&mut self, mut draft: Draft) -> Result<bool> {
        draft.end_files()?;
        self.table.refresh()?;
        draft.prepare(&self.table, None, None)?.map_or(Ok(true), |commit| commit.land(&mut self.table, false))
    }

    fn repair(&mut self, batch: &Arc<Batch>) -> Result<()> {
        for _ in 0..TRIES {
            let mut draft = self.draft()?;
            write_all(&mut draft, batch, &self.key)?;
            if self.commit(draft)? {
                return self.table.checkpoint_if_due();
            }
        }
        Err(busy(&self.plan))
    }

    fn take_replacement(&mut self, columns: &Arc<Batch>) -> Result<Draft> {
        if let Some(draft) = self.replacement.take() {
            return Ok(draft);
        }
        let mut draft = self.draft()?;
        draft.start_afresh()?;
        draft.declare(columns).map(|()| draft)
    }
}

fn write_all(draft: &mut Draft, batch: &Arc<Batch>, key: &[String]) -> Result<()> {
    let mut done = 0;
    while done < batch.len() {
        let error = match draft.write(batch, done..batch.len(), key, false)? {
            Staged::Took(count) => {
                done += count;
                continue;
            }
            Staged::Rejected(error) => error.with_class(Class::NeedsPerson),
            Staged::NeedsCommit => {
                Error::needs_person("its key needs another type").with_help("let the job poll first")
            }
        };
        return Err(error.at(format!("cannot repair the row {}", key_of(batch.record(done), key))));
    }
    Ok(())
}

fn busy(plan: &DeltaPlan) -> Error {
    Error::outage(format!("others keep changing the Delta table {}", plan.location())).with_help("repair again later")
}

/// The key's fields as an object, or null without a key.
fn key_of(record: Record<'_>, key: &[String]) -> serde_json::Value {
    let fields = record.fields().unwrap_or_default();
    let value = |name: &String| {
        let mut text = Vec::new();
        json::write_cell(&fields.iter().find(|(field, _)| is_same_name(field, name))?.1, &mut text);
        serde_json::from_slice(&text).ok()
    };
    let members = key.iter().map(|name| (name.clone(), value(name).unwrap_or_default()));
    if key.is_empty() { serde_json::Value::Null } else { serde_json::Value::Object(members.collect()) }
}

impl AuditedTable {
    async fn work<T: Send + 'static>(&self, task: impl FnOnce(&mut Work) -> Result<T> + Send + 'static) -> Result<T> {
        let work = Arc::clone(&self.work);
        blocking::run(move || task(&mut work.lock())).await
    }
}

#[async_trait]
impl AuditedSink for AuditedTable {
    async fn open(&mut self, sample: &Batch, _company: &Company<'_>) -> Result<Opened> {
        let key = self.plan.key_for(sample).to_vec();
        self.work(move |work| {
            work.table.refresh()?;
            (work.comparison, work.key) = (Some(Comparison::new(&work.table, &key)?), key);
            Ok(Opened { rows: work.table.snapshot().map_or(0, Snapshot::rows), has_key: !work.key.is_empty() })
        })
        .await
    }

    fn why_not_to_delete(&self, _is_partial: bool) -> Option<String> {
        let work = self.work.lock();
        let why = match work.table.snapshot() {
            None => return None,
            snapshot if self.plan.is_claimed(snapshot) => return None,
            snapshot => match self.plan.other_owner(snapshot) {
                Some(job) => format!("the table is the mirror of job \"{job}\"; audit that job"),
                None => "the job has not written to the table yet; let it poll, and repair again".to_owned(),
            },
        };
        Some(format!("no row was deleted, since {why}"))
    }

    async fn compare(&mut self, batch: &Batch) -> Result<Vec<(usize, Mismatch)>> {
        let batch = Arc::new(batch.clone());
        self.work(move |work| {
            let verdicts = work.comparison()?.compare(&batch)?;
            let mismatch = |(index, verdict)| {
                let (kind, columns) = match verdict {
                    Verdict::Missing => (MismatchKind::Missing, Vec::new()),
                    Verdict::Different(columns) => (MismatchKind::Different, columns),
                };
                (index, Mismatch { key: key_of(batch.record(index), &work.key), kind, columns })
            };
            Ok(verdicts.into_iter().map(mismatch).collect())
        })
        .await
    }

    async fn extras(&mut self) -> Result<Option<Batch>> {
        self.work(|work| work.comparison()?.extra_keys()).await
    }

    async fn repair(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.work(move |work| work.repair(&batch)).await
    }

    fn unmatched(&self) -> u64 {
        let work = self.work.lock();
        let all = || work.table.snapshot().map_or(0, Snapshot::rows);
        work.comparison.as_ref().filter(|_| work.key.is_empty()).map_or(0, |it| it.unmatched().unwrap_or_else(all))
    }

    async fn stage(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.work(move |work| {
            let draft = work.take_replacement(&batch)?;
            write_all(work.replacement.insert(draft), &batch, &[])
        })
        .await
    }

    async fn replace(&mut self, sample: &Batch) -> Result<()> {
        let sample = Arc::new(sample.clone());
        self.work(move |work| {
            let draft = work.take_replacement(&sample)?;
            if work.commit(draft)? { Ok(()) } else { Err(busy(&work.plan)) }
        })
        .await
    }
}
