//! Workbooks: xlsx and xls through calamine, and ods, which it would hold whole, by ourselves. Each gives the
//! rows of one sheet, and `read` makes a table of them.

mod excel;
mod merged;
mod number_format;
mod ods;
mod parts;
mod read;
mod rows;
mod workbook;

pub use read::{SheetOptions, SheetReader};
pub use workbook::Workbook;
