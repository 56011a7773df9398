//! What a person should know of a table: for `check --connect`, `status` and `explain`.

use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::table::Table;
use tidepoll_database::transactions::Visibility;
use tidepoll_database::values::unbase64;
use tidepoll_database::{Database, Type, Value};
use tidepoll_store::{KeyRange, Scope, Txn};

use super::late::nulls::{self, NullRows};
use super::layout::{Layout, Term};
use super::page::Page;
use super::plan::Plan;
use super::scale::Scale;
use super::settings::Start;
use super::skipped::SkippedRows;
use super::stored::{Edge, FIRST_NOW, OWED, Settled};
use crate::connector::source::{Explanation, Verdict};

const LARGE_TIE_ROWS: usize = 10_000;

pub async fn warnings(database: &mut Database, layout: &Layout) -> Result<Vec<String>> {
    let (catalog, origin) = (&layout.catalog, &layout.origin);
    let mut warnings: Vec<String> = missing_index(layout).into_iter().collect();
    warnings.extend(missing_tie_index(database, layout).await?);
    warnings.extend(database.warnings().await?);
    warnings.extend(null_watermarks(database, layout).await?);
    if layout.key.is_empty() && layout.settings.compare.is_some() {
        warnings.push(format!("{origin} has no key, so all its rows are delivered again whenever one has changed"));
    } else if layout.key.is_empty() {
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
    if layout.watermark.is_none() || layout.settings.deletes {
        return Ok(warnings);
    }
    let lookback = humantime::format_duration(layout.lookback());
    if let Some((name, (cache, fix))) = catalog.counter.as_ref().and_then(|it| Some((&it.name, it.cache.as_ref()?))) {
        warnings.push(format!(
            "{name} has CACHE {cache}: a session may use an ID long after higher ones, so rows arrive out of order, and \
             one that comes more than lookback ({lookback}) late is found only by a second look; run {fix}"
        ));
    }
    if let Visibility::Hidden(reason) = catalog.visibility {
        warnings.push(format!(
            "open transactions are not visible ({reason}), so a row that commits more than lookback ({lookback}) late \
             is found only by a second look"
        ));
    }
    Ok(warnings)
}

/// Keeps the notices of `status` up to date. `delivered` is the watermark, if all rows up to it were scanned.
pub async fn report(
    database: &mut Database,
    layout: &Layout,
    state: &Scope,
    plan: &Plan,
    delivered: Option<&str>,
) -> Result<()> {
    let holder = plan.holder.as_ref().map(|holder| format!("the range of unsettled rows is kept open by {holder}"));
    state.set_notice("window", holder.as_deref()).await?;
    if let Some(shown) = delivered.filter(|_| layout.scale() == Some(Scale::Number) && !layout.settings.deletes) {
        let warning = restarted_ids(database, layout, plan.top.as_ref(), shown).await?;
        if state.set_notice("ids", warning.as_deref()).await?
            && let Some(warning) = warning
        {
            tracing::warn!("{warning}");
        }
    }
    Ok(())
}

async fn cannot_delete(database: &mut Database, layout: &Layout) -> Result<Option<Error>> {
    if !layout.dialect.deleting.explains {
        return Ok(None);
    }
    match database.rows(&format!("EXPLAIN DELETE FROM {} WHERE 1 = 0", layout.from)).await {
        Err(error) if error.class() == Class::Outage => Err(error),
        result => Ok(result.err().map(|error| error.at("after = \"delete\" would fail"))),
    }
}

fn create_index(layout: &Layout, table: &Table, watermark: &Term, suffix: &str) -> String {
    let first = match layout.catalog.watermark.len() {
        1 => layout.dialect.quote(&watermark.name),
        _ => format!("({})", layout.stored_time.as_ref().unwrap_or(&watermark.sort)),
    };
    let columns: Vec<String> =
        std::iter::once(first).chain(layout.order[1..].iter().map(|term| layout.dialect.quote(&term.name))).collect();
    let name = layout.dialect.quote(&format!("{}_{}_{suffix}", table.name(), watermark.name.replace(", ", "_")));
    format!("CREATE INDEX {name} ON {} ({})", table.sql, columns.join(", "))
}

fn missing_index(layout: &Layout) -> Option<String> {
    let (table, (watermark, _)) = (layout.catalog.table.as_ref()?, layout.watermark.as_ref()?);
    if layout.watermark_indexes().next().is_some() {
        return None;
    }
    Some(format!(
        "{} has no index on \"{}\", so every page reads the whole table; run this on it, or on the table behind it if it \
         is a view: {}",
        layout.origin,
        watermark.name,
        create_index(layout, table, watermark, "idx")
    ))
}

/// With an index on the watermark alone, each query for a part of a tie may sort all of it.
async fn missing_tie_index(database: &mut Database, layout: &Layout) -> Result<Option<String>> {
    let (Some(table), Some((watermark, _))) = (&layout.catalog.table, &layout.watermark) else { return Ok(None) };
    if layout.watermark_indexes().next().is_none() || layout.ties_are_indexed() {
        return Ok(None);
    }
    let (rows, limit) = (layout.rows_where(&[&layout.past(&Edge::Start)]), layout.dialect.limit(0, 1));
    let sql = format!(
        "SELECT COUNT(*) {rows} GROUP BY {} HAVING COUNT(*) >= {LARGE_TIE_ROWS} ORDER BY 1 DESC {limit}",
        watermark.sort
    );
    Ok(database.text(&sql).await?.map(|count| {
        format!(
            "{count} rows of {} share one \"{}\", and its index does not order them, so the server sorts them several times; \
             run {}",
            layout.origin,
            watermark.name,
            create_index(layout, table, watermark, "key_idx")
        )
    }))
}

async fn null_watermarks(database: &mut Database, layout: &Layout) -> Result<Option<String>> {
    let Some((watermark, _)) = layout.watermark.as_ref().filter(|_| layout.settings.compare.is_none()) else {
        return Ok(None);
    };
    if layout.settings.deletes {
        return Ok(None);
    }
    let count = layout.count(database, &[&format!("{} IS NULL", watermark.sort)]).await?;
    let or_else = if layout.stored_time.is_some() { ", or no time," } else { "" };
    let (rows, are) = if count == 1 { ("row", "is") } else { ("rows", "are") };
    Ok((count > 0).then(|| {
        format!(
            "{count} {rows} of {} with NULL{or_else} in \"{}\" {are} remembered one by one, and a change that \
             leaves it so is not seen; give `watermark` a list that ends in a column that is never NULL, such as [\"updated_at\", \"created_at\"]",
            layout.origin, watermark.name
        )
    }))
}

/// `top` is the highest ID past the edge, and `shown` the watermark.
async fn restarted_ids(
    database: &mut Database,
    layout: &Layout,
    top: Option<&Value>,
    shown: &str,
) -> Result<Option<String>> {
    let Ok(shown) = Scale::Number.parse(shown, &Type::Number) else { return Ok(None) };
    let is_below = |watermark: &Value| Scale::Number.order(watermark) < Scale::Number.order(&shown);
    if top.is_some_and(|top| !is_below(top)) {
        return Ok(None);
    }
    // Without the job's own condition, which the newest rows may no longer meet.
    let rows = format!("FROM {} WHERE {}", layout.from, layout.past(&Edge::Start));
    Ok(layout.highest_in(database, &rows, 0).await?.filter(is_below).map(|_| {
        format!(
            "the highest {} in {} is below the watermark {shown}; if the table was made anew, \
             `tidepoll watermark reset JOB --to start` delivers all its rows",
            layout.order[0].name, layout.origin
        )
    }))
}

pub fn parse_key(layout: &Layout, item: &str) -> Result<Vec<Value>> {
    let parts: Vec<&str> = item.splitn(layout.key.len(), ',').collect();
    if layout.key.is_empty() {
        return Err(Error::invalid(format!("{} has no key to find a row by", layout.origin)).with_help("set `key`"));
    } else if parts.len() != layout.key.len() {
        return Err(Error::invalid(format!("give the key as {}", layout.key_names().join(","))));
    }
    let parse = |(term, part): (&Term, &str)| {
        let declared = layout.catalog.column(&term.name).map(|column| &column.kind);
        match (declared.and_then(Scale::of), &layout.dialect.untyped) {
            // As in a record.
            (Some(Scale::Bytes), _) if !part.starts_with("0x") => {
                unbase64(part).map(Value::Bytes).ok_or_else(|| Error::invalid(format!("\"{part}\" is not base64")))
            }
            (None, _) | (Some(Scale::Time), Some(_)) => Ok(Value::Text(part.to_owned())),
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
    let newest =
        layout.watermark.as_ref().map(|(watermark, _)| format!("ORDER BY {} DESC", watermark.sort)).unwrap_or_default();
    let rows =
        database.bulk(&format!("SELECT {} {} {newest}", layout.list, layout.rows_where(&[&this])), 1 << 20).await?;
    if rows.is_empty() {
        let unfiltered = database.bulk(&format!("SELECT 1 FROM {} WHERE {this}", layout.from), 1024).await?;
        let deleted =
            if layout.settings.deletes { "; after = \"delete\" removes a row once it is delivered" } else { "" };
        return match unfiltered.is_empty() {
            true => say(Verdict::Absent, format!("{} has no committed row with this key{deleted}", layout.origin)),
            false => say(
                Verdict::Unknown,
                "the row does not meet the `where` condition now; it was delivered only if it once did".into(),
            ),
        };
    }
    let page = Page::decode(Arc::clone(layout), &rows)?;
    let is_scanned =
        layout.watermark.is_some() && layout.count(database, &[&this, &layout.past(&settled.edge)]).await? > 0;
    if layout.settings.compare.is_some() && !is_scanned {
        return say(
            Verdict::Unknown,
            "it was delivered if it was as it is now at the last comparison; `tidepoll audit` tells".into(),
        );
    }
    let Some((term, _)) = &layout.watermark else {
        return say(Verdict::Pending, "watermark = \"none\" delivers every row again on each poll".into());
    };
    let Some(watermark) = page.watermark(0) else {
        let its = format!("its \"{}\" is NULL", term.name);
        let page = Page::decode(NullRows::of(layout).map_or_else(|| Arc::clone(layout), |it| it.layout), &rows)?;
        return match nulls::is_known(state, &page).await? {
            false => say(Verdict::Pending, format!("{its}, and the next poll that looks for such rows delivers it")),
            true if settled.floor.is_none() => {
                say(Verdict::Delivered, format!("{its}; a change is delivered once that has a value"))
            }
            true => say(Verdict::Unknown, format!("{its}; it was delivered, unless it was there at the job's start")),
        };
    };
    let its = format!("its \"{}\" is {watermark}", term.name);
    if !is_scanned {
        return match &settled.floor {
            Some(floor) if layout.count(database, &[&this, &layout.compare(">", floor)]).await? == 0 => {
                match layout.settings.start {
                    Start::After(ref start)
                        if layout.scale().and_then(|scale| scale.parse(start, &term.kind).ok()).as_ref()
                            == Some(floor) =>
                    {
                        say(Verdict::Skipped, format!("{its}, and start_after is {floor}"))
                    }
                    Start::Now if state.load(FIRST_NOW).await? == Some(Some(floor.clone())) => {
                        say(Verdict::Skipped, format!("{its}, and start_after = \"now\" put the start after {floor}"))
                    }
                    _ => say(
                        Verdict::Unknown,
                        format!(
                            "{its}, and the last reset put the start after {floor}; it may have been delivered before that"
                        ),
                    ),
                }
            }
            _ => say(
                Verdict::Unknown,
                format!(
                    "{its}, which has settled, and single rows are not remembered for good; it was delivered if it was \
                     there when a poll passed that value or while that was still watched, but a change that left the \
                     value as it was is not"
                ),
            ),
        };
    }
    if !state.scan(&KeyRange::prefix([OWED, &page.id(0).to_be_bytes()].concat()), 1).await?.is_empty() {
        return say(Verdict::Delivered, "it is yet to be deleted".into());
    }
    let mut seen = page.look_up(state).await?;
    if let Some(skipped) = SkippedRows::load(state, None, &mut Txn::default()).await? {
        skipped.fill_in(&page, &mut seen);
    }
    match seen.into_iter().next().flatten() {
        Some(seen) if !seen.print.matches(&page.print(0)) => {
            say(Verdict::Pending, "it has changed, and the next poll delivers it as it is now".into())
        }
        Some(seen) if seen.skipped => {
            let was_reset = state.load(FIRST_NOW).await? != Some(settled.floor.clone());
            match was_reset {
                true => say(
                    Verdict::Unknown,
                    "a reset to \"now\" passed over it; it may have been delivered before that".into(),
                ),
                false => say(Verdict::Skipped, "it was there when start_after said \"now\"".into()),
            }
        }
        Some(_) => say(Verdict::Delivered, format!("{its}, and it has not changed since")),
        None => say(Verdict::Pending, format!("{its}, and the next poll that gets so far delivers it")),
    }
}
