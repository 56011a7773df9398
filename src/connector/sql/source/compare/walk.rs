//! Reads a table's rows block by block, and delivers those whose hash is not the known one.
//!
//! Only the server compares keys: a block's range ends at a key that it once gave. Before a page's rows are sent, its
//! block is stored with those rows as unsure, and the rows that the range no longer has become loose entries, which
//! `deletes` asks for once more. An unchanged block is not written.

use std::collections::HashMap;
use std::sync::Arc;

use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tidepoll_database::Rows;
use tidepoll_store::codec::decode;
use tidepoll_store::{KeyRange, Scope, Txn};
use xxhash_rust::xxh3::xxh3_128;

use super::context::Comparing;
use super::progress::WalkCursor;
use super::repeats;
use crate::connector::sql::source::ahead::Ahead;
use crate::connector::sql::source::delivery::{Delivery, Purpose};
use crate::connector::sql::source::fetch::{FIRST_PAGE_ROWS, Fetched, Stretch, fetch, no_key};
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::row_hashes::{Block, Entries, LOOSE, Link, Loose, PageHashes, UNSURE};
use crate::connector::sql::source::stored::{Edge, Seen};

/// Neighbours that have fewer rows than this together become one block.
const SMALL_BLOCK_ROWS: usize = 250;
const MOST_INDEXED: usize = 2_000_000;

/// Tells which rows have no loose entry, without asking the state for each.
pub struct LooseIndex {
    pub count: u64,
    /// The first half of each key's hash, in order. `None` if there are too many.
    hashes: Option<Vec<u64>>,
}

impl LooseIndex {
    pub async fn load(state: &Scope) -> Result<Self> {
        let (mut index, mut pages) =
            (Self { count: 0, hashes: Some(Vec::new()) }, state.pages(KeyRange::prefix(LOOSE)));
        while let Some(entries) = pages.next().await? {
            index.count += entries.len() as u64;
            index.hashes.take_if(|hashes| hashes.len() > MOST_INDEXED);
            let halves = entries.iter().filter_map(|(place, _)| place.get(LOOSE.len()..)?.first_chunk().copied());
            if let Some(hashes) = &mut index.hashes {
                hashes.extend(halves.map(u64::from_be_bytes));
            }
        }
        Ok(index)
    }

    /// The hash of each of `entries` that has a loose entry, by its key.
    async fn find(&self, state: &Scope, entries: &Entries) -> Result<HashMap<Vec<u8>, u64>> {
        if self.count == 0 {
            return Ok(HashMap::new());
        }
        let may_have = |key: &[u8]| {
            self.hashes.as_ref().is_none_or(|hashes| hashes.binary_search(&((xxh3_128(key) >> 64) as u64)).is_ok())
        };
        let places: Vec<Vec<u8>> =
            entries.iter().filter(|(key, _)| may_have(key)).map(|(key, _)| Loose::place(key)).collect();
        let found = state.get_many(places).await?;
        found.iter().flatten().map(|bytes| Loose::read(bytes).map(|loose| (loose.key.to_vec(), loose.hash))).collect()
    }
}

pub struct Walk {
    /// Orders by the key. With a watermark, each row ends in whether this poll's scan will read it.
    by_key: Arc<Layout>,
    loose: LooseIndex,
    page_rows: usize,
    /// The rows of the next block. `None` too while it is not worth reading ahead.
    ahead: Option<Ahead>,
    /// Whether reading ahead has failed, as it does where the server allows one connection.
    reads_alone: bool,
}

impl Walk {
    pub fn new(layout: &Layout, edge: &Edge, loose: LooseIndex) -> Self {
        Self {
            by_key: Arc::new(layout.by_key(edge)),
            loose,
            page_rows: FIRST_PAGE_ROWS,
            ahead: None,
            reads_alone: false,
        }
    }

