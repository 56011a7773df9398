//! One seed's life: processes start, crash and freeze while files, resets and replays arrive; then all calms down.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tidepoll_config::Retry;
use tidepoll_store::memory::MemoryStore;
use tidepoll_store::{KeyRange, keys};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::source::{FakeSource, FakeTransform, FollowerCheck};
use super::store::FakeStore;
use super::world::{Link, SOURCES, Sabotage, Scenario, Stages, World};
use super::{sinks, stages, two_sources, verdict};
use crate::connector::source::{Operable, ResetTo, Source};
use crate::engine::{Job, JobSettings, Lane, Pipeline};
use crate::stage::{HELD_RECORDS, Transform, off_thread};
use crate::state::letters::Action;
use crate::state::{JobState, State};

const FOLLOWERS: &str = "followers";

/// What went wrong, if anything, and which situations came about.
pub fn simulate(seed: u64, sabotage: Option<Sabotage>) -> (Result<(), String>, BTreeSet<&'static str>) {
    simulate_in(&World::new(seed, sabotage))
}

pub fn simulate_in(world: &Arc<World>) -> (Result<(), String>, BTreeSet<&'static str>) {
    off_thread::STAYS_ON_THREAD.set(true);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let verdict = runtime.block_on(live(world)).map_err(|fault| format!("{fault}\n{:?}", world.scenario));
    let marks = std::mem::take(&mut world.facts().marks);
    (verdict, marks)
}

struct Process {
    task: JoinHandle<()>,
    stop: CancellationToken,
    frozen: watch::Sender<bool>,
}

impl Process {
    fn start(world: &Arc<World>, disk: &Arc<MemoryStore>) -> Self {
        let (stop, frozen) = (CancellationToken::new(), watch::Sender::new(false));
        let (link, disk, stopped) =
            (Link { world: Arc::clone(world), frozen: frozen.subscribe() }, Arc::clone(disk), stop.clone());
        let task = tokio::spawn(async move {
            let mut job = job(&link, disk).await;
            job.watch();
            while !stopped.is_cancelled() {
                let outcome = job.poll(&stopped).await;
                if let Some(error) = outcome.error.filter(|error| error.message().contains("tidepoll itself")) {
                    link.world.facts().faults.push(error.to_string());
                }
                let tick = Instant::now() + Duration::from_millis(150);
                stopped
                    .run_until_cancelled(tokio::time::sleep_until(outcome.retry_at.map_or(tick, |at| at.min(tick))))
                    .await;
                sleep(Duration::from_millis(1)).await;
            }
        });
        Self { task, stop, frozen }
    }

    async fn kill(self) {
        self.task.abort();
        let _ = self.task.await;
    }

    async fn stop(self) -> Result<(), String> {
        self.stop.cancel();
        self.frozen.send_replace(false);
        tokio::time::timeout(Duration::from_secs(600), self.task).await.map(drop).map_err(|_| "a stop hangs".to_owned())
    }
}

async fn job(link: &Link, disk: Arc<MemoryStore>) -> Job {
    let scenario = &link.world.scenario;
    let store = Arc::new(FakeStore { link: link.clone(), disk });
    let state = loop {
        if let Ok(state) = State::on(store.clone(), scenario.is_clustered).await {
            break state;
        }
    };
    let transforms = |source: usize, lane: Option<usize>| -> Vec<Box<dyn Transform>> {
        let mut transforms: Vec<Box<dyn Transform>> = Vec::new();
        if scenario.dedupes && scenario.transform_in_lanes.unwrap_or(false) == lane.is_some() {
            transforms.extend([Box::new(stages::Doubler), stages::dedupe(&format!("dedupe {source} {lane:?}"))]);
        }
        if scenario.transform_in_lanes == Some(lane.is_some()) {
            // Before the step or behind it, by what else the seed has chosen.
            let at = if scenario.concurrency == 1 { 0 } else { transforms.len() };
            transforms.insert(at, Box::new(FakeTransform(link.clone())));
        }
        transforms
    };
    let lane = |source, n| {
        let own = if scenario.is_follower(n) {
            vec![Box::new(FollowerCheck(link.clone())) as _]
        } else {
            transforms(source, Some(n))
        };
        Lane::new(format!("sink {n}"), own, sinks::build(link.clone(), n))
    };
    let leaders = scenario.sinks.len() - scenario.followers;
    let lanes_of = |source| {
        let mut lanes: Vec<Lane> = (0..leaders).map(|n| lane(source, n)).collect();
        lanes[0].followers = (scenario.followers > 0).then(|| FOLLOWERS.to_owned());
        lanes
    };
    let followers = (leaders..scenario.sinks.len()).map(|n| lane(0, n)).collect();
    let (source, lanes) = (Box::new(FakeSource::new(link.clone(), 0)), lanes_of(0));
    let mut pipelines = match scenario.stages {
        Stages::None => vec![Pipeline::from_source(SOURCES[0], source, transforms(0, None), lanes)],
        Stages::Windows { is_whole } => stages::windows(source, lanes, is_whole),
        Stages::Group { is_in_pass, is_last } => stages::group(source, transforms(0, None), lanes, is_in_pass, is_last),
        Stages::TwoSources { has_stage: true } => {
            two_sources::into_stage(link, |source| transforms(source, None), lanes)
        }
        Stages::TwoSources { has_stage: false } => (0..2)
            .map(|source| two_sources::pipeline(link, source, transforms(source, None), lanes_of(source)))
            .collect(),
    };
    pipelines.extend((scenario.followers > 0).then(|| Pipeline::followers(FOLLOWERS, followers)));
    Job::new(settings(scenario), pipelines, &state)
}

