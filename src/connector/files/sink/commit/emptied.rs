//! Empties the snapshot of a source file when the next file of its kind has no records.
//!
//! A file of another kind, such as a marker or a file for another sink, leaves the snapshot alone.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_record::{Record, Schema};
use tidepoll_store::Txn;
use tidepoll_volume::path;
use tokio::runtime::Handle;

use super::super::empty;
use super::super::ended::Tally;
use super::super::name_parts::NamePart;
use super::super::naming::{Subject, series_of};
use super::super::overflow::HeldContent;
use super::CommitFiles;

/// In the sink's scope: a `LastSnapshot`.
const LAST_SNAPSHOT: &[u8] = b"last-snapshot";

/// The last source file that gave the sink records.
#[derive(Serialize, Deserialize)]
pub struct LastSnapshot {
    origin: String,
    columns: Vec<String>,
}

impl LastSnapshot {
    pub fn of(first: Record<'_>, origin: &str) -> Self {
        let columns = first.fields().into_iter().flatten().map(|(name, _)| name.into_owned()).collect();
        Self { origin: origin.to_owned(), columns }
    }

    pub fn save(&self, txn: &mut Txn) {
        txn.save(LAST_SNAPSHOT, self);
    }
}

fn extension(origin: &str) -> &[u8] {
    path::split_extension(path::split(origin.as_bytes()).1).1
}

impl CommitFiles {
    /// Adds a file without records in the place of the one that the source file `origin` would replace. Blocks.
    pub fn empty_snapshot(&mut self, origin: &str, may_be_routed: bool) -> Result<()> {
        if self.options.partition_layout.is_some() {
            self.has_whole_poll = true;
            return Ok(());
        }
        let last: Option<LastSnapshot> = Handle::current().block_on(self.names.owner.state.load(LAST_SNAPSHOT))?;
        let is_next = |last: &LastSnapshot| series_of(&last.origin) == series_of(origin);
        let is_named_after_it = self.options.namer.uses(&NamePart::Stem);
        let is_of_its_kind = match &last {
            Some(last) if may_be_routed && !is_named_after_it => is_next(last),
            Some(last) => extension(&last.origin).eq_ignore_ascii_case(extension(origin)),
            None => (is_named_after_it || !may_be_routed) && !extension(origin).is_empty(),
        };
        let subject = Subject::Records { origin: origin.to_owned(), is_table: false, partition: String::new() };
        if !is_of_its_kind
            || !self.replaces(&subject)
            || self.options.volume.stat(&self.ended.peek_name(&subject))?.is_none()
        {
            return Ok(());
        }
        let last = last.filter(|last| !last.columns.is_empty() && (!is_named_after_it || is_next(last)));
        if self.options.is_parquet() && self.parquet.is_none() {
            self.parquet = Some(self.load_parquet_columns()?);
        }
        let parquet = self.parquet.as_mut().map(|parquet| {
            if let Some(last) = &last {
                parquet.turn_to(origin, || last.columns.clone());
            }
            &mut parquet.columns
        });
        let content =
            empty::encode(&self.options, self.ended.next_seq(), last.map(|last| Schema::new(last.columns)), parquet)?;
        let (name, content) =
            (self.ended.next_name(&subject, true), HeldContent { rest: content.into(), ..HeldContent::default() });
        self.ended.push(self.names.next(), name, true, Some(content), Tally::of(0));
        Ok(())
    }
}
