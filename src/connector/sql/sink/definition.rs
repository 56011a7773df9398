//! The statements that make a table, and that make it follow its source. None of them loses a value.

use std::ops::Range;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::table::TableName;
use tidepoll_database::values::parse_time;
use tidepoll_database::write::declared::{DeclaredColumn, Fill};
use tidepoll_database::write::destination::Destination;
use tidepoll_database::write::guess::{Guess, stands_in_for};
use tidepoll_database::write::writer::PlannedColumn;
use tidepoll_record::{Batch, ColumnType, DataType, FieldType};
use tidepoll_value::Number;

use super::history::columns::{self as history, VALID_FROM, VALID_TO};
use super::plan::WritePlan;
use super::type_change::{self, TypeChange};

/// The column that `on_delete = "mark"` sets.
pub const DELETED_AT: &str = "_deleted_at";
/// In a name of MySQL's.
pub const MOST_NAME_CHARS: usize = 64;
const RENAME: &str = "rename it with a `fields` transform, or leave it out with the source's `columns`";

/// A column that the records need.
pub struct Wanted {
    pub name: String,
    /// Its type in the database that it comes from.
    pub source: Option<ColumnType>,
    guess: Guess,
    /// The table may have been made by a release that did not know `source`.
    may_be_guessed: bool,
}

impl Wanted {
    /// One of the sink's own, for a moment in time.
    fn time(name: &str) -> Self {
        let source = Some(DataType::Zoned { digits: 6 }.into());
        Self { name: name.into(), source, guess: Guess::Nothing, may_be_guessed: false }
    }

    /// A version that comes as untyped text needs a column that orders it, since as text 9 is above 10.
    fn order_like(&mut self, value: &str) {
        match parse_time(value).filter(|_| value.get(4..5) == Some("-")) {
            Some((_, true)) => self.source = Some(DataType::Zoned { digits: 6 }.into()),
            Some((_, false)) => self.source = Some(DataType::Timestamp { digits: 6 }.into()),
            None if Number::parse(value).is_some() => self.guess = Guess::Decimal,
            None => {}
        }
    }

    /// The type that the table's `column` must follow. One that was guessed from values stays as it is.
    pub fn to_follow(&self, column: &DeclaredColumn) -> Option<&ColumnType> {
        self.source
            .as_ref()
            .filter(|source| !(self.may_be_guessed && stands_in_for(&column.column_type.data, &source.data)))
    }
}

fn alike(a: &str, b: &str) -> bool {
    a == b || a.to_lowercase() == b.to_lowercase()
}

/// A column for each field of `records`.
pub fn wanted(plan: &WritePlan, batch: &Batch, records: Range<usize>) -> Vec<Wanted> {
    // Nothing widens a column of `create` later, so where a type leaves much open the values say more.
    let is_told = |source: &ColumnType| {
        source.in_database().is_some()
            && (plan.is_mirror() || !matches!(source.data, DataType::Decimal(None) | DataType::Any))
    };
    let column = |name: String, known: &FieldType| Wanted {
        name,
        guess: Guess::of_type(known),
        source: known.column().cloned().filter(is_told),
        may_be_guessed: batch.may_meet_guessed_columns(),
    };
    let known = batch.schema().into_iter().flat_map(|schema| schema.fields());
    let mut columns: Vec<Wanted> = known.map(|(name, known)| column(name, &known)).collect();
    let needs_values = columns.is_empty() || columns.iter().any(|column| column.source.is_none());
    let mut version = None;
    for (field, cell) in records.filter(|_| needs_values).filter_map(|index| batch.record(index).fields()).flatten() {
        let exact = columns.iter().position(|column| column.name == field);
        let at =
            exact.or_else(|| columns.iter().position(|column| alike(&column.name, &field))).unwrap_or(columns.len());
        if at == columns.len() {
            columns.push(column(field.to_string(), batch.field_type(&field).unwrap_or(&FieldType::Json)));
        }
        columns[at].guess = columns[at].guess.with(&cell);
        if version.is_none() && plan.version.as_ref().is_some_and(|name| alike(name, &field)) {
            version = cell.as_text().filter(|text| !text.is_empty()).map(|text| (at, text.to_owned()));
        }
    }
    if let Some((at, value)) =
        version.filter(|(at, _)| columns[*at].source.is_none() && columns[*at].guess == Guess::Text)
    {
        columns[at].order_like(&value);
    }
    fit_row(plan, batch, &mut columns);
    columns
}

