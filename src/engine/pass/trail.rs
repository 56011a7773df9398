//! What an item carries for the job's history: its line, and the sinks that it has reached.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use chrono::Utc;
use parking_lot::Mutex;
use tidepoll_base::error::Result;
use tidepoll_store::Scope;
use xxhash_rust::xxh3::xxh3_64;

use crate::connector::source::Read;
use crate::state::backfill;
use crate::state::history::{self, Line};
use crate::state::results::Destination;
use crate::state::source::MAIN_SOURCE;

/// A live source may be polled many times a second, so it gets one line for each of these.
const LIVE_LINE_NS: u64 = 60_000_000_000;

#[derive(Default)]
pub struct Trail {
    /// `None` for an item that history does not speak of.
    pub line: Option<Arc<OpenLine>>,
    pub reached: Mutex<Vec<Arc<Reached>>>,
    pub gathered: Mutex<Vec<Gathered>>,
}

pub struct OpenLine {
    pub id: u64,
    pub origin: Arc<str>,
    /// Whether later passes go on with it.
    pub is_shared: bool,
    pub so_far: Mutex<Line>,
    /// Whether it stands for a file of zero bytes. Known once that file has ended.
    pub is_empty_file: AtomicBool,
}

impl OpenLine {
    /// Notes what `redeliver` would have to be asked for. `read` is of this line, and comes from `source`.
    pub fn note_place(&self, source: &str, read: &Read) {
        let mut line = self.so_far.lock();
        if line.source.is_some() {
            return;
        }
        line.source = Some(if source == backfill::SOURCE { MAIN_SOURCE } else { source }.to_owned());
        let item = match read {
            Read::Records(chunk) if chunk.batch.len() > 0 => chunk.positions.item(&chunk.batch, 0),
            Read::Bad(bad) => Some(bad.item.clone()),
            _ => None,
        };
        let holds_origin =
            |item: &String| self.origin.strip_prefix(item.as_str()).is_some_and(|it| it.starts_with('/'));
        line.archive = item.filter(holds_origin);
    }
}

/// A sink that has been given some of an item's records.
pub struct Reached {
    pub label: String,
    pub target: String,
    /// Which of the chunk's records, in order. Empty unless the job traces.
    pub inputs: Mutex<Vec<usize>>,
    /// Those that it has been given as deletes, in order.
    pub deletes: Vec<usize>,
    /// If it is a stored stage: by record, the stage's name and where the record has gone in it.
    pub stored: Mutex<BTreeMap<usize, Vec<(String, Destination)>>>,
}

/// A stage that has taken some of an item's records in the pass. History names the sinks behind it in its place.
pub struct Gathered {
    pub label: String,
    /// The chunk's records, in order, each with the id of the result that it went into. Empty unless the job traces.
    pub results: Vec<(usize, u64)>,
}

/// Of a pipeline behind a stored stage, whose results have lines of their own.
#[derive(Clone, Copy)]
pub struct StageLines {
    /// Whether the job's source is.
    pub is_live: bool,
}

/// Gives the reader's items their lines.
#[derive(Default)]
pub struct Lines {
    open: Option<Arc<OpenLine>>,
    last_id: u64,
    has_shared: bool,
}

impl Lines {
    /// `stage` is the one whose results are read, unless the job's source is.
    pub async fn of(
        &mut self,
        origin: &str,
        stage: Option<&str>,
        is_live: bool,
        scope: &Scope,
    ) -> Result<Arc<OpenLine>> {
        if let Some(open) = self.open.as_ref().filter(|open| *open.origin == *origin) {
            return Ok(Arc::clone(open));
        }
        self.last_id = history::id_at(Utc::now()).max(self.last_id + 1);
        let mut so_far = Line { origin: origin.to_owned(), stage: stage.map(str::to_owned), ..Line::default() };
        let mut id = self.last_id;
        let mut is_shared = false;
        if is_live && !std::mem::replace(&mut self.has_shared, true) {
            // A stage's line comes just after the source's.
            let minute = id - id % LIVE_LINE_NS + stage.map_or(0, |stage| 1 + xxh3_64(stage.as_bytes()) % 100_000);
            let stored: Line = scope.load(&history::line_key(minute)).await?.unwrap_or_else(|| so_far.clone());
            if stored.origin == origin && stored.stage == so_far.stage {
                (id, so_far, is_shared) = (minute, stored, true);
            }
        }
        Ok(Arc::clone(self.open.insert(Arc::new(OpenLine {
            id,
            origin: origin.into(),
            is_shared,
            so_far: so_far.into(),
            is_empty_file: false.into(),
        }))))
    }

    /// What is read next is another file, even under the same name.
    pub fn end(&mut self) {
        self.open = None;
    }
}
