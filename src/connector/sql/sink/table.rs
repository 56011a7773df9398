//! Finds the table for a batch, and makes or alters it where the settings allow. All of it happens outside the sink's
//! transactions: a statement that fails would end one, and on MySQL one that succeeds would commit it.

use std::ops::Range;
use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::table::{Index, TableName};
use tidepoll_database::write::declared::Fill;
use tidepoll_database::write::destination::{Destination, Version};
use tidepoll_database::write::inspect::inspect;
use tidepoll_database::write::version::is_ordered;
use tidepoll_database::{Column, Database};
use tidepoll_record::{Batch, Schema, SourceTable};

use super::checkpoint::{ANOTHER_TABLE, Checkpoint};
use super::definition::{self, DELETED_AT, MOST_NAME_CHARS, Wanted};
use super::history::columns::{Period, VALID_FROM, VALID_TO, check_field, closed_for_load};
use super::history::versions::History;
use super::plan::WritePlan;
use super::upkeep::Upkeep;
use super::written_columns::WrittenColumns;
use crate::connector::sql::settings::WriteMode;

/// A table that takes the records of one source table.
pub struct Fitted {
    pub destination: Arc<Destination>,
    /// As the settings or the source have it.
    pub name: TableName,
    source: Option<Arc<SourceTable>>,
    /// The columns that it has last been made to follow.
    schema: Option<Arc<Schema>>,
    pub was_altered: bool,
    pub written: WrittenColumns,
    pub history: Option<Arc<History>>,
}

impl Fitted {
    /// Whether it is known to be fit for the records of `batch`, new fields aside.
    pub fn serves(&self, plan: &WritePlan, batch: &Batch) -> bool {
        let needs_nothing = || {
            let columns = definition::wanted(plan, batch, 0..0);
            definition::changes(plan, &self.destination, &columns).is_ok_and(|changes| changes.is_empty())
        };
        let follows = |schema| batch.is_deletes() || self.schema.as_ref() == Some(schema) || needs_nothing();
        let (ours, theirs) =
            (self.source.as_deref().map(identity), batch.source_table().map(|source| identity(source)));
        !plan.is_mirror() || (ours == theirs && batch.schema().is_none_or(follows))
    }
}

fn identity(source: &SourceTable) -> (&Option<String>, &str, &[String]) {
    (&source.schema, &source.name, &source.key)
}

/// The table as it is. `None` if it is yet to be made.
pub async fn look_at(
    database: &mut Database,
    plan: &WritePlan,
    source: Option<&SourceTable>,
) -> Result<Option<Destination>> {
    let table = match database.find_table(&plan.table_for(source)?).await? {
        Ok(table) => table,
        Err(_) if plan.creates => return Ok(None),
        Err(missing) if plan.mode == WriteMode::Update => return Err(missing),
        Err(missing) => {
            let help = format!("to have it made, set create = true; else {}", missing.help().unwrap_or(""));
            return Err(missing.with_help(help));
        }
    };
    let mut found = inspect(database, plan.writer, table, plan.key_for(source)).await?;
    let (name, dialect) = (found.table.name().to_owned(), plan.writer.dialect());
    refuse_own_source(plan, source, &found)?;
    if plan.is_history() {
        check_history(database, plan, &found).await?;
    } else if !found.key.is_empty() && !found.is_key_unique && plan.mode != WriteMode::Update {
        let (index, columns) = (dialect.quote(&format!("{name}_key")), found.quoted_key().join(", "));
        let mut help = format!("run CREATE UNIQUE INDEX {index} ON {} ({columns})", found.table.sql);
        // Such a table may have been made for a key that its source no longer has, and would refuse the new rows.
        if plan.is_mirror() && database.indexes(&found.table).await?.iter().any(|index| index.is_primary) {
            help =
                format!("{}\n  help: or, if its primary key is to stay, {help}", definition::set_aside(plan, &found));
        }
        return Err(
            Error::needs_person(format!("table {name} has no unique index on the upsert's key")).with_help(help)
        );
    }
    found.version = version_in(plan, &found)?;
    found.deleted_at = found.find(DELETED_AT).ok().filter(|_| plan.marks_deletes);
    if plan.marks_deletes && found.deleted_at.is_none() && !plan.creates && !plan.adds_columns {
        return Err(Error::needs_person(format!(
            "table {name} has no column \"{DELETED_AT}\" for on_delete = \"mark\""
        ))
        .with_help(format!("run {}", definition::add_deleted_at(plan, &found)?)));
    }
    Ok(Some(found))
}

