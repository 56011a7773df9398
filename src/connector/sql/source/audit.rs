//! All of a table's rows, for an audit. The state only tells which of them the next poll will deliver.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_database::{Database, Rows, Spool, not_a_record};
use tidepoll_record::Batch;
use tidepoll_store::codec::decode;
use tidepoll_store::{Scope, Txn};
use tokio::sync::Mutex;

use super::fetch::{FIRST_PAGE_ROWS, Stretch, fetch};
use super::layout::{Hints, Layout};
use super::page::Page;
use super::position::TableReader;
use super::row_hashes::hash_row;
use super::stored::{Edge, SETTLED, Seen};
use crate::connector::audit::{AuditedPage, AuditedSource};
use crate::connector::comparison::EMPTY_SINCE;
use crate::connector::source::{Chunk, Naming, Positions};

pub struct AllRows {
    reader: TableReader,
    state: Scope,
    reading: Option<AuditReading>,
}

struct AuditReading {
    database: Arc<Mutex<Database>>,
    layout: Arc<Layout>,
    by_key: Layout,
    state: Scope,
    rows: u64,
    place: Place,
    page_rows: usize,
    last: Option<LastPage>,
}

enum Place {
    Start,
    After(Edge),
    /// Without a key, one query has read them all.
    Spooled(Spool, usize),
    End,
}

struct LastPage {
    /// Its range, if it can be read again.
    stretch: Option<Stretch>,
    rows: Rows,
    shown: Arc<Readable>,
}

/// The rows of a page that are no bad records.
struct Readable {
    page: Page,
    rows: Vec<usize>,
}

impl Positions for Readable {
    fn advance(&self, _: &Batch, _: Range<usize>, _: &mut Txn) {}

    fn name(&self, batch: &Batch, index: usize) -> Naming {
        Naming::Row { key: self.page.id(self.rows[index]), version: batch.record(index).content_hash() }
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        Some(self.page.item(self.rows[index]))
    }
}

impl AllRows {
    pub fn new(reader: TableReader, state: Scope) -> Self {
        Self { reader, state, reading: None }
    }

    async fn begin(&mut self) -> Result<AuditReading> {
        let (layout, edge) = match self.state.load(SETTLED).await? {
            Some(stored) => self.reader.resume(stored, false).await.map(|(layout, settled)| (layout, settled.edge))?,
            None => (self.reader.layout(Hints::default()).await?, Edge::Start),
        };
        let (database, state, by_key) = (Arc::clone(&self.reader.database), self.state.clone(), layout.by_key(&edge));
        let rows = layout.count(&mut *database.lock().await, &[]).await?;
        Ok(AuditReading {
            database,
            layout,
            by_key,
            state,
            rows,
            place: Place::Start,
            page_rows: FIRST_PAGE_ROWS,
            last: None,
        })
    }
}

#[async_trait]
impl AuditedSource for AllRows {
    fn rows(&self) -> u64 {
        self.reading.as_ref().map_or(0, |reading| reading.rows)
    }

    fn is_partial(&self) -> bool {
        self.reading.as_ref().is_none_or(|reading| reading.layout.settings.condition.is_some())
    }

    async fn holds_deletes(&self) -> Result<bool> {
        Ok(self.rows() == 0 && self.state.get(EMPTY_SINCE).await?.is_some())
    }

    async fn next(&mut self) -> Result<Option<AuditedPage>> {
        let reading = match self.reading.take() {
            Some(reading) => reading,
            None => self.begin().await.map_err(not_a_record)?,
        };
        self.reading.insert(reading).next().await
    }

    async fn pending(&mut self) -> Result<Vec<bool>> {
        let Some(reading) = &self.reading else { return Ok(Vec::new()) };
        reading.pending().await
    }
}

