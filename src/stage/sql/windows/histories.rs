//! The rows that one sliding window of one partition still holds, and their aggregate at a constant cost for each row.
//!
//! A history is a queue of spans. When it is stored, each run of 16 rows goes to a page of its own, and one span with
//! their aggregate takes their place. So does each run of 16 such spans, and so on. A page is written once, and read
//! once, when its first row leaves the window. What is rewritten, and held in memory, is a few dozen spans.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize, Serializer};
use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::plan::Frame;
use tidepoll_store::codec::{damaged, numbered, pack, unpack};
use tidepoll_store::{KeyRange, Scope, Txn};

use crate::stage::keyed::{Key, Keyed, KeyedValue, Seeded, part_key};

const PAGE_SPANS: usize = if cfg!(test) { 3 } else { 16 };

/// One row, or a page. Rows that leave the window together count as one. Stored without names.
#[derive(Serialize, Deserialize)]
struct Span {
    /// Of its first row, in the partition.
    number: u64,
    rows: u64,
    /// The time of its last row, and how long before that its first was.
    micros: i64,
    length_micros: i64,
    partial: Partial,
}

impl Span {
    fn of_row(number: u64, micros: i64, partial: Partial) -> Self {
        Self { number, rows: 1, micros, length_micros: 0, partial }
    }

    fn end(&self) -> u64 {
        self.number + self.rows
    }

    /// Its first and its last row, in what `frame` is measured in.
    fn edges(&self, frame: Frame) -> (i64, i64) {
        match frame {
            Frame::Range(_) => (self.micros - self.length_micros, self.micros),
            Frame::Rows(_) => (self.number.cast_signed(), self.end().cast_signed() - 1),
        }
    }
}

/// The pages inside a page lie between its own first number and its end.
fn page_key(key: Key, number: u64, rows: u64) -> Vec<u8> {
    part_key(key, &numbered(&number.to_be_bytes(), rows))
}

#[derive(Default, Deserialize)]
#[serde(from = "StoredHistory")]
pub struct History {
    /// Oldest first. The last is never a page.
    spans: VecDeque<Span>,
    expiry: Option<i64>,
    /// For the oldest few of `spans`, oldest last: the merge from that span up to the last of those few.
    older: Vec<Partial>,
    /// The merge of all the other spans, once it has been asked for.
    newer: Option<Partial>,
    /// The rows of pages that have left the window unread, and are still stored.
    dropped: Option<Range<u64>>,
}

/// Stored without names. An earlier release stored all rows with their times, and then the expiry as an `Option`, which
/// is spelled as the first two variants are.
#[derive(Deserialize)]
struct StoredHistory(Vec<(i64, Partial)>, AfterRows<VecDeque<Span>>);

#[derive(Serialize, Deserialize)]
enum AfterRows<Spans> {
    NoExpiry,
    Expiry(i64),
    Paged(Spans, Option<i64>),
}

impl From<StoredHistory> for History {
    fn from(StoredHistory(rows, after): StoredHistory) -> Self {
        let rows = (0..).zip(rows).map(|(number, (micros, partial))| Span::of_row(number, micros, partial));
        let (spans, expiry) = match after {
            AfterRows::NoExpiry => (rows.collect(), None),
            AfterRows::Expiry(expiry) => (rows.collect(), Some(expiry)),
            AfterRows::Paged(spans, expiry) => (spans, expiry),
        };
        Self { spans, expiry, ..Self::default() }
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        (Vec::<(i64, Partial)>::new(), AfterRows::Paged(&self.spans, self.expiry)).serialize(out)
    }
}

impl KeyedValue for History {
    fn expiry(&self) -> Option<i64> {
        self.expiry
    }

    fn has_parts(&self) -> bool {
        self.spans.iter().any(|span| span.rows > 1)
    }
}

impl History {
    fn next_number(&self) -> u64 {
        self.spans.back().map_or(0, Span::end)
    }

    /// Where the window of a row at `micros` starts, if `rows_between` are added before it. `None` if no row ever leaves.
    fn start(&self, frame: Frame, micros: i64, rows_between: u64) -> Option<i64> {
        match frame {
            Frame::Range(length) => length.map(|length| micros - length),
            Frame::Rows(back) => back.map(|back| (self.next_number() + rows_between).cast_signed() - back as i64),
        }
    }

    /// The page of which some rows lie before `start` and some do not.
    fn page_across(&self, frame: Frame, start: i64) -> Option<&Span> {
        let first_kept = self.spans.partition_point(|span| span.edges(frame).1 < start);
        self.spans.get(first_kept).filter(|span| span.edges(frame).0 < start)
    }

    /// Says whether it holds more than before.
    fn add(&mut self, frame: Frame, micros: i64, partial: &Partial) -> bool {
        let (before, number, start) = (self.spans.len(), self.next_number(), self.start(frame, micros, 0));
        let mut joins_last = start.is_none();
        if let Frame::Range(Some(length)) = frame {
            self.expiry = Some(micros + length + 1);
            joins_last = self.spans.back().is_some_and(|last| last.micros == micros);
        }
        while self.spans.front().is_some_and(|first| Some(first.edges(frame).1) < start) {
            self.remove_oldest();
        }
        self.newer().merge(partial);
        match self.spans.back_mut().filter(|_| joins_last) {
            Some(last) => last.partial.merge(partial),
            None => self.spans.push_back(Span::of_row(number, micros, partial.clone())),
        }
        self.spans.len() > before
    }

