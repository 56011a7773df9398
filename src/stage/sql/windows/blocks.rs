//! Reads a batch in blocks, on all workers at once, each block into groups or rows of its own.
//!
//! A worker does not know the frontier, so it takes every window for open. Intake then checks that against the times of
//! the block's rows, and merges the blocks in order. One with a bad or late row is thrown away, and read row by row.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::workers;
use tidepoll_query::sql::eval::row::Rows;
use tidepoll_query::sql::plan::{Operator, Plan};
use tidepoll_record::Batch;
use tidepoll_value::time::{Form, Time};

use super::evaluator::{Evaluator, Filtered};
use super::groups::{Ends, GroupTables};
use super::round::Limits;
use super::waiting::WaitingRows;
use crate::stage::keyed::Seeded;

/// The most records in one block.
const MAX_RECORDS: usize = 16_384;

#[derive(Default)]
pub struct Block {
    pub records: usize,
    pub tables: GroupTables,
    pub waiting: WaitingRows,
    /// The time of each row that has one, with the due times of its windows unless `WHERE` dropped it.
    pub times: Vec<(i64, Option<Ends>)>,
}

impl Block {
    #[inline]
    pub fn size_bytes(&self) -> usize {
        self.tables.size_bytes() + self.waiting.size_bytes()
    }
}

/// Blocks that follow each other from the start of `records`, and may end before they do. Empty if `records` are too few
/// to share. `None` stands for a block that has a bad row, or outgrew its part of the memory.
pub fn read(
    (plan, hasher): (&Plan, Seeded),
    (batch, records): (&Batch, Range<usize>),
    arrival: Time,
    limits: Limits,
) -> Vec<Option<Block>> {
    let count = limits.blocks.min(records.len() / limits.block_records);
    if count < 2 {
        return Vec::new();
    }
    let length = records.len().div_ceil(count).min(MAX_RECORDS);
    workers::map(parts(records, length).take(count).collect(), |part| {
        let rows = Rows::new(&plan.fields, batch, arrival);
        read_block(plan, Evaluator::new(plan, hasher), rows, part, limits.open_bytes / count)
    })
}

/// Blocks of batches whose turn has not come, in order. They keep the workers busy while intake merges and commits.
#[derive(Default)]
pub struct EarlyBlocks(VecDeque<EarlyBlock>);

struct EarlyBlock {
    batch: Arc<Batch>,
    records: Range<usize>,
    task: workers::Task<Option<Block>>,
}

impl EarlyBlocks {
    /// Drops the blocks of all but `batches`, and starts on those that follow the first. `plan` must have an event time.
    pub fn start(&mut self, (plan, hasher): (&Arc<Plan>, Seeded), batches: &[Arc<Batch>], limits: Limits) {
        self.0.retain(|block| batches.iter().any(|batch| Arc::ptr_eq(batch, &block.batch)));
        for batch in batches.iter().skip(1).filter(|batch| limits.blocks > 1 && !batch.is_deletes()) {
            let shares = limits.blocks.div_ceil(batches.len()).max(batch.len().div_ceil(MAX_RECORDS));
            let count = shares.min(batch.len() / limits.block_records);
            if count == 0 || self.0.iter().any(|block| Arc::ptr_eq(&block.batch, batch)) {
                continue;
            }
            for records in parts(0..batch.len(), batch.len().div_ceil(count)) {
                let (plan, own, part) = (Arc::clone(plan), Arc::clone(batch), records.clone());
                let task = workers::spawn(move || {
                    let rows = Rows::new(&plan.fields, &own, Time::new(0, Form::Utc));
                    read_block(&plan, Evaluator::new(&plan, hasher), rows, part, limits.open_bytes / count)
                });
                self.0.push_back(EarlyBlock { batch: Arc::clone(batch), records, task });
            }
        }
    }

    /// The block at the start of `records`, as `read` gives one, if it has been started.
    pub fn take(&mut self, batch: &Batch, records: &Range<usize>) -> Option<Option<Block>> {
        let is_of_batch = |block: &EarlyBlock| std::ptr::eq(&*block.batch, batch);
        self.0.retain(|block| !is_of_batch(block) || block.records.start >= records.start);
        let fits = |block: &mut EarlyBlock| {
            is_of_batch(block) && block.records.start == records.start && block.records.end <= records.end
        };
        self.0.pop_front_if(fits).map(|block| block.task.wait())
    }
}

fn parts(records: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    records.clone().step_by(length).map(move |start| start..records.end.min(start + length))
}

fn read_block(
    plan: &Plan,
    mut evaluator: Evaluator<'_>,
    mut rows: Rows<'_>,
    records: Range<usize>,
    max_bytes: usize,
) -> Option<Block> {
    let operator = plan.operator.as_ref()?;
    let mut block = Block { records: records.len(), times: Vec::with_capacity(records.len()), ..Block::default() };
    for index in records {
        let row = rows.row(index).ok()?;
        let time = match evaluator.filter(&row).ok()? {
            Filtered::Kept(time) => time,
            Filtered::Dropped(time) => {
                block.times.extend(time.map(|time| (time.micros, None)));
                continue;
            }
        };
        let ends = match operator {
            Operator::Grouping(grouping) => evaluator.add_to_group(grouping, (&row, time), i64::MIN, &mut block.tables),
            Operator::Sliding(sliding) => evaluator.add_to_waiting(sliding, (&row, time), i64::MIN, &mut block.waiting),
        };
        block.times.push((time.micros, Some(ends.ok()??)));
        if block.size_bytes() > max_bytes {
            return None;
        }
    }
    Some(block)
}
