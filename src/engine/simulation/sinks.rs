//! Sinks that refuse, write and then fail, or answer late.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::codec::{decode, encode};
use tidepoll_store::{Append, Txn};

use super::source::item_in;
use super::world::{Item, Link, SinkKind};
use crate::connector::sink::{
    Answer, AtLeastOnceSink, ExactlyOnceSink, Limits, Readiness, Recovery, Request, Sink, Written,
};

pub fn log_of(sink: usize) -> Vec<u8> {
    format!("queue/{sink}/").into_bytes()
}

pub fn build(link: Link, index: usize) -> Sink {
    match link.world.scenario.sinks[index] {
        SinkKind::Requests(batch_size) => Sink::AtLeastOnce(Box::new(Requests { link, index, batch_size })),
        SinkKind::Verdicts(batch_size) => Sink::AtLeastOnce(Box::new(Requests { link, index, batch_size })),
        kind => Sink::ExactlyOnce(Box::new(Commits { link, index, kind, epoch: 0, staged: Vec::new(), open: 0 })),
    }
}

struct Requests {
    link: Link,
    index: usize,
    batch_size: usize,
}

#[async_trait]
impl AtLeastOnceSink for Requests {
    fn limits(&self) -> Limits {
        Limits { batch_size: self.batch_size, whole_batches: true, keyed: true, concurrent: true }
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        self.link.call().await?;
        let world = &self.link.world;
        let items: Vec<_> =
            request.members.iter().map(|member| (item_in(&member.batch, member.index), member.key)).collect();
        let verdict = |(item, _): &(Item, u128)| match world.is_refused(self.index, *item) {
            true => Err(Error::bad_record("refused")),
            false => Ok(item.id.to_string().into()),
        };
        let verdicts: Vec<_> = items.iter().map(verdict).collect();
        if verdicts.iter().any(Result::is_err) {
            if !self.judges_records() {
                return Err(Error::bad_record("refused"));
            } else if verdicts.iter().any(Result::is_ok) {
                world.mark("a reply refused a part of a request");
            }
        }
        let accepted = items.into_iter().zip(&verdicts).filter(|(_, verdict)| verdict.is_ok()).map(|(item, _)| item);
        world.facts().targets[self.index].got.extend(accepted);
        self.link
            .call()
            .await
            .inspect_err(|_| world.facts().targets[self.index].unanswered += request.members.len())?;
        Ok(if self.judges_records() { Answer::Each(verdicts) } else { Answer::Accepted })
    }

    fn judges_records(&self) -> bool {
        matches!(self.link.world.scenario.sinks[self.index], SinkKind::Verdicts(_))
    }

    async fn check(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

struct Commits {
    link: Link,
    index: usize,
    kind: SinkKind,
    epoch: u64,
    staged: Vec<Item>,
    /// How many of them are in a file that has not been cut.
    open: usize,
}

impl Commits {
    /// A prepared file that is gone has landed.
    fn rename(&self, name: (u64, u64)) {
        let target = &mut self.link.world.facts().targets[self.index];
        for (_, items) in target.prepared.extract_if(.., |(prepared, _)| *prepared == name) {
            target.got.extend(items.into_iter().map(|item| (item, 0)));
        }
    }

    /// A table's checkpoint row holds the epoch of its newest owner.
    fn check_epoch(&self) -> Result<()> {
        if self.link.world.facts().targets[self.index].epoch > self.epoch {
            self.link.world.mark("a sink refused an old owner");
            return Err(Error::outage("a later owner has the checkpoint"));
        }
        Ok(())
    }
}

#[async_trait]
impl ExactlyOnceSink for Commits {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        self.link.call().await?;
        self.abandon().await;
        self.epoch = recovery.owner.epoch;
        let world = &self.link.world;
        let mut has_landed = recovery.intent.is_some();
        if self.kind == SinkKind::Table {
            self.check_epoch()?;
            let checkpoint = {
                let target = &mut world.facts().targets[self.index];
                target.epoch = self.epoch;
                target.checkpoint
            };
            has_landed &= checkpoint == recovery.landed + 1;
            if checkpoint != recovery.landed + u64::from(has_landed) {
                return Err(Error::needs_person("no intent explains the checkpoint"));
            }
        } else if let Some(receipt) = recovery.intent {
            self.rename(decode(receipt)?);
        }
        if recovery.intent.is_some() {
            world.mark(if has_landed { "an intent had landed" } else { "an intent had not landed" });
        }
        self.link.call().await?;
        world.facts().targets[self.index].prepared.retain(|((epoch, _), _)| *epoch > self.epoch);
        Ok(has_landed)
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, _: &str) -> Result<Written> {
        self.link.call().await?;
        let world = &self.link.world;
        for (taken, item) in records.clone().map(|index| item_in(batch, index)).enumerate() {
            if self.readiness() == Readiness::Full {
                assert!(taken > 0, "a full sink was written to");
                if item.part > 0 {
                    world.mark("a file was full in the middle of a record's outputs");
                }
                return Ok(Written { taken, rejected: None });
            }
            if world.is_refused(self.index, item) {
                return Ok(Written { taken, rejected: Some(Error::bad_record("refused")) });
            }
            self.staged.push(item);
            self.open += 1;
        }
        Ok(Written { taken: records.len(), rejected: None })
    }

    async fn cut(&mut self) -> Result<()> {
        self.open = 0;
        Ok(())
    }

    fn readiness(&self) -> Readiness {
        match self.kind {
            SinkKind::Files(most) if self.open >= most => Readiness::Full,
            SinkKind::Files(_) if self.open > 0 => Readiness::Open,
            _ => Readiness::Ready,
        }
    }

    async fn prepare(&mut self, number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        self.link.call().await?;
        self.open = 0;
        let name = (self.epoch, if self.kind == SinkKind::Table { number } else { self.link.world.below(u64::MAX) });
        match self.kind {
            _ if self.staged.is_empty() => return Ok(None),
            SinkKind::Table => {}
            SinkKind::Queue => {
                txn.append(Append {
                    log: log_of(self.index),
                    items: 1,
                    value: encode(&std::mem::take(&mut self.staged)),
                });
                return Ok(None);
            }
            _ => self.link.world.facts().targets[self.index].prepared.push((name, std::mem::take(&mut self.staged))),
        }
        self.link.call().await?;
        Ok(Some(encode(&name)))
    }

    async fn publish(&mut self, receipt: &[u8]) -> Result<()> {
        self.link.call().await?;
        let name: (u64, u64) = decode(receipt)?;
        if self.kind == SinkKind::Table {
            self.check_epoch()?;
            let target = &mut self.link.world.facts().targets[self.index];
            target.checkpoint = name.1;
            target.got.extend(self.staged.drain(..).map(|item| (item, 0)));
        } else {
            self.rename(name);
        }
        self.link.call().await
    }

    async fn abandon(&mut self) {
        (self.staged, self.open) = (Vec::new(), 0);
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