impl AuditReading {
    async fn fetch(&mut self) -> Result<Option<(Rows, Option<Stretch>)>> {
        let mut database = self.database.lock().await;
        Ok(match std::mem::replace(&mut self.place, Place::End) {
            Place::Start => {
                self.place = Place::After(Edge::Start);
                Some((Rows::with_budget(0), None))
            }
            Place::After(_) if self.layout.key.is_empty() => {
                let sql = format!("SELECT {} {}", self.by_key.list, self.by_key.rows_where(&[]));
                self.place = Place::Spooled(database.spool(&sql).await?, 0);
                Some((Rows::with_budget(0), None))
            }
            Place::After(from) => {
                let mut stretch = Stretch { from, until: String::new(), settles: false };
                let fetched = fetch(&mut database, &self.by_key, &stretch, &mut self.page_rows).await?;
                if let Some(Edge::After(last)) = fetched.next {
                    stretch.until = self.by_key.through(&last);
                    self.place = Place::After(Edge::After(last));
                }
                Some((fetched.rows, Some(stretch)))
            }
            Place::Spooled(spool, page) if page < spool.len() => {
                let rows = spool.page(page)?;
                self.place = Place::Spooled(spool, page + 1);
                Some((rows, None))
            }
            Place::Spooled(..) | Place::End => None,
        })
    }

    /// The hashes of the rows that a range has now.
    async fn read_again(&self, stretch: &Stretch) -> Result<HashSet<u64>> {
        let (mut stretch, mut hashes) =
            (Stretch { from: stretch.from.clone(), until: stretch.until.clone(), settles: false }, HashSet::new());
        let (mut database, mut page_rows) = (self.database.lock().await, self.page_rows);
        loop {
            let fetched = fetch(&mut database, &self.by_key, &stretch, &mut page_rows).await?;
            hashes.extend((0..fetched.rows.len()).map(|row| hash_row(&fetched.rows, row, self.layout.kinds.len(), 0)));
            let Some(next) = fetched.next else { return Ok(hashes) };
            stretch.from = next;
        }
    }

    async fn next(&mut self) -> Result<Option<AuditedPage>> {
        let Some((rows, stretch)) = self.fetch().await.map_err(not_a_record)? else { return Ok(None) };
        let page = Page::decode(Arc::clone(&self.layout), &rows)?;
        let unreadable = page.bad.iter().map(|(row, _)| page.item(*row)).collect();
        let good: Vec<usize> =
            (0..page.len()).filter(|row| page.bad.binary_search_by_key(row, |bad| bad.0).is_err()).collect();
        let (batch, shown) = (Arc::new(page.batch(&good)), Arc::new(Readable { page, rows: good }));
        self.last = Some(LastPage { stretch, rows, shown: Arc::clone(&shown) });
        Ok(Some(AuditedPage {
            chunk: Chunk { batch, origin: Arc::clone(&self.layout.origin), positions: shown },
            unreadable,
        }))
    }

    async fn pending(&self) -> Result<Vec<bool>> {
        let Some(LastPage { stretch, rows, shown }) = &self.last else { return Ok(Vec::new()) };
        let (page, width) = (&shown.page, self.layout.kinds.len());
        let mut pending = vec![false; page.len()];
        if let Some(stretch) = stretch {
            let now = self.read_again(stretch).await.map_err(not_a_record)?;
            (0..page.len()).for_each(|row| pending[row] = !now.contains(&hash_row(rows, row, width, 0)));
        }
        let unsettled: Vec<usize> = (0..page.len()).filter(|row| self.layout.is_past(rows, *row)).collect();
        let places: Vec<Vec<u8>> = unsettled.iter().map(|row| page.seen_key(*row)).collect();
        for (row, entry) in unsettled.into_iter().zip(self.state.get_many(places).await?) {
            let seen: Option<Seen> = entry.as_deref().map(decode).transpose()?;
            pending[row] |= seen.is_none_or(|seen| !seen.print.matches(&page.print(row)));
        }
        Ok(shown.rows.iter().map(|row| pending[*row]).collect())
    }
}
