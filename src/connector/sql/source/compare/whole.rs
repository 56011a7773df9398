//! Compares a table that has no key. It is read by one query into a temporary file, and delivered whole if the sum of its
//! rows' hashes has changed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tidepoll_store::Txn;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::context::Comparing;
use super::progress::WalkCursor;
use super::repeats;
use crate::connector::source::Read;
use crate::connector::sql::source::delivery::{self, Delivery, Purpose};
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::row_hashes::hash_row;
use crate::connector::sql::source::stored::WHOLE_SENT;

/// A `Content`: what the sinks have.
const CONTENT: &[u8] = b"~kept/content";

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Content {
    rows: u64,
    /// Does not depend on the rows' order. 0 while the sinks may have anything.
    sum: u64,
}

/// Gives by how many rows the table has shrunk.
pub async fn compare(it: &mut Comparing<'_>, cursor: &mut WalkCursor) -> Result<u64> {
    let layout = Arc::clone(&it.layout);
    let spool = Arc::new(it.database.spool(&format!("SELECT {} {}", layout.list, layout.rows_where(&[]))).await?);
    let (pages, seed) = (Arc::clone(&spool), it.progress.seed ^ layout.columns_hash());
    let (now, order, read_bytes) = blocking::run(move || {
        let (mut content, mut order, mut read_bytes) = (Content { rows: 0, sum: seed }, 0, 0);
        for page in 0..pages.len() {
            let rows = pages.page(page)?;
            read_bytes += rows.size_bytes() as u64;
            for hash in (0..rows.len()).map(|row| hash_row(&rows, row, rows.width(), seed)) {
                content = Content { rows: content.rows + 1, sum: content.sum.wrapping_add(hash) };
                order = xxh3_64_with_seed(&hash.to_be_bytes(), order);
            }
        }
        Ok((content, order, read_bytes))
    })
    .await?;
    (cursor.rows, cursor.read_bytes) = (now.rows, read_bytes);
    let before: Content = it.state.load(CONTENT).await?.unwrap_or_default();
    if cursor.load.is_some() && (now == before || it.progress.is_silent) {
        it.send(vec![repeats::no_rows(&layout)]).await?;
        repeats::of_spool(&layout, &spool, &it.reads).await?;
        it.send(vec![Read::Boundary { progress: Txn::default(), stream: None }]).await?;
    }
    if now == before {
        return Ok(0);
    }
    let mut progress = Txn::default();
    progress.save(CONTENT, &now);
    progress.delete(WHOLE_SENT);
    if it.progress.is_silent {
        return it.note(progress).await.map(|()| 0);
    }
    let fewer = before.rows.saturating_sub(now.rows);
    it.check_deletes(fewer, before.rows)?;
    let waits = now.rows == 0 && it.waits_for_rows(before.rows).await?;
    // A sink that waits for a load lacks the old rows, so they are news if they come back as they were.
    if !waits || cursor.load.is_some() {
        let mut noted = Txn::default();
        noted.save(CONTENT, &Content { sum: 0, ..before });
        it.note(noted).await?;
    }
    if waits {
        return Ok(0);
    }

    let sent = it
        .state
        .load::<(u64, u64)>(WHOLE_SENT)
        .await?
        .filter(|(of, _)| *of == order && !layout.settings.may_be_replaced && cursor.load.is_none())
        .map_or(0, |(_, sent)| sent);
    let (pass, mut first) = (it.pass(), 0);
    it.send(vec![delivery::no_rows(&layout)]).await?;
    for page in 0..spool.len() {
        let (layout, spool) = (Arc::clone(&layout), Arc::clone(&spool));
        let page = blocking::run(move || Page::unchecked(layout, &spool.page(page)?)).await?;
        let (unsent, purpose) =
            ((sent.saturating_sub(first) as usize..page.len()).collect(), Purpose::Whole { order, first });
        first += page.len() as u64;
        it.send(Delivery { page, closing: None, pass, purpose }.reads(unsent, Txn::default())).await?;
    }
    cursor.changed = now.rows;
    it.send(vec![Read::Boundary { progress, stream: None }]).await.map(|()| fewer)
}
