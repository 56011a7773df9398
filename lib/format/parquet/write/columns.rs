//! The columns that all Parquet files of a sink share.
//!
//! Readers take a folder's types from its first file, and DuckDB rounds the values of the others to those. So a type that
//! a file has shown stays, unless the job itself gives the field another, and then the log says so.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use tidepoll_record::DataType;

use super::rows::{FileColumn, FileColumns};
use super::stored::ParquetType;

/// Only so many of the known columns are added to a file whose records lack them.
const MAX_FILLED_COLUMNS: usize = 1024;

/// What it serializes belongs in the commit of the files that were written with it.
#[derive(Default, Serialize, Deserialize)]
pub struct SinkColumns {
    pub(super) known: Vec<Column>,
    /// Whether any file has been written with them.
    pub(super) has_files: bool,
    /// Indexes of `known`, by name and by name in lower case.
    #[serde(skip)]
    by_name: HashMap<String, usize>,
    #[serde(skip)]
    by_lower_case: HashMap<String, usize>,
    /// Whether a file leaves out the known columns that its records lack.
    #[serde(skip)]
    pub leaves_out_missing: bool,
    /// The columns of the files under way, as indexes of `known`.
    #[serde(skip)]
    pub(super) shown: Vec<usize>,
    /// Whether those files have been given a record, so that no type can change.
    #[serde(skip)]
    pub(super) has_rows: bool,
    /// `None` when it is out of date.
    #[serde(skip)]
    pub(super) file_columns: Option<FileColumns>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Column {
    pub name: String,
    /// `None` while it has had only nulls, and no file has had to give it a type.
    pub stored: Option<ParquetType>,
    pub has_values: bool,
    /// The last type that the job's own transforms gave the field.
    pub job_type: Option<DataType>,
    /// Its type was read from an earlier file, and no record has had the field since.
    pub is_from_footer: bool,
    /// Its index in `shown`.
    #[serde(skip)]
    pub place: Option<usize>,
}

impl SinkColumns {
    pub fn file_columns(&mut self) -> FileColumns {
        let shown = self.shown.iter().map(|&index| &self.known[index]);
        let described = shown.map(|column| FileColumn { name: column.name.clone(), chosen: column.stored.clone() });
        self.file_columns.get_or_insert_with(|| FileColumns(described.collect())).clone()
    }

    /// Notes that a file has been written with `file_columns`, in which a column of only nulls is text.
    pub fn note_written(&mut self) {
        self.has_files = true;
        for &index in &self.shown {
            if self.known[index].stored.is_none() {
                (self.known[index].stored, self.file_columns) = (Some(ParquetType::Text), None);
            }
        }
    }

    /// Notes that all files under way have ended.
    pub fn start_next_files(&mut self) {
        self.shown.drain(..).for_each(|index| self.known[index].place = None);
        (self.has_rows, self.file_columns) = (false, None);
    }

    /// Whether files are under way with them.
    pub fn is_in_use(&self) -> bool {
        !self.shown.is_empty()
    }

    pub(super) fn find(&mut self, name: &str) -> Option<usize> {
        for (index, column) in self.known.iter().enumerate().skip(self.by_name.len()) {
            self.by_name.insert(column.name.clone(), index);
            self.by_lower_case.entry(column.name.to_lowercase()).or_insert(index);
        }
        self.by_name.get(name).copied()
    }

    /// Readers ignore case, so a new column takes the type of one that differs only in that, unless a file has both.
    pub(super) fn add(&mut self, name: &str) -> usize {
        let twin = self.by_lower_case.get(&name.to_lowercase()).map(|&index| &self.known[index]);
        if self.has_files && twin.is_none() {
            tracing::warn!(
                "the Parquet files have a new column {name:?}, which a reader that goes by the first file leaves out; \
                 in DuckDB, read them with union_by_name = true"
            );
        }
        if let Some(Column { name: other, .. }) = twin.filter(|twin| twin.place.is_some()) {
            tracing::warn!(
                "a Parquet file gets both the columns {other:?} and {name:?}, which readers that ignore case mix up or \
                 refuse; if they are one field, give it one name with a `map`"
            );
        }
        let stored = twin.filter(|twin| twin.place.is_none()).and_then(|twin| twin.stored.clone());
        self.known.push(Column { name: name.to_owned(), stored, ..Column::default() });
        self.known.len() - 1
    }

    /// Gives the column its place in the files under way.
    pub(super) fn show(&mut self, index: usize) -> usize {
        *self.known[index].place.get_or_insert_with(|| {
            self.file_columns = None;
            self.shown.push(index);
            self.shown.len() - 1
        })
    }

    /// Begins the files with the known columns, since readers fail on a file that lacks one of the first file's.
    /// `fields` are the names in their first records.
    pub(super) fn show_known(&mut self, fields: &[String]) {
        let own: HashSet<&str> = fields.iter().map(String::as_str).collect();
        let mut taken: HashSet<String> = fields.iter().map(|name| name.to_lowercase()).collect();
        for index in 0..self.known.len().min(MAX_FILLED_COLUMNS) {
            let name = &self.known[index].name;
            if own.contains(name.as_str()) || taken.insert(name.to_lowercase()) {
                self.show(index);
            }
        }
    }
}
