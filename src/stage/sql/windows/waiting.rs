//! Sliding rows that wait for the frontier, in flat arrays and in order of arrival.

use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::list::ValueList;
use tidepoll_query::sql::eval::tally::Tally;
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::Sliding;
use tidepoll_store::Txn;
use tidepoll_store::codec::{damaged, pack, trailing_number, unpack};

use super::stored::{Waiting, due_time, entry_key};
use crate::stage::keyed::Key;

#[derive(Default)]
pub struct WaitingRows {
    rows: Vec<RowHead>,
    /// For each row, the values of `Sliding::kept`.
    kept: ValueList,
    /// For each row and call: the row's partition, and what it adds there.
    inputs: Vec<(Key, Tally)>,
    heap_bytes: usize,
    /// The most that one of `inputs` has of those.
    pub longest_bytes: usize,
}

#[derive(Clone, Copy)]
struct RowHead {
    micros: i64,
    /// What ends its key, once it is stored.
    number: Option<u64>,
}

/// A row's ties belong to its `RANGE`, so it comes out only once the frontier has passed it.
#[inline]
pub fn due(micros: i64) -> i64 {
    micros + 1
}

impl WaitingRows {
    #[inline]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    #[inline]
    pub fn size_bytes(&self) -> usize {
        size_of_val(&self.rows[..]) + size_of_val(&self.inputs[..]) + self.kept.size_bytes() + self.heap_bytes
    }

    #[inline]
    pub fn micros(&self, index: usize) -> i64 {
        self.rows[index].micros
    }

    #[inline]
    pub fn inputs(&self, index: usize, calls: usize) -> &[(Key, Tally)] {
        &self.inputs[index * calls..][..calls]
    }

    #[inline]
    pub fn kept(&self, index: usize, sliding: &Sliding) -> impl Iterator<Item = Value<'_>> + use<'_> {
        self.kept.row(index, sliding.kept.len())
    }

    /// Adds a value to those that the next row keeps.
    #[inline]
    pub fn keep(&mut self, value: Value<'_>) {
        self.kept.push(value);
    }

    /// Takes back the values that were kept for a row which then did not come.
    pub fn take_back_kept(&mut self, sliding: &Sliding) {
        self.kept.truncate(self.rows.len() * sliding.kept.len());
    }

    /// Comes after `keep` for each of the row's values.
    #[inline]
    pub fn push(&mut self, micros: i64, number: Option<u64>, inputs: impl IntoIterator<Item = (Key, Tally)>) {
        self.rows.push(RowHead { micros, number });
        for input in inputs {
            let bytes = input.1.heap_bytes();
            (self.heap_bytes, self.longest_bytes) = (self.heap_bytes + bytes, self.longest_bytes.max(bytes));
            self.inputs.push(input);
        }
    }

    pub fn push_stored(&mut self, sliding: &Sliding, key: &[u8], value: &[u8]) -> Result<()> {
        let Waiting { kept, inputs } = unpack(value)?;
        if (kept.len(), inputs.len()) != (sliding.kept.len(), sliding.calls.len()) {
            return Err(damaged("a row of a sliding window does not fit its query"));
        }
        kept.into_iter().for_each(|value| self.keep(value));
        self.push(due_time(key)? - 1, Some(trailing_number(key)?), inputs);
        Ok(())
    }

    pub fn append(&mut self, mut later: Self) {
        self.rows.append(&mut later.rows);
        self.inputs.append(&mut later.inputs);
        self.kept.append(later.kept);
        self.heap_bytes += later.heap_bytes;
        self.longest_bytes = self.longest_bytes.max(later.longest_bytes);
    }

    /// The indexes of all rows, in the order in which they come out.
    pub fn order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.len()).collect();
        order.sort_by_key(|&index| self.micros(index));
        order
    }

    /// Keeps the rows at `indexes`, in that order, and removes the entries of those at `gone`.
    pub fn retain(&mut self, sliding: &Sliding, gone: &[usize], indexes: &[usize], txn: &mut Txn) {
        for &index in gone {
            if let RowHead { micros, number: Some(number) } = self.rows[index] {
                txn.delete(entry_key(due(micros), &[], number));
            }
        }
        let all = std::mem::take(self);
        for &index in indexes {
            let RowHead { micros, number } = all.rows[index];
            all.kept(index, sliding).for_each(|value| self.keep(value));
            self.push(micros, number, all.inputs(index, sliding.calls.len()).iter().cloned());
        }
    }

    /// Stores each row that is not stored yet as a `Waiting`. `next_number` counts all that ever were.
    pub fn store(&mut self, sliding: &Sliding, next_number: &mut u64, txn: &mut Txn) {
        for index in 0..self.len() {
            if self.rows[index].number.is_none() {
                let kept: Vec<Value<'_>> = self.kept(index, sliding).collect();
                let stored = pack(&(kept, self.inputs(index, sliding.calls.len())));
                txn.put(entry_key(due(self.micros(index)), &[], *next_number), stored);
                self.rows[index].number = Some(*next_number);
                *next_number += 1;
            }
        }
    }
}