/// `None` also if the column is yet to be added.
fn version_in(plan: &WritePlan, found: &Destination) -> Result<Option<Version>> {
    let column = match plan.version.as_ref().map(|name| found.find(name)) {
        Some(Ok(column)) => column,
        Some(Err(missing)) if !plan.adds_columns => return Err(missing.at("`version`")),
        _ => return Ok(None),
    };
    let declared = &found.columns[column].declared;
    if !is_ordered(&declared.column_type.data) || matches!(declared.fill, Fill::Computed | Fill::Identity) {
        let (name, table, spelling) = (&declared.name, found.table.name(), &declared.spelling);
        return Err(Error::needs_person(format!(
            "column \"{name}\" of table {table} is {spelling}, and cannot be a `version`"
        ))
        .with_help("it must take the records' values as numbers or times, since as text 9 is above 10"));
    }
    Ok(Some(Version { column, takes_equal: plan.is_repair }))
}

/// Refuses a table that cannot hold several versions of a key.
pub async fn check_history(database: &mut Database, plan: &WritePlan, found: &Destination) -> Result<()> {
    let is_in_key = |name: &String| found.find(name).is_ok_and(|at| found.key.contains(&at));
    let is_fit = |index: &Index| {
        let (start, key): (Vec<&String>, Vec<&String>) =
            index.columns.iter().partition(|name| name.eq_ignore_ascii_case(VALID_FROM));
        let has_key = found.key.is_empty() || (key.len() == found.key.len() && key.into_iter().all(is_in_key));
        index.is_unique && !start.is_empty() && has_key
    };
    if Period::of(found).is_some() && database.indexes(&found.table).await?.iter().any(is_fit) {
        return Ok(());
    }
    Err(Error::needs_person(format!(
        "table {} is no history: that needs the columns {VALID_FROM} and {VALID_TO}, to the microsecond, and a unique index \
         on the key and {VALID_FROM}",
        found.table.name()
    ))
    .with_help(format!("give the sink another `table`; or, {}", definition::set_aside(plan, found))))
}

async fn history_in(
    database: &mut Database,
    upkeep: Option<&Upkeep>,
    name: &TableName,
    found: &Destination,
) -> Result<History> {
    let (Some(period), Ok(table)) = (Period::of(found), database.find_table(name).await?) else {
        return Err(dropped(found.table.name()));
    };
    let read = |plain: &Column| table.columns.iter().find(|column| column.name == plain.name).unwrap_or(plain).clone();
    let closed_for_load = match upkeep {
        Some(upkeep) => closed_for_load(&upkeep.context.state).await?,
        None => Vec::new(),
    };
    let indexes = database.indexes(&found.table).await?;
    let lasts = |at: &usize| {
        let column = &found.columns[*at].declared;
        match column.fill {
            _ if [period.from, period.to].contains(at) => false,
            Fill::Nothing => true,
            // Such as a serial number that someone has added.
            Fill::Default => !indexes.iter().any(|index| index.is_unique && index.columns.contains(&column.name)),
            Fill::Identity | Fill::Computed => false,
        }
    };
    let lasting = (0..found.columns.len()).filter(lasts).collect();
    Ok(History { period, lasting, readable: found.table.columns.iter().map(read).collect(), closed_for_load })
}

pub fn refuse_own_source(plan: &WritePlan, source: Option<&SourceTable>, found: &Destination) -> Result<()> {
    let is_source = source.is_some_and(|source| !source.place.is_empty() && source.place == found.place);
    if is_source && (plan.is_mirror() || plan.is_replace()) {
        return Err(Error::needs_person(format!("table {} is the job's own source", found.table.name()))
            .with_help("give the sink the url of another database, or another `table`"));
    }
    Ok(())
}

