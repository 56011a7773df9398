//! What a job keeps for each of its sources: a scope, marks, a generation and a list of resets.
//!
//! The main source has no name. Its generation is in the job's fence, and its fingerprint in the job's identity.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_store::codec::{decode, numbered};
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};

use super::job::{Fence, Identity, JobState};
use super::queue;

/// The name of the job's `[source]`.
pub const MAIN_SOURCE: &str = "";

/// For any source but the main one.
#[derive(Default, Serialize, Deserialize)]
pub struct NamedSource {
    /// Raised by a reset of this source alone.
    pub generation: u64,
    pub fingerprint: Option<String>,
}

impl NamedSource {
    /// `None` until the source has first been polled or reset. `job` is the job's scope.
    pub async fn load(job: &Scope, source: &str) -> Result<Option<Self>> {
        job.load(&keys::of_source(source, keys::NAMED_SOURCE)).await
    }

    pub fn save(&self, source: &str, txn: &mut Txn) {
        txn.save(keys::of_source(source, keys::NAMED_SOURCE), self);
    }
}

/// How often `source` has been reset. `job` is the job's scope, and `fence` its fence.
pub async fn generation(job: &Scope, fence: Fence, source: &str) -> Result<u64> {
    if source == MAIN_SOURCE {
        return Ok(fence.generation);
    }
    Ok(NamedSource::load(job, source).await?.unwrap_or_default().generation)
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

pub struct SourceState<'a> {
    job: &'a JobState,
    name: &'a str,
}

impl JobState {
    pub fn source<'a>(&'a self, name: &'a str) -> SourceState<'a> {
        SourceState { job: self, name }
    }

    /// As `SourceState::view`, for the main source.
    pub fn source_view(&self) -> Scope {
        self.source(MAIN_SOURCE).view()
    }

    /// As `SourceState::check`, for the main source.
    pub fn check_source(&self, identity: &Identity, fingerprint: Option<&str>) -> Result<()> {
        self.source(MAIN_SOURCE).check(identity.fingerprint.as_deref(), fingerprint)
    }
}

impl SourceState<'_> {
    /// The source's scope, to look at: commits to it are thrown away.
    pub fn view(&self) -> Scope {
        self.job.scope.nested(&keys::of_source(self.name, keys::SOURCE)).preview()
    }

    /// How often it has been reset.
    pub async fn generation(&self) -> Result<u64> {
        generation(&self.job.scope, self.job.fence().await?.unwrap_or_default(), self.name).await
    }

    /// That of the source which its state belongs to. `None` until it has first been polled or reset.
    async fn fingerprint(&self) -> Result<Option<Option<String>>> {
        if self.name == MAIN_SOURCE {
            return Ok(self.job.identity().await?.map(|identity| identity.fingerprint));
        }
        Ok(NamedSource::load(&self.job.scope, self.name).await?.map(|stored| stored.fingerprint))
    }

    /// As `check`, against what is stored.
    pub async fn check_stored(&self, present: Option<&str>) -> Result<()> {
        self.fingerprint().await?.map_or(Ok(()), |stored| self.check(stored.as_deref(), present))
    }

    /// Oldest first.
    pub async fn resets(&self) -> Result<Vec<Reset>> {
        let resets = self.job.scope.all(KeyRange::prefix(keys::of_source(self.name, keys::RESETS))).await?;
        resets.iter().map(|(_, reset)| decode(reset)).collect()
    }

    /// Replaces the source's state with `fresh`, from `Source::reset`, and makes it that of the source
    /// with `fingerprint`. Durable when it answers. A poll under way can commit nothing afterwards, and
    /// ends at its next commit; stop it as well, so that it sends no more. Pending intents are kept.
    pub async fn reset(&self, fresh: Txn, fingerprint: Option<String>, who: &str, asked: &str) -> Result<Reset> {
        let (job, to) = (self.job, fresh.value(keys::WATERMARK).map(|text| String::from_utf8_lossy(text).into_owned()));
        loop {
            let found = job.fence().await?;
            let (mut fence, mut identity, mut txn) = (found.unwrap_or_default(), None, Txn::default());
            let generation = generation(&job.scope, fence, self.name).await? + 1;
            let from = self.view().watermark().await?;
            let reset = Reset { at: Utc::now(), who: who.to_owned(), asked: asked.to_owned(), from, to: to.clone() };
            let mut own = self.replacing_progress(fresh.clone());
            own.save(numbered(&keys::of_source(self.name, keys::RESETS), generation), &reset);
            // A queue that the source no longer reads must not keep its messages for it.
            let subscriber = queue::subscriber(&job.name, self.name);
            if self.fingerprint().await?.is_some_and(|old| old != fingerprint) {
                queue::move_subscription(&job.root, &subscriber, None, &mut txn).await?;
            } else {
                queue::rewind(&job.root, &subscriber, &mut txn).await?;
            }
            if self.name == MAIN_SOURCE {
                fence.generation = generation;
                identity = Some(Identity { fingerprint: fingerprint.clone(), ..job.identity_or_new().await? });
            } else {
                // This ends a poll under way, and leaves the other sources' generations as they are.
                fence.turn += 1;
                NamedSource { generation, fingerprint: fingerprint.clone() }.save(self.name, &mut own);
            }
            txn.merge_under(&keys::job(&job.name), own);
            match job.move_fence(found, fence, identity.as_ref(), txn, Durability::Synced).await {
                Err(error) if error.class() == Class::Superseded => {}
                result => return result.map(|()| reset),
            }
        }
    }

    /// In the job's scope: puts `fresh` in the place of the source's progress, and removes the marks ahead of that.
    fn replacing_progress(&self, fresh: Txn) -> Txn {
        let (prefix, mut txn) = (keys::of_source(self.name, keys::SOURCE), Txn::default());
        let (all, kept) = (KeyRange::prefix(prefix.as_slice()), KeyRange::prefix(keys::KEPT).under(&prefix));
        txn.clear(KeyRange::new(all.start, kept.start));
        txn.clear(KeyRange::new(kept.end, all.end));
        txn.clear(KeyRange::new(b"".as_slice(), keys::REPLAY_MARKS).under(&keys::source_marks(self.name)));
        txn.merge_under(&prefix, fresh);
        txn
    }

    /// Fails if the watermark, which was stored by a source with the fingerprint `stored`, is not for one with `present`.
    pub fn check(&self, stored: Option<&str>, present: Option<&str>) -> Result<()> {
        if stored == present {
            return Ok(());
        }
        let [was, is] = [stored, present].map(|source| in_words(source.unwrap_or("a source with no watermark")));
        let option = if self.name == MAIN_SOURCE { String::new() } else { format!(" --source {}", self.name) };
        Err(Error::needs_person(format!("its state belongs to {was}, but its source is now {is}")).with_public_cause("its state belongs to another source").with_help(format!(
            "change the source back, or say where the new one starts: `tidepoll watermark reset {}{option} --to start` \
             (or `now`, or a value)",
            self.job.name
        )))
    }
}

/// A fingerprint for a message. A folder's name gets quotes here, since the stored spelling can never change.
pub fn in_words(fingerprint: &str) -> String {
    let of_folder = fingerprint.strip_prefix("files in ").and_then(|rest| {
        let (folder, order) = rest.split_at(rest.rfind(" by ").max(rest.rfind(" on every poll"))?);
        Some(format!("files in \"{folder}\"{order}"))
    });
    of_folder.unwrap_or_else(|| fingerprint.to_owned())
}
