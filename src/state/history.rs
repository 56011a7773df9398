//! What a job has read, and what became of single records.
//!
//! `history/ID` is the `Line` of one file or poll; the id is the time in nanoseconds. It is stored with the progress that
//! it describes. `history/ID SINK COMMIT` has the files that a sink made of it, and is stored with that sink's commit.
//! `trace/DAY VALUE ID ORDINAL` is one record. It may be stored early, and counts once its line has reached its ordinal.
//! A group that was made in the pass has an entry of that kind too, which the entries of its members point to.
//! `trace/DAY KEY END ID` is a `ResultTrace`: one time that a result of a stored stage was delivered or refused. See `results`.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{decode, numbered, trailing_number};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128, xxh3_128_with_seed};

use super::JobState;
use super::results::{Destination, Place, ResultId};

const DAY_NS: u64 = 86_400_000_000_000;
/// Among so many of the newest lines, one is looked for that is the source's and not a stage's.
const RECENT_LINES: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Line {
    pub origin: String,
    pub records: u64,
    pub dead_letters: u64,
    /// The targets of the sinks that got any.
    pub targets: BTreeSet<String>,
    /// The stored stage whose results these records are, unless they are the source's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// How many of its records were deletes.
    #[serde(default)]
    pub deletes: u64,
    /// The name of the source that was read. `None` for a stage's results, and in a line of an earlier release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The archive of which `origin` is a member.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Outputs {
    pub origin: String,
    pub target: String,
    pub files: Vec<String>,
    /// Whether they were made behind a stateful stage or another sink, and so after their line.
    pub are_later: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Trace {
    pub line: Option<u64>,
    pub outcome: RecordOutcome,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_delete: bool,
    pub sinks: Vec<String>,
    /// The ids of the groups that it went into. What became of those became of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<u64>,
    /// The stored stages that took it, by name. What became of its results there became of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stored: Vec<(String, Destination)>,
}

#[derive(Serialize, Deserialize)]
pub struct ResultTrace {
    pub id: ResultId,
    /// If it was stored early: it counts once the line in its key has reached this ordinal.
    pub ordinal: Option<u64>,
    pub trace: Trace,
}

// A record that went several ways has the last of their outcomes in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RecordOutcome {
    Filtered,
    Delivered,
    Unknown,
    Dropped,
    Open,
    Waiting,
    DeadLetter,
    Retrying,
    Blocked,
}

/// A source file, or a poll, that did work.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct HistoryLine {
    pub job: String,
    #[schemars(with = "String")]
    pub at: DateTime<Utc>,
    pub origin: String,
    /// The transform whose results these records are. Null for those of the source.
    #[serde(default)]
    pub stage: Option<String>,
    /// Those that were read.
    pub records: u64,
    /// How many of those were deletes.
    #[serde(default)]
    pub deletes: u64,
    pub dead_letters: u64,
    /// The files, tables and endpoints that were written.
    pub outputs: Vec<String>,
    /// As `outputs`, but with each sink's folder in place of its files.
    #[serde(skip)]
    pub targets: Vec<String>,
    /// What `redeliver` takes to deliver these records again: the file, or its archive. Null unless they are of a file.
    #[serde(default)]
    pub item: Option<String>,
    /// The source that was read, if it is one under `[transform.sources]`.
    #[serde(default)]
    pub source: Option<String>,
}

/// One time that a record was read.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Traced {
    pub job: String,
    #[schemars(with = "String")]
    pub at: DateTime<Utc>,
    pub origin: String,
    /// The transform whose result it is. Null for a record of the source.
    #[serde(default)]
    pub stage: Option<String>,
    pub line: Option<u64>,
    pub outcome: RecordOutcome,
    /// Whether it was a delete.
    #[serde(default)]
    pub deleted: bool,
    /// Those that took it, or a result that it went into.
    pub sinks: Vec<String>,
    /// The transforms that stored it on its way.
    #[serde(default)]
    pub via: Vec<Via>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Via {
    pub stage: String,
    /// The start of the first window that counts it, and the end of the last. Both are the time of a sliding row.
    pub window: Option<[String; 2]>,
}

