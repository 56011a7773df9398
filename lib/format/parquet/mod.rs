//! Parquet, through Arrow's reader and writer. They decode and encode pages, and take nested columns apart and put them
//! together. How a value is spelled, and which type a column gets, is decided here.

mod read;
mod source_type;
mod write;

pub(crate) use read::ParquetReader;
pub use read::bounds::Bounds;
pub use read::parts::ParquetParts;
pub use write::{Admitted, FileColumns, ParquetType, ParquetWriter, Rows, SinkColumns, WaitingRows};
