//! The stored half of an exactly-once commit: its intent, and the recovery of one that a crash left.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::{Durability, Txn, keys};

use crate::connector::sink::{ExactlyOnceSink, Recovery};
use crate::engine::pass::context::Pass;
use crate::engine::pass::marks;

/// A sink's last commit that is known to have landed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Landed {
    /// Counts the commits that had a receipt.
    pub number: u64,
    /// Counts all commits. Marks name the one that makes them true.
    pub serial: u64,
}

/// Stored and synced before a commit is published. Its transactions are applied if the commit lands.
#[derive(Serialize, Deserialize)]
pub struct Intent {
    pub pipeline: String,
    /// The source that `generation` is of. Empty for the main one.
    #[serde(default)]
    pub source: String,
    pub generation: u64,
    pub receipt: Vec<u8>,
    /// The new `Landed`, the sink's own state and its dead letters.
    pub own: Txn,
    /// The source's progress, if the sink is its pipeline's only one.
    pub progress: Txn,
}

impl Intent {
    pub fn key(sink: &str) -> Vec<u8> {
        keys::named(keys::INTENTS, sink)
    }

    /// What stands for its having landed. `generation` is its source's now: a reset since then wins over its progress.
    pub fn into_txn(mut self, sink: &str, generation: u64) -> Txn {
        if self.generation != generation {
            self.progress.drop_under(&keys::of_source(&self.source, keys::SOURCE));
        }
        self.own.merge(self.progress);
        self.own.delete(Self::key(sink));
        self.own
    }
}

pub fn landed_key(sink: &str) -> Vec<u8> {
    keys::named(keys::LANDED, sink)
}

/// Whether the pass's source must not be read until this sink has recovered.
pub async fn holds_progress(pass: &Pass<'_>, sink: &str) -> Result<bool> {
    let intent = pass.scope.load::<Intent>(&Intent::key(sink)).await?;
    let is_own = |intent: &Intent| {
        *intent.pipeline == *pass.pipeline && intent.source == pass.source.as_deref().unwrap_or_default()
    };
    Ok(intent.is_some_and(|intent| is_own(&intent) && !intent.progress.is_empty()))
}

/// Applies or drops the sink's intent, as the sink says. Every step can be repeated.
pub async fn recover(pass: &Pass<'_>, name: &str, sink: &mut dyn ExactlyOnceSink) -> Result<Landed> {
    let load_landed = async || {
        Ok::<Landed, tidepoll_base::error::Error>(pass.scope.load(&landed_key(name)).await?.unwrap_or_default())
    };
    let intent: Option<Intent> = pass.scope.load(&Intent::key(name)).await?;
    let (state, owner) = (pass.scope.nested(&keys::sink(name)), pass.claim.owner(name));
    let receipt = intent.as_ref().map(|intent| intent.receipt.as_slice());
    let has_landed = sink
        .recover(Recovery { state: &state, owner: &owner, landed: load_landed().await?.number, intent: receipt })
        .await?;
    if let Some(intent) = intent {
        let mut txn = Txn::default();
        if has_landed {
            // Another source's pass may have left it.
            let generation = pass.claim.generation_of(&intent.source).await?;
            txn = intent.into_txn(name, generation);
        } else {
            txn.delete(Intent::key(name));
        }
        pass.commits.commit(txn, Durability::Synced).await?;
    }
    let landed = load_landed().await?;
    marks::purge(pass.scope, name, landed.serial).await?;
    Ok(landed)
}
