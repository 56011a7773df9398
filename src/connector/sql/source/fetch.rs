//! Reads one page of rows. A page never ends between two rows that the order cannot tell apart.

use tidepoll_base::error::{Error, Result};
use tidepoll_database::{Database, Rows, Value};

use super::layout::Layout;
use super::stored::Edge;

/// A page whose rows are much wider than those before it is cut off here.
const MOST_PAGE_BYTES: usize = 6 << 20;
/// For rows that nothing tells apart, which must come in one page.
const MOST_TIE_BYTES: usize = 24 << 20;
pub const FIRST_PAGE_ROWS: usize = 500;

pub const INEXACT: &str = "has a key or watermark whose text does not equal its value";

#[derive(Clone, PartialEq)]
pub struct Stretch {
    pub from: Edge,
    /// The condition that ends it.
    pub until: String,
    /// No other row can appear in it, so the edge can follow the scan.
    pub settles: bool,
}

pub struct Fetched {
    pub rows: Rows,
    pub settles: bool,
    /// Where the stretch goes on. `None` at its end.
    pub next: Option<Edge>,
}

/// `tuned` is how many rows should make a page, going by the pages so far.
pub async fn fetch(database: &mut Database, layout: &Layout, stretch: &Stretch, tuned: &mut usize) -> Result<Fetched> {
    let (past, order_by) = (layout.past(&stretch.from), layout.order_by());
    loop {
        let count = layout.settings.page_size.map_or(*tuned, |size| size.min(*tuned));
        let rest = layout.rows_where(&[&past, &stretch.until, &layout.page_horizon(&stretch.from, count)]);
        if layout.is_unique {
            let sql = format!("SELECT {} {rest} {order_by} {}", layout.list, layout.dialect.limit(0, count));
            let rows = database.bulk(&sql, MOST_PAGE_BYTES).await?;
            let mut next = None;
            if rows.len() == count || rows.is_over_budget() {
                next = Some(after_last(layout, stretch, &rows)?);
                *tuned = retuned(layout, &rows);
            }
            return Ok(Fetched { rows, settles: stretch.settles, next });
        }

        // Only the server knows which rows tie with the last, so it is asked where the page ends.
        let mut last: Option<Vec<Value>> = None;
        if !layout.order.is_empty() {
            let sql =
                format!("SELECT {} {rest} {order_by} {}", layout.order_list(), layout.dialect.limit(count - 1, 1));
            let rows = database.rows(&sql).await?;
            let values = layout.order.iter().enumerate().map(|(slot, term)| layout.value(&rows, 0, slot, term));
            last = (!rows.is_empty()).then(|| values.collect()).transpose()?;
        }
        let next = last.clone().map(|last| moved_on(layout, stretch, last)).transpose()?;
        let through = last.map(|last| layout.through(&last)).unwrap_or_default();
        let sql =
            format!("SELECT {} {} {order_by}", layout.list, layout.rows_where(&[&past, &stretch.until, &through]));
        let is_least = count == 1 || layout.order.is_empty();
        let budget = if is_least { MOST_TIE_BYTES + layout.settings.max_record_bytes } else { MOST_PAGE_BYTES };
        let rows = database.bulk(&sql, budget).await?;
        if !rows.is_over_budget() {
            *tuned = if rows.is_empty() { *tuned } else { retuned(layout, &rows) };
            return Ok(Fetched { rows, settles: stretch.settles, next });
        } else if is_least {
            return Err(no_key(layout, "has too many rows that cannot be told apart to read them at once"));
        }
        *tuned = (count.min(rows.len()) / 4).max(1);
    }
}

/// How many rows like these make a page. `rows` is not empty.
pub fn retuned(layout: &Layout, rows: &Rows) -> usize {
    (layout.page_bytes / (rows.size_bytes() / rows.len()).max(64)).max(1)
}

/// `rows` is not empty.
pub fn after_last(layout: &Layout, stretch: &Stretch, rows: &Rows) -> Result<Edge> {
    let last = layout.order.iter().map(|term| layout.value(rows, rows.len() - 1, term.slot, term));
    moved_on(layout, stretch, last.collect::<Result<_>>()?)
}

fn moved_on(layout: &Layout, stretch: &Stretch, last: Vec<Value>) -> Result<Edge> {
    if last.contains(&Value::Null) {
        return Err(no_key(layout, "has a row whose key is NULL"));
    }
    let next = Edge::After(last);
    if next == stretch.from {
        return Err(no_key(layout, INEXACT));
    }
    Ok(next)
}

pub fn no_key(layout: &Layout, trouble: &str) -> Error {
    Error::needs_person(format!("{} {trouble}", layout.origin))
        .with_help("set `key` to the column or columns that tell its rows apart and are never NULL")
}
