//! Follows a table whose key has changed.
//!
//! The state knows the delivered rows only by the former key. So the rows that have gone are deleted by that key first,
//! in a pass of their own, and the state turns to the new key only once every sink has those deletes.

use std::sync::Arc;

use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_database::Type;
use tidepoll_record::DataType;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use xxhash_rust::xxh3::xxh3_64;

use super::context::Comparing;
use super::deletes::{self, Groups};
use crate::connector::comparison::{Compared, LAST};
use crate::connector::key_spelling::keeps_spelling;
use crate::connector::source::Read;
use crate::connector::sql::source::catalog::Catalog;
use crate::connector::sql::source::layout::{Hints, Layout};
use crate::connector::sql::source::row_hashes::{Block, Entries, LOOSE, Loose, UNSURE};

/// The table and the key that all under `keys::KEPT` belongs to.
const OWNER: &[u8] = b"~kept/owner";
/// The types of that key's columns. Earlier releases stored none.
const KEY_TYPES: &[u8] = b"~kept/key-types";
/// The last walk before the rows that have gone were made loose entries.
const NOTED_AFTER: &[u8] = b"~kept/former-key-noted";
/// In place of a walk: the loose entry's row is still there.
const STILL_THERE: u64 = u64::MAX;

/// What the state knows of the table's rows.
pub enum Known {
    Rows,
    Nothing,
    ByFormerKey(FormerKey),
}

pub struct FormerKey {
    /// `None` if the table had no key, or no longer has its columns.
    names: Option<Vec<String>>,
    /// Its values may be spelled otherwise now.
    has_new_types: bool,
}

fn owner(layout: &Layout) -> String {
    let key: Vec<String> = layout.key.iter().map(|term| format!("{} {:?}", term.name, term.kind)).collect();
    format!("{} by {}", layout.settings.table_in_database(), key.join(", "))
}

fn type_of(layout: &Layout, column: &str) -> Option<DataType> {
    Some(layout.delivered.column_type(layout.delivered.position(column)?)?.data.clone())
}

fn key_types(layout: &Layout) -> Vec<Option<DataType>> {
    layout.key.iter().map(|term| type_of(layout, &term.name)).collect()
}

fn take_ownership(layout: &Layout, txn: &mut Txn) {
    txn.put(OWNER, owner(layout));
    txn.save(KEY_TYPES, &key_types(layout));
}

fn forget_rows(layout: &Layout) -> Txn {
    let mut txn = Txn::default();
    txn.clear(KeyRange::prefix(keys::KEPT));
    take_ownership(layout, &mut txn);
    txn
}

/// Forgets the rows of another table, and keeps those of a key whose columns were only renamed or widened.
pub async fn adopt(layout: &Layout, state: &Scope) -> Result<Known> {
    let stored = state.get_many([OWNER, KEY_TYPES]).await?;
    let types: Vec<Option<DataType>> = stored[1].as_deref().map(decode).transpose()?.unwrap_or_default();
    let stored = String::from_utf8_lossy(stored[0].as_deref().unwrap_or_default());
    if stored == owner(layout) && types == key_types(layout) {
        return Ok(Known::Rows);
    }
    let listed = stored.strip_prefix(&format!("{} by ", layout.settings.table_in_database()));
    let former =
        listed.filter(|_| stored != owner(layout) || !types.is_empty()).map(|it| FormerKey::of(layout, it, &types));
    if listed.is_none() || (former.is_some() && state.is_preview()) {
        return state.commit(forget_rows(layout), Durability::Logged).await.map(|()| Known::Nothing);
    }
    if let Some(former) = former.filter(|former| former.has_new_types || former.names != Some(layout.key_names())) {
        return Ok(Known::ByFormerKey(former));
    }
    let mut txn = Txn::default();
    take_ownership(layout, &mut txn);
    state.commit(txn, Durability::Logged).await.map(|()| Known::Rows)
}

