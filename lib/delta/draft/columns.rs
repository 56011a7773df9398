//! Changes a draft's columns. A new column costs nothing. Another type, or a column fewer, has the commit write all files anew.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_format::parquet::ParquetType;
use tidepoll_record::Batch;

use super::state::Draft;
use crate::admit::{Flat, MAX_COLUMNS};
use crate::data::values::can_partition;
use crate::shape::Column;

impl Draft {
    pub fn has_column(&self, name: &str) -> bool {
        self.shape.find(name).is_some()
    }

    /// Gives the table the columns that a batch without records shows. A new table waits for records if only those can tell a type.
    pub fn declare(&mut self, batch: &Arc<Batch>) -> Result<()> {
        let flat = Flat::of(batch, batch.len())?;
        let width = flat.schema.names().len();
        if width > 0 && (!self.shape.columns.is_empty() || (0..width).all(|field| flat.new_type(field).is_some())) {
            self.add_columns(&flat)?;
            flat.sources(&self.shape)?;
        }
        Ok(())
    }

    pub(super) fn add_columns(&mut self, flat: &Flat) -> Result<()> {
        let before = self.shape.columns.len();
        for (field, name) in flat.schema.names().iter().enumerate() {
            if self.shape.find(name).is_none() {
                let kind =
                    flat.new_type(field).or_else(|| self.shape.is_partitioned_by(name).then_some(ParquetType::Text));
                // After a fresh start, it keeps the comment that someone has given it.
                let earlier =
                    self.base.iter().flat_map(|(_, shape)| &shape.columns).find(|column| column.name == *name);
                let earlier = earlier.filter(|column| kind.as_ref().is_none_or(|kind| *kind == column.kind)).cloned();
                self.shape.columns.extend(earlier.or(kind.map(|kind| Column::new(name, kind))));
            }
        }
        if self.shape.columns.len() > MAX_COLUMNS {
            return Err(Error::needs_person(format!("the Delta table would have more than {MAX_COLUMNS} columns"))
                .with_help("keep fewer with a `fields` transform, or put the others into one field with a `map`"));
        }
        if self.shape.columns.len() > before {
            self.reshaped()?;
        }
        if self.shape.columns.is_empty() { Ok(()) } else { self.check_partitions() }
    }

    pub(super) fn check_partitions(&self) -> Result<()> {
        let wrong = |why: String| Err(Error::needs_person(why).with_help("correct `partition_by`"));
        for name in &self.shape.partition_by {
            match self.shape.find(name).map(|at| &self.shape.columns[at]) {
                None => {
                    return wrong(format!(
                        "the table is to be partitioned by {name:?}, but the records have no such field"
                    ));
                }
                Some(column) if !can_partition(&column.kind) => {
                    return wrong(format!(
                        "{name:?} is of type {}, which cannot partition a table",
                        column.type_name()
                    ));
                }
                Some(_) => {}
            }
        }
        match self.shape.partition_by.len() < self.shape.columns.len() {
            true => Ok(()),
            false => wrong("a Delta table needs a column that it is not partitioned by".into()),
        }
    }

    /// Does nothing to a table that someone else has made. The commit fails unless the new type holds every value. It must not be
    /// a column of the keys that the draft holds.
    pub fn retype(&mut self, name: &str, kind: ParquetType) -> Result<()> {
        let Some(at) = self.shape.find(name).filter(|at| self.is_own && self.shape.columns[*at].kind != kind) else {
            return Ok(());
        };
        self.shape.columns[at].set_kind(kind);
        let (location, kind) = (self.folder.location(), self.shape.columns[at].type_name());
        tracing::info!("column {name:?} of {location} gets the type {kind}, so the table's files are written anew");
        self.is_reshaped = true;
        self.reshaped()
    }

    /// Does nothing to a table that someone else has made.
    pub fn drop_column(&mut self, name: &str) -> Result<()> {
        let Some(at) = self.shape.find(name).filter(|_| self.is_own) else { return Ok(()) };
        self.shape.columns.remove(at);
        tracing::info!(
            "column {name:?} of {} is dropped, so the table's files are written anew",
            self.folder.location()
        );
        self.is_reshaped = true;
        self.reshaped()
    }
}
