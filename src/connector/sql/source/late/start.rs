//! Begins to watch: at a job's first poll, after a reset, and when its rows are chosen or told apart in another way.
//!
//! The rows that are below the edge at that moment count as known. So an upgrade delivers nothing again, and a wider
//! `where` no old rows.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_database::Database;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn};
use tokio::sync::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::nulls::{self, BEGUN};
use super::record::Passed;
use super::statements::{before, keys_only, reaching};
use super::watch::{WATCHED, Watch};
use crate::connector::source::ResetTo;
use crate::connector::sql::source::compare::progress::PROGRESS;
use crate::connector::sql::source::fetch::Stretch;
use crate::connector::sql::source::layout::{Layout, Term};
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::pager::Pager;
use crate::connector::sql::source::plan::FIRST_WATCHED_ROWS;
use crate::connector::sql::source::position::TableReader;
use crate::connector::sql::source::settings::{PLACEHOLDER, Relation, Settings, Start};
use crate::connector::sql::source::stored::{Edge, SETTLED, Settled};

/// A comparison finds late rows itself, and an outbox never settles.
fn is_wanted(settings: &Settings) -> bool {
    settings.compare.is_none() && !settings.deletes
}

fn basis(layout: &Layout) -> u64 {
    let query = match &layout.settings.relation {
        Relation::Query(query) => Some(query.bind(PLACEHOLDER, "", layout.dialect)),
        Relation::Table(_) => None,
    };
    let describe = |term: &Term| {
        let declared = layout.delivered.position(&term.name).and_then(|at| layout.delivered.column_type(at));
        format!("{} {:?} {:?}", term.name, term.kind, declared.map(|declared| &declared.data))
    };
    let terms: Vec<String> = layout.order.iter().chain(&layout.key).map(describe).collect();
    xxh3_64(format!("{query:?} {:?} {terms:?} {:?}", layout.settings.condition, layout.scale()).as_bytes())
}

/// What this poll watches, and whether it has only just read all of that. `None` if the job watches nothing.
pub async fn resume(
    database: &Arc<Mutex<Database>>,
    layout: &Arc<Layout>,
    state: &Scope,
    settled: &Settled,
) -> Result<Option<(Watch, bool)>> {
    let (stored, mut txn) = (Watch::load(state).await?, Txn::default());
    if !is_wanted(&layout.settings) || layout.watermark.is_none() {
        // It would not know of the rows that are delivered from now on.
        if stored.is_some() || state.get(BEGUN).await?.is_some() {
            txn.clear(KeyRange::prefix(WATCHED));
        }
        return state.commit(txn, Durability::Logged).await.map(|()| None);
    }
    let mut watch = Watch::new(basis(layout));
    match stored {
        Some(stored) if stored.basis == watch.basis => return Ok(Some((stored, false))),
        Some(mut stored) => stored.blocks.clone().iter().for_each(|listed| stored.remove(listed.number, &mut txn)),
        None => _ = state.set_notice("nulls", None).await?,
    }
    if state.get(BEGUN).await?.is_none() {
        txn.put(BEGUN, []);
        if settled.floor.is_some() || layout.settings.start == Start::Now || state.get(PROGRESS).await?.is_some() {
            nulls::skip(&mut *database.lock().await, layout, &mut txn).await?;
            // A preview's commit is thrown away, so it would show the rows that were just skipped.
            if state.is_preview() {
                return Ok(None);
            }
        }
    }
    note_settled_rows(database, layout, settled, &mut watch, &mut txn).await?;
    watch.save(&mut txn);
    state.commit(txn, Durability::Logged).await.map(|()| Some((watch, true)))
}

/// Completes the change `txn` of a reset to a value or to now.
pub async fn after_reset(reader: &mut TableReader, state: &Scope, to: &ResetTo, txn: &mut Txn) -> Result<()> {
    let Some(settled) = txn.value(SETTLED).filter(|_| is_wanted(&reader.settings)).map(decode).transpose()? else {
        return Ok(());
    };
    let (layout, _) = reader.resume(settled, true).await?;
    let mut database = reader.database.lock().await;
    match to {
        ResetTo::Value(_) => nulls::carry_over(&mut database, &layout, state, txn).await,
        ResetTo::Now | ResetTo::Start => nulls::skip(&mut database, &layout, txn).await,
    }
}

async fn note_settled_rows(
    database: &Arc<Mutex<Database>>,
    layout: &Arc<Layout>,
    settled: &Settled,
    watch: &mut Watch,
    txn: &mut Txn,
) -> Result<()> {
    let mut from = settled.floor.clone().map_or(Edge::Start, |floor| Edge::After(vec![floor]));
    if settled.edge == from || settled.edge == Edge::Start {
        return Ok(());
    }
    let (mut reader, mut bound) = (database.lock().await, settled.floor.as_ref());
    // A start at "now" leaves the edge below the floor. Whatever comes after that moment is delivered.
    if let Some(floor) = bound
        && layout.highest(&mut reader, &[&layout.past(&settled.edge), &layout.compare("<=", floor)], 0).await?.is_some()
    {
        (from, bound) = (Edge::Start, None);
    }
    let (layout, until) = (reaching(&mut reader, layout, bound).await?, before(layout, &settled.edge));
    let old = layout.highest(&mut reader, &[&layout.past(&from), &until], FIRST_WATCHED_ROWS).await?;
    drop(reader);
    if let Some(old) = &old {
        (from, bound) = (Edge::After(vec![old.clone()]), Some(old));
    }
    let has_key = !layout.key.is_empty();
    let layout = if has_key { keys_only(&layout) } else { layout };
    let stretch = Stretch { from: from.clone(), until, settles: false };
    let mut pager = Pager::start(Arc::clone(database), Arc::clone(&layout), vec![stretch]);
    while let Some(fetched) = pager.next().await? {
        let read = if has_key { Page::unchecked } else { Page::decode };
        let (page, to) = (read(Arc::clone(&layout), &fetched.rows)?, fetched.next.unwrap_or(settled.edge.clone()));
        Passed { page: &page, from: &from, to: &to, bound }.watch(watch, txn);
        from = to;
    }
    Ok(())
}
