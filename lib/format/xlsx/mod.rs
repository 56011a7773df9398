//! Workbooks: xlsx and xls through calamine, and ods, which it would hold whole, by ourselves. Each gives the
//! rows of one sheet, and `read` makes a table of them. `write` makes xlsx files.

mod cells;
mod excel;
mod merged;
mod number_format;
mod ods;
mod parts;
mod read;
mod rows;
mod workbook;
mod write;

pub use read::{SheetOptions, SheetReader};
pub use workbook::Workbook;
pub use write::{MAX_SHEET_RECORDS, SheetWriter};
