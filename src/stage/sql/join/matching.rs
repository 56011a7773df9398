//! Pairs some left rows, which it indexes by key and time, with the right rows of any number of blocks. It only computes, so
//! workers take blocks side by side.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tidepoll_base::error::{Error, Result};
use tidepoll_query::sql::eval::expr::all_hold;
use tidepoll_query::sql::eval::key::{KeyKinds, mismatch};
use tidepoll_query::sql::eval::row::Row;
use tidepoll_query::sql::eval::value::{Owned, Value};
use tidepoll_query::sql::join::{Join, LEFT, RIGHT};
use tidepoll_value::time::{Form, Time};

use super::rows::StoredRow;
use crate::stage::keyed::Seeded;

/// Workers add to the shared count of their results in steps of this size.
const COUNTED_BYTES: usize = 64 << 10;
/// What a failure costs beyond its values.
const FAILURE_BYTES: usize = 400;
pub const UNFIT_KEY: &str = "its key cannot be compared with those of the other side";

/// How the keys of both sides are read.
pub struct Keys {
    kinds: Vec<KeyKinds>,
    /// For each side: the keys in which it has had text, while the other side has had only such values as the sample.
    samples: [Vec<(usize, Owned)>; 2],
}

impl Keys {
    pub fn new(kinds: [&[KeyKinds]; 2]) -> Self {
        let samples = [(LEFT, RIGHT), (RIGHT, LEFT)].map(|(own, other)| {
            let with_text = (0..kinds[own].len()).filter(|key| kinds[own][*key].has_text());
            with_text.filter_map(|key| Some((key, kinds[other][key].strict_sample()?))).collect()
        });
        Self { kinds: kinds[LEFT].iter().zip(kinds[RIGHT]).map(|(left, right)| left.with(*right)).collect(), samples }
    }

