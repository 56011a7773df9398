//! What a person should know of a table: for `check --connect`, `status` and `explain`.

use std::sync::Arc;

use super::layout::{Layout, Term};
use super::mark::Scale;
use super::page::Page;
use super::stored::{Edge, OWED, Settled};
use crate::connector::source::{Explanation, Verdict};
use crate::database::catalog::find_column;
use crate::database::transactions::Lookout;
use crate::database::values::unbase64;
use crate::database::{Database, Dialect, Type, Value};
use crate::error::{Class, Error, Result};
use crate::state::{KeyRange, Scope};

pub async fn warnings(database: &mut Database, layout: &Layout) -> Result<Vec<String>> {
    let (catalog, origin) = (&layout.catalog, &layout.origin);
    let mut warnings: Vec<String> = missing_index(layout).into_iter().collect();
    warnings.extend(null_marks(database, layout).await?);
    if layout.key.is_empty() {
        warnings.push(format!(
            "{origin} has no key, so its rows are told apart by their content, and all rows with one watermark must \
             fit in memory; set `key` to the columns that tell them apart"
        ));
    }
    if layout.settings.deletes
        && let Some(error) = cannot_delete(database, layout).await?
    {
        return Err(error);
    }
    if layout.mark.is_none() || layout.settings.deletes {
        return Ok(warnings);
    }
    let lookback = humantime::format_duration(layout.lookback());
    if let Some(sequence) = catalog.sequence.as_ref().filter(|sequence| sequence.cache > 1) {
        warnings.push(format!(
            "the sequence {0} has CACHE {1}: a session may use an ID long after higher ones, and a row that comes more \
             than lookback ({lookback}) late is missed; run ALTER SEQUENCE {0} CACHE 1",
            sequence.name, sequence.cache
        ));
    }
    if let Lookout::Blind(reason) = catalog.lookout {
        warnings.push(format!(
            "open transactions are not visible ({reason}), so a row that commits more than lookback ({lookback}) late \
             is missed"
        ));
    }
    Ok(warnings)
}

async fn cannot_delete(database: &mut Database, layout: &Layout) -> Result<Option<Error>> {
    if !matches!(layout.dialect, Dialect::Postgres | Dialect::MySql) {
        return Ok(None);
    }
    match database.rows(&format!("EXPLAIN DELETE FROM {} WHERE 1 = 0", layout.from)).await {
        Err(error) if error.class() == Class::Outage => Err(error),
        result => Ok(result.err().map(|error| error.at("after = \"delete\" would fail"))),
    }
}

fn missing_index(layout: &Layout) -> Option<String> {
    let (table, (mark, _)) = (layout.catalog.table.as_ref()?, layout.mark.as_ref()?);
    // The index on a list is one on an expression, which the catalog lists without a name.
    let first = if layout.settings.watermark.len() == 1 { mark.name.as_str() } else { "" };
    if layout.catalog.indexes.iter().any(|index| index.columns[0] == first) {
        return None;
    }
    let sort = layout.stored_time.as_ref().unwrap_or(&mark.sort);
    let first = if first.is_empty() { format!("({sort})") } else { layout.dialect.quote(first) };
    let columns: Vec<String> =
        std::iter::once(first).chain(layout.order[1..].iter().map(|term| layout.dialect.quote(&term.name))).collect();
    let name = layout.dialect.quote(&format!("{}_{}_idx", table.name(), mark.name.replace(", ", "_")));
    Some(format!(
        "{} has no index on \"{}\", so every page reads the whole table; run this on it, or on the table behind it if it \
         is a view: CREATE INDEX {name} ON {} ({})",
        layout.origin,
        mark.name,
        table.sql,
        columns.join(", ")
    ))
}

pub async fn null_marks(database: &mut Database, layout: &Layout) -> Result<Option<String>> {
    let Some((mark, _)) = &layout.mark else { return Ok(None) };
    let count = layout.count(database, &[&format!("{} IS NULL", mark.sort)]).await?;
    let or_else = if layout.stored_time.is_some() { ", or no time," } else { "" };
    let (rows, are) = if count == 1 { ("row", "is") } else { ("rows", "are") };
    Ok((count > 0).then(|| {
        format!(
            "{count} {rows} of {} with NULL{or_else} in \"{}\" {are} not delivered; give `watermark` a list that ends in a \
             column that is never NULL, such as [\"updated_at\", \"created_at\"]",
            layout.origin, mark.name
        )
    }))
}

