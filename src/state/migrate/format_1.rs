//! Format 1, as it was released: postcard, which has no names. The types here have its layout and format 2's names, so
//! reading one and writing it again is the migration. They never change.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidepoll_store::codec::encode;

use super::key_parts::{after_name, first_word};

/// The new value of an entry. `None` for one that is raw in both formats, and for one that is damaged, which is then
/// an error of its own job alone.
pub fn entry(key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    match first_word(key) {
        (b"catalog/", _) => convert::<Identity>(value),
        (b"queue/", rest) if rest.starts_with(b"job/") => convert::<String>(value),
        (b"queue/", rest) if rest.starts_with(b"reader/") => convert::<Option<u64>>(value),
        (b"job/", rest) => of_job(after_name(rest)?, value),
        _ => None,
    }
}

fn of_job(key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    match first_word(key) {
        (b"fence", _) => convert::<Fence>(value),
        (b"report", _) => convert::<Report>(value),
        (b"appointment", _) => convert::<Appointment>(value),
        (b"expectation", _) => convert::<Expectation>(value),
        (b"reset/", _) => convert::<Reset>(value),
        (b"gates", _) => convert::<Vec<(String, String)>>(value),
        (b"landed/", _) => convert::<Landed>(value),
        (b"letter/" | b"parked/", _) => convert::<Letter>(value),
        (b"replay/", _) => convert::<Replay>(value),
        (b"intent/", _) => read(value).map(intent),
        (b"source/", rest) => of_source(rest, value),
        (b"sink/", rest) => of_sink(after_name(rest)?, value),
        _ => None,
    }
}

/// Where two kinds of source use one key, no value of one reads as a whole value of the other.
fn of_source(key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    match first_word(key) {
        (b"file/", _) => convert::<LedgerEntry>(value),
        (b"floor", _) => convert::<Floor>(value),
        (b"gone/", _) => convert::<Gone>(value),
        (b"round" | b"subscriber", _) => convert::<u64>(value),
        (b"pending", _) => convert::<i64>(value),
        (b"succeeded", _) => convert::<u128>(value),
        (b"settled", _) => convert::<Settled>(value),
        (b"window", _) => convert::<Writers>(value),
        (b"now", _) => convert::<Option<Value>>(value),
        (b"swept", _) => convert::<Edge>(value).or_else(|| convert::<i64>(value)),
        (b"seen/", _) => convert::<SeenRow>(value).or_else(|| convert::<SeenRecord>(value)),
        (b"cursor", _) => convert::<ApiCursor>(value).or_else(|| convert::<QueueCursor>(value)),
        (b"owed/", rest) => {
            match read::<OwedFile>(value).filter(|owed| rest.starts_with(&[&owed.file[..], b"\0"].concat())) {
                Some(owed) => Some(encode(&owed)),
                None => convert::<OwedRow>(value),
            }
        }
        _ => None,
    }
}

fn of_sink(key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    match first_word(key).0 {
        b"seq" => convert::<u64>(value),
        b"copy" => convert::<PartialCopy>(value),
        b"head" => convert::<GroupHead>(value),
        b"cursor/" => convert::<GroupCursor>(value),
        _ => None,
    }
}

fn intent(mut intent: Intent) -> Vec<u8> {
    for (key, value) in intent.own.writes.iter_mut().chain(&mut intent.progress.writes) {
        if let Some(new) = value.as_deref().and_then(|value| of_job(key, value)) {
            *value = Some(new);
        }
    }
    // A table's receipt is a number in eight bytes, and starts with zeros where a folder's would have ended.
    intent.receipt = convert::<Receipt>(&intent.receipt).unwrap_or(intent.receipt);
    encode(&intent)
}

/// `None` unless `bytes` spell a `T` and no more.
pub fn read<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::take_from_bytes(bytes).ok().filter(|(_, rest)| rest.is_empty()).map(|(value, _)| value)
}

fn convert<T: DeserializeOwned + Serialize>(bytes: &[u8]) -> Option<Vec<u8>> {
    read::<T>(bytes).as_ref().map(encode)
}

/// RFC 3339.
type Time = String;
type Bytes = Vec<u8>;

