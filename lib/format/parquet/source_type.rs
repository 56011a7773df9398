//! The full type of a column. A list, struct or map travels as JSON, and its `ColumnType` spells out what is inside.

use serde::{Deserialize, Serialize};
use tidepoll_record::{ColumnType, DataType, NativeType};

/// A deeper column is passed on as plain JSON.
const MAX_TYPED_DEPTH: usize = 32;

/// The built-in queue and dead letters store its JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceType {
    Value(DataType),
    List(Box<Self>),
    Struct(Vec<(String, Self)>),
    /// The types of its keys and of its values.
    Map(Box<Self>, Box<Self>),
}

impl SourceType {
    /// `None` if each value has a type of its own.
    pub fn of(column: &ColumnType) -> Option<Self> {
        let own = column.native.as_ref().filter(|native| native.database == NativeType::PARQUET);
        let nested = own.and_then(|native| serde_json::from_str(native.spelling.as_deref()?).ok());
        nested.or_else(|| (column.data != DataType::Any).then(|| Self::Value(column.data.clone())))
    }

    pub fn into_column_type(self) -> ColumnType {
        let (data, spelling) = match self {
            Self::Value(data) => (data, None),
            nested if nested.can_be_written(MAX_TYPED_DEPTH) => (DataType::Json, serde_json::to_string(&nested).ok()),
            _ => (DataType::Json, None),
        };
        let native =
            NativeType { database: NativeType::PARQUET.into(), spelling, loose_collation: None, text_type: None };
        ColumnType { native: Some(native), ..data.into() }
    }

    /// Whether it can be put together again from its JSON.
    fn can_be_written(&self, depth: usize) -> bool {
        match self {
            Self::Value(_) => true,
            _ if depth == 0 => false,
            Self::List(item) => item.can_be_written(depth - 1),
            Self::Map(key, value) => matches!(**key, Self::Value(_)) && value.can_be_written(depth - 1),
            Self::Struct(members) => {
                let mut names = std::collections::HashSet::new();
                members.iter().all(|(name, member)| names.insert(name) && member.can_be_written(depth - 1))
            }
        }
    }
}