/// `top` is the highest ID past the edge, and `shown` the watermark.
pub async fn restarted_ids(
    database: &mut Database,
    layout: &Layout,
    top: Option<&Value>,
    shown: &str,
) -> Result<Option<String>> {
    let Ok(shown) = Scale::Number.parse(shown, &Type::Number) else { return Ok(None) };
    let is_below = |mark: &Value| Scale::Number.order(mark) < Scale::Number.order(&shown);
    if top.is_some_and(|top| !is_below(top)) {
        return Ok(None);
    }
    // Without the job's own condition, which the newest rows may no longer meet.
    let rows = format!("FROM {} WHERE {}", layout.from, layout.past(&Edge::Start));
    Ok(layout.highest_in(database, &rows, 0).await?.filter(is_below).map(|highest| {
        format!(
            "the highest {} in {} is {highest}, below the watermark {shown}; if the table was made anew, its rows are \
             not delivered until you run `tidepoll watermark reset JOB --to start`",
            layout.order[0].name, layout.origin
        )
    }))
}

fn parse_key(layout: &Layout, item: &str) -> Result<Vec<Value>> {
    let parts: Vec<&str> = item.splitn(layout.key.len(), ',').collect();
    if layout.key.is_empty() {
        return Err(Error::invalid(format!("{} has no key to find a row by", layout.origin)).with_help("set `key`"));
    } else if parts.len() != layout.key.len() {
        return Err(Error::invalid(format!("give the key as {}", layout.key_names().join(","))));
    }
    let parse = |(term, part): (&Term, &str)| {
        let declared = find_column(&layout.catalog.columns, &term.name).map(|at| &layout.catalog.columns[at].kind);
        match (declared.and_then(Scale::of), layout.dialect) {
            // As in a record.
            (Some(Scale::Bytes), _) if !part.starts_with("0x") => {
                unbase64(part).map(Value::Bytes).ok_or_else(|| Error::invalid(format!("\"{part}\" is not base64")))
            }
            (None, _) | (Some(Scale::Time), Dialect::Sqlite) => Ok(Value::Text(part.to_owned())),
            (Some(scale), _) => scale.parse(part, &term.kind),
        }
    };
    layout.key.iter().zip(parts).map(parse).collect()
}

pub async fn explain(
    database: &mut Database,
    layout: &Arc<Layout>,
    state: &Scope,
    settled: &Settled,
    item: &str,
) -> Result<Explanation> {
    let say = |verdict, reason: String| Ok(Explanation { verdict, reason });
    let this = layout.with_keys(std::iter::once(&*parse_key(layout, item)?));
    let newest = layout.mark.as_ref().map(|(mark, _)| format!("ORDER BY {} DESC", mark.sort)).unwrap_or_default();
    let rows =
        database.bulk(&format!("SELECT {} {} {newest}", layout.list, layout.rows_where(&[&this])), 1 << 20).await?;
    if rows.is_empty() {
        let unfiltered = database.bulk(&format!("SELECT 1 FROM {} WHERE {this}", layout.from), 1024).await?;
        let deleted =
            if layout.settings.deletes { "; after = \"delete\" removes a row once it is delivered" } else { "" };
        return match unfiltered.is_empty() {
            true => say(Verdict::Absent, format!("{} has no committed row with this key{deleted}", layout.origin)),
            false => say(Verdict::Skipped, "the row does not meet the `where` condition".into()),
        };
    }
    let page = Page::decode(Arc::clone(layout), &rows)?;
    let Some((term, _)) = &layout.mark else {
        return say(Verdict::Pending, "watermark = \"none\" delivers every row again on each poll".into());
    };
    let Some(mark) = page.mark(0) else {
        return say(
            Verdict::Skipped,
            format!("its \"{}\" is NULL; give `watermark` a list with a column that is not", term.name),
        );
    };
    let its = format!("its \"{}\" is {mark}", term.name);
    if layout.count(database, &[&this, &layout.past(&settled.edge)]).await? == 0 {
        return match &settled.floor {
            Some(floor) if layout.count(database, &[&this, &layout.compare(">", floor)]).await? == 0 => {
                say(Verdict::Skipped, format!("{its}, and start_after or the last reset put the start after {floor}"))
            }
            _ => {
                say(Verdict::Delivered, format!("{its}, which has settled; later changes are seen only if that rises"))
            }
        };
    }
    if !state.scan(&KeyRange::prefix([OWED, &page.id(0).to_be_bytes()].concat()), 1).await?.is_empty() {
        return say(Verdict::Delivered, "it is yet to be deleted".into());
    }
    match page.look_up(state).await?.into_iter().next().flatten() {
        Some(seen) if !seen.print.matches(&page.print(0)) => {
            say(Verdict::Pending, "it has changed, and the next poll delivers it as it is now".into())
        }
        Some(seen) if seen.skipped => {
            say(Verdict::Skipped, "it was there when start_after or a reset said \"now\"".into())
        }
        Some(_) => say(Verdict::Delivered, format!("{its}, and it has not changed since")),
        None => say(Verdict::Pending, format!("{its}, and the next poll that gets so far delivers it")),
    }
}
