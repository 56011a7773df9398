//! Reads one row again, by its key.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;

use super::layout::Layout;
use super::page::Page;
use super::typed_key::parse_key;
use crate::connector::source::Afresh;

pub async fn read(database: &mut Database, layout: &Arc<Layout>, item: &str) -> Result<Afresh> {
    let this = layout.with_keys(std::iter::once(&*parse_key(layout, item)?));
    let rows =
        database.bulk(&format!("SELECT {} {}", layout.list, layout.rows_where(&[&this])), Afresh::MAX_BYTES).await?;
    if rows.is_empty() {
        return Err(Error::invalid(format!("{} has no row with this key that the job would take", layout.origin)));
    }
    let page = Page::decode(Arc::clone(layout), &rows)?;
    if let Some((_, fault)) = page.bad.first() {
        return Err(Error::invalid(format!("the row cannot be read: {fault}")));
    }
    let batches = vec![page.batch(&Vec::from_iter(0..page.len()))];
    Ok(Afresh { origin: Arc::clone(&layout.origin), is_row: true, mail: None, batches, unreadable: Vec::new() })
}
