//! One job's part of the state, as people and the engine see and change it.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::codec::{decode, encode, pack};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::blockers::Blocker;
use super::random_hex;

/// Every commit of a poll is under its job's fence, so moving the fence ends that poll. A guard compares its bytes, so
/// it can gain no field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    /// Raised by a node of a cluster that takes the job over.
    pub epoch: u64,
    /// Raised by a reset of the main source.
    pub generation: u64,
    /// Raised by an owner whose last commit may still be on its way, so that it cannot land later, and by a reset of
    /// any other source.
    pub turn: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Stays the same through `state rename`, and differs after `state forget`.
    pub id: String,
    pub fingerprint: Option<String>,
}

/// How the last poll went.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// When it began.
    pub last_poll: Option<DateTime<Utc>>,
    pub last_delivery: Option<DateTime<Utc>>,
    pub trouble: Option<Trouble>,
    /// The last few watermarks, oldest first.
    pub positions: Vec<Position>,
    /// By name, if the job has several sources.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, SourceReport>,
    /// The records at which the job is held up, if it traces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
}

/// As `Report`, for one source and the lanes that it feeds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceReport {
    pub trouble: Option<Trouble>,
    pub positions: Vec<Position>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// Whether it needs a person. If not, it is an outage.
    pub blocked: bool,
    pub message: String,
    /// What a viewer is told in place of `message`.
    #[serde(default)]
    pub public_message: Option<String>,
    pub help: Option<String>,
    /// When the job last went from well to this kind of trouble.
    pub since: DateTime<Utc>,
    /// Whether the `[alert]` sink has been told.
    pub announced: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub at: DateTime<Utc>,
    pub watermark: String,
}

/// All that `status` needs from the state.
#[derive(Clone, Debug)]
pub struct Stored {
    pub watermark: Option<String>,
    pub delivered: u64,
    pub filtered: u64,
    pub dead_letters: u64,
    pub letter_changes: u64,
    pub paused: bool,
    pub report: Report,
    pub notices: Vec<Notice>,
    pub method: Option<String>,
}

/// What `Scope::set_notice` has stored.
#[derive(Clone, Debug)]
pub struct Notice {
    /// Without the sink's name, which starts the topic of a sink's notice.
    pub topic: String,
    pub text: String,
}

/// A word to the node that runs a job, which hears it within about a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Nudge {
    /// It was paused, resumed or reset, or has dead letters to replay.
    Changed,
    /// Someone wants a poll now.
    Poll,
}

#[derive(Clone)]
pub struct JobState {
    pub(super) root: Scope,
    pub(super) scope: Scope,
    pub(super) name: String,
}

impl JobState {
    pub fn new(root: Scope, name: &str) -> Self {
        Self { scope: root.nested(&keys::job(name)), root, name: name.to_owned() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The job's scope, under no fence.
    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub async fn stored(&self) -> Result<Stored> {
        let wanted =
            [keys::DELIVERED, keys::LETTER_COUNT, keys::PAUSED, keys::REPORT, keys::FILTERED, keys::LETTERS_HANDLED];
        let values = self.scope.get_many(wanted).await?;
        let count = |n: usize| values[n].as_deref().map_or(Ok(0), tidepoll_store::codec::trailing_number);
        Ok(Stored {
            watermark: self.watermark().await?,
            delivered: count(0)?,
            filtered: count(4)?,
            dead_letters: count(1)?,
            letter_changes: count(5)?,
            paused: values[2].is_some(),
            report: values[3].as_deref().map(decode).transpose()?.unwrap_or_default(),
            notices: self.notices().await?,
            method: self.source_view().get(keys::METHOD).await?.map(|text| String::from_utf8_lossy(&text).into_owned()),
        })
    }

    async fn notices(&self) -> Result<Vec<Notice>> {
        let entries = self.source_view().nested(keys::NOTICES).all(KeyRange::prefix([])).await?;
        let notices = entries.iter().map(|(topic, text)| Notice {
            topic: String::from_utf8_lossy(topic).rsplit('\0').next().unwrap_or_default().to_owned(),
            text: String::from_utf8_lossy(text).into_owned(),
        });
        Ok(notices.collect())
    }

    pub async fn watermark(&self) -> Result<Option<String>> {
        self.source_view().watermark().await
    }

    pub async fn is_paused(&self) -> Result<bool> {
        Ok(self.scope.get(keys::PAUSED).await?.is_some())
    }

    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        let mut txn = Txn::default();
        if paused {
            txn.put(keys::PAUSED, [])
        } else {
            txn.delete(keys::PAUSED)
        }
        self.scope.commit(txn, Durability::Synced).await
    }

    /// Whether a poll of a job on a cron or on `manual` has begun, and none has come to its end since.
    pub async fn is_unfinished(&self) -> Result<bool> {
        Ok(self.scope.get(keys::UNFINISHED).await?.is_some())
    }

    pub async fn set_unfinished(&self, unfinished: bool) -> Result<()> {
        if self.is_unfinished().await? == unfinished {
            return Ok(());
        }
        let mut txn = Txn::default();
        if unfinished {
            txn.put(keys::UNFINISHED, [])
        } else {
            txn.delete(keys::UNFINISHED)
        }
        self.scope.commit(txn, Durability::Logged).await
    }

    /// For `trigger`: lets the requests whose replies could not be read be sent again.
    pub async fn allow_resending(&self) -> Result<()> {
        let mut txn = Txn::default();
        for (key, _) in self.scope.all(KeyRange::prefix(keys::UNREADABLE_REPLIES)).await? {
            txn.delete(key);
        }
        self.scope.commit(txn, Durability::Logged).await
    }

    /// Only of use in a cluster; a single daemon tells its own jobs.
    pub async fn nudge(&self, nudge: Nudge) -> Result<()> {
        let mut txn = Txn::default();
        txn.save([keys::section(keys::NUDGES, &self.name), pack(&nudge)].concat(), &(&self.name, nudge));
        self.root.commit(txn, Durability::Logged).await
    }

    pub async fn fence(&self) -> Result<Option<Fence>> {
        self.scope.load(keys::FENCE).await
    }

    /// The job's scope, where commits go through only while its fence is `fence`.
    pub fn fenced(&self, fence: Option<Fence>) -> Scope {
        self.scope.guarded(keys::FENCE, fence.as_ref().map(encode))
    }

    /// Compare-and-swap, together with `txn` in the root scope.
    pub async fn move_fence(
        &self,
        from: Option<Fence>,
        to: Fence,
        identity: Option<&Identity>,
        mut txn: Txn,
        durability: Durability,
    ) -> Result<()> {
        txn.save([keys::job(&self.name).as_slice(), keys::FENCE].concat(), &to);
        if let Some(identity) = identity {
            txn.save(self.catalog_key(), identity);
        }
        self.fenced(from).shared().commit(txn, durability).await
    }

    /// `None` until the job has first been polled or reset.
    pub async fn identity(&self) -> Result<Option<Identity>> {
        self.root.load(&self.catalog_key()).await
    }

    pub async fn identity_or_new(&self) -> Result<Identity> {
        match self.identity().await? {
            Some(identity) => Ok(identity),
            None => Ok(Identity { id: format!("{:.64}-{}", self.name, random_hex::<6>()?), fingerprint: None }),
        }
    }

    pub(super) fn catalog_key(&self) -> Vec<u8> {
        keys::named(keys::CATALOG, &self.name)
    }
}
