//! Gives all rows again, as repeats, for the sinks that wait for a load.
//!
//! A job that compares does so in its walk, so that what it knows of each row stays true of those sinks too. Any other
//! job reads its table here. The load counts as done only when its last progress has succeeded.

use std::sync::Arc;
use std::time::Instant;

use tidepoll_base::blocking;
use tidepoll_database::Database;
use tidepoll_store::{Scope, Txn, keys};
use tokio::sync::{Mutex, Notify};

pub use super::repeats::columns_only;
use super::repeats::{self, send};
use super::run::{Comparison, SLICE};
use crate::connector::source::Read;
use crate::connector::sql::source::fetch::{FIRST_PAGE_ROWS, Stretch, fetch};
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::stored::Edge;

/// Of a load that is under way: which it is, the key that it goes by, and where it goes on.
const LOADING: &[u8] = b"loading";

/// The load of a job that does not compare. `start` is where the job itself began, since it never delivered the rows
/// before that. Under the daemon it gives way to the watermark's scan, as a comparison does.
pub fn start(
    database: &Arc<Mutex<Database>>,
    layout: Arc<Layout>,
    start: Edge,
    state: Scope,
    load: u64,
    wake: Option<Arc<Notify>>,
) -> Comparison {
    let database = Arc::clone(database);
    Comparison::spawn(|reads| async move {
        let (mut database, began, mut txn) = (database.lock().await, Instant::now(), Txn::default());
        let by_key = layout.by_key(&start);
        // A row without a watermark is delivered wherever the job starts.
        let wanted = match &layout.watermark {
            Some((term, _)) if start != Edge::Start => format!("({} OR {} IS NULL)", layout.past(&start), term.sort),
            _ => String::new(),
        };
        if layout.key.is_empty() {
            let spool = database.spool(&format!("SELECT {} {}", layout.list, layout.rows_where(&[&wanted]))).await?;
            repeats::of_spool(&layout, &Arc::new(spool), &reads).await?;
        } else {
            let stored: Option<(u64, Vec<String>, Edge)> = state.load(LOADING).await?;
            let stored = stored.filter(|(of, key, _)| *of == load && *key == layout.key_names());
            let from = stored.map_or(Edge::Start, |(_, _, from)| from);
            let (mut stretch, mut page_rows) = (Stretch { from, until: wanted, settles: false }, FIRST_PAGE_ROWS);
            loop {
                let fetched = fetch(&mut database, &by_key, &stretch, &mut page_rows).await?;
                let (own, rows, mut reached) = (Arc::clone(&layout), fetched.rows, Txn::default());
                let page = blocking::run(move || Page::decode(own, &rows)).await?;
                if page.len() > 0 {
                    send(&reads, repeats::of_page(page, |_| true)).await?;
                }
                let Some(next) = fetched.next else { break };
                reached.save(LOADING, &(load, layout.key_names(), &next));
                send(&reads, Read::Progress(reached)).await?;
                stretch.from = next;
                if let Some(wake) = wake.as_ref().filter(|_| began.elapsed() >= SLICE) {
                    wake.notify_one();
                    return Ok(());
                }
            }
        }
        txn.delete(LOADING);
        txn.save(keys::LOADED, &load);
        send(&reads, Read::Progress(txn)).await
    })
}
