//! One commit of an exactly-once sink: prepare, intent, publish, apply. The process may die between any two.

use tidepoll_base::error::Result;
use tidepoll_store::{Durability, Txn, keys};

use super::intent::{Intent, Landed, landed_key};
use super::outputs::OutputLog;
use crate::connector::sink::ExactlyOnceSink;
use crate::engine::pass::context::Pass;
use crate::failpoint;

/// What the sink's next commit will hold.
pub struct OpenCommit<'a> {
    pub sink: &'a mut dyn ExactlyOnceSink,
    pub landed: &'a mut Landed,
    /// What is stored with the commit: dead letters, the end of the followers' log, and newer rows.
    pub kept: Txn,
    /// Whether the sink has been written to since its last commit.
    pub is_staged: bool,
    pub outputs: OutputLog<'a>,
}

impl OpenCommit<'_> {
    /// The commit of a pipeline's only lane carries the source's progress too.
    pub async fn land(&mut self, pass: &Pass<'_>, name: &str) -> Result<()> {
        // A crash up to the intent leaves staged records that nobody can see; recovery throws them away.
        failpoint::reach("before-prepare");
        let (mut sinks_own, mut receipt) = (Txn::default(), None);
        if std::mem::take(&mut self.is_staged) {
            receipt = self.sink.prepare(self.landed.number + 1, &mut sinks_own).await?;
        }
        failpoint::reach("after-prepare");
        let landed =
            Landed { number: self.landed.number + u64::from(receipt.is_some()), serial: self.landed.serial + 1 };
        let mut own = std::mem::take(&mut self.kept);
        own.merge_under(&keys::sink(name), sinks_own);
        let files = self.sink.as_folder().map(|folder| folder.take_outputs()).unwrap_or_default();
        self.outputs.store(pass, name, landed.serial, files, &mut own);
        own.save(landed_key(name), &landed);
        let progress = if pass.has_one_lane { pass.tracker().await.take_written() } else { Txn::default() };

        if let Some(receipt) = receipt {
            let intent = Intent {
                pipeline: pass.pipeline.to_string(),
                source: pass.source.as_deref().unwrap_or_default().to_owned(),
                generation: pass.generation,
                receipt,
                own,
                progress,
            };
            let mut txn = Txn::default();
            txn.save(Intent::key(name), &intent);
            pass.commits.commit(txn, Durability::Synced).await?;
            // From here on, recovery asks the sink whether the commit landed.
            failpoint::reach("after-intent");
            self.sink.publish(&intent.receipt).await?;
            failpoint::reach("after-publish");
            // Needs no sync: if it is lost, the intent is still there to be applied again.
            pass.commits.commit(intent.into_txn(name, pass.generation), Durability::Logged).await?;
        } else {
            own.merge(progress);
            pass.commits.commit(own, Durability::Synced).await?;
        }
        failpoint::reach("after-apply");
        *self.landed = landed;
        Ok(())
    }
}
