//! The rows that one sliding window of one partition still holds, and their aggregate at a constant cost for each row.
//!
//! A history is a queue of spans. When it is stored, each run of 16 rows goes to a page of its own, and one span with
//! their aggregate stands for them. So does each run of 16 such spans, and so on. A page is written once, and removed when
//! its first row has left the window. What is rewritten is a few dozen spans.
//!
//! Rows stay in memory while there is room. A history that had to be loaded reads each page as its rows begin to leave.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::plan::Frame;
use tidepoll_store::codec::{numbered, pack};
use tidepoll_store::{KeyRange, Txn};

use crate::stage::keyed::{Key, KeyedValue, part_key};

const PAGE_SPANS: usize = if cfg!(test) { 3 } else { 16 };

/// One row, or a page. Rows that leave the window together count as one. Stored without names.
#[derive(Clone, Serialize, Deserialize)]
pub struct Span {
    /// Of its first row, in the partition.
    pub number: u64,
    pub rows: u64,
    /// The time of its last row, and how long before that its first was.
    micros: i64,
    length_micros: i64,
    tally: Tally,
}

impl Span {
    fn of_row(number: u64, micros: i64, tally: Tally) -> Self {
        Self { number, rows: 1, micros, length_micros: 0, tally }
    }

    /// With its merge in `History::older`.
    #[inline]
    fn size_bytes(&self) -> usize {
        size_of::<Self>() + size_of::<Tally>() + 2 * self.tally.heap_bytes()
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
pub fn page_key(key: Key, number: u64, rows: u64) -> Vec<u8> {
    part_key(key, &numbered(&number.to_be_bytes(), rows))
}

#[derive(Default, Deserialize)]
#[serde(from = "StoredHistory")]
pub struct History {
    /// Oldest first. The last is never a page.
    spans: VecDeque<Span>,
    expiry: Option<i64>,
    /// For the oldest few of `spans`, oldest last: the merge from that span up to the last of those few.
    older: Vec<Tally>,
    /// The merge of all the other spans, once it has been asked for.
    newer: Option<Tally>,
    /// The rows but the last that it had when it was stored. Every page that lies within them is in the state.
    stored: Range<u64>,
    /// No span from this row on is a page.
    pages_end: u64,
    /// Of `spans`, as `Span::size_bytes` counts.
    pub size_bytes: usize,
}

/// Its spans, `History::stored` and its expiry. Stored without names.
#[derive(Deserialize)]
struct StoredHistory(Vec<Span>, Range<u64>, Option<i64>);

impl From<StoredHistory> for History {
    fn from(StoredHistory(spans, stored, expiry): StoredHistory) -> Self {
        let (pages_end, size_bytes) = (stored.end, spans.iter().map(Span::size_bytes).sum());
        Self { spans: spans.into(), expiry, stored, pages_end, size_bytes, ..Self::default() }
    }
}

fn rows_but_last(spans: &[Span]) -> Range<u64> {
    spans.first().zip(spans.last()).map_or(0..0, |(first, last)| first.number..last.number)
}

impl KeyedValue for History {
    const HELD_BYTES: usize = 24 << 20;

    fn loaded_bytes(&self, _: usize) -> usize {
        self.size_bytes
    }

    fn expiry(&self) -> Option<i64> {
        self.expiry
    }

    fn has_parts(&self) -> bool {
        self.stored.start.next_multiple_of(PAGE_SPANS as u64) + PAGE_SPANS as u64 <= self.stored.end
    }
}

impl History {
    /// Gives its stored form, and puts the changes to its pages in `txn`.
    ///
    /// A page starts at a multiple of its rows, so what is left of one that has begun to leave is never written again.
    pub fn store(&mut self, key: Key, txn: &mut Txn) -> Vec<u8> {
        let first_kept = self.spans.front().map_or(0, |first| first.number);
        if self.has_parts() && self.stored.start.next_multiple_of(PAGE_SPANS as u64) < first_kept {
            txn.clear(KeyRange::new(page_key(key, self.stored.start, 0), page_key(key, first_kept, 0)));
        }
        let mut folded: Vec<Span> = Vec::new();
        for span in &self.spans {
            while let Some(first) = folded.len().checked_sub(PAGE_SPANS) {
                let page = &folded[first..];
                let (oldest, newest) = (&page[0], &page[PAGE_SPANS - 1]);
                let (number, rows, micros) = (oldest.number, newest.rows * PAGE_SPANS as u64, newest.micros);
                if number + rows != newest.end() || !number.is_multiple_of(rows) {
                    break;
                }
                if newest.end() > self.stored.end {
                    txn.put(page_key(key, number, rows), pack(page));
                }
                let length_micros = micros - oldest.micros + oldest.length_micros;
                let tally = merge_of(page.iter());
                folded.truncate(first);
                folded.push(Span { number, rows, micros, length_micros, tally });
            }
            folded.push(span.clone());
        }
        self.stored = rows_but_last(&folded);
        pack(&(folded, &self.stored, self.expiry))
    }

    /// Grows by a quarter at a time. Doubling would leave much of the memory for histories unused.
    #[inline]
    fn reserve(&mut self, more: usize) {
        if self.spans.capacity() < self.spans.len() + more {
            self.spans.reserve_exact(more + self.spans.len() / 4);
        }
    }

    /// Gives back the memory of rows that have left, once most have.
    #[inline]
    pub fn shrink(&mut self) {
        if self.spans.capacity() > 2 * self.spans.len() + 16 {
            self.spans.shrink_to_fit();
            self.older.shrink_to_fit();
        }
    }

    #[inline]
    fn next_number(&self) -> u64 {
        self.spans.back().map_or(0, Span::end)
    }

    /// Where the window of a row at `micros` starts, if `rows_between` are added before it. `None` if no row ever leaves.
    #[inline]
    pub fn start(&self, frame: Frame, micros: i64, rows_between: u64) -> Option<i64> {
        match frame {
            Frame::Range(length) => length.map(|length| micros - length),
            Frame::Rows(back) => back.map(|back| (self.next_number() + rows_between).cast_signed() - back as i64),
        }
    }

    pub fn may_hold_pages(&self) -> bool {
        self.spans.front().is_some_and(|first| first.number < self.pages_end)
    }

    /// The page of which some rows lie before `start` and some do not.
    pub fn page_across(&self, frame: Frame, start: i64) -> Option<&Span> {
        let first_kept = self.spans.partition_point(|span| span.edges(frame).1 < start);
        self.spans.get(first_kept).filter(|span| span.edges(frame).0 < start)
    }

    /// Rows come in order of time.
    #[inline]
    pub fn add(&mut self, frame: Frame, micros: i64, tally: &Tally) {
        let (number, start) = (self.next_number(), self.start(frame, micros, 0));
        let mut joins_last = start.is_none();
        if let Frame::Range(Some(length)) = frame {
            self.expiry = Some(micros + length + 1);
            joins_last = self.spans.back().is_some_and(|last| last.micros == micros);
        }
        while self.spans.front().is_some_and(|first| Some(first.edges(frame).1) < start) {
            if self.older.is_empty() {
                self.make_older(self.spans.len());
            }
            self.pop_oldest();
        }
        self.newer().merge(tally);
        match self.spans.back_mut().filter(|_| joins_last) {
            Some(last) => self.size_bytes = self.size_bytes.saturating_add_signed(2 * last.tally.merge(tally)),
            None => {
                let span = Span::of_row(number, micros, tally.clone());
                self.size_bytes += span.size_bytes();
                self.reserve(1);
                self.spans.push_back(span);
            }
        }
    }

    #[inline]
    pub fn merged(&mut self) -> Tally {
        let Some(mut merged) = self.older.last().cloned() else { return self.newer().clone() };
        merged.merge(self.newer());
        merged
    }

    #[inline]
    fn newer(&mut self) -> &mut Tally {
        self.newer.get_or_insert_with(|| merge_of(self.spans.range(self.older.len()..)))
    }

    /// Has `older` cover the first `count` spans.
    fn make_older(&mut self, count: usize) {
        self.older.clear();
        self.older.reserve_exact(count);
        for span in self.spans.range(..count).rev() {
            push_older(&mut self.older, span);
        }
        self.newer = None;
    }

    /// `older` covers that span.
    #[inline]
    fn pop_oldest(&mut self) -> Option<Span> {
        self.older.pop();
        self.spans.pop_front().inspect(|span| self.size_bytes = self.size_bytes.saturating_sub(span.size_bytes()))
    }

    /// Puts the spans of `pages`, which are by their first number, in their place. Later spans cost it nothing.
    pub fn unfold(&mut self, mut pages: BTreeMap<u64, Vec<Span>>) {
        let last = pages.keys().next_back().copied();
        let count = self.spans.partition_point(|span| Some(span.number) <= last);
        if self.older.len() < count {
            // Ties may still join the last span.
            self.make_older(self.spans.len() - 1);
        }
        let mut oldest = Vec::new();
        for span in std::iter::from_fn(|| self.pop_oldest()).take(count) {
            match pages.remove(&span.number) {
                Some(spans) => oldest.extend(spans),
                None => oldest.push(span),
            }
        }
        self.reserve(oldest.len());
        for span in oldest.into_iter().rev() {
            push_older(&mut self.older, &span);
            self.size_bytes += span.size_bytes();
            self.spans.push_front(span);
        }
    }
}

#[inline]
fn push_older(older: &mut Vec<Tally>, span: &Span) {
    let mut merged = span.tally.clone();
    if let Some(later) = older.last() {
        merged.merge(later);
    }
    older.push(merged);
}

fn merge_of<'a>(spans: impl Iterator<Item = &'a Span>) -> Tally {
    let mut merged = Tally::Empty;
    for span in spans {
        merged.merge(&span.tally);
    }
    merged
}