impl FormerKey {
    /// `listed` is the key as `owner` has spelled it, and `types` are its columns', as far as they are known.
    fn of(layout: &Layout, listed: &str, types: &[Option<DataType>]) -> Self {
        let parts: Vec<(&str, &str)> = listed.split(", ").map(|it| it.rsplit_once(' ').unwrap_or_default()).collect();
        let (mut names, mut has_new_types) = (Vec::new(), false);
        for (at, (name, kind)) in parts.iter().enumerate() {
            let old = types.get(at).and_then(Option::as_ref);
            let is_of_kind = |now: &Type| format!("{now:?}") == *kind;
            let in_its_place =
                layout.key.get(at).filter(|term| parts.len() == layout.key.len() && is_of_kind(&term.kind));
            let (now, keeps_kind) = match (in_its_place, layout.catalog.column(name)) {
                (Some(term), _) if term.name == *name => (&term.name, true),
                (_, Some(column)) => (&column.name, is_of_kind(&column.kind)),
                // It has been renamed.
                (Some(term), None) if old.is_none() || old == type_of(layout, &term.name).as_ref() => {
                    (&term.name, true)
                }
                _ => return Self { names: None, has_new_types },
            };
            let new = type_of(layout, now);
            has_new_types |= !keeps_kind || old.zip(new.as_ref()).is_some_and(|(old, new)| !keeps_spelling(old, new));
            names.push(now.clone());
        }
        Self { names: Some(names), has_new_types }
    }
}

pub async fn deliver_deletes(mut it: Comparing<'_>, former: FormerKey) -> Result<()> {
    let (progress, rows) = (forget_rows(&it.layout), it.layout.count(it.database, &[]).await?);
    let rows_before = it.state.load::<Compared>(LAST).await?.map_or(0, |last| last.rows);
    it.check_deletes(rows_before.saturating_sub(rows), rows_before)?;
    if let Some(names) = former.names {
        it.layout = with_key(&mut it, names).await?;
        if it.state.load(NOTED_AFTER).await? != Some(it.progress.walk) {
            let gone = note_gone(&mut it).await?;
            if !former.has_new_types {
                it.check_deletes(gone, rows_before.max(gone))?;
            }
            let mut txn = Txn::default();
            txn.save(NOTED_AFTER, &it.progress.walk);
            it.note(txn).await?;
        }
        it.progress.walk = STILL_THERE;
        let mut groups = Groups::new(&it);
        while let Some(keys) = groups.next().await? {
            let chunk = deletes::deletes(&it, keys, Vec::new())?;
            it.send(vec![Read::Records(chunk)]).await?;
        }
    }
    it.send(vec![Read::Progress(progress)]).await
}

async fn with_key(it: &mut Comparing<'_>, key: Vec<String>) -> Result<Arc<Layout>> {
    let settings = &it.layout.settings;
    let catalog = Arc::into_inner(Catalog::read(it.database, settings, None).await?);
    let mut catalog = catalog.ok_or_else(|| Error::outage("the table's catalog is in use"))?;
    (catalog.key, catalog.watermark) = (key, Vec::new());
    Layout::new(it.database, settings, Arc::new(catalog), Hints::default()).await.map(Arc::new)
}

/// Leaves a loose entry for each known key that no row has now, and gives about how many those are. The former key may
/// have no index any more, so its values are read by one query, and eight bytes of each stay in memory.
async fn note_gone(it: &mut Comparing<'_>) -> Result<u64> {
    let layout = Arc::clone(&it.layout);
    let spool = it.database.spool(&format!("SELECT {} {}", layout.key_list(), layout.rows_where(&[]))).await?;
    let present = blocking::run(move || {
        let mut present = Vec::new();
        for page in 0..spool.len() {
            let entries = Entries::of(&layout, &deletes::widened(&layout, &spool.page(page)?), 0);
            present.extend(entries.iter().map(|(key, _)| xxh3_64(key)));
        }
        present.sort_unstable();
        Ok(present)
    })
    .await?;
    let is_gone = |key: &[u8]| present.binary_search(&xxh3_64(key)).is_err();

    let mut next = Some(0);
    while let Some(number) = next {
        let (block, mut txn) = (Block::load(&it.state, number).await?, Txn::default());
        for (key, _) in block.entries.iter().filter(|(key, _)| is_gone(key)) {
            Loose { key, hash: UNSURE, walk: 0 }.save(&mut txn);
        }
        it.note(txn).await?;
        next = block.link.map(|link| link.next);
    }
    let (mut gone, mut pages) = (0, it.state.pages(KeyRange::prefix(LOOSE)));
    while let Some(entries) = pages.next().await? {
        let mut txn = Txn::default();
        for (_, bytes) in &entries {
            let loose = Loose::read(bytes)?;
            if is_gone(loose.key) {
                gone += 1;
                Loose { hash: UNSURE, walk: 0, ..loose }.save(&mut txn);
            } else {
                Loose { walk: STILL_THERE, ..loose }.save(&mut txn);
            }
        }
        it.note(txn).await?;
    }
    Ok(gone)
}
