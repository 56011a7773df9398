//! Deletes the rows that have succeeded, under `after = "delete"`.
//!
//! What is owed is in the state, so a failed delete is tried again without a second delivery. A row
//! that is no longer as it was read is spared, and the next scan delivers it.

use std::collections::HashMap;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_database::{Database, Value};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};

use super::layout::Layout;
use super::page::Page;
use super::stored::{OWED, Owed};

/// SQLite nests at most 1,000 ORs.
const MOST_ROWS: usize = 500;
const MOST_BYTES: usize = 4 << 20;

pub async fn delete_owed(database: &mut Database, layout: &Arc<Layout>, state: &Scope) -> Result<()> {
    let mut pages = state.pages(KeyRange::prefix(OWED));
    while let Some(entries) = pages.next().await? {
        database.freshen().await;
        let (mut group, mut size_bytes, mut paid) = (Vec::new(), 0, Txn::default());
        for (at, (key, value)) in entries.iter().enumerate() {
            let owed: Owed = decode(value)?;
            size_bytes += owed.size_bytes;
            group.extend(Some(owed).filter(|owed| owed.key.len() == layout.key.len()));
            paid.delete(key.clone());
            if group.len() == MOST_ROWS || size_bytes > MOST_BYTES || at + 1 == entries.len() {
                if let Err(error) = delete(database, layout, state, &std::mem::take(&mut group)).await {
                    database.disconnect().await;
                    return Err(error.at(format!("cannot delete delivered rows from {}", layout.origin)));
                }
                // Synced, or after a loss of power a debt could fall on a new row that looks the same.
                state.commit(std::mem::take(&mut paid), Durability::Synced).await?;
                size_bytes = 0;
            }
        }
    }
    Ok(())
}

async fn delete(database: &mut Database, layout: &Arc<Layout>, state: &Scope, group: &[Owed]) -> Result<()> {
    if group.is_empty() {
        return Ok(());
    }
    database.begin().await?;
    // If this node freezes, its locks must not hold up the one that takes over.
    if let Some(sql) = layout.dialect.deleting.idle_limit {
        database.execute(sql).await?;
    }
    let condition = layout.with_keys(group.iter().map(|owed| &*owed.key));
    let rows = database.rows(&layout.dialect.select_to_delete(&layout.list, &layout.from, &condition)).await?;
    // Checks the fence. A later owner may have paid these debts, and the rows would then be new ones that look the same.
    state.commit(Txn::default(), Durability::Synced).await?;
    let page = Page::decode(Arc::clone(layout), &rows)?;
    let mut by_key: HashMap<&[Value], Vec<&Owed>> = HashMap::new();
    group.iter().for_each(|owed| by_key.entry(&owed.key).or_default().push(owed));
    let is_as_read = |row: &usize| {
        let (watermark, print) = (page.order(*row), page.print(*row));
        by_key
            .get(page.key(*row))
            .is_some_and(|debts| debts.iter().any(|owed| owed.watermark == watermark && owed.print.matches(&print)))
    };
    let unchanged: Vec<usize> = (0..page.len()).filter(is_as_read).collect();
    if !unchanged.is_empty() {
        let condition = layout.with_keys(unchanged.iter().map(|row| page.key(*row)));
        let deleted = database.execute(&format!("DELETE FROM {} WHERE {condition}", layout.from)).await?;
        // SQLite also counts nothing for a view, and a cascade may take a row first.
        let left = layout.count(database, &[&condition]).await?;
        if deleted > unchanged.len() as u64 {
            return Err(super::fetch::no_key(layout, "has rows that share a key with a delivered one"));
        } else if left > 0 {
            return Err(Error::needs_person(format!("{left} rows were still there after the DELETE"))
                .with_help("look for a trigger, rule or row security policy that keeps them"));
        }
    }
    database.commit().await
}
