//! A source of numbered records in files, which it deletes once they have succeeded; and a transform.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DocumentBuilder, PartialCopy};
use tidepoll_store::{Scope, Txn};
use tokio::sync::Notify;

use super::world::{Halt, Item, Link, Sabotage, SinkKind};
use crate::connector::source::{Chunk, Naming, Operable, Positions, Read, ResetTo, Source, Unreadable};
use crate::stage::{Meta, Transform, Transformed};

/// The file being read, and the next record's id.
const CURSOR: &[u8] = b"cursor";
const ROUND: &[u8] = b"round";

pub struct FakeSource {
    link: Link,
    /// Its place in `SOURCES`.
    index: usize,
    state: Option<Scope>,
    cursor: (usize, u64),
    round: u64,
}

impl FakeSource {
    pub fn new(link: Link, index: usize) -> Self {
        Self { link, index, state: None, cursor: (0, 0), round: 0 }
    }
}

fn progress(cursor: (usize, u64)) -> Txn {
    let mut txn = Txn::default();
    txn.save(CURSOR, &cursor);
    txn.set_watermark(&cursor.1.to_string());
    txn
}

fn documents(items: impl Iterator<Item = Item>) -> Arc<Batch> {
    let mut documents = DocumentBuilder::default();
    for Item { round, id, part, key } in items {
        documents.push(&format!(r#"{{"round":{round},"id":{id},"part":{part},"key":{key}}}"#));
    }
    Arc::new(documents.finish())
}

pub fn item_in(batch: &Batch, index: usize) -> Item {
    serde_json::from_str(batch.record(index).document().unwrap()).unwrap()
}

pub fn key_of(id: u64) -> u64 {
    id * id % 5
}

#[async_trait]
impl Source for FakeSource {
    fn fingerprint(&self) -> Option<String> {
        Some("numbers".to_owned())
    }

    fn is_live(&self) -> bool {
        self.link.world.scenario.is_live
    }

    fn watch(&mut self, wake: Arc<Notify>) {
        let wake = Arc::downgrade(&wake);
        tokio::spawn(async move {
            while wake.upgrade().inspect(|wake| wake.notify_one()).is_some() {
                tokio::time::sleep(std::time::Duration::from_millis(170)).await;
            }
        });
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        self.state = Some(state.clone());
        self.link.call().await?;
        if self.link.world.facts().halt == Some((self.index, Halt::SourceIsDown)) {
            return Err(Error::outage("it is down"));
        }
        self.cursor = state.load(CURSOR).await?.unwrap_or_default();
        self.round = state.load(ROUND).await?.unwrap_or_default();
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        self.link.call().await?;
        let (world, (number, next)) = (&self.link.world, self.cursor);
        let Some(file) = world.facts().files.get(number).cloned() else { return Ok(Read::End) };
        if number % world.scenario.sources() != self.index {
            self.cursor = (number + 1, file.end);
            return Ok(Read::Progress(progress(self.cursor)));
        }
        if next == file.end || number < world.facts().deleted[self.index] {
            self.cursor = (number + 1, file.end);
            let stream = (!world.scenario.names_rows).then_some(number as u128);
            return Ok(Read::Boundary { progress: progress(self.cursor), stream });
        }
        let origin = format!("file {number}").into();
        if world.is_unreadable(next) {
            self.cursor.1 += 1;
            let (raw, error) = (Some(format!("{} {next}", self.round)), Error::bad_record("unreadable"));
            return Ok(Read::Bad(Unreadable {
                origin,
                line: None,
                item: String::new(),
                raw,
                error,
                result: None,
                progress: progress(self.cursor),
            }));
        }
        let wanted = next..file.end.min(next + 1 + world.below(8));
        let end = wanted.clone().find(|&id| world.is_unreadable(id)).unwrap_or(wanted.end);
        self.cursor.1 = end;
        let batch = documents((next..end).map(|id| Item { round: self.round, id, part: 0, key: key_of(id) }));
        let is_early = world.scenario.sabotage == Some(Sabotage::EarlyWatermark);
        let positions =
            Arc::new(Places { file: number, ids: next..end, names_rows: world.scenario.names_rows, is_early });
        Ok(Read::Records(Chunk { batch, origin, positions }))
    }

    async fn release(&mut self) -> Result<()> {
        let world = &self.link.world;
        let Some(state) = self.state.as_ref().filter(|_| !world.scenario.has_resets) else { return Ok(()) };
        let (done, _): (usize, u64) = state.load(CURSOR).await?.unwrap_or_default();
        if done > world.facts().deleted[self.index] {
            self.link.call().await?;
            world.mark("a file was released");
            let mut facts = world.facts();
            facts.deleted[self.index] = facts.deleted[self.index].max(done);
        }
        Ok(())
    }
}

#[async_trait]
impl Operable for FakeSource {
    async fn reset(&mut self, _: &Scope, _: &ResetTo) -> Result<Txn> {
        let (mut txn, mut facts) = (Txn::default(), self.link.world.facts());
        facts.rounds[self.index] += 1;
        txn.save(ROUND, &facts.rounds[self.index]);
        Ok(txn)
    }
}

struct Places {
    file: usize,
    ids: Range<u64>,
    names_rows: bool,
    is_early: bool,
}

impl Positions for Places {
    fn advance(&self, _: &Batch, records: Range<usize>, txn: &mut Txn) {
        txn.merge(progress((
            self.file,
            if self.is_early { self.ids.end } else { self.ids.start + records.end as u64 },
        )));
    }

    fn name(&self, batch: &Batch, index: usize) -> Naming {
        let id = self.ids.start + index as u64;
        if self.names_rows {
            Naming::Row { key: id.into(), version: batch.record(index).content_hash() }
        } else {
            // Starts just below a page of marks, so that blocks have to be split.
            Naming::Stream { stream: self.file as u128, version: 0, ordinal: 1000 + id }
        }
    }
}

/// Drops some records, makes several of others, fails on some, and now and then stops early.
pub struct FakeTransform(pub Link);

#[async_trait]
impl Transform for FakeTransform {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        self.0.call().await?;
        let (mut outputs, mut inputs, mut faults) = (Vec::new(), Vec::new(), Vec::new());
        let stopped_at = (0..batch.len()).find(|&index| meta.starts_record(index) && self.0.world.below(12) == 0);
        for index in 0..stopped_at.unwrap_or(batch.len()) {
            let item = item_in(&batch, index);
            if self.0.world.fails_transform(item.id) {
                faults.push((index, Error::bad_record("cannot be transformed")));
                continue;
            }
            for part in 0..self.0.world.parts(item.id) {
                outputs.push(Item { part, ..item });
                inputs.push(index);
            }
        }
        Ok(Transformed { batch: documents(outputs.into_iter()), inputs: Some(inputs), faults, stopped_at })
    }
}

/// Comes first before a follower, and notes a fault unless the leader has accepted the record and its reply is at hand.
pub struct FollowerCheck(pub Link);

#[async_trait]
impl Transform for FollowerCheck {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        let (world, leader) = (&self.0.world, self.0.world.scenario.sinks[0]);
        for index in 0..batch.len() {
            let item = item_in(&batch, index);
            let wanted = matches!(leader, SinkKind::Verdicts(_)).then(|| item.id.to_string());
            // A queue's records are in the state, and in the very commit that gives them to its followers.
            let is_accepted =
                leader == SinkKind::Queue || world.facts().targets[0].got.iter().any(|(got, _)| *got == item);
            if !is_accepted || meta.reply(index) != wanted.as_deref() {
                world.facts().faults.push(format!("a follower got {item:?} too soon, or with {:?}", meta.reply(index)));
            } else if wanted.is_some() {
                world.mark("a follower got a reply");
            }
        }
        Ok(Transformed { batch, inputs: None, faults: Vec::new(), stopped_at: None })
    }
}
