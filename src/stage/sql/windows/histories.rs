//! Computes the calls of sliding rows, one partition at a time, with the histories that are in use held in memory.

use std::collections::{BTreeMap, HashMap};

use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::plan::{Frame, Sliding};
use tidepoll_store::codec::{damaged, unpack};
use tidepoll_store::{Scope, Txn};

use super::history::{History, Span, page_key};
use super::waiting::WaitingRows;
use crate::stage::keyed::{Key, Keyed, KeyedValue, Seeded};

#[derive(Default)]
pub struct Histories(Keyed<History>);

/// Rows that the frontier has passed. `RANGE` windows take all the ties of a row before it comes out, so a tie that is
/// too long for memory is given twice: to be added, and to come out.
#[derive(Clone, Copy)]
pub struct DueRows<'a> {
    pub rows: &'a WaitingRows,
    /// Their indexes in `rows`, by time and then by arrival. A row's *place* is its position here.
    pub order: &'a [usize],
    /// How many of them the `RANGE` windows hold already.
    pub added: usize,
    /// How many of them come out.
    pub given: usize,
}

impl DueRows<'_> {
    #[inline]
    pub fn micros(&self, place: usize) -> i64 {
        self.rows.micros(self.order[place])
    }
}

/// The places of some rows, by their partition in one call.
struct Partitions {
    /// Each with where its places end.
    keys: Vec<(Key, usize)>,
    places: Vec<usize>,
}

impl Partitions {
    fn of(keys_of_rows: impl Iterator<Item = Key>) -> Self {
        let (mut numbers, mut keys) = (HashMap::<Key, usize, Seeded>::default(), Vec::<(Key, usize)>::new());
        let count = |key| {
            let number = *numbers.entry(key).or_insert(keys.len());
            if number == keys.len() {
                keys.push((key, 0));
            }
            keys[number].1 += 1;
            number
        };
        let numbers_of_rows: Vec<usize> = keys_of_rows.map(count).collect();
        // Each count becomes the start of its partition, and moves on to the end as the places are filled in.
        let mut start = 0;
        for (_, count) in &mut keys {
            start += std::mem::replace(count, start);
        }
        let mut places = vec![0; start];
        for (place, number) in numbers_of_rows.into_iter().enumerate() {
            places[keys[number].1] = place;
            keys[number].1 += 1;
        }
        Self { keys, places }
    }

    fn each(&self) -> impl Iterator<Item = (Key, &[usize])> {
        let mut start = 0;
        self.keys.iter().map(move |&(key, end)| (key, &self.places[std::mem::replace(&mut start, end)..end]))
    }
}

impl Histories {
    /// Whether `store` is due, which then empties memory.
    pub fn is_full(&self) -> bool {
        self.0.held_bytes() >= History::HELD_BYTES
    }

    /// Adds `due` to its windows. Gives the aggregate of each call, for one row that comes out after the other.
    pub async fn slide(&mut self, state: &Scope, sliding: &Sliding, due: DueRows<'_>) -> Result<Vec<Tally>> {
        let calls = sliding.calls.len();
        let mut results = vec![Tally::Empty; due.given * calls];
        for (call, over) in sliding.calls.iter().enumerate() {
            let (frame, is_range) = (over.frame, matches!(over.frame, Frame::Range(_)));
            let (added, taken) = if is_range { (due.added, due.order.len()) } else { (0, due.given) };
            let input = |place: usize| &due.rows.inputs(due.order[place], calls)[call];
            let partitions = Partitions::of((0..taken).map(|place| input(place).0));
            self.load(state, frame, &partitions, due).await?;
            for (key, places) in partitions.each() {
                self.change(key, |history| {
                    for tie in places.chunk_by(|&one, &next| is_range && due.micros(one) == due.micros(next)) {
                        for &place in tie.iter().filter(|&&place| place >= added) {
                            history.add(frame, due.micros(place), &input(place).1);
                        }
                        for &place in tie.iter().filter(|&&place| place < due.given) {
                            results[place * calls + call] = history.merged();
                        }
                    }
                });
            }
        }
        Ok(results)
    }

    #[inline]
    fn change(&mut self, key: Key, change: impl FnOnce(&mut History)) {
        let history = self.0.change(key);
        let before = history.size_bytes;
        change(history);
        history.shrink();
        let after = history.size_bytes;
        self.0.charge(after);
        self.0.refund(before);
    }

    /// Loads the histories of `partitions`, and each page inside which the window of one of their rows starts.
    async fn load(&mut self, state: &Scope, frame: Frame, partitions: &Partitions, due: DueRows<'_>) -> Result<()> {
        self.0.load(state, partitions.keys.iter().map(|(key, _)| *key).collect()).await?;
        let mut starts = Vec::new();
        for (key, places) in partitions.each() {
            let history = self.0.get(key);
            if history.may_hold_pages() {
                let start = |(between, &place)| history.start(frame, due.micros(place), between);
                starts.extend((0..).zip(places).filter_map(start).map(|start| (key, start)));
            }
        }
        loop {
            let mut wanted = BTreeMap::new();
            starts.retain(|&(key, start)| {
                let page = self.0.get(key).page_across(frame, start);
                page.map(|page| wanted.insert((key, page.number), page.rows)).is_some()
            });
            if wanted.is_empty() {
                return Ok(());
            }
            let keys: Vec<Vec<u8>> = wanted.iter().map(|(&(key, number), &rows)| page_key(key, number, rows)).collect();
            let stored = state.get_many(keys).await?;
            let mut pages = BTreeMap::<Key, BTreeMap<u64, Vec<Span>>>::new();
            for ((key, number), bytes) in wanted.into_keys().zip(stored) {
                let bytes = bytes.ok_or_else(|| damaged("a page of a sliding window is missing"))?;
                pages.entry(key).or_default().insert(number, unpack(&bytes)?);
            }
            for (key, pages) in pages {
                self.change(key, |history| history.unfold(pages));
            }
        }
    }

    /// As `Keyed::store`.
    pub async fn store(&mut self, state: &Scope, now: i64, txn: &mut Txn) -> Result<()> {
        self.0.store_as(state, now, txn, |key, history, txn| history.store(key, txn)).await
    }

    /// Frees memory, unless some change has not been stored.
    pub fn forget_loaded(&mut self) {
        if !self.0.has_changes() {
            self.0.forget_loaded();
        }
    }
}
