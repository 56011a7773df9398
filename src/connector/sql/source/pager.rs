//! Reads stretches of rows page by page, a page ahead of whoever takes them.
//!
//! Each page is a query of its own, so nothing stays open on the server while a sink is slow. A page
//! never ends between two rows that the order cannot tell apart.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::layout::Layout;
use super::stored::Edge;
use crate::blocking;
use crate::database::{Database, Rows, Value};
use crate::error::{Error, Result};

const PAGE_BYTES: usize = 1792 * 1024;
/// A page whose rows are much wider than those before it is cut off here.
const MOST_PAGE_BYTES: usize = 6 << 20;
/// For rows that nothing tells apart, which must come in one page.
const MOST_TIE_BYTES: usize = 24 << 20;
pub const FIRST_PAGE_ROWS: usize = 500;
/// How many pages of a large tie one query takes: at first, and at most.
const TIE_PAGES: (usize, usize) = (8, 128);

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

pub struct Pager {
    pages: mpsc::Receiver<Fetched>,
    task: Option<AbortOnDropHandle<Result<()>>>,
}

impl Pager {
    pub fn start(database: Arc<Mutex<Database>>, layout: Arc<Layout>, stretches: Vec<Stretch>) -> Self {
        let (sender, pages) = mpsc::channel(1);
        let work = async move {
            let mut database = database.lock().await;
            let mut count = FIRST_PAGE_ROWS;
            for mut stretch in stretches {
                loop {
                    let page = fetch(&mut database, &layout, &stretch, &mut count).await?;
                    let (next, tie) = (page.next.clone(), unordered_tie(&layout, &page)?);
                    send(&sender, page).await?;
                    let Some(next) = next else { break };
                    stretch.from = next;
                    if let Some(watermark) = tie {
                        read_tie(&mut database, &layout, &mut stretch, watermark, count, &sender).await?;
                    }
                }
            }
            Ok(())
        };
        Self { pages, task: Some(AbortOnDropHandle::new(tokio::spawn(work.in_current_span()))) }
    }

    pub async fn next(&mut self) -> Result<Option<Fetched>> {
        if let Some(page) = self.pages.recv().await {
            return Ok(Some(page));
        }
        let Some(task) = self.task.take() else { return Ok(None) };
        task.await.unwrap_or_else(|error| Err(Error::outage(format!("reading stopped: {error}")))).map(|()| None)
    }
}

async fn send(sender: &mpsc::Sender<Fetched>, page: Fetched) -> Result<()> {
    sender.send(page).await.map_err(|_| Error::outage("the poll has ended"))
}

/// The watermark of a full page whose rows all tie, unless an index has such rows in order.
fn unordered_tie(layout: &Layout, page: &Fetched) -> Result<Option<Value>> {
    let (Some((term, _)), Some(Edge::After(last))) = (&layout.watermark, &page.next) else { return Ok(None) };
    if !layout.is_unique || layout.ties_are_indexed() {
        return Ok(None);
    }
    Ok(Some(layout.value(&page.rows, 0, term.slot, term)?).filter(|first| *first == last[0]))
}

/// Reads the rest of a tie, and moves `stretch` past it. The server may go through all of the tie for each query, so one
/// takes many pages, which wait in a temporary file.
async fn read_tie(
    database: &mut Database,
    layout: &Layout,
    stretch: &mut Stretch,
    watermark: Value,
    page_rows: usize,
    sender: &mpsc::Sender<Fetched>,
) -> Result<()> {
    let (by_key, mut pages) = (layout.within_tie(), TIE_PAGES.0);
    while let Edge::After(last) = &stretch.from {
        let count = layout.settings.page_size.unwrap_or(pages * page_rows);
        let rest = by_key.past(&Edge::After(last[1..].to_vec()));
        let rest = layout.rows_where(&[&layout.compare("=", &watermark), &rest, &stretch.until]);
        let sql = format!("SELECT {} {rest} {} {}", layout.list, by_key.order_by(), layout.dialect.limit(0, count));
        let began = Instant::now();
        let spool = Arc::new(database.spool(&sql).await?);
        if began.elapsed() < database.target().timeouts.call / 8 {
            pages = TIE_PAGES.1.min(pages * 4);
        }
        for number in 0..spool.len() {
            let spool = Arc::clone(&spool);
            let rows = blocking::run(move || spool.page(number)).await?;
            stretch.from = after_last(layout, stretch, &rows)?;
            send(sender, Fetched { rows, settles: stretch.settles, next: Some(stretch.from.clone()) }).await?;
        }
        if spool.rows() < count as u64 {
            break;
        }
    }
    stretch.from = Edge::After(vec![watermark]);
    Ok(())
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
                *tuned = retuned(&rows);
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
            *tuned = if rows.is_empty() { *tuned } else { retuned(&rows) };
            return Ok(Fetched { rows, settles: stretch.settles, next });
        } else if is_least {
            return Err(no_key(layout, "has too many rows that cannot be told apart to read them at once"));
        }
        *tuned = (count.min(rows.len()) / 4).max(1);
    }
}

fn retuned(rows: &Rows) -> usize {
    (PAGE_BYTES / (rows.size_bytes() / rows.len()).max(64)).max(1)
}

/// `rows` is not empty.
fn after_last(layout: &Layout, stretch: &Stretch, rows: &Rows) -> Result<Edge> {
    let last = layout.order.iter().map(|term| layout.value(rows, rows.len() - 1, term.slot, term));
    moved_on(layout, stretch, last.collect::<Result<_>>()?)
}

fn moved_on(layout: &Layout, stretch: &Stretch, last: Vec<Value>) -> Result<Edge> {
    if last.contains(&Value::Null) {
        return Err(no_key(layout, "has a row whose key is NULL"));
    }
    let next = Edge::After(last);
    if next == stretch.from {
        return Err(no_key(layout, "has a key or watermark whose text does not equal its value"));
    }
    Ok(next)
}

pub fn no_key(layout: &Layout, trouble: &str) -> Error {
    Error::needs_person(format!("{} {trouble}", layout.origin))
        .with_help("set `key` to the column or columns that tell its rows apart and are never NULL")
}
