//! Changing the key and the types of a table that has rows.

use async_trait::async_trait;
use tidepoll_base::error::Result;

use super::declared::DeclaredColumn;
use super::destination::Destination;
use crate::dialect::Dialect;
use crate::session::Database;
use crate::table::Table;

#[derive(Default)]
pub struct Redefinition<'a> {
    pub types: Vec<NewType<'a>>,
    /// The columns of the primary key as it is.
    pub old_key: Vec<&'a DeclaredColumn>,
    /// Those of the one that takes its place, if the key changes. Empty for none.
    pub new_key: Option<Vec<&'a DeclaredColumn>>,
}

pub struct NewType<'a> {
    pub column: &'a DeclaredColumn,
    pub spelling: String,
    /// Its values become NULL, and are not converted.
    pub clears: bool,
}

impl<'a> Redefinition<'a> {
    pub fn is_empty(&self) -> bool {
        self.types.is_empty() && self.new_key.is_none()
    }

    pub fn type_of(&self, column: &DeclaredColumn) -> Option<&NewType<'a>> {
        self.types.iter().find(|new| new.column.name == column.name)
    }

    /// The primary key afterwards.
    pub fn key(&self) -> &[&'a DeclaredColumn] {
        self.new_key.as_ref().unwrap_or(&self.old_key)
    }

    /// `None` if the table has no primary key afterwards.
    pub fn key_clause(&self, dialect: Dialect) -> Option<String> {
        let names: Vec<String> = self.key().iter().map(|column| dialect.quote(&column.name)).collect();
        (!names.is_empty()).then(|| format!("PRIMARY KEY ({})", names.join(", ")))
    }

    /// The step of an `ALTER TABLE` that makes the new key, if there is one.
    pub fn add_key(&self, dialect: Dialect) -> Option<String> {
        self.new_key.as_ref().and(self.key_clause(dialect)).map(|clause| format!("ADD {clause}"))
    }

    pub fn is_key(&self, column: &DeclaredColumn) -> bool {
        self.key().iter().any(|key| key.name == column.name)
    }

    /// The columns that leave the primary key, and so may hold NULL from now on.
    pub fn freed(&self) -> impl Iterator<Item = &'a DeclaredColumn> {
        self.old_key.iter().copied().filter(|column| !self.is_key(column))
    }
}

#[async_trait]
pub trait Alter: Sync {
    /// The statements that make the change, to be run in one call. `None` if they would lose a part of the table's
    /// definition.
    async fn redefine(
        &self,
        database: &mut Database,
        destination: &Destination,
        change: &Redefinition<'_>,
    ) -> Result<Option<String>>;

    /// Another table whose rows the database deletes or changes when this one is emptied, if the login can see one.
    async fn dependent_table(&self, database: &mut Database, table: &Table) -> Result<Option<String>>;

    /// One spelling for all the names that the database takes for the same table.
    async fn stored_name(&self, database: &mut Database, name: &str) -> Result<String>;
}