fn fit_row(plan: &WritePlan, batch: &Batch, columns: &mut [Wanted]) {
    let key = plan.primary_key(batch.source_table().map(|source| &**source));
    let planned = columns.iter_mut().map(|column| PlannedColumn {
        is_key: key.iter().any(|name| alike(name, &column.name)),
        guess: column.guess,
        source: &mut column.source,
    });
    let mut start = Wanted::time(VALID_FROM);
    let start =
        plan.is_history().then_some(PlannedColumn { is_key: true, guess: start.guess, source: &mut start.source });
    plan.writer.fit_row(&mut planned.chain(start).collect::<Vec<_>>());
}

fn define(plan: &WritePlan, column: &Wanted, is_key: bool) -> Result<String> {
    let (writer, name) = (plan.writer, &column.name);
    // A name that was cut short would then match no field.
    if name.is_empty() || name.contains('\0') || name.len() > writer.most_name_bytes() {
        return Err(Error::needs_person(format!("the field {name:?} cannot be the name of a column")).with_help(RENAME));
    }
    let spelling = match &column.source {
        Some(source) => writer.declare(source, is_key).spelling,
        None => writer.declare_guess(column.guess, is_key).to_owned(),
    };
    Ok(format!("{} {spelling}{}", writer.dialect().quote(name), if is_key { " NOT NULL" } else { "" }))
}

pub fn create(plan: &WritePlan, name: &TableName, key: &[String], columns: &[Wanted]) -> Result<String> {
    let (dialect, mut primary) = (plan.writer.dialect(), Vec::new());
    for wanted in key {
        let found = columns.iter().find(|column| column.name == *wanted);
        let found = found.or_else(|| columns.iter().find(|column| alike(&column.name, wanted)));
        let missing = || Error::needs_person(format!("the key \"{wanted}\" is no field of the records"));
        primary.push(dialect.quote(&found.ok_or_else(missing)?.name));
    }
    let period = if plan.is_history() { vec![Wanted::time(VALID_FROM), Wanted::time(VALID_TO)] } else { Vec::new() };
    primary.extend(period.first().map(|start| dialect.quote(&start.name)));
    let define = |column: &Wanted| define(plan, column, primary.contains(&dialect.quote(&column.name)));
    let mut parts: Vec<String> = columns.iter().chain(&period).map(define).collect::<Result<_>>()?;
    parts.extend((!primary.is_empty()).then(|| format!("PRIMARY KEY ({})", primary.join(", "))));
    let (table, options) = (dialect.quote_path(&name.folded(dialect)), plan.writer.table_options());
    Ok(format!("CREATE TABLE IF NOT EXISTS {table} ({}){options}", parts.join(", ")))
}

pub fn add_deleted_at(plan: &WritePlan, destination: &Destination) -> Result<String> {
    add(plan, destination, &Wanted::time(DELETED_AT))
}

pub fn add(plan: &WritePlan, destination: &Destination, column: &Wanted) -> Result<String> {
    Ok(format!("ALTER TABLE {} ADD COLUMN {}", destination.table.sql, define(plan, column, false)?))
}

/// The table's column for each of `columns`. One that differs in case serves, unless it is another's.
pub fn places(destination: &Destination, columns: &[Wanted]) -> Vec<Option<usize>> {
    let mut places: Vec<Option<usize>> = columns.iter().map(|column| destination.find(&column.name).ok()).collect();
    let is_exact = |field: usize, at: usize| destination.columns[at].declared.name == columns[field].name;
    for field in 0..places.len() {
        let Some(at) = places[field].filter(|at| !is_exact(field, *at)) else { continue };
        if (0..places.len()).any(|other| places[other] == Some(at) && (other < field || is_exact(other, at))) {
            places[field] = None;
        }
    }
    places
}

