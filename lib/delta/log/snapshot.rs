//! One version of a table: what is left of the log's actions when they are played in order.

use std::collections::BTreeMap;

use super::actions::{Action, Add, Metadata, Protocol, Remove, Transaction, file_of, now_ms, vector_id};

pub const DAY_MS: i64 = 86_400_000;

#[derive(Default)]
pub struct Snapshot {
    pub(crate) version: u64,
    /// That of the latest checkpoint that is known.
    pub(crate) checkpoint: Option<u64>,
    pub(crate) protocol: Protocol,
    pub(crate) metadata: Metadata,
    /// By their paths in the folder.
    pub(crate) files: BTreeMap<String, Add>,
    /// By path and vector: what earlier versions still need.
    pub(crate) removed: BTreeMap<(String, String), Remove>,
    pub(crate) transactions: BTreeMap<String, Transaction>,
}

impl Snapshot {
    /// Stays the same from a table's first version on.
    pub fn id(&self) -> &str {
        &self.metadata.id
    }

    /// The number that `writer` gave its latest commit.
    pub fn sequence_of(&self, writer: &str) -> Option<i64> {
        self.transactions.get(writer).map(|transaction| transaction.version)
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata.configuration.get(name)?.as_deref()
    }

    /// Whether listing its folder takes only a request or two.
    pub fn has_few_files(&self) -> bool {
        self.files.len() + self.removed.len() < 1000 && self.version < 1000
    }

    pub(crate) fn is_set(&self, name: &str) -> bool {
        self.property(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// The time since which versions must stay readable.
    pub(crate) fn needs_files_since_ms(&self) -> i64 {
        self.ago_ms("delta.deletedFileRetentionDuration", 7)
    }

    /// As far back as a property such as `interval 2 weeks` says. One that cannot be read means for ever.
    pub(crate) fn ago_ms(&self, property: &str, default_days: i64) -> i64 {
        let Some(text) = self.property(property) else { return now_ms() - default_days * DAY_MS };
        let length = humantime::parse_duration(&text.to_lowercase().replace("interval", "").replace(' ', ""));
        length.ok().and_then(|length| i64::try_from(length.as_millis()).ok()).map_or(0, |ms| now_ms() - ms)
    }

    pub(crate) fn apply(&mut self, action: Action) {
        let Action { protocol, meta_data, txn, add, remove, .. } = action;
        if let Some(protocol) = protocol {
            self.protocol = protocol;
        }
        if let Some(metadata) = meta_data {
            self.metadata = metadata;
        }
        self.transactions.extend(txn.map(|txn| (txn.app_id.clone(), txn)));
        if let Some(remove) = remove {
            let (file, vector) = (file_of(&remove.path), vector_id(remove.deletion_vector.as_ref()));
            if self.files.get(&file).is_some_and(|live| vector_id(live.deletion_vector.as_ref()) == vector) {
                self.files.remove(&file);
            }
            let brief = Remove { extended_file_metadata: None, partition_values: None, size: None, ..remove };
            self.removed.insert((file, vector), brief);
        }
        if let Some(add) = add {
            self.removed.remove(&(add.file(), vector_id(add.deletion_vector.as_ref())));
            self.files.insert(add.file(), add);
        }
    }
}
