//! Ends the poll of an idle table with one question, which shares a statement with those of other tables.
//!
//! A poll is *quiet* if it delivers nothing, and leaves nothing that waits for the clock or for a transaction. Before
//! such a poll the server is asked for a digest of all that the poll reads. While the digest and the state stay the
//! same, a further poll would be quiet too. At any difference, error or doubt the poll is made in full.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use tidepoll_base::error::{Class, Result};
use tidepoll_database::kinds::signs_of;
use tidepoll_database::questions::Asker;
use tidepoll_database::signs::{Question, Signs, rows_of};
use tidepoll_database::table::Table;
use tidepoll_database::{Column, Target};
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::compare::early::{Early, FEW_ROWS};
use super::compare::progress::{PROGRESS, Progress};
use super::layout::Layout;
use super::plan::TAIL_ROWS;
use super::reuse;
use super::row_hashes::LOOSE;
use super::settings::When;
use super::stored::{Edge, SETTLED, Settled};
use crate::connector::comparison::{Compared, EMPTY_SINCE, LAST, REQUESTS};

/// A larger table is compared page by page, so that no statement runs for long.
const MOST_DIGESTED_ROWS: u64 = 200_000;
/// So is one with more than these bytes, and these for each row: the server may have to hash them all.
const FREE_BYTES: u64 = 1 << 20;
const MOST_ROW_BYTES: u64 = 2 << 10;
/// A poll that takes a first digest reads the catalog anew, which other polls do only this often.
const FIRST_DIGEST_EVERY: Duration = Duration::from_secs(60);
/// The same, after the server has had no answer for now.
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// After this, or up to twice as long, a poll is made in full all the same. A table that is refused a digest waits as long.
const TRUSTED_FOR: Duration = Duration::from_secs(600);

/// What a poll started from.
pub struct Basis {
    pub layout: Arc<Layout>,
    pub stored: Option<Settled>,
    pub edge: Edge,
    /// The seed and the walk of its `Progress`. A reset or another node's comparison changes them.
    pub walk: (u64, u64),
}

struct Digest {
    /// Of the table's definition, and the rows that a poll reads without comparing.
    scanned: Vec<String>,
    /// Of all rows, if they were then compared.
    all: Option<String>,
    until: Instant,
}

pub enum Verdict {
    /// Nothing has changed since a poll with this layout.
    Unchanged(Arc<Layout>),
    Poll,
    /// A small table may have changed. Its comparison is not to wait, since no recent one has shown how cheap that is.
    Compare,
    /// The poll must not go by a catalog that is older than the digest.
    PollAfresh,
}

#[derive(Default)]
pub struct Idle {
    /// Of the last full poll, for as long as that is quiet.
    quiet: Option<Basis>,
    has_ended: bool,
    digest: Option<Digest>,
    next_first_digest: Option<Instant>,
    last_poll: Option<Instant>,
    asker: Asker,
}

impl Idle {
    /// Comes before each poll. Whatever the verdict, `end` or `disturb` follows.
    pub async fn look(&mut self, state: &Scope, early: &Early) -> Result<Verdict> {
        let (basis, digest) = (self.quiet.take(), self.digest.take());
        let has_ended = std::mem::take(&mut self.has_ended);
        // Between polls that are so far apart, no digest would last.
        let is_seldom = self.last_poll.replace(Instant::now()).is_some_and(|at| at.elapsed() > TRUSTED_FOR);
        let Some(basis) = basis.filter(|_| has_ended && !early.has_moved()) else { return Ok(Verdict::Poll) };
        let (layout, now) = (Arc::clone(&basis.layout), Instant::now());
        let (target, known) = (&layout.settings.target, digest.filter(|digest| now < digest.until));
        let may_ask = known.is_some() || (!is_seldom && self.next_first_digest.is_none_or(|at| at <= now));
        // Which rows meet a condition may depend on the time, or on other tables.
        let table = layout.catalog.table.as_ref().filter(|_| may_ask && layout.settings.condition.is_none());
        let Some((signs, table)) = signs_of(target).zip(table) else { return Ok(Verdict::Poll) };
        let Some((last, is_due, all_rows)) = last_comparison(&basis, state).await? else { return Ok(Verdict::Poll) };
        if known.is_none() {
            self.next_first_digest = Some(now + FIRST_DIGEST_EVERY);
            if self.ask(target, &[signs.is_plain(table)], 0, TRUSTED_FOR).await.is_none() {
                return Ok(Verdict::Poll);
            }
        }

        let is_cheap = all_rows == AllRows::AtEachPoll && matches!(layout.settings.compare, Some(When::Auto));
        let changed = if known.is_some() && is_cheap { Verdict::Compare } else { Verdict::Poll };
        let mut asked = Asked::new(signs, table, &basis, last.rows, all_rows);
        asked.questions.extend(early.question(&layout, Some(last.rows)));
        let Some(answers) = self.ask(target, &asked.questions, asked.rows, RETRY_AFTER).await else {
            return Ok(changed);
        };
        let Some((scanned, all)) = asked.read(answers) else { return Ok(changed) };
        // A row that was there only while the comparison read the table is in no digest, but in its count.
        let all = all.filter(|all| rows_of(all) == Some(last.rows));
        let Some(known) = known else {
            self.digest = Some(Digest { scanned, all, until: now + TRUSTED_FOR.mul_f64(1.0 + fastrand::f64()) });
            return Ok(Verdict::PollAfresh);
        };
        if scanned != known.scanned {
            return Ok(changed);
        } else if is_due {
            if all.is_none() || all != known.all || !state.scan(&KeyRange::prefix(LOOSE), 1).await?.is_empty() {
                self.digest = Some(Digest { all, ..known });
                return Ok(Verdict::Poll);
            }
            let mut txn = Txn::default();
            txn.save(LAST, &Compared { at: Utc::now(), changed: 0, deleted: 0, ..last });
            state.commit(txn, Durability::Logged).await?;
        }
        (self.quiet, self.digest) = (Some(basis), Some(known));
        Ok(Verdict::Unchanged(layout))
    }

