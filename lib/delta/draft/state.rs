//! What a draft holds. The files beside this one have its other methods.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_format::settings::Compression;
use tidepoll_record::Batch;

use crate::admit::Flat;
use crate::data::statistics;
use crate::data::writer::DataWriter;
use crate::folder::Folder;
use crate::keys::Keys;
use crate::log::actions::Properties;
use crate::log::features;
use crate::log::snapshot::Snapshot;
use crate::log::table::Table;
use crate::shape::{Shape, is_same_name};

/// The property of a table that we have made, and whose columns we may therefore change.
pub(super) const OWN: &str = "tidepoll.made";
/// With so many keys, bytes or partitions, a commit is due. The keys then take 13 MiB.
const MAX_KEYS: usize = 400_000;
const MAX_BYTES: u64 = 1 << 30;
const MAX_PARTITIONS: usize = 10_000;

#[derive(Clone)]
pub struct Writing {
    /// Whether rows are replaced and deleted, and not only added.
    pub removes_rows: bool,
    /// If empty, a table that exists keeps its own.
    pub partition_by: Vec<String>,
    pub compression: Compression,
}

pub struct Draft {
    pub(super) folder: Arc<Folder>,
    pub(super) writing: Writing,
    /// The table's id and shape when the draft began.
    pub(super) base: Option<(String, Shape)>,
    pub(super) is_own: bool,
    pub(super) shape: Shape,
    pub(super) properties: Properties,
    pub(super) writer: DataWriter,
    pub(super) keys: Option<Keys>,
    /// Whether all the table's files are removed.
    pub(super) empties: bool,
    /// As in `Resolver`.
    pub(super) is_reshaped: bool,
    /// The last batch as a table. After a bad record, its rest is offered again.
    pub(super) flat: Option<(Arc<Batch>, Arc<Flat>)>,
    pub(super) rows: u64,
}

impl Draft {
    /// From the table as it was last refreshed. Fails if it has a feature that we cannot write.
    pub fn new(table: &Table, writing: &Writing) -> Result<Self> {
        let (folder, snapshot) = (Arc::clone(&table.folder), table.snapshot());
        let base = |it: &Snapshot| {
            Ok::<_, Error>((it.id().to_owned(), features::check(it, folder.location(), writing.removes_rows)?))
        };
        let base = snapshot.map(base).transpose()?;
        let mut shape = base.as_ref().map(|(_, shape)| shape.clone()).unwrap_or_default();
        let (is_own, wanted) = (snapshot.is_none_or(|it| it.is_set(OWN)), &writing.partition_by);
        let is_alike = wanted.len() == shape.partition_by.len()
            && wanted.iter().zip(&shape.partition_by).all(|(one, other)| is_same_name(one, other));
        let is_repartitioned = !wanted.is_empty() && !is_alike;
        if is_repartitioned && !is_own {
            let (location, theirs) = (folder.location(), &shape.partition_by);
            return Err(Error::needs_person(format!(
                "the Delta table {location} is partitioned by {theirs:?}, not by {wanted:?}"
            ))
            .with_help("remove `partition_by`, or give the sink another folder"));
        } else if is_repartitioned {
            shape.partition_by.clone_from(wanted);
        }
        Ok(Self {
            writer: DataWriter::new(Arc::clone(&folder), writing.compression, &shape),
            is_reshaped: is_repartitioned && base.is_some(),
            writing: writing.clone(),
            properties: Properties::new(),
            keys: None,
            empties: false,
            flat: None,
            rows: 0,
            folder,
            base,
            is_own,
            shape,
        })
    }

    /// How many records it has taken, deletes included.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn is_full(&self) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.count() >= MAX_KEYS)
            || self.writer.bytes >= MAX_BYTES
            || self.writer.partitions() >= MAX_PARTITIONS
    }

    /// Whether it changes the table's columns or properties, or empties it.
    pub fn alters(&self, table: &Table) -> bool {
        let has_columns = !self.shape.columns.is_empty();
        let Some((snapshot, (_, shape))) = table.snapshot().zip(self.base.as_ref()) else { return has_columns };
        (has_columns && *shape != self.shape)
            || (self.empties && !snapshot.files.is_empty())
            || self.properties.iter().any(|(name, value)| snapshot.property(name) != value.as_deref())
    }

    /// Whether the table exists, and is to get other partitions.
    pub fn repartitions(&self) -> bool {
        self.base.as_ref().is_some_and(|(_, shape)| shape.partition_by != self.shape.partition_by)
    }

    pub fn set_property(&mut self, name: &str, value: &str) {
        self.properties.insert(name.to_owned(), Some(value.to_owned()));
    }

    /// Removes all the rows that the table has, and must come before the draft's own. A table that we have made also takes its
    /// columns anew from what follows.
    pub fn start_afresh(&mut self) -> Result<()> {
        (self.empties, self.is_reshaped) = (true, false);
        if self.is_own {
            self.shape.columns.clear();
        }
        self.reshaped()
    }

    /// Comes after each change of the shape.
    pub(super) fn reshaped(&mut self) -> Result<()> {
        self.flat = None;
        self.writer.reshape(&self.shape)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // A sweep takes what is left.
        let _ = self.writer.begun.iter().try_for_each(|file| self.folder.remove(file));
    }
}

impl Snapshot {
    /// Of the files whose statistics tell.
    pub fn rows(&self) -> u64 {
        self.files.values().filter_map(|add| statistics::rows_of(add)?.checked_sub(add.deleted_rows())).sum()
    }

    pub fn has_rows(&self) -> bool {
        self.files.values().any(|add| statistics::rows_of(add).is_none_or(|rows| rows > add.deleted_rows()))
    }
}
