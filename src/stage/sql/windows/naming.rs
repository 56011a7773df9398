//! Names the results of windows for `trace`: from a record that goes in, and from the row that comes out. Both must agree.
//!
//! None of it runs in a job that does not trace.

use chrono::Utc;
use tidepoll_query::sql::eval::expr::all_hold;
use tidepoll_query::sql::eval::row::{Row, Rows};
use tidepoll_query::sql::eval::value::Value;
use tidepoll_query::sql::plan::{FIRST_KEY_SLOT, Operator, Plan, Window};
use tidepoll_record::Batch;
use tidepoll_value::time::{Form, Time};

use super::evaluator::write_keys;
use super::stored::due_time;
use crate::stage::keyed::key_of;
use crate::state::results::{Destination, Place, ResultId};

/// For the records at `indexes`, which intake has taken. `None` for one that `WHERE` drops.
pub fn destinations(plan: &Plan, generation: u64, batch: &Batch, indexes: &[usize]) -> Vec<Option<Destination>> {
    let mut rows = Rows::new(&plan.fields, batch, Time::new(Utc::now().timestamp_micros(), Form::Utc));
    indexes.iter().map(|&index| destination(plan, generation, &rows.row(index).ok()?)).collect()
}

fn destination(plan: &Plan, generation: u64, row: &Row<'_>) -> Option<Destination> {
    if !all_hold(&plan.filter, row).ok()? {
        return None;
    }
    let (values, window) = match plan.operator.as_ref()? {
        Operator::Grouping(grouping) => (&grouping.keys, Some(grouping.window)),
        Operator::Sliding(sliding) => (&sliding.kept, None),
    };
    let (time, mut spelled) = (row.time().ok()??, Vec::new());
    write_keys(values, row, &mut spelled).ok()?;
    let (key, micros) = (key_of(&spelled), time.micros);
    let place = match window {
        Some(Window::Tumbling(size)) => {
            let start = time.floor(size).ok()?;
            let end = start.plus(size).ok()?.micros;
            Place::Windows { start: start.micros, first_end: end, last_end: end }
        }
        Some(Window::Hopping { slide_micros, size_micros }) => {
            let last_end = micros - micros.rem_euclid(slide_micros) + size_micros;
            let first_end = last_end - (last_end - micros - 1) / slide_micros * slide_micros;
            Place::Windows { start: first_end - size_micros, first_end, last_end }
        }
        Some(Window::Session { .. }) => Place::Session { key, micros },
        Some(Window::Whole) => return None,
        None => Place::Sliding { micros },
    };
    let key = ResultId { key: key as u64, start: micros, end: micros }.in_generation(generation).key;
    let (may_be_filtered, has_zone) = (!plan.having.is_empty(), time.form == Form::Utc);
    Some(Destination { key, place, generation, may_be_filtered, has_zone })
}

/// Of the row that is made from `slots`, but for its generation. A sliding row needs `entry`, the key that it is due under.
#[cold]
pub fn result(plan: &Plan, slots: &[Value<'_>], entry: &[u8]) -> ResultId {
    let (values, start, end) = match (&plan.operator, slots) {
        (Some(Operator::Grouping(grouping)), [Value::Time(start), Value::Time(end), ..]) => {
            (&slots[FIRST_KEY_SLOT..][..grouping.keys.len()], start.micros, end.micros)
        }
        (Some(Operator::Sliding(sliding)), _) => {
            let micros = due_time(entry).map_or(0, |due| due - 1);
            (&slots[sliding.calls.len()..], micros, micros)
        }
        _ => (slots, 0, 0),
    };
    let mut spelled = Vec::new();
    values.iter().for_each(|value| value.write_key(&mut spelled));
    ResultId { key: key_of(&spelled) as u64, start, end }
}