    /// Compares one page, and moves `cursor` past it.
    pub async fn step(&mut self, it: &mut Comparing<'_>, cursor: &mut WalkCursor) -> Result<()> {
        let Some((number, from)) = cursor.next.clone() else { return Ok(()) };
        let mut noted = Txn::default();
        let old = load_merged(it, number, &mut noted).await?;
        let fetched = self.fetch(it, from, &old).await?;
        let (link, is_split) = match fetched.next {
            Some(Edge::After(last)) if old.link.as_ref().is_none_or(|link| link.last != last) => {
                (Some(Link { last, next: fastrand::u64(1..) }), true)
            }
            _ => (old.link.clone(), false),
        };
        cursor.next = link.as_ref().map(|link| (link.next, Edge::After(link.last.clone())));
        cursor.rows += fetched.rows.len() as u64;
        cursor.read_bytes += fetched.rows.size_bytes() as u64;

        let (layout, seed, rows) = (Arc::clone(&it.layout), it.progress.seed, fetched.rows);
        let (entries, rows) = blocking::run(move || Ok((Entries::of(&layout, &rows, seed), rows))).await?;
        let (now, loose) = (Block { link, entries }, &self.loose);
        let loose = loose.find(&it.state, &now.entries).await?;
        if now == old && loose.is_empty() && noted.is_empty() && cursor.load.is_none() {
            return Ok(());
        }

        let mut known: HashMap<&[u8], u64> = old.entries.iter().collect();
        let (mut announced, mut changed, mut previous) =
            (Block { link: now.link.clone(), ..Block::default() }, Vec::new(), None);
        for (row, (key, hash)) in now.entries.iter().enumerate() {
            if previous.replace(key) == Some(key) {
                return Err(no_key(&it.layout, "has two rows with one key"));
            }
            let in_block = known.remove(key);
            let is_known = loose.get(key).copied().or(in_block) == Some(hash) || it.progress.is_silent;
            announced.entries.push(key, if is_known { hash } else { UNSURE });
            changed.extend((!is_known).then_some(row));
        }
        loose.keys().for_each(|key| noted.delete(Loose::place(key)));
        announced.save(number, &mut noted);
        let mut unmet = Entries::default();
        old.entries.iter().filter(|(key, _)| known.contains_key(key)).for_each(|(key, hash)| unmet.push(key, hash));
        if let Some(link) = now.link.as_ref().filter(|_| is_split) {
            Block { link: old.link.clone(), entries: unmet }.save(link.next, &mut noted);
        } else {
            let newer = self.loose.find(&it.state, &unmet).await?;
            for (key, hash) in unmet.iter().filter(|(key, _)| !newer.contains_key(*key)) {
                Loose { key, hash, walk: 0 }.save(&mut noted);
            }
        }
        it.note(noted).await?;
        let mut rows = rows;
        if cursor.load.is_some() && changed.len() < rows.len() {
            let layout = Arc::clone(&it.layout);
            let (page, read) = blocking::run(move || Ok((Page::decode(layout, &rows)?, rows))).await?;
            rows = read;
            it.send(vec![repeats::of_page(page, |row| changed.binary_search(&row).is_err())]).await?;
        }
        if !changed.is_empty() {
            cursor.changed += deliver(it, number, &now, rows, changed).await?;
        }
        Ok(())
    }

