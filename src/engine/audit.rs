//! Compares all of a source, transformed, with what one sink has, and may repair that. The job's state is not changed.

use std::sync::Arc;

use chrono::Utc;
use tidepoll_base::error::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::audit::{
    Audited, AuditedPage, AuditedSink, AuditedSource, Company, Mismatch, MismatchKind, Repairs,
};
use crate::engine::pass::chain::{self, Lineage};
use crate::stage::Transform;

const MOST_EXAMPLES: usize = 100;

/// What an audit has learned so far.
#[derive(Default)]
struct Findings {
    report: Audited,
    has_key: bool,
    /// A condition or a transform has left rows out.
    is_partial: bool,
    /// Of all the source's rows, in any order.
    source_hash: u64,
}

/// The faults that every audit of a series has found, by hash. With a poll between two audits, a row that was only on its way
/// to the copy is not found twice, and a damaged one is.
#[derive(Default)]
pub struct Suspects {
    /// Sorted. `None` during the first audit.
    earlier: Option<Vec<u64>>,
    found: Vec<u64>,
}

impl Suspects {
    fn confirm(&mut self, hash: u64) -> bool {
        let is_confirmed = self.earlier.as_ref().is_none_or(|earlier| earlier.binary_search(&hash).is_ok());
        self.found.extend(is_confirmed.then_some(hash));
        is_confirmed
    }

    pub fn begin_next_audit(&mut self) {
        self.found.sort_unstable();
        self.earlier = Some(std::mem::take(&mut self.found));
    }
}

pub struct Audit<'a> {
    pub job: Arc<str>,
    pub source: &'a mut dyn AuditedSource,
    /// The job's and then the sink's.
    pub transforms: &'a mut [Box<dyn Transform>],
    pub sink: &'a mut dyn AuditedSink,
    pub company: Company<'a>,
    pub repairs: Repairs,
    /// The job's next poll can be counted on, so a row that waits for it is no fault.
    pub will_poll: bool,
    /// For an audit of a series, in which a fault that the earlier ones did not find counts as pending.
    pub suspects: Option<&'a mut Suspects>,
    /// Is told how many rows have been read, and of about how many.
    pub progress: &'a (dyn Fn(u64, u64) + Sync),
}

impl Audit<'_> {
    /// `None` if the source does not show its columns.
    pub async fn run(mut self) -> Result<Option<Audited>> {
        let Some(AuditedPage { chunk, .. }) = self.source.next().await? else { return Ok(None) };
        let made = chain::apply(self.transforms, &self.job, None, &chunk, &chunk.batch, &Lineage::default(), 0).await?;
        let opened = self.sink.open(&made.batch, &self.company).await?;
        let report =
            Audited { job: self.job.to_string(), at: Utc::now(), target_rows: opened.rows, ..Audited::default() };
        let mut found =
            Findings { report, has_key: opened.has_key, is_partial: self.source.is_partial(), source_hash: 0 };
        if !found.has_key && self.repairs != Repairs::Nothing {
            found.report.help = self.sink.why_not_to_delete(false);
            if self.repairs == Repairs::Rows || found.report.help.is_some() {
                self.repairs = Repairs::Nothing;
            }
        }
        let mut first_bad = None;
        while let Some(page) = self.source.next().await? {
            found.report.source_rows += (page.chunk.batch.len() + page.unreadable.len()) as u64;
            if self.suspects.is_some() && !found.has_key {
                let hashes = page.chunk.batch.records().map(|record| record.content_hash());
                found.source_hash = hashes.fold(found.source_hash, u64::wrapping_add);
            }
            for key in self.compare(page, &mut found).await? {
                if !self.is_confirmed(|| xxh3_64(key.as_bytes())) {
                    found.report.pending += 1;
                    continue;
                }
                first_bad.get_or_insert_with(|| key.clone());
                note(&mut found.report, Mismatch { key: key.into(), kind: MismatchKind::Missing, columns: Vec::new() });
            }
            (self.progress)(found.report.source_rows, self.source.rows());
        }
        let repairs = self.repairs != Repairs::Nothing;
        // What looks extra may be an older version of such a row.
        if let Some(key) = first_bad.filter(|_| repairs) {
            return Err(Error::needs_person(format!("row {key} is a bad record, so no extra row was deleted"))
                .with_help("fix that row or the job's transforms, and repair again"));
        }
        let mut report = found.report;
        if self.will_poll && report.source_rows == 0 && self.source.holds_deletes().await? {
            return Ok(Some(Audited { pending: report.target_rows, ..report }));
        }
        report.extra += self.sink.unmatched();
        if repairs && !found.has_key && report.faults() > 0 {
            self.sink.replace(&made.batch).await?;
        }
        while let Some(deletes) = self.sink.extras().await? {
            for record in deletes.records() {
                if !self.is_confirmed(|| record.content_hash()) {
                    report.pending += 1;
                    continue;
                }
                let key = serde_json::from_str(&record.to_json()).unwrap_or_default();
                note(&mut report, Mismatch { key, kind: MismatchKind::Extra, columns: Vec::new() });
            }
            if repairs {
                report.help = self.sink.why_not_to_delete(found.is_partial);
                if report.help.is_none() {
                    self.sink.repair(Arc::new(deletes)).await?;
                }
            }
        }
        // Without a key, one fault cannot be told from another. So they count only if the source has not changed at all.
        let may_be_on_their_way = !found.has_key && !self.is_confirmed(|| found.source_hash);
        Ok(Some(if may_be_on_their_way { report.into_pending() } else { report }))
    }

    fn is_confirmed(&mut self, hash: impl FnOnce() -> u64) -> bool {
        self.suspects.as_mut().is_none_or(|suspects| suspects.confirm(hash()))
    }

    /// Gives the keys of the page's bad records.
    async fn compare(&mut self, page: AuditedPage, found: &mut Findings) -> Result<Vec<String>> {
        let AuditedPage { chunk, unreadable: mut bad } = page;
        let (mut first, mut pending) = (0, None::<Vec<bool>>);
        while first < chunk.batch.len() {
            let made = chain::apply(self.transforms, &self.job, None, &chunk, &chunk.batch, &Lineage::default(), first)
                .await?;
            let key =
                |input| made.masks.item(input, &chunk.origin).or_else(|| chunk.positions.item(&chunk.batch, input));
            bad.extend(made.faults.keys().map(|input| key(*input).unwrap_or_default()));
            found.is_partial |= made.batch.len() < made.end - first;
            // The copy should lack these rows, so any that it has are extra.
            if made.batch.is_deletes() {
                first = made.end;
                continue;
            }
            let mismatches = self.sink.compare(&made.batch).await?;
            if pending.is_none() && !mismatches.is_empty() && self.will_poll && found.has_key {
                pending = Some(self.source.pending().await?);
            }
            let mut wrong = Vec::new();
            for (output, mismatch) in mismatches {
                let input = made.lineage.input(output);
                if pending.as_ref().is_some_and(|pending| pending[input])
                    || (found.has_key && !self.is_confirmed(|| chunk.batch.record(input).content_hash()))
                {
                    found.report.pending += 1;
                } else {
                    wrong.push(output);
                    note(&mut found.report, mismatch);
                }
            }
            if self.repairs != Repairs::Nothing && !found.has_key {
                self.sink.stage(Arc::new(made.batch.select(&Vec::from_iter(0..made.batch.len())))).await?;
            } else if self.repairs != Repairs::Nothing && !wrong.is_empty() {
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
    if found.examples.len() < MOST_EXAMPLES && !mismatch.key.is_null() {
        found.examples.push(mismatch);
    }
}
