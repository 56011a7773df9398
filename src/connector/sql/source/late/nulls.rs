//! Rows whose watermark is NULL. They never settle, so the state keeps a hash of each.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;
use tidepoll_store::{Scope, Txn};

use super::statements::{keys_only, read_keys};
use crate::connector::sql::source::fetch::{FIRST_PAGE_ROWS, Stretch, fetch};
use crate::connector::sql::source::known_rows::{self, KnownRows, NULLS, hashes_of, row_hash};
use crate::connector::sql::source::layout::{Layout, Term};
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::stored::Edge;

/// Is there once the rows that the job's start skips have their hashes.
pub const BEGUN: &[u8] = b"watched/nulls";
/// Their hashes take 12 bytes each while they are compared.
const MOST_ROWS: u64 = 5_000_000;

pub struct NullRows {
    /// In the order of the key.
    pub layout: Arc<Layout>,
    pub condition: String,
    watermark: Term,
}

impl NullRows {
    /// `None` if there can be none.
    pub fn of(layout: &Layout) -> Option<Self> {
        let (term, _) = layout.watermark.as_ref()?;
        let declared = layout.delivered.position(&term.name).and_then(|at| layout.delivered.column_type(at));
        let is_required = declared.is_some_and(|it| it.is_required) || (layout.is_unique && layout.order.len() == 1);
        // Text that is no time counts as NULL.
        if is_required && layout.stored_time.is_none() {
            return None;
        }
        let mut by_key = layout.clone();
        (by_key.watermark, by_key.stored_time, by_key.order) = (None, None, layout.key.clone());
        // On MySQL a zero date both is NULL and is not, and the scan has it.
        let condition = format!("{0} IS NULL AND CASE WHEN {0} IS NOT NULL THEN 0 ELSE 1 END = 1", term.sort);
        Some(Self { layout: Arc::new(by_key), condition, watermark: term.clone() })
    }

    pub fn stretch(&self) -> Stretch {
        Stretch { from: Edge::Start, until: self.condition.clone(), settles: false }
    }

    /// Blocks the job if they are too many.
    pub async fn count(&self, database: &mut Database) -> Result<usize> {
        let (count, name) = (self.layout.count(database, &[&self.condition]).await?, &self.watermark.name);
        if count <= MOST_ROWS {
            return Ok(count as usize);
        }
        Err(Error::needs_person(format!(
            "{count} rows of {} have NULL in \"{name}\", which is too many to tell the new ones among them",
            self.layout.origin
        ))
        .with_help(format!(
            "set `compare` to have them delivered, or leave them out by adding {} IS NOT NULL to `where` or the query",
            self.watermark.sort
        )))
    }

    /// Without a key, they all come in one page.
    pub async fn read_whole(&self, database: &mut Database) -> Result<Page> {
        let mut page_rows = FIRST_PAGE_ROWS;
        let fetched = fetch(database, &self.layout, &self.stretch(), &mut page_rows).await?;
        Page::decode(Arc::clone(&self.layout), &fetched.rows)
    }
}

/// Passes over the rows that are there now.
pub async fn skip(database: &mut Database, layout: &Layout, txn: &mut Txn) -> Result<()> {
    txn.put(BEGUN, []);
    let Some(nulls) = NullRows::of(layout) else { return Ok(()) };
    let count = nulls.count(database).await?;
    let mut note = |page: &Page| known_rows::append(NULLS, &hashes_of(page, 0..page.len()), txn);
    if layout.key.is_empty() {
        note(&nulls.read_whole(database).await?);
        return Ok(());
    }
    let keys = keys_only(&nulls.layout);
    read_keys(database, &keys, &nulls.condition, count, |page, _| note(page)).await
}

/// For a reset to a value, which says nothing of these rows: those that are still owed stay so.
pub async fn carry_over(database: &mut Database, layout: &Layout, state: &Scope, txn: &mut Txn) -> Result<()> {
    if state.get(BEGUN).await?.is_none() {
        return skip(database, layout, txn).await;
    }
    txn.put(BEGUN, []);
    for (key, hashes) in state.all(known_rows::entries_of(NULLS)).await? {
        txn.put(key, hashes);
    }
    Ok(())
}

/// Whether the first row of `page` was delivered or skipped.
pub async fn is_known(state: &Scope, page: &Page) -> Result<bool> {
    Ok(KnownRows::load(state, NULLS).await?.meet(row_hash(&page.seen_key(0))))
}