pub fn id_at(time: DateTime<Utc>) -> u64 {
    if time.timestamp() < 0 { 0 } else { time.timestamp_nanos_opt().unwrap_or(i64::MAX).unsigned_abs() }
}

/// The id of the oldest line that is kept.
pub fn oldest_id(keep: Duration) -> u64 {
    id_at(Utc::now()).saturating_sub(keep.as_nanos().try_into().unwrap_or(u64::MAX))
}

fn time_of(id: u64) -> DateTime<Utc> {
    DateTime::from_timestamp_nanos(id.cast_signed())
}

pub fn line_key(id: u64) -> Vec<u8> {
    numbered(keys::HISTORY, id)
}

pub fn outputs_key(id: u64, sink: &str, commit: u64) -> Vec<u8> {
    numbered(&numbered(&line_key(id), xxh3_64(sink.as_bytes())), commit)
}

pub fn trace_key(value: &str, id: u64, ordinal: u64) -> Vec<u8> {
    numbered(&numbered(&traces_of(value, id / DAY_NS), id), ordinal)
}

/// For the `Trace` of a group that was made of the records of the line `id`.
pub fn result_key(result: u64, id: u64) -> Vec<u8> {
    numbered(&numbered(&numbered(keys::TRACES, id / DAY_NS), id), result)
}

/// For the `ResultTrace` of a result of `stage`. `id` is its line's, or else the time.
pub fn stored_result_key(stage: &str, result: ResultId, id: u64) -> Vec<u8> {
    numbered(&results_ending(stage, result.key, result.end, id / DAY_NS), id)
}

fn results_ending(stage: &str, key: u64, end: i64, day: u64) -> Vec<u8> {
    let hash = xxh3_128_with_seed(stage.as_bytes(), key).to_be_bytes();
    [&numbered(keys::TRACES, day)[..], &hash, &(end ^ i64::MIN).to_be_bytes()].concat()
}

fn traces_of(value: &str, day: u64) -> Vec<u8> {
    [&numbered(keys::TRACES, day)[..], &xxh3_128(value.as_bytes()).to_be_bytes()].concat()
}

/// The number that follows `prefix` in `key`.
fn number_after(prefix: &[u8], key: &[u8]) -> Result<u64> {
    trailing_number(key.get(prefix.len()..prefix.len() + 8).unwrap_or_default())
}

/// Removes what is older than `keep`. Traces go by whole days.
pub async fn prune(scope: &Scope, keep: Duration) -> Result<()> {
    let (oldest, mut txn) = (oldest_id(keep), Txn::default());
    let traces = KeyRange::new(keys::TRACES, numbered(keys::TRACES, oldest / DAY_NS));
    for old in [KeyRange::new(keys::HISTORY, line_key(oldest)), traces] {
        if !scope.scan(&old, 1).await?.is_empty() {
            txn.clear(old);
        }
    }
    if txn.is_empty() { Ok(()) } else { scope.commit(txn, Durability::Logged).await }
}

impl JobState {
    /// The first `limit` lines among `ids`.
    pub async fn history(&self, ids: Range<u64>, limit: usize) -> Result<Vec<HistoryLine>> {
        let mut pages = self.scope.pages(KeyRange::new(line_key(ids.start), line_key(ids.end.max(ids.start))));
        let mut lines = Lines::default();
        while let Some(page) = pages.next().await? {
            for (key, value) in page {
                let at = time_of(number_after(keys::HISTORY, &key)?);
                if key.len() > keys::HISTORY.len() + 8 {
                    lines.add_outputs(at, decode(&value)?);
                } else if lines.shown.len() < limit {
                    lines.add(&self.name, at, decode(&value)?);
                } else {
                    return Ok(lines.shown);
                }
            }
        }
        Ok(lines.shown)
    }

