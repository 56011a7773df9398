//! All that lies outside the engine: the scenario, the source's files, and what each sink holds.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::OnError;
use tokio::sync::watch;

/// Situations that must come about under some seed.
pub const MARKS: [&str; 13] = [
    "an intent had landed",
    "an intent had not landed",
    "a sink refused an old owner",
    "the fence refused a commit",
    "a commit landed late",
    "power was lost with commits unsynced",
    "a file was released",
    "a request was repeated",
    "a dead letter was replayed",
    "a record was parked",
    "a reply refused a part of a request",
    "a follower got a reply",
    "a file was full in the middle of a record's outputs",
];

/// The names of the job's sources, if it has two. They get the files in turn.
pub const SOURCES: [&str; 2] = ["", "second"];

/// A fault put in on purpose, which the checks must notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    NoSync,
    EarlyWatermark,
    NoFence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SinkKind {
    /// Finishes a prepared commit in recovery, and fills a file with this many records.
    Files(usize),
    /// Loses a prepared commit with its connection.
    Table,
    /// Commits in the state itself.
    Queue,
    /// At-least-once, with this batch size.
    Requests(usize),
    /// As `Requests`, with a verdict for each record.
    Verdicts(usize),
}

impl SinkKind {
    /// `None` for an exactly-once sink.
    pub fn batch_size(self) -> Option<usize> {
        if let Self::Requests(size) | Self::Verdicts(size) = self { Some(size) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stages {
    None,
    /// A sliding and a tumbling window.
    Windows {
        is_whole: bool,
    },
    /// `is_last` says that the shared transforms come before it.
    Group {
        is_in_pass: bool,
        is_last: bool,
    },
    /// Two sources feed one stored stage or, without that, the same sinks.
    TwoSources {
        has_stage: bool,
    },
}

/// Why the records of one source cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    SourceIsDown,
    StageRefuses,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub sabotage: Option<Sabotage>,
    pub sinks: Vec<SinkKind>,
    /// How many of the last sinks follow the first.
    pub followers: usize,
    pub on_error: OnError,
    pub is_keyed: bool,
    pub concurrency: usize,
    pub names_rows: bool,
    pub is_live: bool,
    pub is_clustered: bool,
    pub loses_power: bool,
    pub has_resets: bool,
    /// The stateful stages that stand before the sinks.
    pub stages: Stages,
    /// Whether each record is doubled, and a real `dedupe` drops the second, next to the fake transform.
    pub dedupes: bool,
    pub has_bad_records: bool,
    /// Whether the transform is each sink's own, or shared, or there is none.
    pub transform_in_lanes: Option<bool>,
    /// The chance that a call fails, in percent.
    pub faults: u8,
}

impl Scenario {
    pub fn sources(&self) -> usize {
        if matches!(self.stages, Stages::TwoSources { .. }) { 2 } else { 1 }
    }

    pub fn is_follower(&self, sink: usize) -> bool {
        sink >= self.sinks.len() - self.followers
    }
}

/// One record as a sink gets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Item {
    /// How many resets there had been when it was read.
    pub round: u64,
    pub id: u64,
    pub part: u64,
    pub key: u64,
}

#[derive(Default)]
pub struct Target {
    /// With the idempotency key of each.
    pub got: Vec<(Item, u128)>,
    /// Files that are ready to be renamed, by their epoch and a number of their own.
    pub prepared: Vec<((u64, u64), Vec<Item>)>,
    pub checkpoint: u64,
    pub epoch: u64,
    /// Records that arrived although their request seemed to fail.
    pub unanswered: usize,
}

pub struct Facts {
    pub dice: fastrand::Rng,
    pub files: Vec<Range<u64>>,
    /// For each source: its files before this one have been deleted.
    pub deleted: [usize; 2],
    /// With the source that it holds up.
    pub halt: Option<(usize, Halt)>,
    pub targets: Vec<Target>,
    /// No call fails any more.
    pub is_calm: bool,
    /// No record is bad any more.
    pub is_mended: bool,
    /// How often each source has been reset.
    pub rounds: [u64; 2],
    pub kills: usize,
    pub marks: BTreeSet<&'static str>,
    pub faults: Vec<String>,
}

pub struct World {
    pub scenario: Scenario,
    facts: Mutex<Facts>,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Arc<Self> {
        let mut dice = fastrand::Rng::with_seed(seed);
        let kinds = [
            SinkKind::Files(1000),
            SinkKind::Files(4),
            SinkKind::Table,
            SinkKind::Queue,
            SinkKind::Requests(1),
            SinkKind::Requests(5),
            SinkKind::Verdicts(5),
        ];
        let is_clustered = dice.u8(..3) == 0;
        let followers = [0, 0, 0, 1, 1, 2][dice.usize(..6)];
        let scenario = Scenario {
            sabotage,
            sinks: (0..[1, 1, 2, 3][dice.usize(..4)] + followers).map(|_| kinds[dice.usize(..kinds.len())]).collect(),
            followers,
            on_error: if dice.bool() { OnError::Block } else { OnError::DeadLetter },
            is_keyed: dice.bool(),
            concurrency: [1, 4][dice.usize(..2)],
            names_rows: dice.u8(..3) == 0,
            is_live: dice.u8(..4) == 0,
            is_clustered,
            loses_power: !is_clustered && dice.bool(),
            has_resets: dice.u8(..4) == 0,
            stages: Stages::None,
            dedupes: (seed / 2).is_multiple_of(2),
            has_bad_records: dice.u8(..3) > 0,
            transform_in_lanes: [None, Some(false), Some(true)][dice.usize(..3)],
            faults: [0, 3, 15][dice.usize(..3)],
        };
        // Followers get a record as it was before their leader's own transforms, so those would hide which one it is.
        let transform_in_lanes = scenario.transform_in_lanes.map(|in_lanes| in_lanes && followers == 0);
        let scenario = Scenario { transform_in_lanes, ..scenario };
        let facts = Facts {
            dice,
            files: Vec::new(),
            deleted: [0; 2],
            halt: None,
            targets: scenario.sinks.iter().map(|_| Target::default()).collect(),
            is_calm: false,
            is_mended: !scenario.has_bad_records,
            rounds: [0; 2],
            kills: 0,
            marks: BTreeSet::new(),
            faults: Vec::new(),
        };
        Arc::new(Self { scenario, facts: Mutex::new(facts) })
    }

