//! Lands a source file or poll in one commit, for a sink that must have all of it or none.

use tidepoll_base::error::{Error, Result};
use tidepoll_store::Txn;

use super::intent;
use super::lane::{ExactlyOnceLane, Flow};
use crate::connector::sink::Wholeness;
use crate::engine::pass::item::{Item, Records};

/// For a bad record of the source or a transform. The usual advice would claim that the records before it were delivered.
const WAY_OUT: &str = "a sink that takes all of a file or poll or none gets nothing of this one until it is fixed, so nothing \
                       of it has landed there; to keep such records and go on, set on_error = \"dead-letter\"";

impl ExactlyOnceLane<'_, '_> {
    /// Throws away the start of a file or poll that must land whole, as a crash would.
    pub(super) async fn roll_back(&mut self) -> Result<()> {
        self.open.sink.abandon().await;
        *self.open.landed = intent::recover(self.pass, self.side.name, self.open.sink).await?;
        let mut tracker = self.pass.tracker().await;
        tracker.set_failed(self.side.index);
        self.pass.advance(&mut tracker, Txn::default()).await
    }

    /// Whether `records` replace all the sink's rows. A dead letter would then remove a row that the source still has.
    pub(super) fn needs_every_record(&self, records: &Records) -> bool {
        self.side.takes_all_again && records.replay.is_none()
    }

    /// Gives what blocks a sink that replaces all its rows from taking `records`, if anything does.
    pub(super) fn check_replacement(&self, records: &Records) -> Flow {
        if self.side.takes_all_again && self.side.followers.is_some() && !self.pass.has_one_lane {
            let error = Error::needs_person(
                "this sink replaces all its rows, so its followers would get them again at each retry of another sink",
            );
            return Flow::Blocked(error.with_help("let the job's other sinks follow this one too"));
        }
        if self.needs_every_record(records) && !records.kept.is_empty() {
            return Self::incomplete_replacement();
        }
        Flow::On
    }

    pub(super) fn incomplete_replacement() -> Flow {
        let error = Error::bad_record(
            "a record cannot be read or transformed, and the others cannot replace the table without it",
        );
        Flow::Blocked(error.with_help("`tidepoll preview` shows it; the table stays as it was until that is fixed"))
    }

    /// Holds commits back from `item` on, if the sink wants its file or poll whole.
    pub(super) async fn begin_whole(&mut self, item: &Item, records: &Records) {
        let is_empty = records.chunk.batch.len() == 0 && records.batch.as_file_part().is_none();
        match self.open.sink.landing(&records.batch).wholeness {
            Wholeness::Parts => return,
            Wholeness::Whole | Wholeness::Snapshot if is_empty => return,
            Wholeness::Whole => {}
            wholeness @ (Wholeness::Snapshot | Wholeness::Replacing) => {
                (self.is_kept_together, self.side.takes_all_again) = (true, wholeness == Wholeness::Replacing);
                self.pass.tracker().await.keep_together(item.start, u64::MAX);
            }
        }
        if self.pass.source.is_some() {
            self.pass.shared.way_out.get_or_init(|| WAY_OUT);
        }
        self.whole_from = Some(item.start);
        self.note_uncommitted();
    }

    /// A file or poll has ended at `place`. Commits it, if commits were held back for it.
    pub(super) async fn end_whole(&mut self, place: u64) -> Result<()> {
        let Some(start) = self.whole_from.take() else { return Ok(()) };
        self.side.takes_all_again = false;
        if std::mem::take(&mut self.is_kept_together) {
            self.pass.tracker().await.keep_together(start, place);
        }
        self.open.is_staged = true;
        self.commit_if_due(place, true).await
    }
}
