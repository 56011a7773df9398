//! Puts rows under watch as they settle, in the commit that moves the edge past them.

use std::collections::HashSet;

use tidepoll_base::error::Result;
use tidepoll_database::Value;
use tidepoll_store::{KeyRange, Scope, Txn};

use super::gaps::{self, Part};
use super::statements::is_nameable;
use super::watch::Watch;
use crate::connector::sql::source::known_rows::{hashes_of, row_hash};
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::scale::Scale;
use crate::connector::sql::source::stored::{Edge, SEEN};

/// A range that has lost more delivered rows than this is not watched, since they could come back unrecognised.
const MOST_GONE_ROWS: usize = 1_000_000;

/// All the rows between two edges.
pub struct Passed<'a> {
    pub page: &'a Page,
    pub from: &'a Edge,
    pub to: &'a Edge,
    /// A value for a query's `:watermark` that lies before `from`.
    pub bound: Option<&'a Value>,
}

impl Passed<'_> {
    /// Of rows that are not recent, only the gaps between IDs are watched, and what lies below the very first.
    fn parts(&self, watch: &Watch, is_recent: bool) -> Vec<Part> {
        let Self { page, from, to, .. } = *self;
        let gaps = || gaps::parts(page, from, to, is_recent, watch.ends_at(from));
        if let Some(parts) = gaps::has_whole_ids(&page.layout).then(gaps).flatten() {
            parts
        } else if is_recent {
            vec![Part { from: from.clone(), to: to.clone(), rows: 0..page.len() }]
        } else {
            let lowest = (*from == Edge::Start && page.len() > 0).then(|| page.watermark(0)).flatten();
            let lowest = lowest.filter(|lowest| is_nameable(&page.layout.order[0], lowest));
            lowest.map(|lowest| Part { from: Edge::Start, to: Edge::From(lowest), rows: 0..0 }).into_iter().collect()
        }
    }

    /// `gone` are the hashes of rows that were delivered in this range, and are not in the page.
    fn add(&self, watch: &mut Watch, parts: Vec<Part>, gone: Vec<u64>, txn: &mut Txn) {
        if parts.is_empty() {
            return;
        }
        let hashes = [hashes_of(self.page, parts.iter().flat_map(|part| part.rows.clone())), gone].concat();
        watch.add(parts.into_iter().map(|part| (part.from, part.to)).collect(), &hashes, self.bound, txn);
    }

    /// For rows that had settled before.
    pub fn watch(&self, watch: &mut Watch, txn: &mut Txn) {
        let parts = self.parts(watch, true);
        self.add(watch, parts, Vec::new(), txn);
    }
}

/// Follows one scan.
pub struct Recorder {
    watch: Watch,
    /// In a large backlog: the order of the highest watermark that is not recent.
    old_through: Option<Vec<u8>>,
}

impl Recorder {
    pub fn new(watch: Watch, old_through: Option<Vec<u8>>) -> Self {
        Self { watch, old_through }
    }

    /// `txn` is stored once all rows of the page have succeeded.
    pub async fn record(&mut self, state: &Scope, passed: Passed<'_>, txn: &mut Txn) -> Result<()> {
        let scale = passed.page.layout.scale().filter(|scale| *scale != Scale::Opaque);
        let end = scale.zip(passed.to.first()).map(|(scale, end)| scale.order(end));
        let is_recent = self.old_through.as_ref().zip(end.as_ref()).is_none_or(|(old, end)| end > old);
        let parts = passed.parts(&self.watch, is_recent);
        let gone = match scale.filter(|_| !parts.is_empty()) {
            Some(scale) => gone_rows(state, &passed, scale).await?,
            None => Some(Vec::new()),
        };
        if let Some(gone) = gone {
            passed.add(&mut self.watch, parts, gone, txn);
        }
        Ok(())
    }
}

/// The rows that were delivered before they settled and are no longer there, as when they have stopped meeting `where`.
/// One that comes back is no late row. `None` if they are too many.
async fn gone_rows(state: &Scope, passed: &Passed<'_>, scale: Scale) -> Result<Option<Vec<u64>>> {
    // A tie goes with the page that ends it.
    let place = |edge: &Edge| {
        let tie = KeyRange::prefix([SEEN, &edge.first().map(|first| scale.order(first)).unwrap_or_default()].concat());
        if matches!(edge, Edge::After(values) if values.len() == 1) { tie.end } else { tie.start }
    };
    let range = KeyRange::new(place(passed.from), place(passed.to));
    if range.is_empty() {
        return Ok(Some(Vec::new()));
    }
    let (mut entries, mut present, mut gone) = (state.pages(range), None, Vec::new());
    while let Some(entries) = entries.next().await? {
        let present: &HashSet<u64> =
            present.get_or_insert_with(|| hashes_of(passed.page, 0..passed.page.len()).into_iter().collect());
        gone.extend(entries.iter().map(|(key, _)| row_hash(key)).filter(|hash| !present.contains(hash)));
        if gone.len() > MOST_GONE_ROWS {
            return Ok(None);
        }
    }
    Ok(Some(gone))
}
