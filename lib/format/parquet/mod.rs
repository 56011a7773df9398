//! Parquet. The `parquet` crate reads pages and writes the file's frame; values go straight between its
//! columns and a batch's arena, without Arrow.

mod assemble;
mod calendar;
mod column;
mod durations;
mod leaf;
mod read;
mod spell;
mod types;
mod write;

pub(crate) use read::ParquetReader;
pub use write::ParquetWriter;
