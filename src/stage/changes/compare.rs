//! Compares a set that has ended with the last one, a few partitions at a time, and stores what has changed.
//!
//! Layers and blocks are stored straight away under the set's number, so that they need no memory. They count once the head has
//! moved past that number, in the transaction that `finish` gives.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use tokio_util::sync::CancellationToken;

use super::bad_keys::BadKeys;
use super::deletes::{self, GoneKeys};
use super::guards::{EMPTY_SINCE, Guards};
use super::join::{self, Counts, JoinRules};
use super::key::KeyFields;
use super::last_set::{self, LastSetReader, PARTITIONS, StoredPartition, UNDELIVERED};
use super::output::{self, Output};
use super::spool::Spool;
use super::stored::{self, HEAD, Head};
use crate::connector::sets::{SetKind, SetStart};
use crate::failpoint;
use crate::state::source::Reset;

/// Partitions are joined side by side, about this much of them at a time.
const GROUP_BYTES: usize = 4 << 20;

pub struct Comparison {
    start: SetStart,
    /// The stage's scope.
    state: Scope,
    pub key: Arc<KeyFields>,
    guards: Arc<Guards>,
    /// Until `finish`, it speaks of the last set.
    pub head: Head,
    /// How often someone has said `trigger --allow-deletes`.
    allowances: u64,
    /// The job has been reset to its start since the last set.
    gives_all: bool,
    /// The last set is known by another key, and is thrown away.
    is_new_key: bool,
    /// How many the set has had.
    pub records: u32,
    pub bad_keys: BadKeys,
}

/// What the partitions have shown.
#[derive(Default)]
struct Findings {
    counts: Counts,
    /// The first record whose key an earlier one has, and that one.
    duplicate: Option<(u32, u32)>,
    gone: GoneKeys,
    /// Removes what the set takes the place of.
    txn: Txn,
}

impl Comparison {
    pub async fn begin(start: SetStart, key: Arc<KeyFields>, guards: Arc<Guards>) -> Result<Self> {
        let state = start.job.nested(&keys::sink(&start.name));
        let mut head: Head = state.load(HEAD).await?.unwrap_or_default();
        let (was_reset, is_new_key) = (head.generation != start.generation, head.key != key.lower_case());
        if is_new_key && head.keys > 0 && !was_reset {
            return Err(guards.other_key(&head.key, &key.names));
        }
        let mut gives_all = false;
        if was_reset {
            let since =
                KeyRange { start: numbered(keys::RESETS, head.generation + 1), ..KeyRange::prefix(keys::RESETS) };
            for (_, reset) in start.job.all(since).await? {
                gives_all |= decode::<Reset>(&reset)?.asked == "start";
            }
            (head.generation, head.file_order) = (start.generation, None);
        }
        if is_new_key {
            (head.key, head.keys) = (key.lower_case(), 0);
        }
        let allowances = start.job.count(keys::DELETE_ALLOWANCES).await?;
        if let (SetKind::File(order), Some(file), false) = (&start.kind, &start.item, allowances != head.allowances) {
            guards.check_order(&head, file, order.as_ref())?;
        }
        let bad_keys = BadKeys::default();
        Ok(Self { start, state, key, guards, head, allowances, gives_all, is_new_key, records: 0, bad_keys })
    }

    /// As `SetIntake::finish`. It blocks.
    pub async fn finish(self, mut spool: Spool, is_complete: bool, stop: CancellationToken) -> Result<Option<Txn>> {
        let (set, is_replays) = (self.head.next_set, self.start.kind == SetKind::Replays);
        if is_replays && self.records == 0 {
            return Ok(Some(Txn::default()));
        }
        let item = self.start.item.clone().unwrap_or_else(|| self.head.item.clone());
        let is_allowed = self.allowances != self.head.allowances;
        let has_all_keys = is_complete && !self.bad_keys.has_unknown && spool.first_keyless.is_none();
        let is_empty = has_all_keys && self.records == 0;
        let notice = if is_empty && self.start.kind == SetKind::Poll && !is_allowed {
            self.guards.wait_for_records(&self.state, &self.head).await?
        } else {
            (!has_all_keys && self.head.keys > 0).then(|| {
                format!("{item} gave no deletes, since it has a bad record whose key is unreadable or invalid")
            })
        };
        let deletes = has_all_keys && notice.is_none();

        let Some(mut found) = self.join(&mut spool, deletes, &stop).await? else { return Ok(None) };
        if !self.start.keeps_bad_records {
            self.check_keys(&mut spool, found.duplicate)?;
        }
        if !is_allowed {
            self.guards.check_deletes(&item, found.counts, &self.start.kind, is_empty)?;
        }

        let (mut output, shape) = (Output::new(&self.state, set), &self.head.delete_shape);
        found.gone.end(&mut spool.file)?;
        deletes::write(&found.gone, true, shape, &item, &mut spool.file, &mut output).await?;
        let Some(passed) = output.write_records(&mut spool, &self.key, &stop).await? else { return Ok(None) };
        deletes::write(&found.gone, false, shape, &item, &mut spool.file, &mut output).await?;
        output.end(&item, &mut found.txn).await?;
        failpoint::reach("after-changes");

        let mut head = Head { next_set: set + 1, keys: found.counts.after, ..self.head.clone() };
        if !is_replays {
            self.show(notice.as_deref()).await?;
            (head.item, head.read_at, head.allowances) = (item, self.start.read_at, self.allowances);
            head.file_order = if let SetKind::File(order) = &self.start.kind { order.clone() } else { None };
            if !is_empty || notice.is_none() {
                found.txn.delete(EMPTY_SINCE);
            }
        }
        found.txn.save(HEAD, &head);
        let mut txn = Txn::default();
        txn.merge_under(&keys::sink(&self.start.name), found.txn);
        txn.add(keys::FILTERED, (u64::from(self.records) - passed).cast_signed());
        Ok(Some(txn))
    }

