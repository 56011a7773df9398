//! The layout of the state's keys. Adding a key is harmless; changing one makes a new state format.

use super::codec::numbered;

// At the root. The built-in queues are under `queue/`, and a migration that is under way has its notes under `format-migrating`.
pub const FORMAT: &[u8] = b"format";
pub const UUID: &[u8] = b"uuid";
pub const TOKEN: &[u8] = b"token";
/// By job name: its `Identity`.
pub const CATALOG: &[u8] = b"catalog/";
/// What only running nodes care about. It is not exported.
pub const CLUSTER: &[u8] = b"cluster/";
pub const NODES: &[u8] = b"cluster/node/";
pub const LEASES: &[u8] = b"cluster/lease/";
pub const NUDGES: &[u8] = b"cluster/nudge/";
pub const RELAY: &[u8] = b"cluster/relay/";

/// What a family remembers of its members.
pub fn family(name: &str) -> Vec<u8> {
    section(b"family/", name)
}

pub fn job(name: &str) -> Vec<u8> {
    section(b"job/", name)
}

// In a job's scope.
pub const FENCE: &[u8] = b"fence";
pub const PAUSED: &[u8] = b"paused";
/// A poll has begun, or is owed, and the job's schedule would not make it up.
pub const UNFINISHED: &[u8] = b"unfinished";
pub const REPORT: &[u8] = b"report";
pub const DELIVERED: &[u8] = b"delivered";
pub const FILTERED: &[u8] = b"filtered";
/// Counts the times that someone has let a poll past `max_deletes`.
pub const DELETE_ALLOWANCES: &[u8] = b"delete-allowances";
/// What the last audit found at each sink.
pub const LAST_AUDIT: &[u8] = b"last-audit";
/// When the last audit under `audit_every` ended or, before the first, when that key was first seen.
pub const AUDITED_AT: &[u8] = b"audited-at";
/// Counts the dead letters that no alert has told of yet.
pub const UNANNOUNCED_LETTERS: &[u8] = b"unannounced-letters";
/// The next time of a cron schedule, and what `expect` has seen.
pub const APPOINTMENT: &[u8] = b"appointment";
pub const EXPECTATION: &[u8] = b"expectation";
/// By generation: the `Reset` that began it.
pub const RESETS: &[u8] = b"reset/";
/// By pipeline: the generation in its idempotency keys, if it reads from the state, which a reset does not read again.
pub const HELD_GENERATIONS: &[u8] = b"held-generation/";
/// The source's scope, which a reset empties.
pub const SOURCE: &[u8] = b"source/";
/// What sinks have ahead of the main source's watermark. A reset empties it up to `REPLAY_MARKS`.
pub const SOURCE_MARKS: &[u8] = b"source-marks/";
/// By pipeline: the same for every other pipeline.
pub const MARKS: &[u8] = b"marks/";
/// The last of a pipeline's marks: those of replayed dead letters, which a reset does not read again.
pub const REPLAY_MARKS: &[u8] = b"s\xff\xff\xff\xff\xff\xff\xff\xff";
/// The generation and the fingerprint of a source that has a name.
pub const NAMED_SOURCE: &[u8] = b"named-source";
/// By sink name: the commit that is being published, and the number of the last one that landed.
pub const INTENTS: &[u8] = b"intent/";
pub const LANDED: &[u8] = b"landed/";
/// By number: dead letters, and those that are to be replayed or discarded.
pub const LETTERS: &[u8] = b"letter/";
pub const REPLAYS: &[u8] = b"replay/";
/// By when they were read: records that are to become replays.
pub const DEFERRED: &[u8] = b"deferred/";
pub const PARKED: &[u8] = b"parked/";
pub const LETTER_COUNT: &[u8] = b"letter-count";
pub const NEXT_LETTER: &[u8] = b"letter-next";
/// Raised by each commit that takes dead letters out of the list, so that two people never take the same one.
pub const LETTERS_HANDLED: &[u8] = b"letter-handled";
/// By sink name and row key: when the last record of that key was read. Kept while there are dead letters.
pub const NEWER_ROWS: &[u8] = b"newer/";
/// By sink name: why it sends nothing until the job is triggered.
pub const UNREADABLE_REPLIES: &[u8] = b"unreadable-reply/";
/// By pipeline, sink and ordering key: the number of the dead letter that holds that key back.
pub const HOLDS: &[u8] = b"hold/";
/// By number: what still has to reach the `[dead_letter]` and `[alert]` sinks.
pub const LETTER_OUTBOX: &[u8] = b"outbox/letter/";
pub const ALERT_OUTBOX: &[u8] = b"outbox/alert/";

