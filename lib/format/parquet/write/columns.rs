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
    /// Their names in lower case, each with its index of `known` once a record has had the field.
    #[serde(skip)]
    shown_names: HashMap<String, Option<usize>>,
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
    /// It is text only because a file had to give it a type before its first value.
    pub is_text_for_nulls: bool,
    /// What a file gives it instead of text before its first value.
    #[serde(skip)]
    pub likely: Option<ParquetType>,
    /// Whether the records of the files under way have had the field.
    #[serde(skip)]
    pub is_given: bool,
    /// The last type that the job's own transforms gave the field.
    pub job_type: Option<DataType>,
    /// Its type was read from an earlier file, and no record has had the field since.
    pub is_from_footer: bool,
    /// Its index in `shown`.
    #[serde(skip)]
    pub place: Option<usize>,
}

impl Column {
    fn if_only_nulls(&self) -> ParquetType {
        self.likely.clone().unwrap_or(ParquetType::Text)
    }
}

/// Another column of the files under way, whose name differs only in case.
pub(super) enum Twin {
    /// Records have had that field.
    Given(String),
    /// It is only there because earlier files have it.
    Filled,
}

impl SinkColumns {
    pub fn file_columns(&mut self) -> FileColumns {
        let shown = self.shown.iter().map(|&index| &self.known[index]);
        let described = shown.map(|column| FileColumn {
            name: column.name.clone(),
            chosen: column.stored.clone(),
            if_only_nulls: column.if_only_nulls(),
        });
        self.file_columns.get_or_insert_with(|| FileColumns(described.collect())).clone()
    }

    /// Notes that a file has been written with `file_columns`, which give a type even to a column of only nulls.
    pub fn note_written(&mut self) {
        self.has_files = true;
        for &index in &self.shown {
            let column = &mut self.known[index];
            if column.stored.is_none() {
                (column.stored, self.file_columns) = (Some(column.if_only_nulls()), None);
                column.is_text_for_nulls = column.likely.is_none();
            }
        }
    }

    /// Notes that all files under way have ended.
    pub fn start_next_files(&mut self) {
        for index in self.shown.drain(..) {
            (self.known[index].place, self.known[index].is_given) = (None, false);
        }
        self.shown_names.clear();
        (self.has_rows, self.file_columns) = (false, None);
    }

    /// Whether files are under way with them.
    pub fn is_in_use(&self) -> bool {
        !self.shown.is_empty()
    }

    /// Of all files so far.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.known.iter().map(|column| column.name.as_str())
    }

    /// For the field `name` of a record, whose index of `known` is `index` if it has one.
    pub(super) fn twin_of(&self, name: &str, index: Option<usize>) -> Option<Twin> {
        let column = index.map(|index| &self.known[index]);
        if column.is_some_and(|column| column.is_given) {
            return None;
        }
        match self.shown_names.get(&name.to_lowercase())? {
            Some(other) => Some(Twin::Given(self.known[*other].name.clone())),
            None => column.and_then(|column| column.place).is_none().then_some(Twin::Filled),
        }
    }

    /// As `show`, for a field that a record has.
    pub(super) fn give(&mut self, index: usize) {
        self.show(index);
        if !std::mem::replace(&mut self.known[index].is_given, true) {
            self.shown_names.insert(self.known[index].name.to_lowercase(), Some(index));
        }
    }

    pub(super) fn find(&mut self, name: &str) -> Option<usize> {
        for (index, column) in self.known.iter().enumerate().skip(self.by_name.len()) {
            self.by_name.insert(column.name.clone(), index);
            self.by_lower_case.entry(column.name.to_lowercase()).or_insert(index);
        }
        self.by_name.get(name).copied()
    }

    /// Readers ignore case, so a new column takes the type of one that differs only in that.
    pub(super) fn add(&mut self, name: &str) -> usize {
        let twin = self.by_lower_case.get(&name.to_lowercase()).map(|&index| &self.known[index]);
        if self.has_files && twin.is_none() {
            tracing::warn!(
                "the Parquet files have a new column {name:?}, which a reader that goes by the first file leaves out; \
                 in DuckDB, read them with union_by_name = true"
            );
        }
        let (stored, is_text_for_nulls) =
            twin.map(|twin| (twin.stored.clone(), twin.is_text_for_nulls)).unwrap_or_default();
        self.known.push(Column { name: name.to_owned(), stored, is_text_for_nulls, ..Column::default() });
        self.known.len() - 1
    }

    /// Gives the column its place in the files under way.
    pub(super) fn show(&mut self, index: usize) -> usize {
        let Column { name, place, .. } = &mut self.known[index];
        *place.get_or_insert_with(|| {
            self.file_columns = None;
            self.shown_names.entry(name.to_lowercase()).or_default();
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
