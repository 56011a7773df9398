//! One job's part of the state, as people and the engine see and change it.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_store::codec::{decode, encode, numbered, pack};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::{queue, random_hex};

/// Every commit of a poll is under its job's fence, so moving the fence ends that poll. A guard compares its bytes, so
/// it can gain no field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    /// Raised by a node of a cluster that takes the job over.
    pub epoch: u64,
    /// Raised by a reset.
    pub generation: u64,
    /// Raised by an owner whose last commit may still be on its way, so that it cannot land later.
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// Whether it needs a person. If not, it is an outage.
    pub blocked: bool,
    pub message: String,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reset {
    pub at: DateTime<Utc>,
    pub who: String,
    /// As it was typed.
    pub asked: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// All that `status` needs from the state.
#[derive(Clone, Debug)]
pub struct Stored {
    pub watermark: Option<String>,
    pub delivered: u64,
    pub filtered: u64,
    pub dead_letters: u64,
    pub paused: bool,
    pub report: Report,
    pub notices: Vec<String>,
    pub method: Option<String>,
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

    /// The source's scope, to look at: commits to it are thrown away.
    pub fn source_view(&self) -> Scope {
        self.scope.nested(keys::SOURCE).preview()
    }

    pub async fn stored(&self) -> Result<Stored> {
        let wanted = [keys::DELIVERED, keys::LETTER_COUNT, keys::PAUSED, keys::REPORT, keys::FILTERED];
        let values = self.scope.get_many(wanted).await?;
        let count = |n: usize| values[n].as_deref().map_or(Ok(0), tidepoll_store::codec::trailing_number);
        Ok(Stored {
            watermark: self.watermark().await?,
            delivered: count(0)?,
            filtered: count(4)?,
            dead_letters: count(1)?,
            paused: values[2].is_some(),
            report: values[3].as_deref().map(decode).transpose()?.unwrap_or_default(),
            notices: self.source_view().notices().await?,
            method: self.source_view().get(keys::METHOD).await?.map(|text| String::from_utf8_lossy(&text).into_owned()),
        })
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

    /// Oldest first.
    pub async fn resets(&self) -> Result<Vec<Reset>> {
        self.scope.all(KeyRange::prefix(keys::RESETS)).await?.iter().map(|(_, reset)| decode(reset)).collect()
    }

    /// Replaces the source's state with `fresh`, from `Source::reset`, and makes it that of the source
    /// with `fingerprint`. Durable when it answers. A poll under way can commit nothing afterwards, and
    /// ends at its next commit; stop it as well, so that it sends no more. Pending intents are kept.
    pub async fn reset(&self, fresh: Txn, fingerprint: Option<String>, who: &str, asked: &str) -> Result<Reset> {
        let to = fresh.value(keys::WATERMARK).map(|text| String::from_utf8_lossy(text).into_owned());
        loop {
            let fence = self.fence().await?;
            let raised = Fence { generation: fence.unwrap_or_default().generation + 1, ..fence.unwrap_or_default() };
            let from = self.watermark().await?;
            let reset = Reset { at: Utc::now(), who: who.to_owned(), asked: asked.to_owned(), from, to: to.clone() };
            let mut own = Txn::default();
            let (all, kept) = (KeyRange::prefix(keys::SOURCE), KeyRange::prefix(keys::KEPT).under(keys::SOURCE));
            own.clear(KeyRange::new(all.start, kept.start));
            own.clear(KeyRange::new(kept.end, all.end));
            own.clear(KeyRange::new(keys::SOURCE_MARKS, keys::REPLAY_MARKS));
            own.merge_under(keys::SOURCE, fresh.clone());
            own.save(numbered(keys::RESETS, raised.generation), &reset);
            let identity = Identity { fingerprint: fingerprint.clone(), ..self.identity_or_new().await? };
            let mut txn = Txn::default();
            txn.merge_under(&keys::job(&self.name), own);
            // A queue that the job no longer reads must not keep its messages for it.
            if self.identity().await?.is_some_and(|old| old.fingerprint != fingerprint) {
                queue::move_subscriptions(&self.root, &self.name, None, &mut txn).await?;
            } else {
                queue::rewind(&self.root, &self.name, &mut txn).await?;
            }
            match self.move_fence(fence, raised, Some(&identity), txn, Durability::Synced).await {
                Err(error) if error.class() == Class::Superseded => {}
                result => return result.map(|()| reset),
            }
        }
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

    /// Fails if the stored watermark is not that of the source with `fingerprint`.
    pub fn check_source(&self, identity: &Identity, fingerprint: Option<&str>) -> Result<()> {
        if identity.fingerprint.as_deref() == fingerprint {
            return Ok(());
        }
        let describe = |source: Option<&str>| source.unwrap_or("a source with no watermark").to_owned();
        let (was, is) = (describe(identity.fingerprint.as_deref()), describe(fingerprint));
        Err(Error::needs_person(format!("its state belongs to {was}, but its source is now {is}")).with_help(format!(
            "change the source back, or say where the new one starts: `tidepoll watermark reset {} --to start` \
             (or `now`, or a value)",
            self.name
        )))
    }

    pub(super) fn catalog_key(&self) -> Vec<u8> {
        keys::named(keys::CATALOG, &self.name)
    }
}
