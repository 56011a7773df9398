//! A job with two sources: a stored stage that both feed, and the checks that neither holds the other up.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::Txn;

use super::run;
use super::source::{FakeSource, item_in};
use super::world::{Halt, Link, SOURCES, World};
use crate::connector::sink::{ExactlyOnceSink, Readiness, Recovery, Sink, Written};
use crate::engine::{Lane, Pipeline};
use crate::stage::Transform;
use crate::stage::outbox::{OutboxReader, OutboxSink};
use crate::state::JobState;
use crate::state::job::Position;

pub const MERGE: &str = "merge";

/// One input of a stage that gives out the records of both as they came. The two write to the same outbox.
struct MergeInput {
    link: Link,
    source: usize,
    outbox: OutboxSink,
}

#[async_trait]
impl ExactlyOnceSink for MergeInput {
    async fn recover(&mut self, recovery: Recovery<'_>) -> Result<bool> {
        self.link.call().await?;
        self.outbox.recover(recovery).await
    }

    async fn write(&mut self, batch: &Arc<Batch>, records: Range<usize>, origin: &str) -> Result<Written> {
        self.link.call().await?;
        let world = &self.link.world;
        if world.facts().halt == Some((self.source, Halt::StageRefuses)) {
            return Err(Error::needs_person("the stage refuses this input"));
        }
        let mut items = records.clone().map(|index| item_in(batch, index));
        if let Some(item) = items.find(|item| world.source_of(item.id) != self.source) {
            world.facts().faults.push(format!("{item:?} came to the other source's input"));
        }
        self.outbox.write(batch, records, origin).await
    }

    async fn cut(&mut self) -> Result<()> {
        self.outbox.cut().await
    }

    fn readiness(&self) -> Readiness {
        self.outbox.readiness()
    }

    async fn prepare(&mut self, number: u64, txn: &mut Txn) -> Result<Option<Vec<u8>>> {
        self.link.call().await?;
        self.outbox.prepare(number, txn).await
    }

    async fn publish(&mut self, receipt: &[u8]) -> Result<()> {
        self.outbox.publish(receipt).await
    }

    async fn abandon(&mut self) {
        self.outbox.abandon().await;
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

pub fn pipeline(link: &Link, source: usize, transforms: Vec<Box<dyn Transform>>, lanes: Vec<Lane>) -> Pipeline {
    Pipeline::from_source(SOURCES[source], Box::new(FakeSource::new(link.clone(), source)), transforms, lanes)
}

pub fn into_stage(
    link: &Link,
    transforms_of: impl Fn(usize) -> Vec<Box<dyn Transform>>,
    lanes: Vec<Lane>,
) -> Vec<Pipeline> {
    let feed = |source| {
        let input = MergeInput { link: link.clone(), source, outbox: OutboxSink::default() };
        let lane = Lane::inner(MERGE.to_owned(), Vec::new(), Sink::ExactlyOnce(Box::new(input)));
        pipeline(link, source, transforms_of(source), vec![lane])
    };
    vec![feed(0), feed(1), Pipeline::after(MERGE, Box::<OutboxReader>::default(), Vec::new(), lanes)]
}

/// In a calm world, halts one source and gives both more records. The other must be read to its end, and the report must
/// tell the two apart.
pub async fn halt_one(world: &World, job: &JobState, has_stage: bool) -> Result<(), String> {
    let halted = world.below(2) as usize;
    let halt = if has_stage && world.below(2) == 0 { Halt::StageRefuses } else { Halt::SourceIsDown };
    world.facts().halt = Some((halted, halt));
    for _ in SOURCES {
        let start = world.records();
        world.facts().files.push(start..start + 3);
    }
    for _ in 0..600 {
        tokio::time::sleep(Duration::from_millis(500)).await;
        // The new records may be parked behind dead letters.
        run::replay(world, job, false).await;
        let report = job.stored().await.unwrap().report;
        let [Some(stopped), Some(other)] = [halted, 1 - halted].map(|source| report.sources.get(SOURCES[source]))
        else {
            continue;
        };
        let says_why = stopped.trouble.as_ref().is_some_and(|trouble| {
            trouble.blocked == (halt == Halt::StageRefuses)
                && trouble.message.starts_with("source \"second\": ") == (halted == 1)
        });
        // Passing over the other source's last file is no work, so the report may not show it.
        let has_new = |position: &Position| position.watermark.parse::<u64>().unwrap() >= world.records() - 3;
        let watermark = job.source(SOURCES[1 - halted]).view().watermark().await.unwrap();
        let is_read = watermark == Some(world.records().to_string()) && other.positions.last().is_some_and(has_new);
        if says_why && report.trouble.is_some() && is_read && other.trouble.is_none() {
            world.facts().halt = None;
            return Ok(());
        }
    }
    Err(format!("{halt:?} at source {halted} holds the other up, or is misreported: {:?}", job.stored().await))
}
