//! A compiled query: a filter, at most one window, and the columns that come out.

use tidepoll_base::error::Result;
use tidepoll_record::json;
use tidepoll_value::time::Interval;

use super::eval::aggregate::Aggregate;
use super::eval::expr::{Expr, all_hold};
use super::eval::row::{Fields, Row};
use super::eval::value::{Owned, Value};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub fields: Fields,
    /// Conditions on a record.
    pub filter: Vec<Expr>,
    pub operator: Option<Operator>,
    /// Conditions on the operator's slots. With an operator, columns and order read only those too.
    pub having: Vec<Expr>,
    pub columns: Vec<Column>,
    pub order: Vec<SortKey>,
    pub offset: usize,
    pub limit: Option<usize>,
    /// Whether each row of its windows is to come out with what tells it from the others, so that it can be traced.
    pub names_results: bool,
}

#[derive(Clone, Debug)]
pub enum Operator {
    Grouping(Grouping),
    Sliding(Sliding),
}

/// Its slots are the window's start and end, the keys, and the aggregates.
#[derive(Clone, Debug)]
pub struct Grouping {
    pub window: Window,
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
}

pub const WINDOW_START: Expr = Expr::Slot(0);
pub const WINDOW_END: Expr = Expr::Slot(1);
pub const FIRST_KEY_SLOT: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// All of a finite input.
    Whole,
    Tumbling(Interval),
    Hopping {
        slide_micros: i64,
        size_micros: i64,
    },
    Session {
        gap_micros: i64,
    },
}

/// Its slots are the results of the calls, and then the values that each row keeps while it waits.
#[derive(Clone, Debug)]
pub struct Sliding {
    pub calls: Vec<Over>,
    pub kept: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Over {
    pub aggregate: Aggregate,
    pub partition: Vec<Expr>,
    pub frame: Frame,
}

/// How far back from the current row a sliding window reaches. `None` is without end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// In microseconds. It holds the current row's ties.
    Range(Option<i64>),
    Rows(Option<usize>),
}

#[derive(Clone, Debug)]
pub struct Column {
    /// `None` for a `*`, whose value is an object that stands for its fields.
    pub name: Option<String>,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub value: Expr,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

/// A row that comes out.
#[derive(Debug)]
pub struct Output {
    pub json: String,
    /// The values of `Plan::order`.
    pub sort: Vec<Owned>,
}

impl Plan {
    /// `None` if a condition of `having` drops the row.
    pub fn output(&self, row: &Row<'_>) -> Result<Option<Output>> {
        if !all_hold(&self.having, row)? {
            return Ok(None);
        }
        let mut json = Vec::with_capacity(128);
        self.write_json(row, &mut json)?;
        let sort = self.order.iter().map(|key| Ok(key.value.eval(row)?.into_owned())).collect::<Result<_>>()?;
        Ok(Some(Output { json: String::from_utf8(json).expect("JSON is written from UTF-8 text"), sort }))
    }

    /// A named column takes the place of a field of `*` that has its name.
    pub fn write_json(&self, row: &Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let write_name = |name: &str, out: &mut Vec<u8>| {
            out.push(if out.len() == start { b'{' } else { b',' });
            json::write_string(name, out);
            out.push(b':');
        };
        for column in &self.columns {
            if let (Some(name), Expr::Slot(slot)) = (&column.name, &column.value) {
                write_name(name, out);
                match row.spelled_slots.get(*slot) {
                    Some(json) => out.extend_from_slice(json),
                    None => row.slots[*slot].write_json(out),
                }
                continue;
            }
            match (&column.name, column.value.eval(row)?) {
                (Some(name), value) => {
                    write_name(name, out);
                    value.write_json(out);
                }
                (None, Value::Json(record)) => {
                    for (name, cell) in json::each_member(&record).into_iter().flatten() {
                        if self.columns.iter().all(|column| column.name.as_deref() != Some(&*name)) {
                            write_name(&name, out);
                            json::write_cell(&cell, out);
                        }
                    }
                }
                (None, _) => {}
            }
        }
        out.extend((out.len() == start).then_some(b'{'));
        out.push(b'}');
        Ok(())
    }
}
