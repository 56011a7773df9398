//! Reads stretches of rows page by page, a page ahead of whoever takes them.
//!
//! Each page is a query of its own, so nothing stays open on the server while a sink is slow.

use std::sync::Arc;
use std::time::Instant;

use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::{Database, Target, Value};
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::ahead::Ahead;
use super::fetch::{FIRST_PAGE_ROWS, Fetched, INEXACT, Stretch, after_last, fetch, no_key};
use super::layout::Layout;
use super::stored::Edge;

/// How many pages of a large tie one query takes: at first, and at most.
const TIE_PAGES: (usize, usize) = (8, 256);
/// Ranges that are read side by side end in pages that are thrown away, so they must first have gained this many.
const PAGES_WORTH_A_TRY: usize = 16;

pub struct Pager {
    pages: mpsc::Receiver<Fetched>,
    task: Option<AbortOnDropHandle<Result<()>>>,
}

impl Pager {
    pub fn start(database: Arc<Mutex<Database>>, layout: Arc<Layout>, stretches: Vec<Stretch>) -> Self {
        Self::start_with(database, layout, stretches, FIRST_PAGE_ROWS)
    }

    /// The first page has `page_rows`.
    pub fn start_with(
        database: Arc<Mutex<Database>>,
        layout: Arc<Layout>,
        stretches: Vec<Stretch>,
        page_rows: usize,
    ) -> Self {
        let (sender, pages) = mpsc::channel(1);
        let work = async move {
            let mut database = database.lock().await;
            let (mut count, mut may_read_ahead) = (page_rows, Ahead::is_allowed(database.target(), &layout));
            for mut stretch in stretches {
                let (mut last_tie, mut credit) = (None, PAGES_WORTH_A_TRY - 2);
                loop {
                    let page = fetch(&mut database, &layout, &stretch, &mut count).await?;
                    let (next, tie) = (page.next.clone(), unordered_tie(&layout, &page)?);
                    if tie.is_some() && std::mem::replace(&mut last_tie, tie.clone()) == tie {
                        return Err(no_key(&layout, INEXACT));
                    }
                    let span = may_read_ahead.then(|| whole_span(&layout, &page)).flatten();
                    send(&sender, page).await?;
                    let Some(next) = next else { break };
                    stretch.from = next;
                    if let Some(watermark) = tie {
                        read_tie(&mut database, &layout, &mut stretch, watermark, count, &sender).await?;
                    }
                    credit += 1;
                    if let Some(span) = span.filter(|_| credit >= PAGES_WORTH_A_TRY) {
                        match read_ranges(database.target(), &layout, &mut stretch, span, &sender).await? {
                            Some(pages) => credit = credit + pages - PAGES_WORTH_A_TRY,
                            None => may_read_ahead = false,
                        }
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

/// The whole numbers that a full page has covered.
#[derive(Clone, Copy)]
struct Span {
    last: i64,
    width: i64,
    rows: usize,
}

/// Only where no row can still appear, so that it does not matter which of two ranges the server reads first.
fn whole_span(layout: &Layout, page: &Fetched) -> Option<Span> {
    let ([term], Some(_), true) = (&layout.order[..], &page.next, page.settles) else { return None };
    let number = |row| match layout.value(&page.rows, row, term.slot, term) {
        Ok(Value::Number(digits)) => digits.parse::<i64>().ok(),
        _ => None,
    };
    let (first, last) = (number(0)?, number(page.rows.len() - 1)?);
    Some(Span { last, width: last.checked_sub(first)?.checked_add(1)?, rows: page.rows.len() })
}

/// Reads two ranges as wide as `span` at a time, for as long as each holds about as many rows. Moves `stretch` to the
/// last row that it has sent, and says how many pages those were. `None` if a read failed.
async fn read_ranges(
    target: &Target,
    layout: &Arc<Layout>,
    stretch: &mut Stretch,
    span: Span,
    sender: &mpsc::Sender<Fetched>,
) -> Result<Option<usize>> {
    let (bound, until) = (|number: i64| vec![Value::Number(number.to_string())], stretch.until.clone());
    let mut last = span.last;
    let mut start_next = move || {
        let from = Edge::After(bound(last));
        last = last.checked_add(span.width)?;
        let ends = [layout.through(&bound(last)), until.clone()];
        let until = ends.into_iter().filter(|end| !end.is_empty()).collect::<Vec<_>>().join(" AND ");
        Some(Ahead::start(target, layout, Stretch { from, until, settles: true }, span.rows * 2))
    };
    let (mut next, mut after_next, mut pages) = (start_next(), start_next(), Some(0));
    while let Some(ahead) = next.take() {
        let outcome = ahead.finish().await;
        pages = pages.filter(|_| outcome.is_some());
        let Some((page, _)) = outcome.filter(|(page, _)| !page.rows.is_empty()) else { break };
        let is_like_span = page.next.is_none() && page.rows.len() >= span.rows / 2;
        if is_like_span && page.rows.size_bytes() <= 2 * layout.page_bytes {
            (next, after_next) = (after_next, start_next());
        }
        stretch.from = after_last(layout, stretch, &page.rows)?;
        send(sender, Fetched { next: Some(stretch.from.clone()), ..page }).await?;
        pages = pages.map(|pages| pages + 1);
    }
    // To drop it would cost its connection.
    if let Some(ahead) = after_next {
        ahead.finish().await;
    }
    Ok(pages)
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
