//! A takeover at a moment that seeds seldom choose: between the reader's look at the fence and a lane's at its marks.

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_record::Batch;
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{Durability, Txn, keys};
use tokio_util::sync::CancellationToken;

use super::source::FakeSource;
use super::world::{Link, SinkKind, World};
use super::{run, sinks};
use crate::engine::{Job, Lane, Pipeline};
use crate::stage::{Meta, Transform, Transformed};
use crate::state::job::Fence;
use crate::state::source::MAIN_SOURCE;
use crate::state::{JobState, State};

struct TakesOver(JobState);

#[async_trait]
impl Transform for TakesOver {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let found: Fence = self.0.scope().load(keys::FENCE).await?.unwrap();
        let moved = Fence { epoch: found.epoch + 1, turn: found.turn + 1, ..found };
        self.0.move_fence(Some(found), moved, None, Txn::default(), Durability::Synced).await?;
        Ok(Transformed { batch, inputs: None, faults: Vec::new(), stopped_at: None })
    }
}

#[tokio::test(start_paused = true)]
async fn a_replaced_owner_sends_nothing_by_the_marks_of_the_next() {
    let fits = |world: &Arc<World>| world.scenario.is_clustered && world.scenario.sinks == [SinkKind::Requests(1)];
    for world in (0..).map(|seed| World::new(seed, None)).filter(fits).take(10) {
        world.facts().is_calm = true;
        world.facts().is_mended = true;
        world.facts().files.push(0..5);
        let link = Link { world: Arc::clone(&world), frozen: tokio::sync::watch::channel(false).1 };
        let state = State::on(Arc::new(MemoryStore::default()), true).await.unwrap();
        let lane = Lane::new("sink".into(), vec![Box::new(TakesOver(state.job("job")))], sinks::build(link.clone(), 0));
        let pipeline = Pipeline::from_source(MAIN_SOURCE, Box::new(FakeSource::new(link, 0)), Vec::new(), vec![lane]);
        let mut job = Job::new(run::settings(&world.scenario), vec![pipeline], &state);
        job.poll(&CancellationToken::new()).await;
        assert!(state.job("job").fence().await.unwrap().unwrap().epoch > 1, "no record reached the lane");
        assert_eq!(world.facts().targets[0].got, []);
    }
}
