//! Encodes the batches of one large file on the workers, and gives their bytes in the order of the batches.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;

use tidepoll_base::workers::{self, Reservation, Task};
use tidepoll_record::Batch;

use super::writing::Writer;

/// One thread writes the file, which keeps no more workers than this busy.
const MAX_BATCHES_AHEAD: usize = 4;

/// Reading, encoding in turn and writing keep two cores busy as it is. There, more threads only take more memory.
const BUSY_CORES: usize = 2;

pub struct EncodingAhead {
    most_ahead: usize,
    /// Oldest first.
    tasks: VecDeque<Task<(Vec<u8>, Reservation)>>,
    /// Memory for the next batch to use again.
    spare: Vec<u8>,
}

impl EncodingAhead {
    /// `None` if there would be no gain with so many workers.
    pub fn new(worker_count: usize) -> Option<Self> {
        let most_ahead = worker_count.saturating_sub(BUSY_CORES).min(MAX_BATCHES_AHEAD);
        (most_ahead > 0).then(|| Self { most_ahead, tasks: VecDeque::new(), spare: Vec::new() })
    }

    /// Says whether a worker has been given the records. `writer` is what `Writer::for_batch` gave.
    pub fn begin(&mut self, mut writer: Box<dyn Writer>, batch: &Batch, records: Range<usize>) -> bool {
        let input_bytes = batch.size_bytes();
        let is_worth_it = input_bytes >= workers::MIN_INPUT_BYTES && records.len() > batch.len() / 2;
        let room = is_worth_it.then(|| Reservation::try_new(input_bytes + input_bytes.max(self.spare.capacity())));
        let Some(mut room) = room.flatten() else { return false };
        let (batch, mut out) = (batch.clone(), mem::take(&mut self.spare));
        self.tasks.push_back(workers::spawn(move || {
            for index in records {
                let outcome = writer.record(batch.record(index), false, &mut out);
                assert!(outcome.is_ok(), "a writer stopped in a batch that it had promised to take");
            }
            room.resize(out.len());
            (out, room)
        }));
        true
    }

    pub fn is_full(&self) -> bool {
        self.tasks.len() > self.most_ahead
    }

    /// Appends the oldest batch to `out`. False if there is none.
    pub fn append_oldest(&mut self, out: &mut Vec<u8>) -> bool {
        let Some(task) = self.tasks.pop_front() else { return false };
        (self.spare, _) = task.wait();
        if out.is_empty() {
            mem::swap(out, &mut self.spare);
        } else {
            out.append(&mut self.spare);
        }
        true
    }
}
