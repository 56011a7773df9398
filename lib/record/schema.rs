//! The columns that the records of a table share.

use std::sync::Arc;

use super::cell::Cell;
use super::field_type::FieldType;
use super::json;
use super::types::{ColumnType, SourceTable};
use super::vector::Literal;

/// Column names, each of them unique.
#[derive(Debug, PartialEq, Eq)]
pub struct Schema {
    names: Vec<String>,
    /// What comes before each value in JSON, escaped once instead of once a record.
    pub(super) json_keys: Vec<Literal>,
    /// One for each name, or none at all if every column is untyped text.
    types: Vec<FieldType>,
    source_table: Option<Arc<SourceTable>>,
    may_lack_fields: bool,
}

impl Schema {
    pub fn new(names: Vec<String>) -> Arc<Self> {
        Self::typed(names, Vec::new(), None)
    }

    pub fn typed(names: Vec<String>, types: Vec<Option<ColumnType>>, table: Option<Arc<SourceTable>>) -> Arc<Self> {
        Arc::new(Self::of(names, types.into_iter().map(FieldType::from).collect(), table))
    }

    /// For rows that came as messages. Other messages of their queue may have other fields.
    pub fn of_messages(names: Vec<String>, types: Vec<FieldType>, table: Option<Arc<SourceTable>>) -> Arc<Self> {
        Arc::new(Self { may_lack_fields: true, ..Self::of(names, types, table) })
    }

    /// The columns that a transform makes of these: each with its name and type.
    pub fn derive(
        &self,
        columns: impl Iterator<Item = (String, impl Into<FieldType>)>,
        table: Option<Arc<SourceTable>>,
    ) -> Arc<Self> {
        let (names, types) = columns.map(|(name, own)| (name, own.into())).unzip();
        Arc::new(Self { may_lack_fields: self.may_lack_fields, ..Self::of(names, types, table) })
    }

    /// The columns that an expression makes of these: each with its name, its type, and the column that it is a copy of.
    /// A field of the table's key that is only renamed stays in the key.
    pub fn reshape(&self, columns: Vec<(String, FieldType, Option<usize>)>) -> Arc<Self> {
        let new_name = |old: &String| {
            let copy = || columns.iter().find(|(.., source)| source.is_some() && *source == self.position(old));
            columns.iter().find(|(name, ..)| name == old).or_else(copy).map_or(old, |(name, ..)| name).clone()
        };
        let with_new_key = |table: &SourceTable| SourceTable {
            key: table.key.iter().map(new_name).collect(),
            is_reshaped: true,
            ..table.clone()
        };
        let table = self.source_table.as_deref().map(with_new_key).map(Arc::new);
        let (names, types) = columns.into_iter().map(|(name, own, _)| (name, own)).unzip();
        // The expression may leave out a field for deletes, or for the rows of another file.
        Self::of_messages(names, types, table)
    }

    fn of(names: Vec<String>, types: Vec<FieldType>, source_table: Option<Arc<SourceTable>>) -> Self {
        let json_key = |(column, name): (usize, &String)| {
            let mut key = vec![if column == 0 { b'{' } else { b',' }];
            json::write_string(name, &mut key);
            key.push(b':');
            Literal::new(key)
        };
        let json_keys = names.iter().enumerate().map(json_key).collect();
        Self { names, json_keys, types, source_table, may_lack_fields: false }
    }

    pub fn column_type(&self, column: usize) -> Option<&ColumnType> {
        self.field_type(column).column()
    }

    pub fn field_type(&self, column: usize) -> &FieldType {
        self.types.get(column).unwrap_or(&FieldType::Untyped)
    }

    /// As `columns`, with all that is known of those that have no column type.
    pub fn fields(&self) -> impl Iterator<Item = (String, FieldType)> {
        self.names.iter().enumerate().map(|(column, name)| (name.clone(), self.field_type(column).clone()))
    }

    /// Each column's name and type.
    pub fn columns(&self) -> impl Iterator<Item = (String, Option<ColumnType>)> {
        self.names.iter().enumerate().map(|(column, name)| (name.clone(), self.column_type(column).cloned()))
    }

    pub fn source_table(&self) -> Option<&Arc<SourceTable>> {
        self.source_table.as_ref()
    }

    /// Whether a field that it lacks is merely absent, as from a document, and no sign of a mistake.
    pub fn may_lack_fields(&self) -> bool {
        self.may_lack_fields
    }

    #[inline]
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Gives `take` the values of a document that has exactly these fields, in order and without
    /// white space. False, perhaps after some values, if it is any other.
    #[inline]
    pub fn each_value_of<'a>(&self, document: &'a str, mut take: impl FnMut(Cell<'a>)) -> bool {
        let mut cursor = json::JsonCursor { json: document, at: 0 };
        let mut follow = |key: &[u8]| {
            cursor.at += document.as_bytes()[cursor.at..].starts_with(key).then_some(key.len())?;
            cursor.next().map(&mut take)
        };
        self.json_keys.iter().all(|key| follow(key.stretch().bytes()).is_some()) && &document[cursor.at..] == "}"
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|known| known == name)
    }
}
