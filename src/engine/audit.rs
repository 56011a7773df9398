//! Compares all of a source, transformed, with what one sink has, and may repair that. The job's state is not changed.

use std::sync::Arc;

use chrono::Utc;

use crate::connector::audit::{Audited, AuditedPage, AuditedSink, AuditedSource, Mismatch, MismatchKind};
use crate::engine::pass::chain::{self, Lineage};
use crate::error::{Error, Result};
use crate::stage::Transform;

const MOST_EXAMPLES: usize = 100;

pub struct Audit<'a> {
    pub job: Arc<str>,
    pub source: &'a mut dyn AuditedSource,
    /// The job's and then the sink's.
    pub transforms: &'a mut [Box<dyn Transform>],
    pub sink: &'a mut dyn AuditedSink,
    pub repairs: bool,
    /// Is told how many rows have been read, and of about how many.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

impl Audit<'_> {
    /// `None` if the sink has no key.
    pub async fn run(mut self) -> Result<Option<Audited>> {
        let mut found = Audited { job: self.job.to_string(), at: Utc::now(), ..Audited::default() };
        let Some(AuditedPage { chunk, .. }) = self.source.next().await? else { return Ok(None) };
        let made = chain::apply(self.transforms, &self.job, None, &chunk, &chunk.batch, &Lineage::default(), 0).await?;
        let Some(target_rows) = self.sink.open(&made.batch).await? else { return Ok(None) };
        found.target_rows = target_rows;
        let mut first_bad = None;
        while let Some(page) = self.source.next().await? {
            found.source_rows += (page.chunk.batch.len() + page.unreadable.len()) as u64;
            for key in self.compare(page, &mut found).await? {
                first_bad.get_or_insert_with(|| key.clone());
                note(&mut found, Mismatch { key: key.into(), kind: MismatchKind::Missing, columns: Vec::new() });
            }
            (self.progress)(found.source_rows, self.source.rows());
        }
        // What looks extra may be an older version of such a row.
        if let Some(key) = first_bad.filter(|_| self.repairs) {
            return Err(Error::needs_person(format!("row {key} is a bad record, so no extra row was deleted"))
                .with_help("fix that row or the job's transforms, and repair again"));
        }
        while let Some(deletes) = self.sink.extras().await? {
            for record in deletes.records() {
                let key = serde_json::from_str(&record.to_json()).unwrap_or_default();
                note(&mut found, Mismatch { key, kind: MismatchKind::Extra, columns: Vec::new() });
            }
            if self.repairs {
                self.sink.repair(Arc::new(deletes)).await?;
            }
        }
        Ok(Some(found))
    }

    /// Gives the keys of the page's bad records.
    async fn compare(&mut self, page: AuditedPage, found: &mut Audited) -> Result<Vec<String>> {
        let AuditedPage { chunk, unreadable: mut bad } = page;
        let (mut first, mut pending) = (0, None::<Vec<bool>>);
        while first < chunk.batch.len() {
            let made = chain::apply(self.transforms, &self.job, None, &chunk, &chunk.batch, &Lineage::default(), first)
                .await?;
            bad.extend(made.faults.keys().map(|input| chunk.positions.item(&chunk.batch, *input).unwrap_or_default()));
            let mismatches = self.sink.compare(&made.batch).await?;
            if pending.is_none() && !mismatches.is_empty() {
                pending = Some(self.source.pending().await?);
            }
            let mut wrong = Vec::new();
            for (output, mismatch) in mismatches {
                if pending.as_ref().is_some_and(|pending| pending[made.lineage.input(output)]) {
                    found.pending += 1;
                } else {
                    wrong.push(output);
                    note(found, mismatch);
                }
            }
            if self.repairs && !wrong.is_empty() {
                self.sink.repair(Arc::new(made.batch.select(&wrong))).await?;
            }
            first = made.end;
        }
        Ok(bad)
    }
}

fn note(found: &mut Audited, mismatch: Mismatch) {
    *match mismatch.kind {
        MismatchKind::Missing => &mut found.missing,
        MismatchKind::Extra => &mut found.extra,
        MismatchKind::Different => &mut found.different,
    } += 1;
    if found.examples.len() < MOST_EXAMPLES {
        found.examples.push(mismatch);
    }
}
