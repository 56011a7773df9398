//! What the operations answer. These are the API's JSON shapes, so fields are only ever added.
//! A viewer gets a field only once `viewer.rs` names it.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::connector::audit::Audited;
use crate::connector::comparison::Compared;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    #[default]
    Idle,
    Running,
    Retrying,
    Blocked,
    Paused,
    Standby,
}

impl Phase {
    pub const ALL: [Self; 6] = [Self::Idle, Self::Running, Self::Retrying, Self::Blocked, Self::Paused, Self::Standby];

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Running => "running",
            Self::Retrying => "retrying",
            Self::Blocked => "blocked",
            Self::Paused => "paused",
            Self::Standby => "standby",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct JobStatus {
    pub name: String,
    /// `standby`: in a cluster, the node that answers does not run it.
    pub state: Phase,
    pub watermark: Option<String>,
    /// Records delivered since the job's state began.
    pub delivered: u64,
    /// Records that reached no sink, since the job's state began: filters dropped them.
    #[serde(default)]
    pub filtered: u64,
    /// Records that the process which answers has handed to the first sink. Unlike `delivered`, it moves
    /// while a large file is written, and counts a record again if it is sent again.
    pub sent: u64,
    /// Dead letters that are kept now.
    pub dead_letters: u64,
    /// Rises with each replay or discard. While neither it nor `dead_letters` changes, the list is the same.
    #[serde(default)]
    pub dead_letter_changes: u64,
    /// Why the job is retrying or blocked. Null once it is well again.
    pub last_error: Option<String>,
    /// What a viewer is told in place of the error.
    #[serde(skip)]
    pub public_error: Option<String>,
    /// The way out of `last_error`.
    pub help: Option<String>,
    #[schemars(with = "Option<String>")]
    pub last_poll: Option<DateTime<Utc>>,
    #[schemars(with = "Option<String>")]
    pub last_delivery: Option<DateTime<Utc>>,
    #[schemars(with = "Option<String>")]
    pub next_poll: Option<DateTime<Utc>>,
    /// How long the job has been behind: busy, in trouble or paused. 0 once it has caught up, and null
    /// before its first poll.
    pub lag_seconds: Option<f64>,
    /// Whether it has delivered nothing by the time that `expect` sets.
    pub late: bool,
    /// Whether its error needs a person. Unlike `state`, it says so also while the job is paused or on another node.
    #[serde(default)]
    pub blocked: bool,
    /// What deserves a look but stops nothing, such as a job file that could not be reloaded.
    pub notices: Vec<String>,
    /// The notices that can hold no value, apart from those of audits.
    #[serde(skip)]
    pub public_notices: Vec<String>,
    /// Under `tables`: how new rows are found, if that is not by the `watermark` column.
    #[serde(default)]
    pub method: Option<String>,
    /// Messages that wait for it in the built-in queue. Null if it reads none.
    pub queue_depth: Option<u64>,
    /// The event time up to which the windows of its `sql` transforms have closed. Null if it has none, or no row yet.
    #[schemars(with = "Option<String>")]
    #[serde(default)]
    pub frontier: Option<DateTime<Utc>>,
    /// Windows, sessions, sliding rows and rows of joins that have not come out, counted up to 1,000. Null if it has no windows.
    #[serde(default)]
    pub open_windows: Option<u64>,
    /// Polls that the process which answers has ended, and how many of them failed.
    pub polls: u64,
    pub failed_polls: u64,
    /// In words. Null, like `source`, if the job file cannot be read.
    pub schedule: Option<String>,
    /// The source's `type`.
    pub source: Option<String>,
    /// The sources that its transforms join with that one.
    #[serde(default)]
    pub sources: Vec<SourceStatus>,
    /// Each sink's `name`, or else its `type`.
    pub sinks: Vec<String>,
    /// In a cluster, the node that runs it.
    pub node: Option<String>,
    /// Null unless its source has compared its table.
    pub last_comparison: Option<Compared>,
    /// What the last audit left at each sink.
    pub last_audit: Option<Vec<Audited>>,
    /// Whether its source is a table of which a sink keeps a copy.
    #[serde(default)]
    pub can_be_audited: bool,
    /// The name of its file's jobs together, if that stands for many.
    #[serde(default)]
    pub family: Option<String>,
    /// Whether records wait behind a dead letter of their ordering key.
    #[serde(default)]
    pub parked: bool,
    /// Whether dead letters were replayed or discarded, and wait for a poll.
    #[serde(default)]
    pub replaying: bool,
    /// Its latest backfill, ended or not.
    #[serde(default)]
    pub backfill: Option<Backfill>,
    /// The field by which its records can be traced.
    #[serde(default)]
    pub trace: Option<String>,
}

impl JobStatus {
    /// Whether its last audit left faults, or could not run.
    pub fn has_failed_audit(&self) -> bool {
        self.last_audit.iter().flatten().any(|report| !report.ok)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum BackfillPhase {
    #[default]
    Running,
    Retrying,
    Blocked,
    Done,
    Cancelled,
    Failed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Backfill {
    pub job: String,
    /// Counts the job's backfills.
    pub number: u64,
    /// `failed`: it has ended, because the job or its source no longer allows it.
    pub state: BackfillPhase,
    pub from: String,
    pub to: String,
    pub sink: Option<String>,
    /// Who asked for it, and when.
    pub who: String,
    #[schemars(with = "String")]
    pub at: DateTime<Utc>,
    #[schemars(with = "Option<String>")]
    pub ended: Option<DateTime<Utc>>,
    /// The watermark of the last row or file that it has delivered, while it is under way.
    pub reached: Option<String>,
    pub delivered: u64,
    pub dead_letters: u64,
    /// How many of its turns between the job's polls have ended.
    pub turns: u64,
    pub error: Option<String>,
    /// What a viewer is told in place of the error.
    #[serde(skip)]
    pub public_error: Option<String>,
    pub help: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Watermark {
    pub job: String,
    pub watermark: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub watermark: Option<String>,
    /// The event time that it has come to. The join goes by the lower of this and `input_frontier`.
    #[schemars(with = "Option<String>")]
    pub frontier: Option<DateTime<Utc>>,
    #[schemars(with = "Option<String>")]
    pub input_frontier: Option<DateTime<Utc>>,
    /// Why it is retrying or blocked.
    pub last_error: Option<String>,
    /// What a viewer is told in place of the error.
    #[serde(skip)]
    pub public_error: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResetOutcome {
    pub job: String,
    pub previous: Option<String>,
    pub watermark: Option<String>,
    pub dry_run: bool,
    /// For a dry run: how much would be delivered, if the source can tell.
    pub would_deliver: Option<Amount>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Amount {
    pub count: u64,
    /// `files`, `rows` or `messages`.
    pub unit: String,
}

/// Both lists are oldest first.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub job: String,
    /// Each has `at`, `who`, `asked`, `from` and `to`.
    #[schemars(with = "Vec<serde_json::Value>")]
    pub resets: Vec<crate::state::source::Reset>,
    /// Each has `at` and `watermark`.
    #[schemars(with = "Vec<serde_json::Value>")]
    pub positions: Vec<crate::state::job::Position>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explained {
    pub job: String,
    pub item: String,
    /// `delivered`, `pending`, `skipped`, `failed` or `absent`.
    pub verdict: String,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Triggered {
    pub job: String,
    /// Null without `wait`.
    pub outcome: Option<Outcome>,
}

/// How one poll went.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Outcome {
    pub delivered: u64,
    /// Records that reached no sink.
    #[serde(default)]
    pub filtered: u64,
    pub dead_letters: u64,
    pub watermark: Option<String>,
    /// Null if the poll succeeded.
    pub error: Option<String>,
    pub help: Option<String>,
    /// Whether the error needs a person. If not, it is an outage, and may pass by itself.
    #[serde(default)]
    pub blocked: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct QueryRequest {
    /// SQL, with a job's name after `FROM`.
    pub query: String,
    /// The field that `ROWTIME` stands for. Default: the time of delivery.
    pub event_time: Option<String>,
    /// How far out of order event times may come, such as `5s`. Default: `0s`.
    pub lateness: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Paused {
    pub job: String,
    pub paused: bool,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LettersHandled {
    pub job: String,
    /// Dead letters that have left the list.
    pub count: u64,
    /// Left in the list by a replay: they hold only raw text, so there is no record to deliver.
    pub unreadable: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct LettersCounted {
    pub job: String,
    pub count: u64,
    /// Names exactly these dead letters, for a replay or a discard with the same search.
    pub selection: String,
}

/// What a reload did, by the jobs' names.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reloaded {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub removed: Vec<String>,
    /// With the broken jobs that keep their last good settings.
    pub unchanged: usize,
    pub broken: Vec<Mistake>,
}

/// One mistake, with every job that it stops.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mistake {
    pub jobs: Vec<String>,
    pub error: String,
    pub help: Option<String>,
}

impl Mistake {
    pub fn list<'a>(broken: impl IntoIterator<Item = &'a crate::job_file::Broken>) -> Vec<Self> {
        let mut mistakes = Vec::<Self>::new();
        for job in broken {
            let (name, error, help) =
                (job.name.clone(), job.error.message().to_owned(), job.error.help().map(str::to_owned));
            match mistakes.iter_mut().find(|known| known.error == error) {
                Some(known) => known.jobs.push(name),
                None => mistakes.push(Self { jobs: vec![name], error, help }),
            }
        }
        mistakes
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Preview {
    /// Each is a line of JSON.
    pub records: Vec<String>,
    /// The bad records among them, in words.
    pub problems: Vec<String>,
    /// Whether the job would stop at the first of them.
    pub would_block: bool,
    /// Whether the sinks have transforms of their own, which were not applied.
    #[serde(default)]
    pub has_left_out: bool,
}

/// A line of an audit's answer to the command line.
#[derive(Debug, Serialize, Deserialize)]
pub enum AuditStep {
    Read { rows: u64, of: u64 },
    Done(Vec<Audited>),
    Failed { error: String, help: Option<String> },
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Redelivered {
    pub job: String,
    pub items: Vec<String>,
    /// How many records they have now. The job's next poll reads them again, and delivers them.
    pub records: u64,
}
