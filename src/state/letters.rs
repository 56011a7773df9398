//! Dead letters, and the records that wait behind them.
//!
//! People only ask for a replay or a discard. The engine carries it out at the start of a poll, because
//! only there can a key be let go without a newer record overtaking the parked ones.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_record::FilePart;
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{Durability, KeyRange, Txn, keys};

use super::JobState;
use super::carried::{Carried, Form};

/// Where a record was stopped: before all the sinks of a pipeline, or at one of them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FailurePoint {
    pub pipeline: String,
    pub sink: Option<String>,
}

impl FailurePoint {
    pub fn holds(&self) -> Vec<u8> {
        keys::section(&keys::section(keys::HOLDS, &self.pipeline), self.sink.as_deref().unwrap_or(""))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Letter {
    pub id: u64,
    pub at: DateTime<Utc>,
    pub point: FailurePoint,
    /// The hash of its ordering key, which it holds back.
    pub key: Option<u64>,
    pub origin: String,
    pub line: Option<u64>,
    /// What `explain` would be asked for: a file's relative path, or a row's key.
    pub item: String,
    /// Empty for a record that is only parked.
    pub error: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    /// As JSON. `None` if it could not be read.
    pub record: Option<String>,
    /// Whether `record` has been through its transforms.
    pub transformed: bool,
    pub raw: Option<String>,
    /// A `raw` file, whole. `record` then only describes it.
    pub file: Option<FilePart>,
    /// For `$meta.header`.
    #[serde(default)]
    pub title_lines: Option<std::sync::Arc<[String]>>,
    /// Of `record`.
    #[serde(default)]
    pub form: Form,
    #[serde(default)]
    pub carried: Carried,
}

/// What `dead-letters list --json`, the API and the `[dead_letter]` sink show.
#[derive(Debug, Serialize, Deserialize)]
pub struct Shown {
    pub id: u64,
    pub job: String,
    pub at: DateTime<Utc>,
    pub origin: String,
    pub line: Option<u64>,
    /// The sink that refused it, if one did.
    pub sink: Option<String>,
    pub error: String,
    /// The `[dead_letter]` sink does not get it, since its table or header may have no column for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub help: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Box<RawValue>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raw: Option<String>,
    /// Whether `record` is the key of a row that is gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

impl Letter {
    pub fn shown(&self, job: &str) -> Shown {
        Shown {
            id: self.id,
            job: job.to_owned(),
            at: self.at,
            origin: self.origin.clone(),
            line: self.line,
            sink: self.point.sink.clone(),
            error: self.error.clone(),
            help: self.help.clone(),
            record: self.record.clone().and_then(|json| RawValue::from_string(json).ok()),
            raw: self.raw.clone(),
            deleted: self.form.description.as_ref().is_some_and(|description| description.is_deletes),
        }
    }

    /// Adds it to the list, in its job's scope.
    pub fn keep(&self, txn: &mut Txn) {
        txn.save(numbered(keys::LETTERS, self.id), self);
        txn.add(keys::LETTER_COUNT, 1);
        if let Some(key) = self.key {
            txn.put(numbered(&self.point.holds(), key), self.id.to_be_bytes());
        }
    }
}

/// A dead letter that has left the list, and whose key is still to be let go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replay {
    pub letter: Letter,
    /// False if it was discarded, or has been delivered: then only the records behind it are left.
    pub deliver: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Replay,
    Discard,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handled {
    pub count: u64,
    /// Left in the list: they hold only raw text, so there is no record to replay.
    pub unreadable: u64,
}

impl JobState {
    /// A page of dead letters with ids above `after`, oldest first. Only an empty page is the end.
    pub async fn letters(&self, after: u64, limit: usize) -> Result<Vec<Letter>> {
        let range = KeyRange::prefix(keys::LETTERS).after(&numbered(keys::LETTERS, after));
        self.scope.scan(&range, limit).await?.iter().map(|(_, letter)| decode(letter)).collect()
    }

    /// Replays or discards the dead letters `ids`, or all of them if there are none. The job's next poll
    /// delivers them, and the records behind them. An unknown id changes nothing, and is `Invalid`.
    pub async fn handle_letters(&self, action: Action, ids: &[u64]) -> Result<Handled> {
        // A record that fails again gets a higher id, and must not be replayed a second time.
        let newest = if ids.is_empty() { self.newest_letter().await? } else { 1 };
        self.handle_pages(action, ids, newest, |_| true).await
    }

    /// As `handle_letters`, for any number of `ids`, which are in order. One that has left the list is passed over.
    pub async fn handle_found_letters(&self, action: Action, ids: &[u64]) -> Result<Handled> {
        self.handle_pages(action, &[], ids.last().copied().unwrap_or(0), |id| ids.binary_search(&id).is_ok()).await
    }

    /// Takes out the dead letters `ids` in one commit or, if there are none, the wanted ones up to `newest`, page by page.
    async fn handle_pages(
        &self,
        action: Action,
        ids: &[u64],
        newest: u64,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Result<Handled> {
        let (mut handled, mut after) = (Handled::default(), 0);
        while after < newest {
            let guarded = self.scope.guarded(keys::LETTERS_HANDLED, self.scope.get(keys::LETTERS_HANDLED).await?);
            let mut page =
                if ids.is_empty() { self.letters(after, 4096).await? } else { self.named_letters(ids).await? };
            page.retain(|letter| !ids.is_empty() || letter.id <= newest);
            let last = page.last().map_or(newest, |letter| letter.id);
            page.retain(|letter| is_wanted(letter.id));
            let (txn, taken) = take_out(action, page);
            match guarded.commit(txn, Durability::Logged).await {
                Err(error) if error.class() == Class::Superseded => continue,
                committed => committed?,
            }
            handled = Handled { count: handled.count + taken.count, unreadable: handled.unreadable + taken.unreadable };
            after = last;
        }
        self.scope.commit(Txn::default(), Durability::Synced).await?;
        Ok(handled)
    }

    async fn named_letters(&self, ids: &[u64]) -> Result<Vec<Letter>> {
        let mut letters = Vec::new();
        for id in ids.iter().collect::<std::collections::BTreeSet<_>>() {
            letters.push(self.scope.load(&numbered(keys::LETTERS, *id)).await?.ok_or_else(|| {
                Error::invalid(format!("job \"{}\" has no dead letter {id}", self.name))
                    .with_help(format!("`tidepoll dead-letters list {}` shows the ids", self.name))
            })?);
        }
        Ok(letters)
    }

    async fn newest_letter(&self) -> Result<u64> {
        let (mut pages, mut newest) = (self.scope.pages(KeyRange::prefix(keys::LETTERS)), 0);
        while let Some((key, _)) = pages.next().await?.and_then(|mut page| page.pop()) {
            newest = tidepoll_store::codec::trailing_number(&key)?;
        }
        Ok(newest)
    }

    /// Whether the next poll has dead letters to replay, or something to deliver again.
    pub async fn has_replays(&self) -> Result<bool> {
        for prefix in [keys::REPLAYS, keys::REDELIVERIES] {
            if !self.scope.scan(&KeyRange::prefix(prefix), 1).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// What takes `letters` out of the list.
fn take_out(action: Action, letters: Vec<Letter>) -> (Txn, Handled) {
    let (mut txn, mut handled, deliver) = (Txn::default(), Handled::default(), action == Action::Replay);
    for letter in letters {
        if deliver && letter.record.is_none() {
            handled.unreadable += 1;
            continue;
        }
        handled.count += 1;
        txn.delete(numbered(keys::LETTERS, letter.id));
        if deliver || letter.key.is_some() {
            txn.save(numbered(keys::REPLAYS, letter.id), &Replay { letter, deliver });
        }
    }
    if handled.count > 0 {
        txn.add(keys::LETTER_COUNT, -handled.count.cast_signed());
        txn.add(keys::LETTERS_HANDLED, 1);
    }
    (txn, handled)
}

/// Someone's wish that a file or row be read afresh and delivered again. The job's next poll makes replays of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redelivery {
    pub item: String,
    /// The name of the source that has it. Empty for the main one.
    #[serde(default)]
    pub source: String,
    /// The only sink that is to get it, as the job file names it.
    pub sink: Option<String>,
    /// The ids of the replays that an interrupted try has begun to store.
    pub begun: Option<std::ops::Range<u64>>,
}
