//! The right to commit for a job, which lasts until someone moves the job's fence.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tidepoll_base::error::Result;
use tidepoll_store::{Durability, Guard, Scope, Txn, keys};

use crate::connector::sink::Owner;
use crate::state::job::{Fence, Identity};
use crate::state::{JobState, State, source};

pub struct Claim {
    pub fence: Fence,
    /// The job's, under `fence`.
    pub scope: Scope,
    pub identity: Identity,
    /// Reserved, and not used yet.
    pub letter_ids: tokio::sync::Mutex<Range<u64>>,
    /// How many passes have begun under it.
    pub passes: AtomicU64,
    state_uuid: String,
    clustered: bool,
}

impl Claim {
    /// Moves the fence, so that no earlier commit can still land. In a cluster it raises the epoch too,
    /// unless the job has had no other owner since this one held `own_epoch`. `identity` is stored if it
    /// is `new`.
    pub async fn take(
        state: &State,
        job: &JobState,
        found: Option<Fence>,
        identity: Identity,
        new: bool,
        own_epoch: Option<u64>,
    ) -> Result<Self> {
        let before = found.unwrap_or_default();
        let takes_over = state.is_clustered() && own_epoch != Some(before.epoch);
        let fence = Fence { epoch: before.epoch + u64::from(takes_over), turn: before.turn + 1, ..before };
        // A sink may store the identity, so that must outlast a loss of power.
        let durability = if new || takes_over { Durability::Synced } else { Durability::Logged };
        job.move_fence(found, fence, new.then_some(&identity), Txn::default(), durability).await?;
        Ok(Self {
            fence,
            scope: job.fenced(Some(fence)),
            identity,
            letter_ids: tokio::sync::Mutex::default(),
            passes: AtomicU64::default(),
            state_uuid: state.uuid().await?,
            clustered: state.is_clustered(),
        })
    }

    /// The same right, for a pass that runs beside the job's others and makes no dead letters.
    pub fn for_alerts(&self) -> Self {
        Self {
            fence: self.fence,
            scope: self.scope.clone(),
            identity: self.identity.clone(),
            letter_ids: tokio::sync::Mutex::default(),
            passes: AtomicU64::new(self.passes.fetch_add(1, Relaxed)),
            state_uuid: self.state_uuid.clone(),
            clustered: self.clustered,
        }
    }

    /// Fails as a commit would, if the fence has moved.
    pub async fn verify(&self) -> Result<()> {
        let holds = !self.scope.is_in_doubt() && self.scope.load(keys::FENCE).await? == Some(self.fence);
        if holds { Ok(()) } else { Err(Guard::refusal()) }
    }

    /// A reset of any source moves the fence, so this holds for as long as the claim does.
    pub async fn generation_of(&self, source: &str) -> Result<u64> {
        source::generation(&self.scope, self.fence, source).await
    }

    pub fn owner(&self, sink: &str) -> Owner {
        Owner {
            state: self.state_uuid.clone(),
            job: self.identity.id.clone(),
            sink: sink.to_owned(),
            epoch: self.fence.epoch,
            clustered: self.clustered,
        }
    }
}
