//! Makes the bytes of one file, in the sink's format.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_format::parquet::ParquetWriter;
use tidepoll_format::{Encoded, Encoder, WriteOptions};
use tidepoll_record::{Batch, Schema};

pub enum FileEncoder {
    Text(Box<Encoder>),
    Parquet(Box<ParquetWriter>),
}

impl FileEncoder {
    pub fn new(format: &Arc<WriteOptions>) -> Result<Self> {
        Ok(match format.parquet_compression() {
            Some(compression) => Self::Parquet(Box::new(ParquetWriter::new(compression))),
            None => Self::Text(Box::new(Encoder::new(format)?)),
        })
    }

    pub fn encode(
        &mut self,
        batch: &Batch,
        records: Range<usize>,
        max_bytes: Option<u64>,
        out: &mut Vec<u8>,
    ) -> Result<Encoded> {
        match self {
            Self::Text(text) => text.encode(batch, records, max_bytes, out),
            Self::Parquet(parquet) => parquet.encode(batch, records, max_bytes, out),
        }
    }

    pub fn look_ahead(&mut self, records: &Batch) {
        match self {
            Self::Text(text) => text.look_ahead(records),
            Self::Parquet(parquet) => parquet.look_ahead(records),
        }
    }

    /// The records that it holds back, which `flush` would give.
    pub fn held_bytes(&self) -> usize {
        if let Self::Parquet(parquet) = self { parquet.held_bytes() } else { 0 }
    }

    pub fn flush(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if let Self::Parquet(parquet) = self { parquet.flush(out) } else { Ok(()) }
    }

    pub fn set_columns(&mut self, schema: &Arc<Schema>) {
        match self {
            Self::Text(text) => text.set_columns(schema),
            Self::Parquet(parquet) => parquet.set_columns(schema),
        }
    }

    pub fn finish(self, out: &mut Vec<u8>) -> Result<()> {
        match self {
            Self::Text(text) => text.finish(out),
            Self::Parquet(parquet) => parquet.finish(out),
        }
    }
}
