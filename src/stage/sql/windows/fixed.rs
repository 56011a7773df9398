//! Intake's side of tumbling and hopping windows: it finishes those that close in memory, and stores the others.
//!
//! A window may be finished only if no stored entry counts in it. So windows are dealt with in order: those up to the
//! last that a stored entry reaches go to the state, for closing to merge, and the later ones become rows at once.

use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::aggregate::Statistic;
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::{Grouping, Window};
use tidepoll_store::KeyRange;
use tidepoll_store::codec::pack;

use super::finished::{self, ClosedWindow};
use super::groups::{Ends, GroupTable, GroupTables};
use super::panes::{self, Rank};
use super::round::{Limits, Round};
use super::stored::{Hop, WINDOWS, closed_at, due_time, entry_key};
use crate::stage::keyed::timed;

/// In memory a hopping window is merged from each of its panes. Beyond this many, closing is quicker. See `panes`.
const MAX_PANES: i64 = 64;
/// The same for a query with `COUNT(DISTINCT)`, whose merges cost more.
const MAX_PANES_OF_SETS: i64 = 6;
/// About how many groups are made into rows at once.
const ROUND_GROUPS: usize = 32_768;
/// About how much their keys and long values may take. Those of a pane count again in each of its windows.
const ROUND_VALUE_BYTES: usize = 8 << 20;

pub struct FixedWindows {
    pub tables: GroupTables,
    /// What the last round left of those.
    left_bytes: usize,
    /// From one window's end to the next one's, at the least.
    step: i64,
    /// From the end of a pane's first window to that of its last, at the most.
    reach: i64,
    /// What the tables hold for windows that end up to here has been finished or stored.
    done: i64,
    /// Stored entries may count in the windows that end up to here.
    stored_until: i64,
}

impl FixedWindows {
    pub fn new(hop: Option<Hop>) -> Self {
        let (step, reach) =
            hop.map_or((1, 0), |hop| (hop.slide_micros, (hop.size_micros - 1) / hop.slide_micros * hop.slide_micros));
        Self { tables: GroupTables::default(), left_bytes: 0, step, reach, done: i64::MIN, stored_until: i64::MIN }
    }

    #[inline]
    pub fn wants_round(&self, limits: Limits) -> bool {
        let size_bytes = self.tables.size_bytes();
        size_bytes >= self.left_bytes + limits.round_bytes || size_bytes >= limits.open_bytes
    }

    /// Takes the windows that the frontier has reached out of memory, as far as that saves work.
    pub async fn advance(&mut self, grouping: &Grouping, round: &mut Round<'_>) -> Result<()> {
        let frontier = round.head.frontier.unwrap_or(i64::MIN);
        let has_sets = grouping.aggregates.iter().any(|aggregate| aggregate.statistic == Statistic::CountDistinct);
        let may_finish = round.plan.order.is_empty()
            && grouping.window != Window::Whole
            && self.reach / self.step < if has_sets { MAX_PANES_OF_SETS } else { MAX_PANES };
        if may_finish && self.find_stored(frontier, round).await? {
            let (next, until) = (self.done + self.step, self.stored_until);
            self.tables.retain(|ends, table| {
                if ends.first.max(next) <= until {
                    store(table, ends, Ends { first: ends.first.max(next), last: ends.last.min(until) }, round);
                }
                ends.last > until
            });
            self.done = self.done.max(until);
            while round.txn.size_bytes() < 2 * round.limits.staged_bytes && self.finish_some(grouping, round) {}
        }
        self.left_bytes = self.tables.size_bytes();
        Ok(())
    }