    /// Without what would change the stages' counts: bad records, resets and a transform.
    pub fn with_windows(seed: u64) -> Arc<Self> {
        let mut world = Arc::into_inner(Self::new(seed, None)).unwrap();
        let scenario = &mut world.scenario;
        scenario.stages = Stages::Windows { is_whole: seed.is_multiple_of(3) };
        (scenario.has_bad_records, scenario.has_resets) = (false, false);
        (scenario.transform_in_lanes, scenario.followers) = (None, 0);
        world.facts().is_mended = true;
        Arc::new(world)
    }

    pub fn with_group(seed: u64) -> Arc<Self> {
        let mut world = Arc::into_inner(Self::new(seed, None)).unwrap();
        let scenario = &mut world.scenario;
        // Replays are grouped by their file, which would change the order of a key's records.
        let is_last = seed.is_multiple_of(3) && !scenario.is_keyed;
        scenario.stages = Stages::Group { is_in_pass: !scenario.is_live && !seed.is_multiple_of(7), is_last };
        Arc::new(world)
    }

    pub fn with_two_sources(seed: u64, has_stage: bool) -> Arc<Self> {
        let mut world = Arc::into_inner(Self::new(seed, None)).unwrap();
        world.scenario.stages = Stages::TwoSources { has_stage };
        Arc::new(world)
    }

    pub fn source_of(&self, id: u64) -> usize {
        self.facts().files.partition_point(|file| file.end <= id) % self.scenario.sources()
    }

    /// The round in which the record has last been read.
    pub fn round_of(&self, id: u64) -> u64 {
        let source = self.source_of(id);
        self.facts().rounds[source]
    }

    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.facts.lock()
    }

    pub fn mark(&self, situation: &'static str) {
        self.facts().marks.insert(situation);
    }

    pub fn below(&self, limit: u64) -> u64 {
        self.facts().dice.u64(..limit)
    }

    pub fn is_unlucky(&self) -> bool {
        !self.facts().is_calm && self.below(100) < self.scenario.faults.into()
    }

    pub fn add_file(&self) {
        let (start, length) = (self.records(), self.below(12));
        self.facts().files.push(start..start + length);
    }

    pub fn records(&self) -> u64 {
        self.facts().files.last().map_or(0, |file| file.end)
    }

    pub fn is_unreadable(&self, id: u64) -> bool {
        id % 23 == 9 && !self.facts().is_mended
    }

    pub fn fails_transform(&self, id: u64) -> bool {
        id % 19 == 6 && !self.facts().is_mended
    }

    pub fn is_refused(&self, sink: usize, item: Item) -> bool {
        (item.id + item.part + 5 * sink as u64) % 13 == 8 && !self.facts().is_mended
    }

    /// How many records the transform makes of one.
    pub fn parts(&self, id: u64) -> u64 {
        if self.scenario.transform_in_lanes.is_some() { [1, 1, 3, 1, 0, 1, 2][id as usize % 7] } else { 1 }
    }
}

/// One process's way to the world. Every call takes time, and none gets through while it is frozen.
#[derive(Clone)]
pub struct Link {
    pub world: Arc<World>,
    pub frozen: watch::Receiver<bool>,
}

impl Link {
    pub async fn delay(&self) {
        let millis = match self.world.below(40) {
            0 => 300,
            1..20 => 0,
            some => some % 4,
        };
        if millis > 0 {
            tokio::time::sleep(Duration::from_millis(millis)).await;
        }
        let _ = self.frozen.clone().wait_for(|frozen| !frozen).await;
    }

    pub async fn call(&self) -> Result<()> {
        self.delay().await;
        if self.world.is_unlucky() { Err(Error::outage("no answer")) } else { Ok(()) }
    }
}