/// What gives the table every one of `columns`. For a mirror, also what lets it take every row of its source.
pub fn changes(plan: &WritePlan, destination: &Destination, columns: &[Wanted]) -> Result<Vec<String>> {
    let (mut statements, mut present) = (Vec::new(), Vec::new());
    for (column, at) in columns.iter().zip(places(destination, columns)) {
        let Some(at) = at else {
            statements.push(add(plan, destination, column)?);
            continue;
        };
        let target = &destination.columns[at];
        present.push(at);
        if let Some(source) =
            column.to_follow(&target.declared).filter(|_| plan.is_mirror() && target.declared.fill != Fill::Computed)
        {
            statements.extend(follow_type(plan, destination, &target.declared, source, target.is_key)?);
        }
    }
    if plan.is_mirror() && columns.iter().any(|column| column.source.is_some()) {
        for (at, target) in destination.columns.iter().enumerate() {
            let is_gone = !present.contains(&at) && target.declared.fill == Fill::Nothing;
            let is_own = plan.is_history() && history::is_own(&target.declared.name);
            if is_gone && !is_own && target.declared.column_type.is_required && !target.is_key {
                statements.extend(plan.writer.allow_null(&destination.table, &target.declared));
            }
        }
    }
    Ok(statements)
}

/// The statement that lets `column` hold the values of `source` too, if it needs one.
fn follow_type(
    plan: &WritePlan,
    destination: &Destination,
    column: &DeclaredColumn,
    source: &ColumnType,
    is_key: bool,
) -> Result<Option<String>> {
    let statement = |spelling: &str| plan.writer.change_type(&destination.table, column, spelling);
    match type_change::to_hold_both(plan.writer, column, source, is_key) {
        TypeChange::None => Ok(None),
        TypeChange::Widens(spelling) => Ok(statement(&spelling)),
        TypeChange::Converts(spelling) => {
            statement(&spelling).map(Some).ok_or_else(|| other_type(plan, destination, column, &spelling))
        }
        TypeChange::Loses(spelling) => Err(other_type(plan, destination, column, &spelling)),
    }
}

/// Says that `column` needs a type which may not hold the values that it has.
pub fn other_type(plan: &WritePlan, destination: &Destination, column: &DeclaredColumn, spelling: &str) -> Error {
    let (table, name, from) = (&destination.table, &column.name, &column.spelling);
    let convert = (plan.writer.change_type(table, column, spelling))
        .map(|sql| format!("\n  help: or, if all its values convert, run {sql}"));
    Error::needs_person(format!(
        "column \"{name}\" of table {} is {from}, and its source now needs {spelling}, which could change its values",
        table.name()
    ))
    .with_help(set_aside(plan, destination) + &convert.unwrap_or_default())
}

/// The advice for a mirror that cannot follow its source in place.
pub fn set_aside(plan: &WritePlan, destination: &Destination) -> String {
    let (table, suffix) = (&destination.table, format!("_old_{:04x}", fastrand::u16(..)));
    let stem = &table.name()[..table.name().floor_char_boundary(50)];
    // MySQL would move a table whose new name has no schema to the session's.
    let schema = table.schema().filter(|_| !plan.writer.has_schemas()).map(str::to_owned);
    let path: Vec<String> = schema.into_iter().chain([format!("{stem}{suffix}")]).collect();
    format!(
        "to keep this table under another name, and have the copy made anew, run ALTER TABLE {} RENAME TO {}",
        table.sql,
        plan.writer.dialect().quote_path(&path)
    )
}

/// Adds the way out to an error of the database's, if one of `columns` has a name that it may not take.
pub fn blame_names(error: Error, columns: &[Wanted]) -> Error {
    let is_twice =
        |(at, column): &(usize, &Wanted)| columns[..*at].iter().any(|other| alike(&other.name, &column.name));
    let twice =
        columns.iter().enumerate().find(is_twice).map(|(_, column)| (column, "differs from another only in case"));
    let long = || Some((columns.iter().find(|column| column.name.chars().count() > MOST_NAME_CHARS)?, "is very long"));
    match twice.or_else(long).filter(|_| error.class() != Class::Outage) {
        None => error,
        Some((column, trouble)) => error.with_help(format!("the name \"{}\" {trouble}; {RENAME}", column.name)),
    }
}
