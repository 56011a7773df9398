//! Reads some columns of a data file as the table has them: with its partition's values, and with nulls in newer columns.

use std::ops::Range;
use std::sync::Arc;

use roaring::RoaringTreemap;
use tidepoll_base::error::Result;
use tidepoll_format::parquet::ParquetType;
use tidepoll_record::{Batch, Cell, Schema, TableBuilder};

use super::statistics::key_of;
use super::values::{as_timestamp, is_ordered};
use crate::folder::{Folder, Parquet};
use crate::log::actions::Add;
use crate::shape::{Column, is_same_name};

/// Of a batch whose cells all come from the log.
const CONSTANT_ROWS: u64 = 4096;

enum Source {
    Stored(usize),
    Constant(Option<String>),
}

pub struct DataFile<'a> {
    file: Parquet<'a>,
    columns: &'a [Column],
    sources: Vec<Source>,
    schema: Arc<Schema>,
    /// The rows of each row group.
    pub groups: Vec<Range<u64>>,
}

impl<'a> DataFile<'a> {
    pub fn open(folder: &'a Folder, add: &Add, columns: &'a [Column]) -> Result<Self> {
        let is_wanted = |name: &str| columns.iter().any(|column| is_same_name(&column.name, name));
        let file = folder.open_parquet(&add.file(), add.size, is_wanted)?;
        let source =
            |column: &Column| match add.partition_values.iter().find(|(name, _)| is_same_name(name, &column.name)) {
                Some((_, value)) => Source::Constant(value.clone().filter(|value| !value.is_empty())),
                None => {
                    let stored = file.parts.names().iter().position(|name| is_same_name(name, &column.name));
                    stored.map_or(Source::Constant(None), Source::Stored)
                }
            };
        let (sources, mut end) = (columns.iter().map(source).collect(), 0);
        let rows = |count: u64| {
            end += count;
            end - count..end
        };
        let groups = file.parts.groups().into_iter().map(rows).collect();
        let schema = Schema::new(columns.iter().map(|column| column.name.clone()).collect());
        Ok(Self { file, columns, sources, schema, groups })
    }

    pub fn rows(&self) -> u64 {
        self.groups.last().map_or(0, |rows| rows.end)
    }

    /// As `statistics::ranges`, of one row group.
    pub fn ranges(&self, group: usize) -> Vec<Option<(Vec<u8>, Vec<u8>)>> {
        let all = self.file.parts.bounds(group);
        let range = |(column, source): (&Column, &Source)| {
            let Source::Stored(at) = source else { return None };
            let name = &self.file.parts.names()[*at];
            let (low, high) = all.iter().find(|bounds| bounds.column.as_ref() == Some(name))?.range.as_ref()?;
            key_of(&column.kind, low).zip(key_of(&column.kind, high)).filter(|_| is_ordered(&column.kind))
        };
        self.columns.iter().zip(&self.sources).map(range).collect()
    }

    /// Gives the group's rows that are not `deleted`, with the number of each.
    pub fn read(
        &self,
        group: usize,
        deleted: &RoaringTreemap,
        each: &mut dyn FnMut(Batch, &[u64]) -> Result<()>,
    ) -> Result<()> {
        let Range { mut start, end } = self.groups[group];
        let mut give = |stored: Option<&Batch>, count: u64| {
            let numbers: Vec<u64> = (start..start + count).filter(|number| !deleted.contains(*number)).collect();
            let bytes = stored.map_or(0, |stored| stored.size_bytes() / 2);
            let mut rows = TableBuilder::with_capacity(Arc::clone(&self.schema), numbers.len(), bytes);
            for number in &numbers {
                for (column, source) in self.columns.iter().zip(&self.sources) {
                    let cell = match (source, stored) {
                        (Source::Stored(at), Some(stored)) => stored.record((number - start) as usize).cell(*at),
                        (Source::Constant(Some(text)), _) => Cell::text(text),
                        _ => Cell::Null,
                    };
                    match (&column.kind, &cell) {
                        (&ParquetType::Timestamp { is_utc }, Cell::Text(text))
                            if text.ends_with('Z') != is_utc || text.as_bytes().get(10) != Some(&b'T') =>
                        {
                            rows.push(&Cell::text(&as_timestamp(text, is_utc)));
                        }
                        _ => rows.push(&cell),
                    }
                }
                rows.end_record();
            }
            start += count;
            each(rows.finish(), &numbers)
        };
        if self.file.parts.names().is_empty() {
            let mut firsts = self.groups[group].clone().step_by(CONSTANT_ROWS as usize);
            return firsts.try_for_each(|first| give(None, CONSTANT_ROWS.min(end - first)));
        }
        self.file.read(group, &mut |stored| give(Some(&stored), stored.len() as u64))
    }

    pub fn read_all(&self, deleted: &RoaringTreemap, each: &mut dyn FnMut(Batch, &[u64]) -> Result<()>) -> Result<()> {
        (0..self.groups.len()).try_for_each(|group| self.read(group, deleted, each))
    }
}
