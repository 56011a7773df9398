//! What a source knows of its columns and its table, in terms that every database and format shares.
//! The built-in queue stores these types.

use serde::{Deserialize, Serialize};
pub use tidepoll_value::{DataType, TextType};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnType {
    pub data: DataType,
    /// It is known to hold no NULL.
    pub is_required: bool,
    /// Set if the column is a database's or a Parquet file's.
    pub native: Option<NativeType>,
}

impl ColumnType {
    /// What its database says of it, if it is a database's.
    pub fn in_database(&self) -> Option<&NativeType> {
        self.native.as_ref().filter(|native| native.database != NativeType::PARQUET)
    }
}

impl From<DataType> for ColumnType {
    fn from(data: DataType) -> Self {
        Self { data, is_required: false, native: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NativeType {
    /// The kind of database, as its URLs start.
    pub database: String,
    /// How any database of that kind declares it. `None` for a type that only this one has.
    pub spelling: Option<String>,
    /// Its collation or type, if that takes different texts for one, as by ignoring case or spaces at the end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub loose_collation: Option<String>,
    /// What its text stands for, where the `DataType` does not tell: a `char(n)`, an interval, or a boolean that is
    /// stored as a number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text_type: Option<TextType>,
}

impl NativeType {
    /// Stands for the database of a Parquet file's column. Only a nested one has a spelling.
    pub const PARQUET: &str = "parquet";
}

/// The table that records are rows of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceTable {
    /// `None` for the default one.
    pub schema: Option<String>,
    /// Empty for a query.
    pub name: String,
    /// The fields that tell its rows apart, if any do.
    pub key: Vec<String>,
    /// A poll that gives anything gives all its rows.
    pub is_whole: bool,
    /// Tells it from every other table, by whatever URL it is reached. Empty if that is not known.
    pub place: String,
    /// An expression has made the records of its rows. Earlier releases lost their types there, so a table that takes
    /// them may have columns whose types were guessed from values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_reshaped: bool,
    /// Its key as its source names it, if that compares. It then gives deletes, and all rows again under a new key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compared_key: Vec<String>,
    /// The records come from a file or an API, and this only tells their key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_only_key: bool,
    /// Set for records that have come through the built-in queue straight from a poll, and so in the table's order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publisher: Option<Publisher>,
    /// The names of all its columns, delivered or not. Empty for records that have been stored without a `publisher`.
    #[serde(skip)]
    pub columns: Vec<String>,
    /// Those of them that the source's `columns` leaves out.
    #[serde(skip)]
    pub left_out: Vec<String>,
}

/// What the job that reads a table tells the mirrors behind its queue, so that they can follow the table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publisher {
    pub job: String,
    /// As in `SourceTable`.
    pub columns: Vec<String>,
    pub left_out: Vec<String>,
    /// Rows that the table's source gives again may be dropped on their way, as by `dedupe`, or come out of order.
    pub drops_or_reorders: bool,
}
