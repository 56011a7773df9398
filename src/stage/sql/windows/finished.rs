//! Stores the groups that have closed since the last commit.
//!
//! A window that has no entry in the state has been in memory all its life, so its groups are whole. Their rows are
//! computed at once and stored many to an entry, which is several times faster than an entry for each.

use tidepoll_base::error::Result;
use tidepoll_query::sql::eval::expr::all_hold;
use tidepoll_query::sql::eval::row::Row;
use tidepoll_query::sql::eval::value::Owned;
use tidepoll_query::sql::plan::{Grouping, Plan, Window};
use tidepoll_record::Batch;
use tidepoll_store::codec::pack;
use tidepoll_store::{KeyRange, Scope, Txn};

use super::stored::{FINISHED, Group, WINDOWS, due_time, entry_key, group_order};
use crate::stage::keyed::timed;

/// A group after its key, which is made by `Value::write_key`.
pub type KeyedGroup<'a> = (&'a [u8], &'a Group);

pub async fn store(
    (plan, grouping): (&Plan, &Grouping),
    mut groups: Vec<KeyedGroup<'_>>,
    run: u64,
    state: &Scope,
    txn: &mut Txn,
) -> Result<()> {
    groups.sort_unstable_by(|one, other| one.1.end.cmp(&other.1.end).then_with(|| group_order(one.0, other.0)));
    let may_finish = plan.order.is_empty() && grouping.window != Window::Whole;
    // The due time of the first stored entry that is not before the group at hand.
    let mut next_stored = i64::MIN;
    let (mut rows, mut slots) = (Lines::default(), Vec::new());
    for (key, group) in groups {
        if next_stored < group.end {
            rows.store(txn);
            let later = KeyRange::new(timed(WINDOWS, group.end), KeyRange::prefix(WINDOWS).end);
            next_stored = state.scan(&later, 1).await?.first().map_or(Ok(i64::MAX), |(key, _)| due_time(key))?;
        }
        // One that fails is stored as a group, and fails again when it is closed.
        if !(may_finish && group.end < next_stored && rows.add((plan, grouping), (key, group), &mut slots).is_ok()) {
            rows.store(txn);
            txn.put(entry_key(group.end, key, run), pack(group));
        } else if rows.json.len() >= Batch::TARGET_BYTES / 2 {
            rows.store(txn);
        }
    }
    rows.store(txn);
    Ok(())
}

/// The rows of groups between which no other entry lies.
#[derive(Default)]
struct Lines {
    /// Where the first of them would be stored.
    key: Option<Vec<u8>>,
    json: Vec<u8>,
}

impl Lines {
    /// Adds nothing if it fails.
    fn add(&mut self, query: (&Plan, &Grouping), (key, group): KeyedGroup<'_>, slots: &mut Vec<Owned>) -> Result<()> {
        let ((plan, grouping), start) = (query, self.json.len());
        group.fill(grouping, slots)?;
        let row = Row::of_slots(slots);
        if all_hold(&plan.having, &row)? {
            plan.write_json(&row, &mut self.json).inspect_err(|_| self.json.truncate(start))?;
            self.json.push(b'\n');
            self.key.get_or_insert_with(|| entry_key(group.end, key, FINISHED));
        }
        Ok(())
    }

    fn store(&mut self, txn: &mut Txn) {
        if let Some(key) = self.key.take() {
            txn.put(key, std::mem::take(&mut self.json));
        }
    }
}
