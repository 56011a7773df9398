//! One commit of an exactly-once sink: prepare, intent, publish, apply. The process may die between any two.

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_store::{Durability, Txn, keys};

use super::intent::{Intent, Landed, landed_key};
use super::outputs::OutputLog;
use crate::connector::sink::ExactlyOnceSink;
use crate::engine::monitor::Samples;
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
    /// Whether the sink has been given records that a failure would throw away: they have no intent yet.
    pub is_revocable: bool,
    pub outputs: OutputLog<'a>,
    pub samples: Samples,
}

impl OpenCommit<'_> {
    /// Adds to the error that ends the lane what it means for the records in hand.
    pub fn explain(&self, error: Error) -> Error {
        if !self.is_revocable || matches!(error.class(), Class::Superseded | Class::Fatal) {
            return error;
        }
        error.with_more_help("nothing has landed since this sink's last commit, and the next try starts from there")
    }

    /// The commit of a pipeline's only lane carries the source's progress too.
    pub async fn land(&mut self, pass: &Pass<'_>, name: &str) -> Result<()> {
        // A crash up to the intent leaves staged records that nobody can see; recovery throws them away.
        failpoint::reach("before-prepare");
        let (mut sinks_own, mut receipt) = (Txn::default(), None);
        if std::mem::take(&mut self.is_staged) {
            receipt = self.sink.prepare(self.landed.number + 1, &mut sinks_own).await?;
        }
        failpoint::reach("after-prepare");
        self.is_revocable = false;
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
            let applied = intent.into_txn(name, pass.generation);
            if pass.takes_requests && pass.has_one_lane && self.sink.as_folder().is_some() {
                // Recovery is sure to apply it, so the senders need not wait for a sync either.
                pass.commits.commit_recoverable(applied).await?;
            } else {
                pass.commits.commit(applied, Durability::Logged).await?;
            }
        } else {
            own.merge(progress);
            pass.commits.commit(own, Durability::Synced).await?;
        }
        failpoint::reach("after-apply");
        *self.landed = landed;
        pass.monitor.note_landed(std::mem::take(&mut self.samples));
        Ok(())
    }
}
