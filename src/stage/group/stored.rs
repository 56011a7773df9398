//! What a `group` keeps in its scope, of input that cannot be read again unchanged.
//!
//! The records of one poll, or of one round of replays, are a *set*. Its groups are given out once it is *sealed*. The key of
//! a block is `members/`, the set, `#`, the run, and the order of the block's last group.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::FieldType;
use tidepoll_store::codec::{numbered, trailing_number};
use tidepoll_store::{Entry, KeyRange, Scope};

use super::block;
use super::merge::{Merge, RunBlocks};
use super::run::{BlockEnds, SortedRun};
use crate::stage::stored::{Standing, StoredStage, is_origin_of};
use crate::state::history::RecordOutcome;
use crate::state::results::{Destination, Place};

pub const HEAD: &[u8] = b"head";
/// By set: its origin.
pub const SEALED: &[u8] = b"sealed/";
/// By sealed set: its `SetNote`.
pub const NOTES: &[u8] = b"note/";
/// By set: how far it has been delivered.
pub const CURSORS: &[u8] = b"cursor/";
const MEMBERS: &[u8] = crate::stage::HELD_RECORDS;

/// Where the next runs go. Whatever lies beyond it was never committed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub next_set: u64,
    pub open: Vec<OpenSet>,
    /// The job's, when those were written.
    pub generation: u64,
    /// That of the last poll, if it had records and a sink may keep a snapshot of them.
    #[serde(default)]
    pub last_origin: Option<String>,
}

/// The set of a file or poll that has not come to its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenSet {
    pub set: u64,
    pub next_run: u64,
    pub origin: String,
    #[serde(default)]
    pub note: SetNote,
}

/// What the JSON of a set's records leaves out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SetNote {
    pub member_type: Option<FieldType>,
    /// They are only some of their file's records.
    pub is_fragment: bool,
    pub is_redelivered: bool,
    /// The next set is of the same archive, and a sink must take both as one file.
    pub is_continued: bool,
    /// It has no records, and stands for a file or poll without any.
    pub is_empty: bool,
    /// For such a one: as `Emptiable::empty_snapshot` takes it.
    pub may_be_routed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupCursor {
    /// The set's prefix, and the order of the last group that succeeded.
    pub group: Vec<u8>,
    pub groups: u64,
}

pub fn set_prefix(set: u64) -> Vec<u8> {
    numbered(MEMBERS, set)
}

pub fn sets_from(set: u64) -> KeyRange {
    KeyRange { start: set_prefix(set), ..KeyRange::prefix(MEMBERS) }
}

pub fn run_prefix(set: u64, run: u64) -> Vec<u8> {
    [set_prefix(set), numbered(b"#", run)].concat()
}

pub fn runs_from(set: u64, run: u64) -> KeyRange {
    KeyRange { start: run_prefix(set, run), ..KeyRange::prefix("#").under(&set_prefix(set)) }
}

/// The entries that hold `run` as the run `number` of `set`.
pub fn entries_of(mut run: SortedRun, set: u64, number: u64) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    run.drain(number, BlockEnds::AfterGroup, |last_key, packed| {
        entries.push(([run_prefix(set, number), block::order(last_key)].concat(), packed));
    })?;
    Ok(entries)
}

pub struct StoredRun {
    state: Scope,
    unread: KeyRange,
}

impl RunBlocks for StoredRun {
    async fn next(&mut self) -> Result<Option<String>> {
        let Some((key, packed)) = self.state.scan(&self.unread, 1).await?.pop() else { return Ok(None) };
        self.unread = self.unread.clone().after(&key);
        block::unpack(&packed).map(Some).ok_or_else(|| {
            Error::needs_person("the state's records of a group are damaged")
                .with_help("restore the state from a backup with `tidepoll state import`")
        })
    }
}

/// Of the groups of `set` whose `block::order` comes after `last`.
pub async fn merge(state: &Scope, set: u64, last: Option<&[u8]>) -> Result<Merge<StoredRun>> {
    let (mut merge, mut rest) = (Merge::new(), runs_from(set, 0));
    while let Some((first, _)) = state.scan(&rest, 1).await?.pop() {
        let run = trailing_number(first.get(..rest.start.len()).unwrap_or_default())?;
        let mut unread = KeyRange::prefix(run_prefix(set, run));
        if let Some(last) = last {
            unread.start = KeyRange::prefix([&unread.start, last].concat()).end;
        }
        merge.add(StoredRun { state: state.clone(), unread }, last).await?;
        rest = runs_from(set, run + 1);
    }
    Ok(merge)
}

pub struct StoredGroups;

#[async_trait]
impl StoredStage for StoredGroups {
    fn kind(&self) -> &'static str {
        "group"
    }

    async fn standing(&self, state: &Scope, _: u64, destination: &Destination) -> Result<Option<Standing>> {
        let Place::Set(set) = destination.place else { return Ok(None) };
        let mut outcome = RecordOutcome::Unknown;
        if let Some(set) = set.map(i64::cast_unsigned) {
            if state.get(&numbered(SEALED, set)).await?.is_some() {
                outcome = RecordOutcome::Waiting;
            } else if state.load::<Head>(HEAD).await?.is_some_and(|head| head.open.iter().any(|open| open.set == set)) {
                outcome = RecordOutcome::Open;
            }
        }
        Ok(Some(Standing { outcome, edges: None }))
    }

    async fn holds(&self, state: &Scope, _: u64, item: Option<&str>) -> Result<Option<&'static str>> {
        let mut seals = state.pages(KeyRange::prefix(SEALED));
        while let Some(page) = seals.next().await? {
            if page.iter().any(|(_, origin)| item.is_none_or(|item| is_origin_of(origin, item))) {
                return Ok(Some("groups wait for a sink"));
            }
        }
        Ok(None)
    }
}
