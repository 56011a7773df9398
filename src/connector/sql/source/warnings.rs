//! What `check --connect` says of a table: missing indexes, keys and privileges, and rows that may come late.

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::Database;
use tidepoll_database::table::Table;
use tidepoll_database::transactions::Visibility;

use super::layout::{Layout, Term};
use super::stored::Edge;

const LARGE_TIE_ROWS: usize = 10_000;

pub async fn of_table(database: &mut Database, layout: &Layout) -> Result<Vec<String>> {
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