    /// Raises `stored_until`, and says whether a window after that may have closed in memory.
    async fn find_stored(&mut self, frontier: i64, round: &Round<'_>) -> Result<bool> {
        let first_closed = self.tables.all().keys().next().filter(|ends| ends.first <= frontier);
        let Some(&Ends { first: first_end, .. }) = first_closed else { return Ok(false) };
        for (ends, table) in self.tables.all().range(..=Ends { first: frontier, last: i64::MAX }) {
            if table.run.is_some() {
                self.stored_until = self.stored_until.max(ends.last);
            }
        }
        loop {
            // An entry that is due earlier reaches no further than is known.
            let first_due = first_end.max(self.stored_until + 1) - self.reach;
            let later = KeyRange::new(timed(WINDOWS, first_due), closed_at(frontier).end);
            let found = if later.is_empty() { None } else { round.state.scan(&later, 1).await?.pop() };
            let Some((key, _)) = found else { return Ok(self.stored_until < frontier) };
            self.stored_until = due_time(&key)? + self.reach;
        }
    }

    /// Says whether any window was closed.
    fn finish_some(&mut self, grouping: &Grouping, round: &mut Round<'_>) -> bool {
        // Of the tables that count in the window at `end` or in a later one.
        let reaching = |end: i64| {
            let tables = self.tables.all().range(Ends { first: end.saturating_sub(self.reach), last: i64::MIN }..);
            tables.filter(move |(ends, _)| ends.last >= end)
        };
        let (mut windows, mut groups, mut value_bytes, mut done) = (Vec::new(), 0, 0, self.done);
        while groups < ROUND_GROUPS
            && value_bytes < ROUND_VALUE_BYTES
            && let Some((ends, first)) = reaching(done + self.step).next()
            && let end = ends.first.max(done + self.step)
            && Some(end) <= round.head.frontier
        {
            let later = reaching(end).take_while(|(ends, _)| ends.first <= end).skip(1).map(|(_, table)| table);
            let start = round.head.hop.map_or(first.start, |hop| end - hop.size_micros);
            let window = ClosedWindow { start, end, first, later: later.collect() };
            (groups, done) = (groups + window.least_groups(), end);
            value_bytes += first.value_bytes() + window.later.iter().map(|table| table.value_bytes()).sum::<usize>();
            windows.push(window);
        }
        if windows.is_empty() {
            return false;
        }
        finished::store(finished::of_windows(round.plan, grouping, &windows), round.txn);
        self.done = done;
        self.tables.retain(|ends, _| ends.last > done);
        true
    }

    /// Adds all that has changed to the round's transaction. Open tables stay in memory if they leave room for more.
    pub async fn store(&mut self, grouping: &Grouping, round: &mut Round<'_>) -> Result<()> {
        self.advance(grouping, round).await?;
        let (next, is_crowded) = (self.done + self.step, self.tables.size_bytes() >= round.limits.open_bytes);
        self.tables.retain(|ends, table| {
            let run = store(table, ends, Ends { first: ends.first.max(next), ..ends }, round);
            table.set_stored(run);
            Some(ends.first) > round.head.frontier
        });
        if is_crowded && self.tables.size_bytes() >= round.limits.open_bytes / 2 {
            self.tables = GroupTables::default();
        }
        self.left_bytes = self.tables.size_bytes();
        Ok(())
    }
}

/// Stores the changed groups of the table at `ends`, each as a `Group` that counts in the windows `wanted`. Gives their run.
fn store(table: &GroupTable, ends: Ends, wanted: Ends, round: &mut Round<'_>) -> u64 {
    let run = table.run.unwrap_or_else(|| {
        round.head.run += 1;
        round.head.run
    });
    let start = table.start - (ends.last - wanted.last);
    for index in table.changed() {
        let (group, keys) = (table.group(index), table.keys(index).collect::<Vec<Value<'_>>>());
        let stored = (start, wanted.first, group.has_zone, keys, group.tallies);
        match round.head.hop {
            None => round.txn.put(entry_key(wanted.first, group.spelled_key, run), pack(&stored)),
            Some(hop) => {
                let ranked = if wanted == ends { 0 } else { 1 + group.tallies.len() };
                let ranks: Vec<Rank> = vec![(ends.first, table.start); ranked];
                let run = panes::run_of(hop, wanted.first, wanted.last, run);
                round.txn.put(entry_key(wanted.first, group.spelled_key, run), pack(&(stored, ranks)));
            }
        }
    }
    run
}