/// `None` if there is no table, and the records say too little to make it.
pub async fn fit(
    database: &mut Database,
    plan: &WritePlan,
    checkpoint: Option<&mut Checkpoint>,
    upkeep: Option<&Upkeep>,
    batch: &Batch,
    records: Range<usize>,
) -> Result<Option<Fitted>> {
    let source = batch.source_table().map(|source| &**source);
    plan.check_history(batch)?;
    let (found, name) = (look_at(database, plan, source).await?, plan.table_for(source)?);
    if let Some(upkeep) = upkeep {
        upkeep.review(database, plan, &name, found.as_ref().map(|found| &found.table)).await?;
    }
    let is_typed =
        batch.schema().is_some_and(|schema| (0..schema.names().len()).all(|at| schema.column_type(at).is_some()));
    let describes = !batch.is_deletes() && (!records.is_empty() || (plan.is_mirror() && is_typed));
    let columns = match describes && (found.is_none() || plan.adds_columns) {
        true => definition::wanted(plan, batch, records),
        false => Vec::new(),
    };
    columns.iter().filter(|_| plan.is_history()).try_for_each(|column| check_field(&column.name))?;
    let mut destination = match found {
        Some(found) => found,
        None if columns.is_empty() => return Ok(None),
        None => make(database, plan, upkeep, source, &columns).await?,
    };
    match checkpoint {
        Some(checkpoint) if plan.is_mirror() => {
            let origin = upkeep.map(|upkeep| upkeep.context.origin_of(source));
            checkpoint.claim_copy(database, &destination, plan, source, origin).await?;
        }
        Some(checkpoint) => checkpoint.note_other_rows(database, &destination).await?,
        None => {}
    }
    let mut changes = definition::changes(plan, &destination, if plan.adds_columns { &columns } else { &[] })?;
    let has_own = changes.iter().any(|change| change.contains(&plan.writer.dialect().quote(DELETED_AT)));
    if plan.marks_deletes && destination.deleted_at.is_none() && !has_own {
        changes.push(definition::add_deleted_at(plan, &destination)?);
    }
    for change in &changes {
        let blame = |error: Error| definition::blame_names(error.at(format!("cannot run {change}")), &columns);
        database.execute(change).await.map_err(blame)?;
        tracing::info!("ran {change}");
    }
    if !changes.is_empty() {
        destination = look_at(database, plan, source).await?.ok_or_else(|| dropped(destination.table.name()))?;
    }
    if let Some(version) = plan.version.as_ref().filter(|_| describes) {
        destination.find(version).map_err(|missing| missing.at("`version`"))?;
    }
    let history = match plan.is_history() {
        true => Some(Arc::new(history_in(database, upkeep, &name, &destination).await?)),
        false => None,
    };
    let schema = batch.schema().filter(|_| describes).cloned();
    Ok(Some(Fitted {
        destination: Arc::new(destination),
        name,
        source: batch.source_table().cloned(),
        schema,
        was_altered: !changes.is_empty(),
        written: WrittenColumns::default(),
        history,
    }))
}

async fn make(
    database: &mut Database,
    plan: &WritePlan,
    upkeep: Option<&Upkeep>,
    source: Option<&SourceTable>,
    columns: &[Wanted],
) -> Result<Destination> {
    let name = plan.table_for(source)?;
    let sql = definition::create(plan, &name, plan.primary_key(source), columns)?;
    if let Some(upkeep) = upkeep {
        upkeep.check_may_make(plan, &name, source, &sql).await?;
    }
    let mut made = database.execute(&sql).await;
    if made.as_ref().is_err_and(|error| error.class() != Class::Outage) && make_schema(database, plan, &name).await? {
        made = database.execute(&sql).await;
    }
    // Another job may have made it at the same moment.
    match (look_at(database, plan, source).await?, made) {
        (Some(found), _) => Ok(found),
        (None, Err(error)) => {
            let error = definition::blame_names(error.at(format!("cannot make table {name}")), columns);
            let is_long = name.exact().last().is_some_and(|name| name.chars().count() > MOST_NAME_CHARS);
            Err(if is_long { error.with_help(format!("its name may be too long; {ANOTHER_TABLE}")) } else { error })
        }
        (None, Ok(_)) => Err(dropped(&name.to_string())),
    }
}

/// Whether it has tried. If it may not, the table's own error says enough.
async fn make_schema(database: &mut Database, plan: &WritePlan, name: &TableName) -> Result<bool> {
    let dialect = plan.writer.dialect();
    let path = name.folded(dialect);
    let ([schema, _], true) = (path.as_slice(), plan.is_mirror() && plan.writer.has_schemas()) else {
        return Ok(false);
    };
    match database.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", dialect.quote(schema))).await {
        Err(error) if error.class() == Class::Outage => Err(error),
        _ => Ok(true),
    }
}

fn dropped(table: &str) -> Error {
    Error::outage(format!("table {table} was dropped as it was made"))
}