    /// A full poll begins. It is quiet until it is disturbed.
    pub fn begin(&mut self, basis: Basis, compares: bool) {
        self.quiet = Some(basis);
        if let Some(digest) = self.digest.as_mut().filter(|_| !compares) {
            digest.all = None;
        }
    }

    pub fn disturb(&mut self) {
        (self.quiet, self.digest) = (None, None);
    }

    /// The poll has given all that it had.
    pub fn end(&mut self) {
        self.has_ended = true;
    }

    /// `None` unless every question has an answer, and then `wait` passes before the next try. The full poll that
    /// follows reports whatever is wrong.
    async fn ask(&mut self, target: &Target, questions: &[Question], rows: u64, wait: Duration) -> Option<Vec<String>> {
        let (answers, wait) = match self.asker.ask(target, questions, rows).await {
            Ok(answers) => (answers.into_iter().collect::<Option<Vec<_>>>(), wait),
            Err(error) => {
                tracing::debug!("cannot ask whether the table has changed: {error}");
                (None, if error.class() == Class::Outage { FIRST_DIGEST_EVERY } else { TRUSTED_FOR })
            }
        };
        if answers.is_none() {
            self.next_first_digest = Some(Instant::now() + wait);
        }
        answers
    }
}

/// When a digest covers all of a table's rows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AllRows {
    AtEachPoll,
    /// In place of the comparison that is due.
    Now,
    NotNow,
}

/// The last comparison, and whether the next is due. `None` if the state has moved, or holds work for a poll.
async fn last_comparison(basis: &Basis, state: &Scope) -> Result<Option<(Compared, bool, AllRows)>> {
    let Some(progress) = state.load::<Progress>(PROGRESS).await? else { return Ok(None) };
    let is_as_it_was = (progress.seed, progress.walk) == basis.walk
        && progress.cursor.is_none()
        && progress.requests == state.count(REQUESTS).await?
        && state.get(EMPTY_SINCE).await?.is_none()
        && state.load::<Settled>(SETTLED).await? == basis.stored;
    let last = state.load::<Compared>(LAST).await?.filter(|_| is_as_it_was);
    Ok(last.zip(basis.layout.settings.compare.as_ref()).map(|(last, when)| {
        let (work_seconds, now) = (progress.work_seconds(&last), Utc::now());
        let is_due = when.is_due(&last, work_seconds, now);
        let lasts_until_next = || when.is_due(&Compared { at: now, ..last }, work_seconds, now + TRUSTED_FOR);
        let all_rows = match last.rows {
            rows if progress.read_bytes.is_none_or(|bytes| bytes > FREE_BYTES + rows * MOST_ROW_BYTES) => {
                AllRows::NotNow
            }
            ..=FEW_ROWS => AllRows::AtEachPoll,
            rows if rows <= MOST_DIGESTED_ROWS && is_due && lasts_until_next() => AllRows::Now,
            _ => AllRows::NotNow,
        };
        (last, is_due, all_rows)
    }))
}

/// The questions of one poll. The first is about the table's definition.
struct Asked {
    questions: Vec<Question>,
    /// About how many rows the server reads for them.
    rows: u64,
    /// The place of a digest that must have no more than so many rows, since its `LIMIT` would hide the others.
    limited: Option<(usize, u64)>,
    /// The place of the digest of all rows.
    all: Option<usize>,
}

impl Asked {
    /// The table had `rows` at its last comparison.
    fn new(signs: &dyn Signs, table: &Table, basis: &Basis, rows: u64, all_rows: AllRows) -> Self {
        let (layout, catalog) = (&basis.layout, &basis.layout.catalog);
        let names = layout.delivered.names().iter().chain(&catalog.watermark);
        let columns: Vec<&Column> = names.filter_map(|name| catalog.column(name)).collect();
        let digest = |from: String, most: u64| {
            signs.digest(&columns, &format!("{from} {}", layout.dialect.limit(0, most as usize)))
        };
        let mut asked = Self { questions: vec![signs.definition(table)], rows: 0, limited: None, all: None };
        if all_rows == AllRows::AtEachPoll {
            asked.questions.push(digest(layout.rows_where(&[]), FEW_ROWS + 1));
            return Self { rows, limited: Some((1, FEW_ROWS)), all: Some(1), ..asked };
        }
        if layout.watermark.is_some() {
            let most = TAIL_ROWS as u64;
            asked.questions.push(digest(layout.rows_where(&[&layout.past(&basis.edge)]), most + 1));
            asked.questions.extend(reuse::newest_rows(layout).map(|(from, most)| digest(from, most as u64)));
            asked.limited = Some((1, most));
            asked.rows = if layout.watermark_indexes().next().is_some() { FEW_ROWS } else { rows };
        }
        if all_rows == AllRows::Now {
            asked.all = Some(asked.questions.len());
            asked.questions.push(digest(layout.rows_where(&[]), rows + 1));
            asked.rows += rows;
        }
        asked
    }

    /// As `Digest::scanned` and `Digest::all`.
    fn read(&self, mut answers: Vec<String>) -> Option<(Vec<String>, Option<String>)> {
        if let Some((at, most)) = self.limited {
            rows_of(&answers[at]).filter(|rows| *rows <= most)?;
        }
        let is_scanned = |at: usize| self.limited.is_some_and(|(limited, _)| limited == at);
        let all = self.all.map(|at| if is_scanned(at) { answers[at].clone() } else { answers.remove(at) });
        Some((answers, all))
    }
}
