//! Makes repeats of rows: records that are no news, and only for the sinks that wait for a load.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::Spool;
use tidepoll_record::{Batch, Schema, SourceTable, TableBuilder};
use tidepoll_store::Txn;
use tokio::sync::mpsc;

use crate::connector::source::{Arrival, Chunk, Naming, Positions, Read};
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::page::Page;

pub(super) async fn send(reads: &mpsc::Sender<Vec<Read>>, read: Read) -> Result<()> {
    reads.send(vec![read]).await.map_err(|_| Error::outage("the poll has ended"))
}

pub(super) async fn of_spool(layout: &Arc<Layout>, spool: &Arc<Spool>, reads: &mpsc::Sender<Vec<Read>>) -> Result<()> {
    for page in 0..spool.len() {
        let (layout, spool) = (Arc::clone(layout), Arc::clone(spool));
        let page = blocking::run(move || Page::decode(layout, &spool.page(page)?)).await?;
        send(reads, of_page(page, |_| true)).await?;
    }
    Ok(())
}

/// A row that cannot be read is left out: it is reported where it is delivered as news.
pub(super) fn of_page(page: Page, is_wanted: impl Fn(usize) -> bool) -> Read {
    let is_good = |row: &usize| page.bad.binary_search_by_key(row, |(bad, _)| *bad).is_err();
    let rows: Vec<usize> = (0..page.len()).filter(|row| is_wanted(*row)).filter(is_good).collect();
    if rows.is_empty() {
        return Read::Progress(Txn::default());
    }
    let (batch, origin) = (Arc::new(page.batch(&rows)), Arc::clone(&page.layout.origin));
    Read::Records(Chunk { batch, origin, positions: Arc::new(Repeats { page: Some(page), rows }) })
}

/// As `delivery::no_rows`, for the sinks that wait for a load alone.
pub(super) fn no_rows(layout: &Layout) -> Read {
    empty_repeat(layout, Arc::clone(&layout.delivered))
}

/// Tells the sinks that keep a table of the columns of one without a key, and not that its rows follow.
pub fn columns_only(layout: &Layout) -> Read {
    let all = &layout.delivered;
    let table = all.source_table().map(|table| Arc::new(SourceTable { is_whole: false, ..(**table).clone() }));
    empty_repeat(layout, all.derive(all.columns(), table))
}

fn empty_repeat(layout: &Layout, schema: Arc<Schema>) -> Read {
    let batch = Arc::new(TableBuilder::new(schema).finish());
    let positions = Arc::new(Repeats { page: None, rows: Vec::new() });
    Read::Records(Chunk { batch, origin: Arc::clone(&layout.origin), positions })
}

struct Repeats {
    page: Option<Page>,
    rows: Vec<usize>,
}

impl Positions for Repeats {
    fn advance(&self, _: &Batch, _: Range<usize>, _: &mut Txn) {}

    fn name(&self, batch: &Batch, index: usize) -> Naming {
        match &self.page {
            Some(page) => Naming::Row { key: page.id(self.rows[index]), version: batch.record(index).content_hash() },
            None => Naming::Row { key: 0, version: 0 },
        }
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        Some(self.page.as_ref()?.item(self.rows[index]))
    }

    fn arrival(&self) -> Arrival {
        Arrival::Repeated
    }
}
