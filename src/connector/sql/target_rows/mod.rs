//! The rows of a sink's table, for an audit. Each record is compared as the sink would write it.

mod by_content;
mod by_key;
mod ownership;
mod stored;

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::{Database, Role, not_a_record};
use tidepoll_record::{Batch, Cell, Record, SourceTable};
use tidepoll_store::{Scope, Txn};

use self::by_content::ByContent;
use self::by_key::ByKey;
use self::ownership::Ownership;
use self::stored::StoredTable;
use super::settings::WriteMode;
use super::sink::plan::WritePlan;
use crate::connector::audit::{AuditedSink, Company, Mismatch, MismatchKind, Opened};
use crate::connector::sink::{ExactlyOnceSink, Owner, Recovery};

pub struct TargetRows {
    database: Database,
    plan: WritePlan,
    /// The job's sink, but without a checkpoint, which is the running job's.
    writer: Box<dyn ExactlyOnceSink>,
    /// That sink's state, which it neither reads nor writes.
    state: Scope,
    commits: u64,
    is_writing: bool,
    key: Vec<String>,
    source_table: Option<Arc<SourceTable>>,
    ownership: Ownership,
    /// `None` if the table is not there.
    found: Option<(StoredTable, Matching)>,
}

enum Matching {
    ByKey(ByKey),
    ByContent(ByContent),
}

impl TargetRows {
    pub fn new(plan: WritePlan, writer: Box<dyn ExactlyOnceSink>, state: Scope) -> Self {
        Self {
            database: Database::new(plan.target.clone().with_role(Role::Reader)),
            plan,
            writer,
            state,
            commits: 0,
            is_writing: false,
            key: Vec::new(),
            source_table: None,
            ownership: Ownership::Sole,
            found: None,
        }
    }

    /// The key's fields as an object, or null without a key.
    fn key_of(&self, record: Record<'_>) -> serde_json::Value {
        let fields = record.fields().unwrap_or_default();
        let value = |name: &String| {
            let exact = fields.iter().find(|(field, _)| field == name);
            match exact.or_else(|| fields.iter().find(|(field, _)| field.to_lowercase() == name.to_lowercase())) {
                Some((_, Cell::Text(text))) => text.to_string().into(),
                other => other.and_then(|(_, cell)| serde_json::from_str(cell.as_text()?).ok()).unwrap_or_default(),
            }
        };
        match self.key.is_empty() {
            true => serde_json::Value::Null,
            false => serde_json::Value::Object(self.key.iter().map(|name| (name.clone(), value(name))).collect()),
        }
    }

    async fn begin_writing(&mut self) -> Result<()> {
        if let (Ownership::MirrorOf(job), true) = (&self.ownership, self.plan.is_mirror()) {
            return Err(Error::needs_person(format!(
                "the table is the mirror of job \"{job}\", so it was not repaired"
            ))
            .with_help("give this sink another `table`"));
        } else if !std::mem::replace(&mut self.is_writing, true) {
            let (state, job) = Default::default();
            let owner = Owner { state, job, sink: "repair".into(), epoch: 0, clustered: false };
            let recovery = Recovery { state: &self.state, owner: &owner, landed: self.commits, intent: None };
            self.writer.recover(recovery).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        if let Some(receipt) = self.writer.prepare(self.commits + 1, &mut Txn::default()).await? {
            self.writer.publish(&receipt).await?;
            self.commits += 1;
        }
        Ok(())
    }
}

#[async_trait]
impl AuditedSink for TargetRows {
    async fn open(&mut self, sample: &Batch, company: &Company<'_>) -> Result<Opened> {
        self.source_table = sample.source_table().cloned();
        // A sink that takes each write for the whole table cannot be repaired row by row, whatever its `key`.
        let by_key = (!self.plan.replaces(sample)).then(|| self.plan.key_for(self.source_table.as_deref()));
        self.key = by_key.unwrap_or_default().to_vec();
        let has_key = !self.key.is_empty();
        if self.database.target().is_missing_file() {
            return Ok(Opened { rows: 0, has_key });
        }
        let (database, name) = (&mut self.database, self.plan.table_for(self.source_table.as_deref())?);
        let Ok(table) = database.find_table(&name).await? else { return Ok(Opened { rows: 0, has_key }) };
        let table = StoredTable::look_at(database, &self.plan, table, &self.key).await?;
        self.ownership = Ownership::of(database, &self.plan, &table.destination, company).await?;
        let (rows, matching) = if has_key {
            // The table of an update has other rows by right.
            let by_key = ByKey::open(database, &table, self.plan.mode != WriteMode::Update).await?;
            (by_key.rows(), Matching::ByKey(by_key))
        } else {
            let by_content = ByContent::open(database, &table).await?;
            (by_content.rows(), Matching::ByContent(by_content))
        };
        self.found = Some((table, matching));
        Ok(Opened { rows, has_key })
    }

    fn why_not_to_delete(&self, is_partial: bool) -> Option<String> {
        let is_query = self.source_table.as_ref().is_none_or(|source| source.name.is_empty());
        self.ownership.why_not_to_delete(is_partial || is_query)
    }

    async fn compare(&mut self, batch: &Batch) -> Result<Vec<(usize, Mismatch)>> {
        let missing = |index| (index, MismatchKind::Missing, Vec::new());
        let unequal = match &mut self.found {
            None => (0..batch.len()).map(missing).collect(),
            Some((table, Matching::ByKey(by_key))) => by_key.compare(&mut self.database, table, batch).await?,
            Some((table, Matching::ByContent(by_content))) => {
                by_content.compare(&mut self.database, table, batch).await?.into_iter().map(missing).collect()
            }
        };
        let mismatch = |(at, kind, columns)| (at, Mismatch { key: self.key_of(batch.record(at)), kind, columns });
        Ok(unequal.into_iter().map(mismatch).collect())
    }

    async fn extras(&mut self) -> Result<Option<Batch>> {
        let Some((table, Matching::ByKey(by_key))) = &mut self.found else { return Ok(None) };
        by_key.extras(table, &self.key, self.source_table.as_ref())
    }

    async fn repair(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.begin_writing().await?;
        let mut done = 0;
        while done < batch.len() {
            let written = self.writer.write(&batch, done..batch.len(), "repair").await?;
            done += written.taken;
            self.commit().await?;
            if let Some(error) = written.rejected {
                return Err(
                    not_a_record(error).at(format!("cannot repair the row {}", self.key_of(batch.record(done))))
                );
            }
        }
        Ok(())
    }

    fn unmatched(&self) -> u64 {
        if let Some((_, Matching::ByContent(by_content))) = &self.found { by_content.unmatched() } else { 0 }
    }

    async fn stage(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.begin_writing().await?;
        let mut done = 0;
        while done < batch.len() {
            let written = self.writer.write(&batch, done..batch.len(), "repair").await?;
            done += written.taken;
            if let Some(error) = written.rejected {
                return Err(not_a_record(error).at("cannot replace the table's rows"));
            }
        }
        Ok(())
    }

    async fn replace(&mut self, sample: &Batch) -> Result<()> {
        if !self.is_writing {
            self.begin_writing().await?;
            self.writer.write_none(sample, false).await?;
        }
        self.writer.cut().await?;
        self.commit().await
    }
}
