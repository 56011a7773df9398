//! What a database says of its tables: their names, columns and indexes.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result, nearest};
use tidepoll_record::{DataType, TextType};

use super::dialect::Dialect;
use super::rows::Rows;
use super::values::Type;

/// A column of a table or of a query's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Type,
    /// The expression that gives its value.
    pub read: String,
    /// The expression that sorts and compares alike, and whose text can be bound again without loss.
    pub sort: String,
    /// What the driver tells of its type beyond `kind`.
    pub data_type: Option<DataType>,
    /// As `NativeType::text_type`.
    pub text_type: Option<TextType>,
}

impl Column {
    pub(super) fn plain(dialect: Dialect, name: &str, kind: Type) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            read: dialect.quote(name),
            sort: dialect.quote(name),
            data_type: None,
            text_type: None,
        }
    }
}

/// A table's name as a user wrote it: `orders`, `shop.orders` or `"Shop"."a.b"`.
#[derive(Clone, Debug)]
pub struct TableName {
    written: String,
    /// Each part, and whether it was in quotes.
    parts: Vec<(String, bool)>,
}

impl TableName {
    /// `key` is the setting that holds it.
    pub fn parse(key: &str, written: &str) -> Result<Self> {
        let wrong = || Error::setting(key, format!("\"{written}\" is not the name of a table"));
        let (mut parts, mut letters) = (Vec::new(), written.chars().peekable());
        loop {
            let open = letters.next_if(|letter| matches!(letter, '"' | '`' | '['));
            let close = open.map_or('.', |open| if open == '[' { ']' } else { open });
            let mut part = String::new();
            loop {
                part.extend(std::iter::from_fn(|| letters.next_if(|letter| *letter != close)));
                if open.is_none() {
                    break;
                }
                letters.next().ok_or_else(wrong)?;
                match letters.next_if_eq(&close) {
                    Some(doubled) => part.push(doubled),
                    None => break,
                }
            }
            if part.is_empty() || part.contains('\0') {
                return Err(wrong());
            }
            parts.push((part, open.is_some()));
            match letters.next() {
                None => return Ok(Self { written: written.to_owned(), parts }),
                Some('.') => {}
                Some(_) => return Err(wrong()),
            }
        }
    }

    pub fn exact(&self) -> Vec<String> {
        self.parts.iter().map(|(part, _)| part.clone()).collect()
    }

    /// As the database reads the name when it is typed into a statement.
    pub fn folded(&self, dialect: Dialect) -> Vec<String> {
        self.parts.iter().map(|(part, quoted)| if *quoted { part.clone() } else { dialect.fold(part) }).collect()
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.written)
    }
}

/// A table or view that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub path: Vec<String>,
    /// The path in quotes.
    pub sql: String,
    pub columns: Vec<Column>,
}

impl Table {
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    pub fn schema(&self) -> Option<&str> {
        self.path.iter().rev().nth(1).map(String::as_str)
    }
}

/// A line of a database's list of tables. It is stored in the state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// Empty where there are no schemas.
    pub schema: String,
    pub name: String,
    /// Its schema need not be named.
    pub is_default: bool,
    /// It holds rows of its own: it is no view, and no partition of another.
    pub is_table: bool,
    pub is_partition: bool,
    /// Stays the same through a rename. Empty if the database has none to tell.
    pub id: String,
    /// The IDs of the tables that it inherits from, and that show its rows too.
    pub parents: Vec<String>,
}

impl Listed {
    /// Each row is the first four fields, with `1` for true.
    pub(super) fn all(rows: &Rows) -> Vec<Self> {
        let listed = |[schema, name, is_default, is_table]: [String; 4]| Self {
            schema,
            name,
            is_default: is_default == "1",
            is_table: is_table == "1",
            ..Self::default()
        };
        rows.texts().map(listed).collect()
    }

    /// A table of which only what `dotted` gives is known.
    pub fn named(dotted: &str) -> Self {
        let (schema, name) = dotted.split_once('.').unwrap_or(("", dotted));
        Self {
            schema: schema.into(),
            name: name.into(),
            is_default: schema.is_empty(),
            is_table: true,
            ..Self::default()
        }
    }

    /// As people write it: `orders`, or `sales.orders`.
    pub fn dotted(&self) -> String {
        self.path().join(".")
    }

    /// With its schema, if that is known.
    pub fn full_path(&self) -> Vec<String> {
        [&self.schema, &self.name].into_iter().filter(|part| !part.is_empty()).cloned().collect()
    }

    /// The shortest that finds it.
    pub fn path(&self) -> Vec<String> {
        (!self.is_default).then(|| self.schema.clone()).into_iter().chain([self.name.clone()]).collect()
    }
}

/// What changes when a table may have become another. Each part is `None` if the database will not say. It is stored in
/// the state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Changes when the table is emptied at a stroke, made anew, or only rewritten.
    pub storage: Option<String>,
    /// Changes when the server restarts, or another takes its place.
    pub server: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    pub columns: Vec<String>,
    pub is_primary: bool,
    /// No two rows have the same values in it, NULLs aside.
    pub is_unique: bool,
    /// None of its columns can be NULL.
    pub is_total: bool,
}

/// The column of that name, or else the only one that differs from it in case alone.
pub fn find_column(columns: &[Column], name: &str) -> Option<usize> {
    columns.iter().position(|column| column.name == name).or_else(|| {
        let name = name.to_lowercase();
        let mut alike = (0..columns.len()).filter(|at| columns[*at].name.to_lowercase() == name);
        alike.next().filter(|_| alike.next().is_none())
    })
}

/// Says that `owner` lacks the column, and which one may be meant.
pub fn missing_column(columns: &[Column], name: &str, owner: &str) -> Error {
    let names = || columns.iter().map(|column| column.name.as_str());
    let help = match nearest(name, names()) {
        close if close.is_empty() => format!("its columns are {}", names().collect::<Vec<_>>().join(", ")),
        close => format!("did you mean {}?", close.join(" or ")),
    };
    Error::needs_person(format!("{owner} has no column \"{name}\""))
        .with_public_cause(format!("{owner} lacks a column that the job or a record names"))
        .with_help(help)
}

/// Each row is an index, one of its columns in order, and whether that is primary, unique and NOT NULL.
pub(super) fn gather_indexes(rows: impl Iterator<Item = [String; 5]>) -> Vec<Index> {
    let rows: Vec<[String; 5]> = rows.collect();
    let index = |rows: &[[String; 5]]| Index {
        columns: rows.iter().map(|row| row[1].clone()).collect(),
        is_primary: rows[0][2] == "1",
        // A part without a name is an expression.
        is_unique: rows.iter().all(|row| row[3] == "1" && !row[1].is_empty()),
        is_total: rows.iter().all(|row| row[4] == "1"),
    };
    let mut indexes: Vec<Index> = rows.chunk_by(|a, b| a[0] == b[0]).map(index).collect();
    indexes.sort_by_key(|index| !index.is_primary);
    indexes
}
