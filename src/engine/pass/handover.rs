//! Ties two passes together, so that what a stage makes of a file commits with the watermark that passes that file.
//!
//! The *fed* pass delivers the stage's results, one *set* for each file or poll. It commits none of their progress, and so
//! marks each result that a sink has. Once every sink has a whole set, it hands that progress over. The feeding pass commits
//! it as a *rider* on the progress of the set's own records, which also removes the marks.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_store::Txn;
use tokio::sync::mpsc;

use super::item::{Body, Item};
use super::trail::OpenLine;

pub struct Rider {
    /// In the job's scope.
    pub txn: Txn,
    /// Both passes add to these, so they are saved when the rider is committed.
    pub lines: Vec<Arc<OpenLine>>,
}

/// The fed pass's end. Replays and stored records come before the first set, and their progress is its own.
pub struct Handover {
    /// Dropped once no further set can succeed in this pass.
    progress: Option<mpsc::UnboundedSender<Txn>>,
    first_place: Option<u64>,
    /// Where the set that is being read began.
    open: Option<u64>,
    /// Of the sets that have been read and not handed over.
    ends: VecDeque<u64>,
}

impl Handover {
    pub fn new(progress: mpsc::UnboundedSender<Txn>) -> Self {
        Self { progress: Some(progress), first_place: None, open: None, ends: VecDeque::new() }
    }

    /// Where the first set begins.
    pub fn first_place(&self) -> u64 {
        self.first_place.unwrap_or(u64::MAX)
    }

    /// Sees each item in order. Gives the places of the set that it is part of, which end at `u64::MAX` until that is known.
    pub fn note(&mut self, item: &Item) -> Option<Range<u64>> {
        item.trail.line.as_ref()?;
        let start = *self.open.get_or_insert(item.start);
        self.first_place.get_or_insert(start);
        if !matches!(item.body, Body::Boundary) {
            return Some(start..u64::MAX);
        }
        self.open = None;
        self.ends.push_back(item.end);
        Some(start..item.end)
    }

    /// Hands over each set that ends by `durable`. Nothing from `gap` on can succeed. `take` gives the progress up to a place.
    pub fn give(&mut self, durable: u64, gap: Option<u64>, mut take: impl FnMut(u64) -> Txn) {
        let Some(progress) = &self.progress else { return };
        while let Some(end) = self.ends.pop_front_if(|end| *end <= durable) {
            // If the feeding pass has ended, it reads the set again, and the marks stand.
            let _ = progress.send(take(end));
        }
        if gap.is_some_and(|gap| self.ends.front().is_none_or(|end| *end > gap)) {
            self.progress = None;
        }
    }
}
