//! Learns a sink's columns from files that it wrote before its state kept them.

use std::ops::Range;

use parquet::file::metadata::ParquetMetaDataReader;
use tidepoll_base::error::Result;

use super::columns::{Column, SinkColumns};
use super::conflict::reading_advice;
use super::stored::ParquetType;
use crate::parquet::read::footer_length;
use crate::parquet::read::table::Table;
use crate::parquet::source_type::SourceType;
use crate::producer::without_panic;

impl SinkColumns {
    /// Takes the types of a file of `size` bytes, in the place of those of older files. `read` gives a stretch of it,
    /// or `None` if it is gone. Anything but a Parquet file from tidepoll is passed over, and so is one without rows,
    /// in which every column may be text.
    pub fn learn_from(&mut self, size: u64, read: impl Fn(Range<u64>) -> Result<Option<Vec<u8>>>) -> Result<()> {
        let Some(end) = size.checked_sub(8) else { return Ok(()) };
        let length = read(end..size)?.and_then(|bytes| footer_length(bytes.try_into().ok()?).ok());
        let Some(start) = length.and_then(|length| end.checked_sub(length.into())) else { return Ok(()) };
        let Some(footer) = read(start..end)? else { return Ok(()) };
        let table = without_panic(|| {
            let metadata = ParquetMetaDataReader::decode_metadata(&footer).ok();
            let file = metadata.as_ref().map(|metadata| metadata.file_metadata());
            file.filter(|file| file.num_rows() > 0 && file.created_by().is_some_and(|by| by.starts_with("tidepoll")))
                .map(Table::new)
                .transpose()
        });
        let Ok(Some(table)) = table else { return Ok(()) };
        for (name, declared) in table.schema.columns() {
            self.learn_column(name, ParquetType::choose(declared.as_ref().and_then(SourceType::of).as_ref(), &[]));
        }
        self.has_files = true;
        Ok(())
    }

    fn learn_column(&mut self, name: String, newer: ParquetType) {
        let Some(index) = self.find(&name) else {
            return self.known.push(Column { name, stored: Some(newer), is_from_footer: true, ..Column::default() });
        };
        let stored = &mut self.known[index].stored;
        *stored = match stored.take() {
            Some(older) if older != newer => {
                let advice = reading_advice(&older, newer == ParquetType::Text);
                tracing::warn!("some earlier Parquet files hold {name:?} as {older}, and some as {newer}. {advice}");
                match (&older, &newer) {
                    (ParquetType::Double | ParquetType::Decimal { .. }, ParquetType::Integer { .. }) => Some(older),
                    // The newer file may have had only nulls, so the next values decide.
                    (_, ParquetType::Text) => None,
                    _ => Some(newer),
                }
            }
            None if newer == ParquetType::Text => None,
            _ => Some(newer),
        };
    }
}