    /// The last `limit` lines among `ids`, oldest first. The state is read forwards only, so this halves the time left.
    pub async fn latest_history(&self, mut ids: Range<u64>, limit: usize) -> Result<Vec<HistoryLine>> {
        ids.end = ids.end.min(id_at(Utc::now()) + DAY_NS);
        let mut later = Vec::new();
        let mut middle = ids.start;
        while later.len() < limit && !ids.is_empty() {
            let mut lines = self.history(middle..ids.end, 4 * limit).await?;
            if lines.len() == 4 * limit {
                middle = id_at(lines[3 * limit].at).midpoint(ids.end);
                continue;
            }
            lines.append(&mut later);
            (later, ids.end, middle) = (lines, middle, ids.start);
        }
        later.drain(..later.len().saturating_sub(limit));
        Ok(later)
    }

    /// Whether this is the last file that any sink has had records of.
    pub async fn is_newest_file(&self, origin: &str) -> Result<bool> {
        let ended = self.source_view().get(keys::ENDED_FILE).await?;
        let marks =
            self.scope.scan(&KeyRange::new(b"".as_slice(), keys::REPLAY_MARKS).under(keys::SOURCE_MARKS), 1).await?;
        // A later file may have been begun.
        let recent = self.latest_history(0..u64::MAX, RECENT_LINES).await?;
        let last_read = recent.iter().rfind(|line| line.stage.is_none());
        let is_last = last_read.map_or(recent.len() < RECENT_LINES, |line| line.origin == origin);
        Ok(ended.as_deref() == Some(origin.as_bytes()) && marks.is_empty() && is_last)
    }

    /// The days that have traces, from that of the line `oldest` on.
    pub async fn traced_days(&self, oldest: u64) -> Result<Vec<u64>> {
        let (mut rest, mut days) = (KeyRange::prefix(keys::TRACES), Vec::new());
        rest.start = numbered(keys::TRACES, oldest / DAY_NS);
        while let Some((first, _)) = self.scope.scan(&rest, 1).await?.pop() {
            let day = number_after(keys::TRACES, &first)?;
            rest.start = numbered(keys::TRACES, day + 1);
            days.push(day);
        }
        Ok(days)
    }

