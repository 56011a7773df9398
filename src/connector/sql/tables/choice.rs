//! What a family's keys say of a table, by its name.

use globset::{GlobBuilder, GlobMatcher};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Names;
use tidepoll_database::table::Listed;

use crate::connector::sql::settings::{PerTable, SqlSource};

/// Checkpoints, and a state that is kept in the database.
const OWN_PREFIX: &str = "tidepoll_";

/// One with a dot is for `schema.table`, and any other for the tables of the default schema.
struct Glob(GlobMatcher);

impl Glob {
    fn all(key: &str, globs: Option<&Names>) -> Result<Vec<Self>> {
        let build = |glob: &String| match GlobBuilder::new(glob).case_insensitive(true).build() {
            Ok(glob) => Ok(Self(glob.compile_matcher())),
            Err(error) => Err(Error::setting(key, format!("\"{glob}\" is not a glob: {}", error.kind()))),
        };
        globs.iter().flat_map(|globs| &globs.0).map(build).collect()
    }

    fn text(&self) -> &str {
        self.0.glob().glob()
    }

    /// It has no wildcard.
    fn is_plain(&self) -> bool {
        !self.text().contains(['*', '?', '[', '{', '\\'])
    }

    fn has(&self, table: &Listed) -> bool {
        match self.text().contains('.') {
            true => self.0.is_match(format!("{}.{}", table.schema, table.name)),
            false => table.is_default && self.0.is_match(&table.name),
        }
    }
}

/// What keeps some or all of a table's data from being delivered, and would not follow it to another name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restriction {
    PerTable,
    Transform,
    ExcludedByName,
    ExcludedByGlob,
}

pub struct Choice<'a> {
    pub family: &'a SqlSource,
    wanted: Vec<Glob>,
    unwanted: Vec<Glob>,
    /// The transforms' settings, in lower case.
    transforms: String,
}

/// Whether `key`, of `per_table`, means this table.
pub fn is_key_of(key: &str, table: &Listed) -> bool {
    let key = key.to_lowercase();
    key == table.dotted().to_lowercase() || key == format!("{}.{}", table.schema, table.name).to_lowercase()
}

pub fn own_keys<'a>(family: &'a SqlSource, table: &Listed) -> Option<&'a PerTable> {
    family.per_table.iter().find(|(key, _)| is_key_of(key, table)).map(|(_, own)| own)
}

impl<'a> Choice<'a> {
    pub fn new(family: &'a SqlSource, transforms: &str) -> Result<Self> {
        let (wanted, unwanted) =
            (Glob::all("tables", family.tables.as_ref())?, Glob::all("exclude", family.exclude.as_ref())?);
        Ok(Self { family, wanted, unwanted, transforms: transforms.to_lowercase() })
    }

    /// A wildcard takes only tables. A name takes whatever has it, such as a view.
    pub fn takes(&self, table: &Listed) -> bool {
        let is_ordinary = table.is_table && !table.name.to_lowercase().starts_with(OWN_PREFIX);
        self.wanted.iter().any(|glob| (is_ordinary || glob.is_plain()) && glob.has(table))
            && !self.unwanted.iter().any(|glob| glob.has(table))
    }

    /// Whether `tables` has its very name.
    pub fn names(&self, table: &Listed) -> bool {
        self.wanted.iter().any(|glob| glob.is_plain() && glob.has(table))
    }

    /// Whether someone has thought of this table by its present name.
    pub fn is_deliberate(&self, table: &Listed) -> bool {
        self.names(table) || self.restriction(table).is_some() || own_keys(self.family, table).is_some()
    }

    /// The names in `tables` that nothing in `listed` has.
    pub fn unmatched(&self, listed: &[Listed]) -> Vec<Listed> {
        let unmatched =
            self.wanted.iter().filter(|glob| glob.is_plain() && !listed.iter().any(|table| glob.has(table)));
        unmatched.map(|glob| Listed::named(glob.text())).filter(|table| self.takes(table)).collect()
    }

    pub fn restriction(&self, table: &Listed) -> Option<Restriction> {
        let excludes = |is_plain: bool| self.unwanted.iter().any(|glob| glob.is_plain() == is_plain && glob.has(table));
        let is_quoted = |name: String| {
            // The settings are spelled as Rust's literals, so a quote within an expression has a backslash.
            [format!("\\\"{name}\\\""), format!("'{name}'")].iter().any(|quoted| self.transforms.contains(quoted))
        };
        if excludes(true) {
            Some(Restriction::ExcludedByName)
        } else if excludes(false) {
            Some(Restriction::ExcludedByGlob)
        } else if own_keys(self.family, table)
            .is_some_and(|own| own.columns.is_some() || own.condition.is_some() || own.transform.is_some())
        {
            Some(Restriction::PerTable)
        } else {
            [table.name.to_lowercase(), table.dotted().to_lowercase()]
                .into_iter()
                .any(is_quoted)
                .then_some(Restriction::Transform)
        }
    }
}
