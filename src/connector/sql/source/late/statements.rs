//! The statements that read watched rows.

use std::sync::Arc;

use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tidepoll_database::values::parse_time;
use tidepoll_database::{Database, Rows, Value};

use crate::connector::sql::source::layout::{Hints, Layout, Term};
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::settings::{PLACEHOLDER, Relation};
use crate::connector::sql::source::stored::Edge;

/// A larger result waits in a temporary file.
const MOST_KEY_BYTES: usize = 8 << 20;
const MANY_KEYS: usize = 100_000;

/// The rows that are not past `edge`.
pub fn before(layout: &Layout, edge: &Edge) -> String {
    match edge {
        Edge::Start => "1 = 0".into(),
        Edge::From(watermark) => layout.compare("<", watermark),
        Edge::After(values) => layout.through(values),
    }
}

/// Whether a value can be written into a condition. MySQL refuses a zero date there.
pub fn is_nameable(term: &Term, value: &Value) -> bool {
    *value != Value::Null && (!term.kind.is_time() || parse_time(&value.to_string()).is_some())
}

pub fn any_of(conditions: impl Iterator<Item = String>) -> String {
    format!("(({}))", conditions.collect::<Vec<_>>().join(") OR ("))
}

/// The same rows, with only their watermark and key.
pub fn keys_only(layout: &Layout) -> Arc<Layout> {
    let mut narrow = layout.clone();
    narrow.list = layout.order_list();
    narrow.kinds = layout.order.iter().map(|term| layout.kinds[term.slot].clone()).collect();
    let terms = narrow.watermark.iter_mut().map(|(term, _)| term).chain(&mut narrow.key).chain(&mut narrow.order);
    for term in terms {
        term.slot = layout.order.iter().position(|ordered| ordered.sort == term.sort).unwrap_or(0);
    }
    Arc::new(narrow)
}

/// A query's `:watermark` leaves settled rows out. In the layout that this gives, it stands for `bound`.
pub async fn reaching(database: &mut Database, layout: &Arc<Layout>, bound: Option<&Value>) -> Result<Arc<Layout>> {
    if !matches!(&layout.settings.relation, Relation::Query(query) if query.uses(PLACEHOLDER, layout.dialect)) {
        return Ok(Arc::clone(layout));
    }
    let bound = bound.map(Value::to_string);
    let hints = Hints { scale: layout.scale(), bound: bound.as_deref() };
    Layout::new(database, &layout.settings, Arc::clone(&layout.catalog), hints).await.map(Arc::new)
}

/// Gives `take` the rows that meet `condition`, in no order. `keys` is what `keys_only` gave.
pub async fn read_keys(
    database: &mut Database,
    keys: &Arc<Layout>,
    condition: &str,
    expected_rows: usize,
    mut take: impl FnMut(&Page, &Rows),
) -> Result<()> {
    let sql = format!("SELECT {} {}", keys.list, keys.rows_where(&[condition]));
    if expected_rows < MANY_KEYS {
        let rows = database.bulk(&sql, MOST_KEY_BYTES).await?;
        if !rows.is_over_budget() {
            take(&Page::unchecked(Arc::clone(keys), &rows)?, &rows);
            return Ok(());
        }
    }
    let spool = Arc::new(database.spool(&sql).await?);
    for number in 0..spool.len() {
        let spool = Arc::clone(&spool);
        let rows = blocking::run(move || spool.page(number)).await?;
        take(&Page::unchecked(Arc::clone(keys), &rows)?, &rows);
    }
    Ok(())
}
