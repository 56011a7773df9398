//! What `check --connect` says of a sink. It changes nothing.

use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::Database;
use tidepoll_database::write::convert::Conversion;
use tidepoll_database::write::destination::{Destination, TargetColumn};
use tidepoll_database::write::shape::{Change, Shape};
use tidepoll_record::{Batch, DataType};

use super::plan::WritePlan;
use super::{definition, table};
use crate::connector::sql::settings::WriteMode;

pub async fn of_settings(database: &mut Database, plan: &WritePlan) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if plan.checkpoint_table.is_none() {
        warnings.push("checkpoint_table is false, so a crash can write rows twice".into());
    }
    let braces =
        plan.table.as_ref().filter(|table| table.to_string().contains('{')).map(|table| {
            format!("the braces in table {table} are part of its name: no field or date is filled in there")
        });
    warnings.extend(braces.clone());
    if plan.creates && database.target().is_missing_file() {
        return Ok(warnings);
    }
    database.dialect().await?;
    if let Some(name) = &plan.table {
        let found = table::look_at(database, plan, None).await;
        let found = found.map_err(|error| braces.into_iter().fold(error, |error, braces| error.with_help(braces)))?;
        if let Some(destination) = found
            && plan.mode != WriteMode::Update
            && !plan.writer.may_insert(database, &destination.table).await?
        {
            return Err(Error::needs_person(format!("this user may not insert into {name}")));
        }
    }
    if let Some(name) = plan.checkpoint_table.as_ref().filter(|name| name.exact().len() == 1)
        && database.find_table(name).await?.is_err()
        && !plan.writer.may_make_tables(database).await?
    {
        return Err(Error::needs_person(format!("there is no table {name}, and this user may not make it"))
            .with_help("have it made from the file in migrations/, or name another with `checkpoint_table`"));
    }
    Ok(warnings)
}

/// `sample` is the first records that the source holds, as the sink would get them.
pub async fn of_records(database: &mut Database, plan: &WritePlan, sample: &Batch) -> Result<Vec<String>> {
    let (change, source) = (plan.change_for(sample)?, sample.source_table().map(|source| &**source));
    plan.table_for(source)?;
    if database.target().is_missing_file() {
        return Ok(Vec::new());
    }
    let Some(destination) = table::look_at(database, plan, source).await? else { return Ok(Vec::new()) };
    let (destination, mut warnings) = (Arc::new(destination), Vec::new());
    if plan.adds_columns {
        definition::changes(plan, &destination, &definition::wanted(plan, sample, 0..sample.len()))?;
    } else if let Err(error) = fits(sample, &destination, change) {
        // A file may be an old one that will not be read again.
        if source.is_some() && error.class() == Class::NeedsPerson {
            return Err(error);
        }
        warnings.push(format!("the source's first record would not be taken: {}", error.message()));
    }
    if !plan.is_mirror() && plan.is_exact() {
        warnings.extend(destination.columns.iter().filter_map(|column| rounding(&destination, column, sample)));
    }
    Ok(warnings)
}

fn fits(sample: &Batch, destination: &Arc<Destination>, change: Change) -> Result<()> {
    if sample.len() > 0 {
        return Shape::of(sample, 0, destination, change, false).map(drop);
    }
    sample.schema().iter().flat_map(|schema| schema.names()).try_for_each(|name| destination.find(name).map(drop))
}

fn rounding(destination: &Destination, column: &TargetColumn, sample: &Batch) -> Option<String> {
    let (name, target) = (&column.declared.name, &column.declared.column_type.data);
    let is_its = |field: &str| destination.find(field).is_ok_and(|at| destination.columns[at].declared.name == *name);
    let warning = |what: &str| {
        let spelling = &column.declared.spelling;
        format!("column \"{name}\" is {spelling}, which rounds {what}; such a value will be a bad record")
    };
    let source =
        sample.schema().and_then(|schema| schema.column_type(schema.names().iter().position(|field| is_its(field))?));
    if let Some(source) = source.filter(|source| source.in_database().is_some()) {
        return rounds(target, &source.data).then(|| warning("what the source's can hold"));
    }
    let [exact, loose] = [true, false].map(|is_exact| Conversion::new(None, column, destination.database, is_exact));
    let fields = sample.records().take(1000).filter_map(|record| record.fields()).flatten();
    let mut cells = fields.filter(|(field, _)| field.eq_ignore_ascii_case(name)).map(|(_, cell)| cell);
    let rounds = cells.any(|cell| exact.apply(cell.clone(), column).is_err() && loose.apply(cell, column).is_ok());
    rounds.then(|| warning("a value of the source's first records"))
}

/// Whether `target` keeps fewer digits than `source` may have.
fn rounds(target: &DataType, source: &DataType) -> bool {
    use DataType::{Date, Decimal, Float, Integer, Time, Timestamp, Zoned};
    match (target, source) {
        (Decimal(Some((_, scale))), Decimal(Some((_, theirs)))) => scale < theirs,
        (Integer { .. }, Decimal(Some((_, scale)))) => *scale > 0,
        (Decimal(Some(_)), Decimal(None) | Float { .. }) | (Integer { .. }, Float { .. }) => true,
        (Date, Timestamp { .. } | Zoned { .. }) => true,
        (
            Time { digits } | Timestamp { digits } | Zoned { digits },
            Time { digits: theirs } | Timestamp { digits: theirs } | Zoned { digits: theirs },
        ) => digits < theirs.min(&6),
        _ => false,
    }
}
