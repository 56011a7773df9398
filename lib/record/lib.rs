//! Records in memory: batches of cells in one arena, and borrowed views of them.

mod above;
mod batch;
mod builder;
mod cell;
mod description;
mod editor;
mod field_type;
pub mod json;
mod schema;
mod types;
pub mod vector;

pub use above::Above;
pub use batch::{Batch, FilePart, PartialCopy, Record};
pub use builder::{DocumentBuilder, TableBuilder};
pub use cell::{Cell, Cells, Kind, Span};
pub use description::Description;
pub use editor::TableEditor;
pub use field_type::{FieldType, ObjectType};
pub use schema::Schema;
pub use types::{ColumnType, DataType, NativeType, Publisher, SourceTable, TextType};

/// The deepest that a record may nest.
pub const MAX_DEPTH: usize = 256;

/// Is true in a delete that leaves for a sink which cannot delete. It never makes a record a delete.
pub const DELETED_FIELD: &str = "_deleted";
