//! Ends a walk: asks the server for each row that the walk did not meet, and delivers a delete for those that are gone.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_database::{Raw, Rows, Value};
use tidepoll_record::Batch;
use tidepoll_store::{KeyRange, Txn};
use xxhash_rust::xxh3::xxh3_64;

use super::context::Comparing;
use super::progress::WalkCursor;
use crate::connector::shrinking::FREE_DELETES;
use crate::connector::source::{Chunk, Naming, Positions, Read};
use crate::connector::sql::source::delivery::{Delivery, Purpose};
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::row_hashes::{Entries, LOOSE, Loose, PageHashes, UNSURE, unpack_keys};

/// SQLite nests at most 1,000 ORs.
const MOST_KEYS: usize = 500;
/// Whole rows are read for these, and each may be large.
const MOST_KEYS_AGAIN: usize = 16;

type Key = Vec<u8>;

/// Gives how many it has sent.
pub async fn deliver(it: &mut Comparing<'_>, cursor: &WalkCursor) -> Result<u64> {
    // A row whose key is only spelled anew is not lost.
    let (mut gone, mut lost, mut groups) = (0, 0, Groups::new(it));
    while let Some(keys) = groups.next().await? {
        if cursor.load.is_some() {
            // The load has not met these rows, so they are news if they come back as they were.
            let mut noted = Txn::default();
            keys.iter().for_each(|key| Loose { key, hash: UNSURE, walk: 0 }.save(&mut noted));
            it.note(noted).await?;
        }
        let answer = ask(it, keys).await?;
        gone += answer.gone.len() as u64;
        lost += answer.gone.len().saturating_sub(answer.respelled.len()) as u64;
    }
    if gone == 0 || (cursor.rows == 0 && it.waits_for_rows(gone).await?) {
        return Ok(0);
    }
    let rows_before = (cursor.rows + lost).min(cursor.rows_before.unwrap_or(u64::MAX)).max(lost);
    it.check_deletes(lost, rows_before)?;

    let (mut sent, mut groups) = (0, Groups::new(it));
    while let Some(keys) = groups.next().await? {
        let Answer { gone: keys, respelled } = ask(it, keys).await?;
        sent += keys.len() as u64;
        // The table may be emptied between the count and now.
        if sent > gone + FREE_DELETES {
            it.check_deletes(sent, rows_before)?;
        }
        let mut noted = Txn::default();
        keys.iter().for_each(|key| Loose { key, hash: UNSURE, walk: 0 }.save(&mut noted));
        respelled.iter().for_each(|key| Loose { key, hash: UNSURE, walk: it.progress.walk }.save(&mut noted));
        it.note(noted).await?;
        if !keys.is_empty() {
            let chunk = deletes(it, keys, respelled.clone())?;
            it.send(vec![Read::Records(chunk)]).await?;
        }
        for keys in respelled.chunks(MOST_KEYS_AGAIN) {
            deliver_again(it, keys).await?;
        }
    }
    Ok(sent)
}

/// The loose entries that no block has, a few at a time.
pub struct Groups {
    pages: tidepoll_store::Pages,
    keys: Vec<Key>,
    walk: u64,
}

impl Groups {
    pub fn new(it: &Comparing<'_>) -> Self {
        Self { pages: it.state.pages(KeyRange::prefix(LOOSE)), keys: Vec::new(), walk: it.progress.walk }
    }

    pub async fn next(&mut self) -> Result<Option<Vec<Key>>> {
        while self.keys.is_empty() {
            let Some(entries) = self.pages.next().await? else { return Ok(None) };
            for (_, bytes) in &entries {
                let loose = Loose::read(bytes)?;
                self.keys.extend((loose.walk != self.walk).then(|| loose.key.to_vec()));
            }
        }
        Ok(Some(self.keys.split_off(self.keys.len().saturating_sub(MOST_KEYS))))
    }
}