    /// `None` if a key is NULL.
    #[inline]
    fn hash(&self, values: &[Value<'_>]) -> Option<u64> {
        self.kinds.iter().zip(values).try_fold(0, |hash, (kinds, value)| kinds.hash(value, hash))
    }

    /// Why a row with these values can be compared with no row of the other side, if it cannot.
    #[inline]
    fn fault(&self, side: usize, values: &[Value<'_>]) -> Option<Error> {
        let error = self.samples[side].iter().find_map(|(key, sample)| mismatch(&values[*key], sample))?;
        Some(error.at(UNFIT_KEY).with_help(
            "to let such keys match nothing, write TRY_CAST(… AS DECIMAL(38,0)) or the like around this side's key",
        ))
    }
}

/// A result that could not be computed.
pub struct Failure {
    /// The values of its rows, as a JSON array.
    pub raw: String,
    pub error: Error,
}

impl Failure {
    #[cold]
    pub fn new(slots: &[Value<'_>], micros: i64, error: Error) -> Box<Self> {
        let mut raw = vec![b'['];
        for slot in slots {
            raw.extend((raw.len() > 1).then_some(b','));
            slot.write_json(&mut raw);
        }
        let error = error.at(format!("the join's row of {}", Time::new(micros, Form::Local)));
        Box::new(Self { raw: format!("{}]", String::from_utf8_lossy(&raw)), error })
    }
}

pub enum Outcome {
    /// In `Found::json`, with its line feed.
    Line(Range<u32>),
    Failed(Box<Failure>),
}

pub struct Pair {
    /// Its place among the matcher's rows.
    pub left: u32,
    /// As `StoredRow::order`.
    pub right: (i64, u64),
    /// The place of its `Found`, once those of several blocks are put together.
    pub block: u32,
    pub outcome: Outcome,
}

/// What one block of right rows gives.
#[derive(Default)]
pub struct Found {
    pub pairs: Vec<Pair>,
    pub json: Vec<u8>,
    /// Of right rows whose keys cannot be compared.
    pub failures: Vec<Failure>,
}

pub struct Matcher<'a> {
    join: &'a Join,
    keys: &'a Keys,
    /// In order.
    left: &'a [StoredRow<'a>],
    /// By hash: a stretch of `members`, which are places in `left`.
    groups: HashMap<u64, Range<u32>, Seeded>,
    members: Vec<u32>,
    is_matched: Vec<AtomicBool>,
    found_bytes: AtomicUsize,
    most_bytes: usize,
}

impl<'a> Matcher<'a> {
    /// It stops once its results take more than `most_bytes`.
    pub fn new(join: &'a Join, keys: &'a Keys, left: &'a [StoredRow<'a>], most_bytes: usize) -> Result<Self> {
        let mut groups = HashMap::<u64, Range<u32>, _>::with_capacity_and_hasher(left.len(), Seeded::default());
        let (mut hashes, mut values) = (Vec::with_capacity(left.len()), Vec::new());
        for row in left {
            values.clear();
            row.read(join.keys, &mut values)?;
            let hash = keys.hash(&values);
            if let Some(hash) = hash {
                groups.entry(hash).or_default().end += 1;
            }
            hashes.push(hash);
        }
        let mut taken = 0;
        for group in groups.values_mut() {
            let start = taken;
            taken += group.end;
            *group = start..start;
        }
        let mut members = vec![0; taken as usize];
        for (place, hash) in (0..).zip(hashes) {
            if let Some(group) = hash.and_then(|hash| groups.get_mut(&hash)) {
                members[group.end as usize] = place;
                group.end += 1;
            }
        }
        let is_matched = left.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { join, keys, left, groups, members, is_matched, found_bytes: AtomicUsize::new(0), most_bytes })
    }

    /// If so, what it has found is incomplete.
    pub fn has_overflowed(&self) -> bool {
        self.found_bytes.load(Relaxed) > self.most_bytes
    }

    /// `right` are in order. Those with a time in `unchecked` are also held against the left side's kind of key.
    pub fn probe(&self, right: &[StoredRow<'_>], unchecked: &Range<i64>) -> Result<Found> {
        let (join, mut found, mut slots) = (self.join, Found::default(), Vec::new());
        let (from, to, widths) =
            (*join.bound.start(), *join.bound.end(), join.sides.each_ref().map(|it| it.values.len()));
        let within = |times: Range<i64>| {
            let start = right.partition_point(|row| row.micros < times.start);
            right[start..].iter().take_while(move |row| row.micros < times.end)
        };
        for row in within(unchecked.clone()).take_while(|_| !self.keys.samples[RIGHT].is_empty()) {
            slots.clear();
            row.read(widths[RIGHT], &mut slots)?;
            found.failures.extend(self.keys.fault(RIGHT, &slots).map(|error| *Failure::new(&slots, row.micros, error)));
        }
        let (Some(first), Some(last)) = (self.left.first(), self.left.last()) else { return Ok(found) };
        let mut counted_bytes = 0;
        for row in within(first.micros + from..last.micros + to + 1) {
            slots.clear();
            row.read(join.keys, &mut slots)?;
            let Some(group) = self.keys.hash(&slots).and_then(|hash| self.groups.get(&hash)) else { continue };
            let (members, micros) = (&self.members[group.start as usize..group.end as usize], row.micros);
            let start = members.partition_point(|place| self.left[*place as usize].micros < micros - to);
            for &place in
                members[start..].iter().take_while(|place| self.left[**place as usize].micros <= micros - from)
            {
                let left = &self.left[place as usize];
                slots.clear();
                left.read(widths[LEFT], &mut slots)?;
                row.read(widths[RIGHT], &mut slots)?;
                let is_match = self.is_match(&slots, widths[LEFT]);
                if matches!(is_match, Ok(false)) {
                    continue;
                }
                // A pair that cannot be judged is a bad record, and no proof that its left row has no match.
                self.is_matched[place as usize].store(true, Relaxed);
                let outcome = self.spell(&slots, is_match.map(drop), left.micros, &mut found.json);
                if let Some(Outcome::Failed(failure)) = &outcome {
                    self.found_bytes.fetch_add(failure.raw.len() + FAILURE_BYTES, Relaxed);
                }
                found.pairs.extend(outcome.map(|outcome| Pair { left: place, right: row.order(), block: 0, outcome }));
                let bytes = found.json.len() + found.pairs.len() * size_of::<Pair>();
                if bytes >= counted_bytes + COUNTED_BYTES {
                    self.found_bytes.fetch_add(bytes - std::mem::replace(&mut counted_bytes, bytes), Relaxed);
                    if self.has_overflowed() {
                        return Ok(found);
                    }
                }
            }
        }
        self.found_bytes.fetch_add(found.json.len() + found.pairs.len() * size_of::<Pair>() - counted_bytes, Relaxed);
        Ok(found)
    }

    #[inline]
    fn is_match(&self, slots: &[Value<'_>], first_right: usize) -> Result<bool> {
        for key in 0..self.join.keys {
            if slots[key].equals(&slots[first_right + key])? != Some(true) {
                return Ok(false);
            }
        }
        all_hold(&self.join.conditions, &Row::of_slots(slots))
    }

    /// Appends the result of a pair to `json`. `None` if `WHERE` drops it. `is_sound` may say why it has none.
    #[inline]
    fn spell(&self, slots: &[Value<'_>], is_sound: Result<()>, micros: i64, json: &mut Vec<u8>) -> Option<Outcome> {
        let (plan, row, start) = (&self.join.plan, Row::of_slots(slots), json.len());
        match is_sound.and_then(|()| all_hold(&plan.filter, &row)?.then(|| plan.write_json(&row, json)).transpose()) {
            Ok(None) => None,
            Ok(Some(())) => {
                json.push(b'\n');
                Some(Outcome::Line(start as u32..json.len() as u32))
            }
            Err(error) => {
                json.truncate(start);
                Some(Outcome::Failed(Failure::new(slots, micros, error)))
            }
        }
    }

    /// Once all blocks are probed: what the left row at `place` gives by itself. `slots` is only a buffer.
    #[inline]
    pub fn alone(&self, place: usize, slots: &mut Vec<Value<'a>>, json: &mut Vec<u8>) -> Result<Option<Outcome>> {
        let may_give = self.join.keeps_unmatched || !self.keys.samples[LEFT].is_empty();
        if !may_give || self.is_matched[place].load(Relaxed) {
            return Ok(None);
        }
        let ([left, right], row) = (self.join.sides.each_ref().map(|side| side.values.len()), &self.left[place]);
        slots.clear();
        row.read(left, slots)?;
        if let Some(error) = self.keys.fault(LEFT, slots) {
            return Ok(Some(Outcome::Failed(Failure::new(slots, row.micros, error))));
        }
        slots.resize(left + right, Value::Null);
        Ok(if self.join.keeps_unmatched { self.spell(slots, Ok(()), row.micros, json) } else { None })
    }
}