/// Keeps the list of types short enough to be read as a table.
macro_rules! stored {
    ($($type:item)+) => { $(#[derive(Serialize, Deserialize)] $type)+ };
}

stored! {
    pub struct Fence { pub epoch: u64, pub generation: u64, pub turn: u64 }
    struct Identity { id: String, fingerprint: Option<String> }
    struct Report { last_poll: Option<Time>, last_delivery: Option<Time>, trouble: Option<Trouble>, positions: Vec<Position> }
    struct Trouble { blocked: bool, message: String, help: Option<String>, since: Time, announced: bool }
    struct Position { at: Time, watermark: String }
    struct Reset { at: Time, who: String, asked: String, from: Option<String>, to: Option<String> }
    struct Appointment { cron: String, at: Option<Time> }
    struct Expectation { since: Time, is_announced: bool }

    struct Landed { number: u64, serial: u64 }
    struct Intent { pipeline: String, generation: u64, receipt: Bytes, own: Txn, progress: Txn }
    struct Txn { cleared: Vec<Range>, writes: BTreeMap<Bytes, Option<Bytes>>, counts: BTreeMap<Bytes, i64>, appends: Vec<Append> }
    struct Range { start: Bytes, end: Bytes }
    struct Append { log: Bytes, items: u64, value: Bytes }

    struct Letter {
        id: u64, at: Time, point: FailurePoint, key: Option<u64>, origin: String, line: Option<u64>, item: String,
        error: String, record: Option<String>, transformed: bool, raw: Option<String>, file: Option<FilePart>,
    }
    struct FailurePoint { pipeline: String, sink: Option<String> }
    struct FilePart { path: Bytes, version: u128, offset: u64, data: Bytes, last: bool }
    struct Replay { letter: Letter, deliver: bool }

    struct LedgerEntry {
        stamp: Stamp, created_ns: Option<i64>, stage: Stage, version: u64, round: u64, bookmark: Option<Bookmark>,
        absent_since_ns: Option<i64>,
    }
    struct Stamp { size: u64, modified_ns: Option<i64> }
    enum Stage { Started, Delivered, Failed(String), Skipped, Preceded, StartedWithExcerpt, DeliveredWithExcerpt }
    enum Floor { Time(i64), Name(Bytes) }
    enum Outcome { Delivered, Failed }
    struct OwedFile { file: Bytes, stamp: Stamp, created_ns: Option<i64>, outcome: Outcome }
    struct Gone { outcome: Outcome, at_ns: i64, moved_to: Option<Bytes> }

    struct Bookmark { place: Place, records: u64, storage: Storage, layout: Option<Layout> }
    struct Place { offset: u64, line: u64, checksum: u32 }
    struct Storage { encoding: Option<String>, text_starts_at: Option<u8> }
    enum Layout { Csv(CsvLayout), Json(JsonPosition), JsonLines, Lines, Xml(XmlPosition) }
    struct CsvLayout { dialect: Dialect, names: Vec<String>, width: u64, header_width: u64 }
    struct Dialect { delimiter: u8, quote: Option<u8>, escape: Option<u8>, trim: bool }
    struct JsonPosition { open: Vec<Container>, next: Expected }
    enum Container { Array, Object }
    enum Expected { Entry, Comma, Wanted, Unwanted }
    struct XmlPosition { open: Vec<String>, entities: Vec<(String, String)> }

    struct Receipt { folder: Option<u128>, files: Vec<Move>, seq: u64 }
    struct Move { staged: String, name: Bytes, replace: bool }
    struct PartialCopy { staged: String, file: Bytes, version: u128, epoch: u64, synced: u64 }

    enum Value { Null, Number(String), Text(String), Bytes(Bytes) }
    enum Edge { Start, From(Value), After(Vec<Value>) }
    enum Scale { Number, Time, Bytes, Opaque }
    struct Settled {
        edge: Edge, scale: Option<Scale>, key: Vec<String>, bound: Option<Value>, floor: Option<Value>,
        is_backfill: bool, pass: u64,
    }
    struct Print { whole: u64, columns: Vec<[u8; 8]> }
    struct SeenRow { print: Print, serial: u32, skipped: bool }
    struct OwedRow { key: Vec<Value>, mark: Bytes, print: Print, size_bytes: u64 }
    struct Writers { listed_at: Option<i64>, holders: Vec<Holder>, samples: Vec<(i64, Value)> }
    struct Holder { id: String, since: i64 }

    struct SeenRecord { content: u64, revision: u32, day: u32 }
    struct ApiCursor {
        watermark: Option<String>, floor: Option<String>, ties_pass: bool, withheld: Option<String>, round: u64, day: u32,
    }
    struct QueueCursor { stream: u64, position: u64 }

    struct GroupHead { next_set: u64, open: Vec<OpenSet>, generation: u64 }
    struct OpenSet { set: u64, next_run: u64, origin: String }
    struct GroupCursor { group: Bytes, groups: u64 }
}
