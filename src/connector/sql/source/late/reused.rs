//! Settled IDs that SQLite may have given to new rows. Too few have changed to tell that from updates, so they are
//! delivered as the changes that they are either way.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_database::{Database, Value};
use tidepoll_store::codec::decode;
use tidepoll_store::{KeyRange, Scope, Txn};

use super::watch::Watch;
use crate::connector::source::Read;
use crate::connector::sql::source::delivery::{Delivery, Purpose};
use crate::connector::sql::source::known_rows::NULLS;
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::scale::Scale;
use crate::connector::sql::source::stored::{SETTLED, Settled};

/// Followed by an ID's order: that ID, until its row has succeeded.
const REUSED: &[u8] = b"watched/reused/";

async fn read(database: &mut Database, layout: &Arc<Layout>, id: &Value) -> Result<Page> {
    let sql = format!("SELECT {} {}", layout.list, layout.rows_where(&[&layout.compare("=", id)]));
    Page::decode(Arc::clone(layout), &database.rows(&sql).await?)
}

/// Has the row delivered, unless it lies before the job's start or is delivered as a late row anyway.
pub async fn note(
    database: &mut Database,
    layout: &Arc<Layout>,
    state: &Scope,
    id: &Value,
    txn: &mut Txn,
) -> Result<()> {
    let (Some(watch), Some(settled)) = (Watch::load(state).await?, state.load::<Settled>(SETTLED).await?) else {
        return Ok(());
    };
    let order = Scale::Number.order(id);
    if settled.floor.is_none_or(|floor| Scale::Number.order(&floor) < order)
        && !watch.awaits_all(state, &read(database, layout, id).await?).await?
    {
        txn.save([REUSED, &order].concat(), id);
    }
    Ok(())
}

/// Each row's note goes in the commit that stands for its success.
pub async fn reads(database: &mut Database, layout: &Arc<Layout>, state: &Scope, pass: u64) -> Result<Vec<Read>> {
    let mut reads = Vec::new();
    for (key, id) in state.all(KeyRange::prefix(REUSED)).await? {
        let (page, mut closing) = (read(database, layout, &decode(&id)?).await?, Txn::default());
        closing.delete(key);
        let rows = Vec::from_iter(0..page.len());
        // Only a row that cannot be read leaves a hash, and IDs have no other use for this block.
        let delivery = Delivery { page, closing: Some(closing), pass, purpose: Purpose::Late { block: NULLS } };
        reads.extend(delivery.reads(rows, Txn::default()));
    }
    Ok(reads)
}
