//! Turns a draft into one entry for the log, against the table as it is by then.

use std::collections::BTreeSet;

use serde_json::json;
use tidepoll_base::error::{Error, Result};
use uuid::Uuid;

use super::state::{Draft, OWN};
use crate::index::KeyIndex;
use crate::log::actions::{Action, Add, Format, Metadata, Protocol, Transaction, now_ms};
use crate::log::commit::Commit;
use crate::log::features::{self, ENABLE_VECTORS, LOCAL_TIMES, VECTORS};
use crate::log::snapshot::Snapshot;
use crate::log::table::Table;
use crate::resolve::Resolver;

impl Draft {
    /// Ends its files. It comes before the table is refreshed for `prepare`, to leave others little time in between.
    pub fn end_files(&mut self) -> Result<()> {
        self.writer.end_files()
    }

    /// `None` if it would change nothing. `mark` is a writer's name and the number that it gives this commit.
    pub fn prepare(
        mut self,
        table: &Table,
        mark: Option<(&str, i64)>,
        index: Option<&KeyIndex>,
    ) -> Result<Option<Commit>> {
        self.writer.end_files()?;
        let (snapshot, location) = (table.snapshot(), table.folder.location());
        let shape = snapshot.map(|it| features::check(it, location, self.writing.removes_rows)).transpose()?;
        if snapshot.map(|it| it.id().to_owned()).zip(shape) != self.base {
            return Err(Error::outage(format!(
                "someone has altered the Delta table {location}, so the records are written again"
            )));
        }
        if self.shape.columns.is_empty() {
            let Some((_, shape)) = &self.base else { return Ok(None) };
            self.shape = shape.clone();
        }
        self.check_partitions()?;
        let (protocol, metadata) = self.definition(snapshot);
        let has_vectors =
            protocol.has(VECTORS) && metadata.configuration.get(ENABLE_VECTORS) == Some(&Some("true".into()));
        let table_id = metadata.id.clone();

        let mut actions = Vec::new();
        if snapshot.is_none_or(|it| it.protocol != protocol) {
            actions.push(Action { protocol: Some(protocol), ..Action::default() });
        }
        if snapshot.is_none_or(|it| it.metadata != metadata) {
            actions.push(Action { meta_data: Some(metadata), ..Action::default() });
        }
        let mut old: Vec<&Add> = snapshot.iter().flat_map(|it| it.files.values()).collect();
        if self.empties {
            actions.extend(old.drain(..).map(|add| Action { remove: Some(add.removal(true)), ..Action::default() }));
        }
        if actions.is_empty() && self.rows == 0 {
            return Ok(None);
        }
        if let Some(keys) = &mut self.keys {
            keys.seal();
        }
        let mut resolver = Resolver {
            folder: &self.folder,
            compression: self.writing.compression,
            shape: &self.shape,
            is_reshaped: self.is_reshaped,
            written: &mut self.writer.begun,
            has_vectors,
            index,
            actions,
        };
        let leaves_rows = resolver.resolve(&old, &self.writer.ended, self.keys.as_ref())?;
        let actions = resolver.actions;
        if actions.is_empty() {
            return Ok(None);
        }
        let folders = self.writer.begun.iter().map(|file| file.rsplit_once('/').map_or("", |(folder, _)| folder));
        folders.collect::<BTreeSet<_>>().into_iter().try_for_each(|folder| self.folder.sync(folder))?;

        let depends_on_rows = self.keys.is_some() || self.empties || self.is_reshaped;
        let mut entry = String::new();
        for action in self.heading(depends_on_rows, mark).chain(actions) {
            entry += &serde_json::to_string(&action).map_err(Error::outage)?;
            entry.push('\n');
        }
        let (version, files) = (snapshot.map_or(0, |it| it.version + 1), std::mem::take(&mut self.writer.begun));
        Ok(Some(Commit { table_id, version, entry, files, depends_on_rows, leaves_rows }))
    }

    /// A table gets only the features that it needs, since each shuts some readers out.
    fn definition(&self, snapshot: Option<&Snapshot>) -> (Protocol, Metadata) {
        let (mut protocol, mut metadata) = match snapshot {
            Some(it) => (it.protocol.clone(), it.metadata.clone()),
            None => {
                let format = Format { provider: "parquet".into(), ..Format::default() };
                let (id, configuration) = (Uuid::new_v4().to_string(), [(OWN.into(), Some("true".into()))].into());
                (
                    Protocol::PLAIN,
                    Metadata { id, format, configuration, created_time: Some(now_ms()), ..Metadata::default() },
                )
            }
        };
        if self.base.as_ref().is_none_or(|(_, shape)| *shape != self.shape) {
            let as_column = |name: &String| Some(self.shape.columns[self.shape.find(name)?].name.clone());
            metadata.partition_columns = self.shape.partition_by.iter().filter_map(as_column).collect();
            metadata.schema_string = self.shape.schema();
        }
        metadata.configuration.extend(self.properties.clone());
        if self.is_own && self.writing.removes_rows && !metadata.configuration.contains_key(ENABLE_VECTORS) {
            metadata.configuration.insert(ENABLE_VECTORS.into(), Some("true".into()));
            protocol.add(VECTORS);
        }
        if self.shape.has_local_times() {
            protocol.add(LOCAL_TIMES);
        }
        (protocol, metadata)
    }

    fn heading(&self, depends_on_rows: bool, mark: Option<(&str, i64)>) -> impl Iterator<Item = Action> + use<> {
        let (operation, parameters) = match (self.empties, self.keys.is_some()) {
            (true, _) => ("WRITE", json!({"mode": "Overwrite"})),
            (_, true) => ("MERGE", json!({})),
            _ => ("WRITE", json!({"mode": "Append"})),
        };
        let info = json!({
            "timestamp": now_ms(),
            "operation": operation,
            "operationParameters": parameters,
            "isBlindAppend": !depends_on_rows,
            "engineInfo": concat!("tidepoll/", env!("CARGO_PKG_VERSION")),
            "txnId": Uuid::new_v4().to_string(),
        });
        let txn =
            mark.map(|(writer, version)| Transaction { app_id: writer.into(), version, last_updated: Some(now_ms()) });
        let txn = txn.map(|txn| Action { txn: Some(txn), ..Action::default() });
        [Action { commit_info: Some(info), ..Action::default() }].into_iter().chain(txn)
    }
}