    /// Reads the rows of `block`, and starts on those of the next.
    async fn fetch(&mut self, it: &mut Comparing<'_>, from: Edge, block: &Block) -> Result<Fetched> {
        let stretch = self.range_of(from, block);
        if !self.reads_alone && Ahead::is_allowed(it.database.target(), &self.by_key) {
            if self.ahead.as_ref().is_some_and(|ahead| ahead.stretch != stretch) {
                self.drop_ahead().await;
            }
            let start = || Ahead::start(it.database.target(), &self.by_key, stretch.clone(), self.page_rows);
            let this = self.ahead.take().unwrap_or_else(start);
            if let Some(link) = &block.link {
                let next = Block::load(&it.state, link.next).await?;
                // A small block may be merged with others, which changes its range.
                if next.entries.iter().nth(SMALL_BLOCK_ROWS).is_some() {
                    let stretch = self.range_of(Edge::After(link.last.clone()), &next);
                    self.ahead = Some(Ahead::start(it.database.target(), &self.by_key, stretch, self.page_rows));
                }
            }
            if let Some((fetched, page_rows)) = this.finish().await {
                self.page_rows = page_rows;
                // The last block has no end, so its rest is the next. On a first walk that is all of the table.
                if let (None, Some(from)) = (&block.link, fetched.next.clone()) {
                    let rest = Stretch { from, ..stretch };
                    self.ahead = Some(Ahead::start(it.database.target(), &self.by_key, rest, page_rows));
                }
                return Ok(fetched);
            }
            self.reads_alone = true;
            self.drop_ahead().await;
        }
        fetch(it.database, &self.by_key, &stretch, &mut self.page_rows).await
    }

    /// Lets a read that is no longer wanted end, so that its connection serves the next.
    pub async fn drop_ahead(&mut self) {
        if let Some(ahead) = self.ahead.take() {
            ahead.finish().await;
        }
    }

    /// Also makes a page hold the block with room to grow, or every block would be split at once.
    fn range_of(&mut self, from: Edge, block: &Block) -> Stretch {
        let rows = block.entries.iter().count();
        self.page_rows = self.page_rows.max(rows + rows / 4 + 1);
        let until = block.link.as_ref().map(|link| self.by_key.through(&link.last)).unwrap_or_default();
        Stretch { from, until, settles: false }
    }
}

/// A block, with those after it for as long as they are all small.
async fn load_merged(it: &mut Comparing<'_>, number: u64, noted: &mut Txn) -> Result<Block> {
    let small = it.layout.settings.page_size.map_or(SMALL_BLOCK_ROWS, |size| SMALL_BLOCK_ROWS.min(size / 2 + 1));
    let rows = |block: &Block| block.entries.iter().take(small).count();
    let mut block = Block::load(&it.state, number).await?;
    while let Some(next_number) = block.link.as_ref().map(|link| link.next).filter(|_| rows(&block) < small) {
        let next = Block::load(&it.state, next_number).await?;
        if rows(&block) + rows(&next) >= small && rows(&block) > 0 {
            break;
        }
        Block::delete(next_number, noted);
        block.entries.append(&next.entries);
        block.link = next.link;
    }
    Ok(block)
}

/// Sends those of the `changed` rows that the scan will not, and says how many they are.
async fn deliver(
    it: &mut Comparing<'_>,
    number: u64,
    block: &Block,
    rows: Rows,
    mut changed: Vec<usize>,
) -> Result<u64> {
    let layout = Arc::clone(&it.layout);
    let scanned: Vec<usize> = changed.iter().copied().filter(|row| layout.is_past(&rows, *row)).collect();
    let page = blocking::run(move || Page::decode(layout, &rows)).await?;

    // The scan passes over a row that the seen map has, though a delete may have followed it.
    let places: Vec<Vec<u8>> = scanned.iter().map(|row| page.seen_key(*row)).collect();
    let mut left = Vec::new();
    for (row, entry) in scanned.iter().zip(it.state.get_many(places).await?) {
        let seen: Option<Seen> = entry.as_deref().map(decode).transpose()?;
        left.extend(seen.is_none_or(|seen| !seen.print.matches(&page.print(*row))).then_some(*row));
    }
    changed.retain(|row| left.binary_search(row).is_err());

    let closing = (changed.len() == page.len()).then(|| {
        let mut txn = Txn::default();
        block.save(number, &mut txn);
        txn
    });
    let (purpose, count) = (Purpose::Walk(PageHashes::new(&block.entries, it.progress.walk)), changed.len() as u64);
    let delivery = Delivery { page, closing, pass: it.pass(), purpose };
    it.send(delivery.reads(changed, Txn::default())).await?;
    Ok(count)
}
