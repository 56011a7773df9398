//! What a table demands of its writers. One that demands more than we do is refused by that feature's name.

use tidepoll_base::error::{Error, Result};

use super::actions::{Protocol, is_inside};
use super::snapshot::Snapshot;
use crate::shape::Shape;

pub const VECTORS: &str = "deletionVectors";
pub const LOCAL_TIMES: &str = "timestampNtz";
pub const ENABLE_VECTORS: &str = "delta.enableDeletionVectors";

/// Each with the writer's version that brought it. They demand nothing of a table that does not use them.
const OLD_FEATURES: [(&str, u32); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];
/// A column of variants is refused by its type.
const NEW_FEATURES: [&str; 5] = [VECTORS, LOCAL_TIMES, "vacuumProtocolCheck", "variantType", "variantType-preview"];

pub fn refusal(location: &str, what: &str) -> Error {
    Error::needs_person(format!(
        "the Delta table {location} uses {what}, which tidepoll cannot write, so it is left as it is"
    ))
    .with_help("take that out of the table with the program that put it there, or give the sink another folder")
}

/// Gives the columns of a table that we can write. `removes_rows`: rows are to be replaced or deleted too.
pub fn check(snapshot: &Snapshot, location: &str, removes_rows: bool) -> Result<Shape> {
    let (protocol, metadata) = (&snapshot.protocol, &snapshot.metadata);
    let (reader, writer) = (protocol.min_reader_version, protocol.min_writer_version);
    if reader > 3 || writer > 7 {
        return Err(refusal(location, &format!("a protocol of reader version {reader} and writer version {writer}")));
    }
    let named = protocol.reader_features.iter().chain(&protocol.writer_features).flatten().map(String::as_str);
    let unknown = named.filter(|name| !NEW_FEATURES.contains(name) && OLD_FEATURES.iter().all(|(old, _)| old != name));
    let has_note = |key: &str| metadata.schema_string.contains(&format!("\"{key}"));
    let in_use = [
        ("appendOnly", removes_rows && snapshot.is_set("delta.appendOnly")),
        ("invariants", has_note("delta.invariants")),
        ("checkConstraints", metadata.configuration.keys().any(|key| key.starts_with("delta.constraints."))),
        ("changeDataFeed", removes_rows && snapshot.is_set("delta.enableChangeDataFeed")),
        ("generatedColumns", has_note("delta.generationExpression")),
        ("columnMapping", snapshot.property("delta.columnMapping.mode").is_some_and(|mode| mode != "none")),
        ("identityColumns", has_note("delta.identity.")),
    ];
    let mut refused: Vec<&str> = unknown.chain(in_use.iter().filter(|it| it.1).map(|it| it.0)).collect();
    refused.sort_unstable();
    refused.dedup();
    if !refused.is_empty() {
        return Err(refusal(location, &format!("the feature {}", refused.join(" and the feature "))));
    } else if metadata.format.provider != "parquet" {
        return Err(refusal(location, &format!("files of the format {:?}", metadata.format.provider)));
    } else if !snapshot.files.values().all(|add| is_inside(&add.path)) {
        return Err(refusal(location, "files outside its folder"));
    }
    Shape::parse(&metadata.schema_string, &metadata.partition_columns).map_err(|what| refusal(location, &what))
}

impl Protocol {
    pub const PLAIN: Self =
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None };

    pub fn has(&self, feature: &str) -> bool {
        self.writer_features.iter().flatten().any(|own| own == feature)
    }

    /// Adds one that readers must know too. Those that the old versions stood for are then named.
    pub fn add(&mut self, feature: &str) {
        if self.has(feature) {
            return;
        }
        let implied = OLD_FEATURES.iter().filter(|(_, since)| *since <= self.min_writer_version);
        let implied = implied.map(|(name, _)| (*name).to_owned()).collect();
        self.writer_features.get_or_insert(implied).push(feature.to_owned());
        let implied = Vec::from_iter(self.has("columnMapping").then(|| "columnMapping".to_owned()));
        self.reader_features.get_or_insert(implied).push(feature.to_owned());
        (self.min_reader_version, self.min_writer_version) = (3, 7);
    }
}
