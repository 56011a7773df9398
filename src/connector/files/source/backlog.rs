//! Puts a poll's new files in order, in bounded memory: what does not fit is sorted in runs on disk.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::{pack, unpack};
use tidepoll_volume::Meta;

use super::position::FilePosition;
use crate::connector::files::settings::Watermark;

const RUN_FILES: usize = 64 * 1024;
const BLOCK_FILES: usize = 128;

/// Sorts in the order of delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    /// The time that the watermark goes by, if any.
    pub order_ns: i64,
    pub path: Vec<u8>,
    pub meta: Meta,
}

impl Candidate {
    pub fn new(file: &[u8], meta: Meta, mode: Watermark) -> Self {
        let order_ns = match FilePosition::of(file, &meta, mode) {
            Some(FilePosition::Time(ns)) => ns,
            _ => 0,
        };
        Self { order_ns, path: file.to_vec(), meta }
    }
}

impl Ord for Candidate {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.order_ns, &self.path).cmp(&(other.order_ns, &other.path))
    }
}

impl PartialOrd for Candidate {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// All pushes come before the first pop.
#[derive(Default)]
pub struct Backlog {
    /// Each file with the run that it came from, if it did.
    heap: BinaryHeap<Reverse<(Candidate, Option<usize>)>>,
    spill: Option<File>,
    spilled_bytes: u64,
    /// The blocks of each run that are still on disk, last first.
    runs: Vec<Vec<Range<u64>>>,
    merging: bool,
}

impl Backlog {
    pub fn push(&mut self, candidate: Candidate) -> Result<()> {
        self.heap.push(Reverse((candidate, None)));
        if self.heap.len() >= RUN_FILES { self.spill_run().map_err(spill_failed) } else { Ok(()) }
    }

    pub fn pop(&mut self) -> Result<Option<Candidate>> {
        if !std::mem::replace(&mut self.merging, true) {
            (0..self.runs.len()).try_for_each(|run| self.load_block(run))?;
        }
        let Some(Reverse((candidate, ends_block))) = self.heap.pop() else { return Ok(None) };
        ends_block.map_or(Ok(()), |run| self.load_block(run))?;
        Ok(Some(candidate))
    }

    fn spill_run(&mut self) -> io::Result<()> {
        let file = match &mut self.spill {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let mut sorted: Vec<Candidate> = self.heap.drain().map(|Reverse((candidate, _))| candidate).collect();
        sorted.sort_unstable();
        let mut blocks = Vec::new();
        for block in sorted.rchunks(BLOCK_FILES).map(pack) {
            file.write_all(&block)?;
            blocks.push(self.spilled_bytes..self.spilled_bytes + block.len() as u64);
            self.spilled_bytes += block.len() as u64;
        }
        self.runs.push(blocks);
        Ok(())
    }

    /// Only a block's last file names its run, so that the next block is loaded just when it may matter.
    fn load_block(&mut self, run: usize) -> Result<()> {
        let (Some(block), Some(file)) = (self.runs[run].pop(), &self.spill) else { return Ok(()) };
        let mut bytes = vec![0; (block.end - block.start) as usize];
        file.read_exact_at(&mut bytes, block.start).map_err(spill_failed)?;
        let mut files: Vec<Candidate> = unpack(&bytes)?;
        self.heap.extend(files.pop().map(|last| Reverse((last, Some(run)))));
        self.heap.extend(files.into_iter().map(|file| Reverse((file, None))));
        Ok(())
    }
}

fn spill_failed(error: io::Error) -> Error {
    Error::from(error)
        .at(format!("cannot sort a large listing in {}", std::env::temp_dir().display()))
        .with_help("make room there, or point TMPDIR at another folder")
}

#[cfg(test)]
#[path = "tests/backlog.rs"]
mod tests;
