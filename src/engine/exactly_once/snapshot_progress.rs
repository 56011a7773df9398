//! What a lane remembers of its sink's snapshots during a pass.

use std::collections::HashSet;

use crate::engine::pass::sink_batch::SinkRecord;

#[derive(Default)]
pub struct SnapshotProgress {
    /// The place at which the file at hand began. The watermark must not come to rest inside it.
    pub start: Option<u64>,
    /// Of the file or poll at hand. `None` before its first batch.
    pub need: Option<Need>,
    /// The input and the part of each record of the batch at hand that the sink has had before.
    pub repeats: HashSet<(usize, u32)>,
    /// The files of this pass that the sink has as they are, until it has been given one.
    pub unchanged: HashSet<u128>,
    /// Whether it has been given one, whose place the later ones must take.
    pub has_replaced: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    All,
    /// It has been given the file with this stream as it is now.
    Nothing(u128),
    /// The rest of a file, or a replay: only the records that it lacks.
    Part,
}

impl SnapshotProgress {
    /// Whether the sink gets all of the file or poll at hand, whatever it has.
    pub fn gives_all(&self) -> bool {
        self.need == Some(Need::All)
    }

    /// Those of `sink_records` that the sink has not had before, if it has had any of their batch.
    pub fn without_repeats(&self, sink_records: &[SinkRecord]) -> Option<Vec<SinkRecord>> {
        let is_new = |sink_record: &&SinkRecord| !self.repeats.contains(&(sink_record.input, sink_record.part));
        (!self.repeats.is_empty()).then(|| sink_records.iter().filter(is_new).copied().collect())
    }
}
