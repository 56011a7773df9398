//! Stores the changes of a set as blocks, in the order in which the sinks are to get them.

use tidepoll_base::error::Result;
use tidepoll_base::workers;
use tidepoll_record::Batch;
use tidepoll_store::codec::{encode, numbered};
use tidepoll_store::{Durability, Scope, Txn};
use tokio_util::sync::CancellationToken;

use super::content::ContentHasher;
use super::key::KeyFields;
use super::spool::{Spool, SpooledRows, Verdict, Verdicts};
use super::stored::{self, Block, END_OF_SET, StoredChange, WAITING};
use crate::state::carried::ChangeKind;

/// A block's rows are about this large.
pub const BLOCK_BYTES: usize = Batch::TARGET_BYTES / 2;
/// The most rows that are read to make one block.
const READ_BYTES: usize = 2 << 20;
/// Blocks are made side by side, of about this many rows at a time.
const GROUP_BYTES: usize = 4 << 20;

/// Runs `work` on the workers, unless all `items` together have too few `bytes` for that.
pub fn side_by_side<I: Send, T: Send>(items: Vec<I>, bytes: usize, work: impl Fn(I) -> T + Send + Sync) -> Vec<T> {
    if bytes < workers::MIN_INPUT_BYTES { items.into_iter().map(work).collect() } else { workers::map(items, work) }
}

pub struct Output<'a> {
    state: &'a Scope,
    set: u64,
    blocks: u64,
    /// How many changes it has had, which is the ordinal of the next.
    pub changes: u64,
    unstored: Txn,
}

/// The spooled rows from which one block is made. They have one form.
struct Draft<'a> {
    /// The ordinal of its first change.
    first: u64,
    parts: Vec<&'a SpooledRows>,
    /// The rows of all `parts`.
    read: Vec<u8>,
    /// About how much of that has changed.
    changed_bytes: usize,
}

impl<'a> Output<'a> {
    pub fn new(state: &'a Scope, set: u64) -> Self {
        Self { state, set, blocks: 0, changes: 0, unstored: Txn::default() }
    }

    /// `block` is an encoded `Block`, whose changes have been counted.
    pub async fn push(&mut self, block: Vec<u8>) -> Result<()> {
        self.unstored.put(stored::block_key(self.set, self.blocks), block);
        self.blocks += 1;
        if self.unstored.size_bytes() < READ_BYTES {
            return Ok(());
        }
        self.state.commit(std::mem::take(&mut self.unstored), Durability::Logged).await
    }

    /// Adds the records that are not the same as in the last set, and gives their number. `None` if it was stopped.
    pub async fn write_records(
        &mut self,
        spool: &mut Spool,
        key: &KeyFields,
        stop: &CancellationToken,
    ) -> Result<Option<u64>> {
        let Spool { file, rows, verdicts, .. } = spool;
        let (before, mut drafts, mut group_bytes) = (self.changes, Vec::<Draft<'_>>::new(), 0);
        for part in &*rows {
            let count = part.ordinals.clone().filter(|&ordinal| verdicts.get(ordinal) != Verdict::Same).count();
            if count == 0 {
                continue;
            }
            let has_room = |draft: &Draft<'_>| {
                draft.changed_bytes < BLOCK_BYTES && draft.read.len() < READ_BYTES && draft.parts[0].form == part.form
            };
            if !drafts.last().is_some_and(has_room) {
                if stop.is_cancelled() {
                    return Ok(None);
                } else if group_bytes >= GROUP_BYTES {
                    self.push_drafts(std::mem::take(&mut drafts), std::mem::take(&mut group_bytes), verdicts, key)
                        .await?;
                }
                drafts.push(Draft { first: self.changes, parts: Vec::new(), read: Vec::new(), changed_bytes: 0 });
            }
            let bytes = (part.place.end - part.place.start) as usize;
            if let Some(draft) = drafts.last_mut() {
                file.read(&part.place, &mut draft.read)?;
                draft.parts.push(part);
                draft.changed_bytes += bytes / part.ordinals.len() * count;
            }
            (self.changes, group_bytes) = (self.changes + count as u64, group_bytes + bytes);
        }
        self.push_drafts(drafts, group_bytes, verdicts, key).await?;
        Ok(Some(self.changes - before))
    }

    async fn push_drafts(
        &mut self,
        drafts: Vec<Draft<'_>>,
        bytes: usize,
        verdicts: &Verdicts,
        key: &KeyFields,
    ) -> Result<()> {
        let blocks = side_by_side(drafts, bytes, |draft| draft.into_block(verdicts, key));
        for block in blocks {
            self.push(block?).await?;
        }
        Ok(())
    }

    /// Adds to `txn` that the set waits for the sinks, if it has any change. `item` is its file, table or endpoint.
    pub async fn end(self, item: &str, txn: &mut Txn) -> Result<()> {
        if self.blocks > 0 {
            txn.put(stored::block_key(self.set, END_OF_SET), []);
            txn.put(numbered(WAITING, self.set), item);
        }
        self.state.commit(self.unstored, Durability::Logged).await
    }
}

impl Draft<'_> {
    fn into_block(self, verdicts: &Verdicts, fields: &KeyFields) -> Result<Vec<u8>> {
        let (form, mut unread) = (&*self.parts[0].form, self.read.as_slice());
        let (mut rows, mut picked) = (Vec::with_capacity(self.changed_bytes), Vec::new());
        for ordinal in self.parts.iter().flat_map(|part| part.ordinals.clone()) {
            let (row, verdict) = (form.take_row(&mut unread)?, verdicts.get(ordinal));
            if verdict != Verdict::Same {
                rows.extend_from_slice(row);
                picked.push(verdict);
            }
        }
        let batch = form.decode(&rows)?;
        let (mut keys, hasher) = (fields.reader(&batch), ContentHasher::new(&batch));
        let change = |(index, verdict)| {
            let key = keys.read(index).ok().map(|key| key.hash());
            let kind = match verdict {
                Verdict::Added => ChangeKind::Added,
                Verdict::Changed => ChangeKind::Changed,
                Verdict::Same | Verdict::Bad => ChangeKind::Bad,
            };
            StoredChange { kind: Some(kind), key: key.unwrap_or(0), content: hasher.hash(index) }
        };
        let changes: Vec<StoredChange> = picked.into_iter().enumerate().map(change).collect();
        Ok(encode(&Block::new(form.clone(), self.first, &changes, &rows)))
    }
}