pub fn settings(scenario: &Scenario) -> JobSettings {
    JobSettings {
        job: "job".into(),
        on_error: scenario.on_error,
        retry: Retry { attempts: 2, backoff: Duration::from_millis(10), max_backoff: Duration::from_millis(200) },
        concurrency: scenario.concurrency,
        ordering_key: scenario.is_keyed.then(|| "key".to_owned()),
        keep_history: std::time::Duration::ZERO,
        trace: None,
        expect: None,
        pushes_letters: false,
        announces_letters: false,
        naming_text: String::new(),
        reads_files: true,
        stored_stages: &[],
    }
}

pub async fn replay(world: &World, job: &JobState, only_some: bool) -> u64 {
    let mut ids = Vec::new();
    for letter in job.letters(0, 100).await.unwrap() {
        if !job.scope().scan(&KeyRange::prefix(keys::parked(letter.id)), 1).await.unwrap().is_empty() {
            world.mark("a record was parked");
        }
        ids.extend((only_some && world.below(2) == 0).then_some(letter.id));
    }
    let replayed = job.handle_letters(Action::Replay, &ids).await.unwrap().count;
    if replayed > 0 {
        world.mark("a dead letter was replayed");
    }
    replayed
}

async fn live(world: &Arc<World>) -> Result<(), String> {
    let (scenario, disk) = (&world.scenario, Arc::new(MemoryStore::default()));
    let state = State::on(disk.clone(), scenario.is_clustered).await.unwrap();
    let job = state.job("job");
    let (mut owner, mut frozen) = (Process::start(world, &disk), Vec::<Process>::new());
    world.add_file();
    for _ in 0..24 {
        sleep(Duration::from_millis(world.below(10) * world.below(20))).await;
        match world.below(16) {
            0..5 => world.add_file(),
            5..8 => {
                owner.kill().await;
                world.facts().kills += 1;
                if scenario.loses_power {
                    disk.lose_power(|unsynced| {
                        if unsynced > 0 {
                            world.mark("power was lost with commits unsynced");
                        }
                        world.below(unsynced as u64 + 1) as usize
                    });
                }
                owner = Process::start(world, &disk);
            }
            8 => {
                owner.stop().await?;
                owner = Process::start(world, &disk);
            }
            9 | 10 if scenario.is_clustered => {
                owner.frozen.send_replace(true);
                frozen.push(std::mem::replace(&mut owner, Process::start(world, &disk)));
            }
            // It runs on for a moment before it hears that it has lost the job.
            11 | 12 if !frozen.is_empty() => {
                let woken = frozen.remove(0);
                woken.frozen.send_replace(false);
                sleep(Duration::from_millis(world.below(30))).await;
                woken.stop().await?;
            }
            13 if scenario.has_resets => {
                let index = if scenario.sources() > 1 { world.below(2) as usize } else { 0 };
                let link = Link { world: Arc::clone(world), frozen: owner.frozen.subscribe() };
                let (mut source, own) = (FakeSource::new(link, index), job.source(SOURCES[index]));
                let fresh = source.reset(&own.view(), &ResetTo::Start).await.unwrap();
                own.reset(fresh, source.fingerprint(), "the simulation", "start").await.unwrap();
            }
            14 => drop(replay(world, &job, true).await),
            15 if world.below(3) == 0 => world.facts().is_mended = true,
            _ => {}
        }
    }
    for woken in frozen {
        woken.stop().await?;
    }
    world.facts().is_calm = true;
    sleep(Duration::from_millis(world.below(1000))).await;
    world.facts().is_mended = true;
    if let Stages::TwoSources { has_stage } = scenario.stages {
        two_sources::halt_one(world, &job, has_stage).await?;
    }
    let deadline = Instant::now() + Duration::from_secs(300);
    loop {
        sleep(Duration::from_millis(500)).await;
        let mut is_read = true;
        for source in &SOURCES[..scenario.sources()] {
            is_read &= job.source(source).view().watermark().await.unwrap() == Some(world.records().to_string());
        }
        let is_replayed = job.scope().scan(&KeyRange::prefix(keys::REPLAYS), 1).await.unwrap().is_empty();
        let held = KeyRange::prefix(HELD_RECORDS).under(&keys::sink(FOLLOWERS));
        let is_followed = job.scope().scan(&held, 1).await.unwrap().is_empty();
        if replay(world, &job, false).await == 0
            && is_read
            && is_replayed
            && is_followed
            && stages::are_empty(&job).await
        {
            break;
        }
        if Instant::now() > deadline {
            return Err(format!("the job never finishes: {:?}", job.stored().await));
        }
    }
    sleep(Duration::from_secs(2)).await;
    owner.stop().await?;
    verdict::judge(world, &state).await
}