struct Answer {
    gone: Vec<Key>,
    /// Keys that the server takes for one of those, such as `A` for `a`. A sink may too, and delete their rows.
    respelled: Vec<Key>,
}

/// `FROM … WHERE …` for the rows with these keys.
fn rows_with(layout: &Layout, keys: &Rows) -> Result<String> {
    let values = |row| layout.key.iter().enumerate().map(|(slot, term)| layout.value(keys, row, slot, term)).collect();
    let keys: Vec<Vec<Value>> = (0..keys.len()).map(values).collect::<Result<_>>()?;
    Ok(layout.rows_where(&[&layout.with_keys(keys.iter().map(Vec::as_slice))]))
}

/// Rows as `layout.list` would select them, with NULL for all but the key.
pub fn widened(layout: &Layout, keys: &Rows) -> Rows {
    let places: Vec<Option<usize>> =
        (0..layout.kinds.len()).map(|slot| layout.key.iter().position(|term| term.slot == slot)).collect();
    let mut rows = Rows::with_budget(usize::MAX);
    for row in 0..keys.len() {
        places.iter().for_each(|place| rows.push(place.map_or(Raw::Null, |place| keys.get(row, place))));
        rows.end_row();
    }
    rows
}

async fn ask(it: &mut Comparing<'_>, mut keys: Vec<Key>) -> Result<Answer> {
    let layout = &it.layout;
    let sql =
        format!("SELECT {} {}", layout.key_list(), rows_with(layout, &unpack_keys(keys.iter().map(Vec::as_slice)))?);
    let found = Entries::of(layout, &widened(layout, &it.database.rows(&sql).await?), 0);
    let mut found: HashSet<&[u8]> = found.iter().map(|(key, _)| key).collect();
    keys.retain(|key| !found.remove(key.as_slice()));
    Ok(Answer { gone: keys, respelled: found.into_iter().map(<[u8]>::to_vec).collect() })
}

async fn deliver_again(it: &mut Comparing<'_>, keys: &[Key]) -> Result<()> {
    let layout = Arc::clone(&it.layout);
    let sql = format!("SELECT {} {}", layout.list, rows_with(&layout, &unpack_keys(keys.iter().map(Vec::as_slice)))?);
    let rows = it.database.rows(&sql).await?;
    let purpose = Purpose::Walk(PageHashes::new(&Entries::of(&layout, &rows, it.progress.seed), it.progress.walk));
    // Under another version than the walk has just given it.
    let delivery =
        Delivery { page: Page::decode(layout, &rows)?, closing: None, pass: it.pass().rotate_left(32), purpose };
    it.send(delivery.reads((0..rows.len()).collect(), Txn::default())).await
}

pub fn deletes(it: &Comparing<'_>, keys: Vec<Key>, respelled: Vec<Key>) -> Result<Chunk> {
    let (layout, pass, walk) = (&it.layout, it.pass(), it.progress.walk);
    let page = Page::unchecked(Arc::clone(layout), &widened(layout, &unpack_keys(keys.iter().map(Vec::as_slice))))?;
    let version = xxh3_64(&pass.to_be_bytes());
    Ok(Chunk {
        batch: Arc::new(page.deletes()),
        origin: Arc::clone(&layout.origin),
        positions: Arc::new(Gone { page, keys, version, respelled, walk }),
    })
}

struct Gone {
    page: Page,
    keys: Vec<Key>,
    version: u64,
    /// These deletes may take their rows too, whatever was confirmed before.
    respelled: Vec<Key>,
    walk: u64,
}

impl Positions for Gone {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        self.keys[records].iter().for_each(|key| txn.delete(Loose::place(key)));
        self.respelled.iter().for_each(|key| Loose { key, hash: UNSURE, walk: self.walk }.save(txn));
    }

    fn name(&self, _: &Batch, index: usize) -> Naming {
        Naming::Row { key: self.page.id(index), version: self.version }
    }

    fn item(&self, _: &Batch, index: usize) -> Option<String> {
        Some(self.page.item(index))
    }
}