    /// The first `limit` times, from the line `oldest` on, that a record was read with this value. Each comes with the
    /// stored stages that took it, and says nothing yet of what happened behind those.
    pub async fn traces(
        &self,
        value: &str,
        oldest: u64,
        limit: usize,
    ) -> Result<Vec<(Traced, Vec<(String, Destination)>)>> {
        let (mut found, mut prefixes) = (Vec::new(), Vec::new());
        for day in self.traced_days(oldest).await? {
            // Earlier releases stored a value with the spaces around it.
            prefixes.extend([value, value.trim()].map(|value| traces_of(value, day)));
        }
        prefixes.dedup();
        for prefix in prefixes {
            let mut pages = self.scope.pages(KeyRange::prefix(prefix.clone()));
            while let Some(page) = pages.next().await? {
                for (key, trace) in page {
                    let (id, ordinal) = (number_after(&prefix, &key)?, trailing_number(&key)?);
                    let Some(Line { origin, stage, .. }) = self.line_past(id, ordinal).await?.filter(|_| id >= oldest)
                    else {
                        continue;
                    };
                    let Trace { line, outcome, is_delete: deleted, sinks, stored, .. } =
                        self.follow(decode(&trace)?, id).await?;
                    let (job, at) = (self.name.clone(), time_of(id));
                    found.push((
                        Traced { job, at, origin, stage, line, outcome, deleted, sinks, via: Vec::new() },
                        stored,
                    ));
                    if found.len() >= limit {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(found)
    }

    /// The line `id`, if its record `ordinal` has succeeded.
    async fn line_past(&self, id: u64, ordinal: u64) -> Result<Option<Line>> {
        Ok(self.scope.load::<Line>(&line_key(id)).await?.filter(|line| ordinal < line.records))
    }

    /// What became of the results of `stage` at `destination` on those `days`. The tries at one result come oldest first.
    pub async fn result_traces(
        &self,
        stage: &str,
        destination: &Destination,
        days: &[u64],
    ) -> Result<Vec<ResultTrace>> {
        let (Some(ends), mut found) = (destination.ends(), Vec::new()) else { return Ok(Vec::new()) };
        'days: for &day in days {
            let ending = |end: &i64| results_ending(stage, destination.key, *end, day);
            let mut pages =
                self.scope.pages(KeyRange::new(ending(ends.start()), KeyRange::prefix(ending(ends.end())).end));
            while let Some(page) = pages.next().await? {
                for (key, value) in page {
                    let result: ResultTrace = decode(&value)?;
                    if matches!(destination.place, Place::Session { micros, .. } if micros < result.id.start) {
                        continue 'days;
                    }
                    match result.ordinal {
                        Some(ordinal) if self.line_past(trailing_number(&key)?, ordinal).await?.is_none() => {}
                        _ => found.push(result),
                    }
                }
            }
        }
        Ok(found)
    }

    /// Adds to a trace of the line `id` what became of the groups that its record went into.
    async fn follow(&self, mut trace: Trace, id: u64) -> Result<Trace> {
        for result in std::mem::take(&mut trace.results) {
            let Some(later) = self.scope.load::<Trace>(&result_key(result, id)).await? else { continue };
            if later.outcome == RecordOutcome::DeadLetter || trace.outcome == RecordOutcome::Filtered {
                trace.outcome = later.outcome;
            }
            trace.stored.extend(later.stored);
            for sink in later.sinks {
                if !trace.sinks.contains(&sink) {
                    trace.sinks.push(sink);
                }
            }
        }
        Ok(trace)
    }
}

/// Puts lines and their outputs together.
#[derive(Default)]
struct Lines {
    shown: Vec<HistoryLine>,
    /// By origin: the index of its last line.
    last: HashMap<String, usize>,
    /// By origin: what a sink made while another was down. The line comes with the poll that both get through.
    early: HashMap<String, Vec<Outputs>>,
}

impl Lines {
    fn add(&mut self, job: &str, at: DateTime<Utc>, line: Line) {
        let Line { origin, records, deletes, dead_letters, targets, stage, source, archive } = line;
        let item = Some(archive.unwrap_or_else(|| origin.clone())).filter(|_| stage.is_none() && records > 0);
        let early = self.early.remove(&origin).unwrap_or_default();
        let mut line = HistoryLine {
            job: job.to_owned(),
            at,
            origin,
            stage,
            records,
            deletes,
            dead_letters,
            targets: targets.iter().cloned().collect(),
            outputs: Vec::from_iter(targets),
            item,
            source,
        };
        early.into_iter().for_each(|outputs| name_files(&mut line, outputs));
        self.last.insert(line.origin.clone(), self.shown.len());
        self.shown.push(line);
    }

    fn add_outputs(&mut self, at: DateTime<Utc>, outputs: Outputs) {
        let newest = self.shown.len().checked_sub(1);
        let index = match outputs.are_later {
            true => self.last.get(&outputs.origin).copied().or(newest),
            false => newest.filter(|&index| self.shown[index].at == at),
        };
        match index {
            Some(index) => name_files(&mut self.shown[index], outputs),
            None if outputs.are_later => {}
            None => self.early.entry(outputs.origin.clone()).or_default().push(outputs),
        }
    }
}

fn name_files(line: &mut HistoryLine, Outputs { target, files, .. }: Outputs) {
    line.outputs.retain(|output| *output != target);
    line.outputs.extend(files.iter().map(|file| format!("{target}/{file}")));
    if !line.targets.contains(&target) {
        line.targets.push(target);
    }
}