    fn merged(&mut self) -> Partial {
        let mut merged = self.older.last().cloned().unwrap_or_default();
        merged.merge(self.newer());
        merged
    }

    fn newer(&mut self) -> &mut Partial {
        self.newer.get_or_insert_with(|| merge_of(self.spans.range(self.older.len()..)))
    }

    fn remove_oldest(&mut self) {
        if self.older.is_empty() {
            for span in self.spans.iter().rev() {
                let mut merged = span.partial.clone();
                self.older.last().into_iter().for_each(|later| merged.merge(later));
                self.older.push(merged);
            }
            self.newer = Some(Partial::Empty);
        }
        self.older.pop();
        if let Some(page) = self.spans.pop_front().filter(|span| span.rows > 1) {
            self.dropped.get_or_insert(page.number..page.end()).end = page.end();
        }
    }

    /// Leaves it empty, to be filled again.
    fn take_spans(&mut self) -> VecDeque<Span> {
        (self.older, self.newer) = (Vec::new(), None);
        std::mem::take(&mut self.spans)
    }

    /// Puts the spans of `pages`, which are by their first number, in their place.
    fn unfold(&mut self, mut pages: BTreeMap<u64, Vec<Span>>) {
        for span in self.take_spans() {
            match pages.remove(&span.number) {
                Some(spans) => self.spans.extend(spans),
                None => self.spans.push_back(span),
            }
        }
    }

    /// A page starts at a multiple of its rows, so what is left of one that has been read is never written again.
    fn fold(&mut self, key: Key, txn: &mut Txn) {
        if let Some(rows) = self.dropped.take() {
            txn.clear(KeyRange::new(page_key(key, rows.start, 0), page_key(key, rows.end, 0)));
        }
        for span in self.take_spans() {
            while let Some(first) = self.spans.len().checked_sub(PAGE_SPANS) {
                let (oldest, newest) = (&self.spans[first], &self.spans[first + PAGE_SPANS - 1]);
                let (number, rows, micros) = (oldest.number, newest.rows * PAGE_SPANS as u64, newest.micros);
                if number % rows != 0 || number + rows != newest.end() {
                    break;
                }
                let length_micros = micros - oldest.micros + oldest.length_micros;
                let page = self.spans.split_off(first);
                txn.put(page_key(key, number, rows), pack(&page));
                self.spans.push_back(Span { number, rows, micros, length_micros, partial: merge_of(page.iter()) });
            }
            self.spans.push_back(span);
        }
    }
}

fn merge_of<'a>(spans: impl Iterator<Item = &'a Span>) -> Partial {
    let mut merged = Partial::Empty;
    spans.for_each(|span| merged.merge(&span.partial));
    merged
}

/// The histories of all partitions, with those in use held in memory.
#[derive(Default)]
pub struct Histories(Keyed<History>);

impl Histories {
    pub fn is_full(&self) -> bool {
        self.0.is_full()
    }

    /// Loads all that it takes to add `rows`, each a partition, its frame and a time. Pages that are read are removed in `txn`.
    pub async fn load(&mut self, state: &Scope, rows: Vec<(Key, Frame, i64)>, txn: &mut Txn) -> Result<()> {
        self.0.load(state, rows.iter().map(|(key, ..)| *key).collect()).await?;
        let (mut counts, mut starts) = (HashMap::<Key, u64, Seeded>::default(), Vec::new());
        for (key, frame, micros) in rows {
            let count = counts.entry(key).or_default();
            starts.extend(self.0.get(key).start(frame, micros, *count).map(|start| (key, frame, start)));
            *count += 1;
        }
        loop {
            let mut wanted = BTreeMap::new();
            starts.retain(|&(key, frame, start)| {
                let page = self.0.get(key).page_across(frame, start);
                page.map(|page| wanted.insert((key, page.number), page.rows)).is_some()
            });
            if wanted.is_empty() {
                return Ok(());
            }
            let keys: Vec<Vec<u8>> = wanted.iter().map(|(&(key, number), &rows)| page_key(key, number, rows)).collect();
            let stored = state.get_many(keys.clone()).await?;
            keys.into_iter().for_each(|key| txn.delete(key));
            let mut pages = BTreeMap::<Key, BTreeMap<u64, Vec<Span>>>::new();
            for ((key, number), bytes) in wanted.into_keys().zip(stored) {
                let bytes = bytes.ok_or_else(|| damaged("a page of a sliding window is missing"))?;
                self.0.charge(bytes.len() + PAGE_SPANS * size_of::<Span>());
                pages.entry(key).or_default().insert(number, unpack(&bytes)?);
            }
            pages.into_iter().for_each(|(key, pages)| self.0.change(key).unfold(pages));
        }
    }

    /// Rows come in order of time.
    pub fn add(&mut self, key: Key, frame: Frame, micros: i64, partial: &Partial) {
        if self.0.change(key).add(frame, micros, partial) {
            self.0.charge(2 * partial.size_bytes());
        }
    }

    pub fn merged(&mut self, key: Key) -> Partial {
        self.0.change(key).merged()
    }

    /// As `Keyed::store`.
    pub async fn store(&mut self, state: &Scope, now: i64, txn: &mut Txn) -> Result<()> {
        self.0.for_each_changed(|key, history| history.fold(key, txn));
        self.0.store(state, now, txn, |_, _| {}).await
    }
}