    /// Has `status` show why the last set gave no deletes, and logs that once.
    async fn show(&self, notice: Option<&str>) -> Result<()> {
        if self.start.job.nested(keys::SOURCE).set_notice(&self.start.name, notice).await?
            && let Some(notice) = notice
        {
            tracing::warn!("{notice}");
        }
        Ok(())
    }

    /// Whether the changes that have reached no sink come again with this set. One that is being replayed would come twice, and
    /// so would one that holds back its ordering key.
    async fn gives_undelivered(&self) -> Result<bool> {
        Ok(!self.start.has_ordering_key && self.start.job.scan(&KeyRange::prefix(keys::REPLAYS), 1).await?.is_empty())
    }

    /// Gives each record of `spool` its verdict, and stores the set's layers. `None` if it was stopped.
    async fn join(&self, spool: &mut Spool, deletes: bool, stop: &CancellationToken) -> Result<Option<Findings>> {
        let (set, mut found, mut early) = (self.head.next_set, Findings::default(), Txn::default());
        let gives_undelivered = self.gives_undelivered().await?;
        if gives_undelivered || self.is_new_key {
            found.txn.clear(KeyRange::prefix(UNDELIVERED));
        }
        let leftovers = stored::blocks_of(set..u64::MAX);
        if !self.state.scan(&leftovers, 1).await?.is_empty() {
            early.clear(leftovers);
        }
        let mut last_set = LastSetReader::new(&self.state, set, gives_undelivered);
        let (mut group, mut group_bytes) = (Vec::new(), 0);
        for partition in 0..PARTITIONS {
            let (mut stored, entries) = (last_set.read(partition, &mut early).await?, spool.take_partition(partition)?);
            if self.is_new_key {
                std::mem::take(&mut stored).pieces.into_iter().for_each(|piece| found.txn.delete(piece));
            }
            group_bytes += stored.entries.len() + entries.len() + size_of_val(stored.undelivered.as_slice());
            if !stored.entries.is_empty() || !stored.undelivered.is_empty() || !entries.is_empty() {
                group.push((partition, stored, entries));
            }
            if group_bytes < GROUP_BYTES && partition + 1 < PARTITIONS {
                continue;
            } else if stop.is_cancelled() {
                return Ok(None);
            }
            let lists_added = deletes && self.head.keys > 0 && found.gone.wants_added();
            let rules = JoinRules { deletes, kept: &self.bad_keys.known, gives_all: self.gives_all, lists_added };
            let work = |(partition, stored, entries): (u16, StoredPartition, Vec<u8>)| {
                join::join(&stored, &entries, &rules).map(|joined| (partition, stored.pieces, joined))
            };
            for outcome in output::side_by_side(std::mem::take(&mut group), std::mem::take(&mut group_bytes), work) {
                let (partition, pieces, joined) = outcome?;
                last_set::write_layer(partition, set, &joined.layer, &mut early);
                if joined.is_whole_layer {
                    pieces.into_iter().for_each(|piece| found.txn.delete(piece));
                }
                found.add(joined, spool)?;
            }
            self.state.commit(std::mem::take(&mut early), Durability::Logged).await?;
        }
        Ok(Some(found))
    }

    /// Fails at the first record that has no key, or that of an earlier one.
    fn check_keys(&self, spool: &mut Spool, duplicate: Option<(u32, u32)>) -> Result<()> {
        let Some(ordinal) = duplicate.map(|(second, _)| second).into_iter().chain(spool.first_keyless).min() else {
            return Ok(());
        };
        let earlier = duplicate.map(|(_, first)| spool.batch_of(first)).transpose()?;
        let (batch, origin, index) = spool.batch_of(ordinal)?;
        let earlier_line = earlier.filter(|(_, own, _)| *own == origin).and_then(|(batch, _, index)| batch.line(index));
        let error: Error = match self.key.reader(&batch).read(index) {
            Ok(key) => self.key.duplicate(key, earlier_line),
            Err(error) => error,
        };
        let help = format!(
            "{}\n  help: no change of its file or poll is delivered until it is fixed; to keep such records and go on, set \
             on_error = \"dead-letter\"",
            error.help().unwrap_or_default()
        );
        Err(error
            .with_help(help)
            .at_public(batch.line(index).map_or(origin.clone(), |line| format!("{origin}, line {line}"))))
    }
}

impl Findings {
    fn add(&mut self, joined: join::Joined, spool: &mut Spool) -> Result<()> {
        joined.verdicts.into_iter().for_each(|(ordinal, verdict)| spool.verdicts.set(ordinal, verdict));
        self.duplicate = self.duplicate.into_iter().chain(joined.duplicate).min();
        self.counts.before += joined.counts.before;
        self.counts.gone += joined.counts.gone;
        self.counts.after += joined.counts.after;
        self.gone.add(&joined.gone_keys, joined.added, &mut spool.file)
    }
}
