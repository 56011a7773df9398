//! A failure that seeds seldom choose: of the commit that holds nothing but the end of a file.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;
use tidepoll_store::Txn;
use tidepoll_store::memory::MemoryStore;
use tokio_util::sync::CancellationToken;

use super::run;
use super::source::FakeSource;
use super::world::{Link, World};
use crate::connector::sink::{ExactlyOnceSink, Readiness, Recovery, Sink, Written};
use crate::engine::{Job, Lane, Pipeline};
use crate::state::State;
use crate::state::source::MAIN_SOURCE;

/// Wants a commit at the end of a file, as a `group` does that has stored the file's records in an earlier pass.
struct FailsToSeal(Readiness);

#[async_trait]
impl ExactlyOnceSink for FailsToSeal {
    async fn recover(&mut self, _: Recovery<'_>) -> Result<bool> {
        Ok(false)
    }

    async fn write(&mut self, _: &Arc<Batch>, _: Range<usize>, _: &str) -> Result<Written> {
        unreachable!("the file has no records")
    }

    async fn cut(&mut self) -> Result<()> {
        self.0 = Readiness::Full;
        Ok(())
    }

    fn readiness(&self) -> Readiness {
        self.0
    }

    async fn prepare(&mut self, _: u64, _: &mut Txn) -> Result<Option<Vec<u8>>> {
        Err(Error::outage("not sealed"))
    }

    async fn publish(&mut self, _: &[u8]) -> Result<()> {
        unreachable!("nothing was prepared")
    }

    async fn abandon(&mut self) {}

    async fn check(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[tokio::test(start_paused = true)]
async fn the_watermark_stays_before_the_end_of_a_file_that_the_sink_has_not_committed() {
    let world = World::new(0, None);
    world.facts().is_calm = true;
    world.facts().files.push(0..0);
    let link = Link { world: Arc::clone(&world), frozen: tokio::sync::watch::channel(false).1 };
    let state = State::on(Arc::new(MemoryStore::default()), false).await.unwrap();
    let lane = Lane::new("sink".into(), Vec::new(), Sink::ExactlyOnce(Box::new(FailsToSeal(Readiness::Open))));
    let pipeline = Pipeline::from_source(MAIN_SOURCE, Box::new(FakeSource::new(link, 0)), Vec::new(), vec![lane]);
    let mut job = Job::new(run::settings(&world.scenario), vec![pipeline], &state);
    assert_eq!(job.poll(&CancellationToken::new()).await.error.unwrap().message(), "not sealed");
    assert_eq!(state.job("job").watermark().await.unwrap(), None);
}