/// By time: what was read, and the files that were made of it. `state::history` has the layout.
pub const HISTORY: &[u8] = b"history/";
pub const TRACES: &[u8] = b"trace/";
/// For `expect`: when something last arrived, and the last deadline that an arrival has met.
pub const ARRIVED: &[u8] = b"arrived";
pub const DEADLINE_MET: &[u8] = b"deadline-met";
/// By time: the files and rows that someone wants delivered again.
pub const REDELIVERIES: &[u8] = b"redeliver/";

/// Each sink's name, with the name that its dead letters are kept under.
pub const POINTS: &[u8] = b"gates";
/// Each sink that the job has had, with the name that its state is kept under.
pub const SINK_NAMES: &[u8] = b"sink-names";
pub const SINKS: &[u8] = b"sink/";

/// A sink's own scope.
pub fn sink(name: &str) -> Vec<u8> {
    section(SINKS, name)
}

/// What sinks have ahead of any pipeline but the main source's.
pub fn marks(pipeline: &str) -> Vec<u8> {
    section(MARKS, pipeline)
}

/// Where a source has `key`, which is `SOURCE`, `RESETS` or `NAMED_SOURCE`. The main source's name is empty.
pub fn of_source(source: &str, key: &[u8]) -> Vec<u8> {
    if source.is_empty() { key.to_vec() } else { [&section(b"sources/", source), key].concat() }
}

/// The name of the pipeline that reads a source.
pub fn source_pipeline(source: &str) -> String {
    if source.is_empty() { String::new() } else { format!("source {source}") }
}

pub fn source_marks(source: &str) -> Vec<u8> {
    if source.is_empty() { SOURCE_MARKS.to_vec() } else { marks(&source_pipeline(source)) }
}

/// By number: the records that wait behind a dead letter.
pub fn parked(letter: u64) -> Vec<u8> {
    numbered(PARKED, letter)
}

// In a sink's scope.
/// The number of the load that it waits for. `connector::table_context` says how that goes.
pub const LOAD: &[u8] = b"load-wanted";
/// It lacks records that the job has delivered in this generation, because it was added later or its target is another.
pub const MISSED: &[u8] = b"missed-records";
/// In a sink's scope: how many `DELETE_ALLOWANCES` there were when it last replaced its rows, or was added.
pub const ALLOWANCES_USED: &[u8] = b"allowances-used";

// In a source's scope.
/// The number of the last load that has succeeded.
pub const LOADED: &[u8] = b"loaded";
pub const WATERMARK: &[u8] = b"watermark";
/// The name of the last file that was read to its end.
pub const ENDED_FILE: &[u8] = b"ended-file";
pub const NOTICES: &[u8] = b"notice/";
/// In words: how new rows are found, where the table decides that.
pub const METHOD: &[u8] = b"method";
/// By table: those of its columns that transforms name.
pub const NAMED_COLUMNS: &[u8] = b"named-columns/";
/// What a reset leaves alone: what the source knows of the rows that sinks hold.
pub const KEPT: &[u8] = b"~kept/";

pub fn named(prefix: &[u8], name: &str) -> Vec<u8> {
    [prefix, name.as_bytes()].concat()
}

/// No UTF-8 holds this byte, so one section never contains another.
pub const END_OF_NAME: u8 = 0xfe;

pub fn section(prefix: &[u8], name: &str) -> Vec<u8> {
    [prefix, name.as_bytes(), &[END_OF_NAME]].concat()
}
