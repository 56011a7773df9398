//! Writes Parquet. `SinkColumns` keeps the types that all files of a sink share, and admits only records that fit them.
//! So a `ParquetWriter` can encode its rows later and on other threads, and never has to blame one.

mod admit;
mod arrays;
mod choose;
mod columns;
mod conflict;
mod earlier_files;
mod file;
mod row_group;
mod rows;
mod stored;
mod values;
mod waiting;

pub use admit::Admitted;
pub use columns::SinkColumns;
pub use file::ParquetWriter;
pub use rows::{FileColumns, Rows};
pub use stored::ParquetType;
pub use waiting::WaitingRows;
