//! Matches the records with the rows of a table that has no key, each row with at most one record.

use tidepoll_base::error::Result;
use tidepoll_database::{Database, not_a_record};
use tidepoll_record::Batch;

use super::stored::{Field, StoredTable, check_row_count, given_to, hash};

pub struct ByContent {
    rows: u64,
    /// The columns that are compared: those that the first records have. Empty until then.
    columns: Vec<usize>,
    /// Of each row, in order.
    hashes: Vec<u64>,
    /// Of equal rows, those that are matched come first.
    is_matched: Vec<bool>,
    matches: u64,
}

impl ByContent {
    pub async fn open(database: &mut Database, table: &StoredTable) -> Result<Self> {
        let rows = database.text(&table.select_list("COUNT(*)")).await?.and_then(|rows| rows.parse().ok()).unwrap_or(0);
        check_row_count(rows as usize)?;
        Ok(Self { rows, columns: Vec::new(), hashes: Vec::new(), is_matched: Vec::new(), matches: 0 })
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn unmatched(&self) -> u64 {
        self.rows - self.matches
    }

    /// Gives the records that no row is left for.
    pub async fn compare(&mut self, database: &mut Database, table: &StoredTable, batch: &Batch) -> Result<Vec<usize>> {
        let records: Vec<Vec<Field<'_>>> = table.fields(batch).collect();
        if self.columns.is_empty() {
            let has = |column: &usize| {
                batch.schema().map_or_else(
                    || records.iter().any(|fields| given_to(fields, *column).is_some()),
                    |schema| schema.names().iter().any(|name| table.destination.find(name).ok() == Some(*column)),
                )
            };
            self.columns = (0..table.columns.len()).filter(has).collect();
            if !self.columns.is_empty() {
                self.read(database, table).await?;
            }
        }
        Ok((0..records.len()).filter(|index| !self.take_match(table, &records[*index])).collect())
    }

    async fn read(&mut self, database: &mut Database, table: &StoredTable) -> Result<()> {
        let spool = database.spool(&table.select(&self.columns)).await.map_err(not_a_record)?;
        for page in 0..spool.len() {
            let (rows, columns) = (spool.page(page)?, self.columns.iter().enumerate());
            let stored = |row| hash(columns.clone().map(|(slot, at)| table.speller(*at).stored(rows.get(row, slot))));
            self.hashes.extend((0..rows.len()).map(stored));
        }
        self.hashes.sort_unstable();
        (self.rows, self.is_matched) = (self.hashes.len() as u64, vec![false; self.hashes.len()]);
        Ok(())
    }

    fn take_match(&mut self, table: &StoredTable, fields: &[Field<'_>]) -> bool {
        if fields.iter().any(|field| field.written.is_none()) {
            return false;
        }
        let wanted = hash(self.columns.iter().map(|at| table.speller(*at).given(given_to(fields, *at)?)));
        let (start, end) =
            (self.hashes.partition_point(|it| *it < wanted), self.hashes.partition_point(|it| *it <= wanted));
        let free = start + self.is_matched[start..end].partition_point(|is_matched| *is_matched);
        if free < end {
            self.is_matched[free] = true;
            self.matches += 1;
        }
        free < end
    }
}
