//! Notices IDs that are handed out again, whose new rows a poll would take for delivered.
//!
//! Each poll remembers the newest and oldest rows, and the next one reads them again. An update changes a row too, so a
//! change counts only beside a sign from the server that the table may have become another, or, where the server gives
//! no such sign, when nothing is left of several rows. Rows that are only gone, or a table that is only rewritten,
//! never count.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_database::table::Identity;
use tidepoll_database::{Database, Value};
use tidepoll_store::{Scope, Txn};

use super::late::reused;
use super::late::statements::keys_only;
use super::late::watch::Watch;
use super::layout::Layout;
use super::page::Page;
use super::scale::Scale;
use super::stored::{Edge, Print, SAMPLE};

const NEWEST_ROWS: usize = 12;
const OLDEST_ROWS: usize = 4;
/// Without a sign from the server, fewer changed rows than this are taken for updates.
const LEAST_UNSIGNED_ROWS: usize = 3;
const MOST_BYTES: usize = 4 << 20;
/// About 300,000 IDs.
const MOST_REFILLED_BYTES: usize = 8 << 20;

type Row = (Value, Print);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Sample {
    identity: Identity,
    /// By ID, the newest first.
    rows: Vec<Row>,
    /// Rows were delivered up to this ID, but all above `rows` were gone when the sample was taken.
    vacant_through: Option<Value>,
}

/// What has become of the rows of a sample.
enum Fate {
    /// The newest that is left can be recognised.
    Kept,
    /// None is left, or the newest have changed past recognition, but too few to tell that from updates.
    Unclear {
        strangers: Vec<Value>,
    },
    Replaced,
}

pub enum Finding {
    /// What to store for the next poll.
    Nothing(Txn),
    /// Blocks the job, unless a comparison takes care of the rows. The change accepts the table as it is now.
    Reused(Error, Txn),
}

/// Called after a poll's plan, so that the sample covers every row that the poll delivers. `edge` is where it starts.
/// Only with `is_thorough` is the server asked for its signs when the rows have not changed.
pub async fn check(
    database: &mut Database,
    layout: &Arc<Layout>,
    state: &Scope,
    edge: &Edge,
    is_thorough: bool,
) -> Result<Finding> {
    let mut txn = Txn::default();
    if !applies_to(layout) {
        return Ok(Finding::Nothing(txn));
    }
    let before: Sample = state.load(SAMPLE).await?.unwrap_or_default();
    if !is_thorough && before.is_current(database, layout).await? {
        return Ok(Finding::Nothing(txn));
    }
    // In this order, a table that is replaced in between is noticed now or by the next poll.
    let identity = identity_of(database, layout).await?;
    let mut now = Sample { identity, rows: ends(database, layout).await?, vacant_through: None };
    let fate = match before.is_refilled(database, layout, state).await? {
        true => Fate::Replaced,
        false => before.fate(database, layout, &now, edge).await?,
    };
    let is_reused = matches!(fate, Fate::Replaced);
    if !is_reused && layout.catalog.is_id {
        now.vacant_through = before.vacancy(&now, edge);
    }
    if let Fate::Unclear { strangers } = fate {
        let top = |sample: &Sample| sample.rows.first().map(|(id, _)| order(id));
        // Rows may leave a view or query and return, so only what they hold on their return tells.
        if !layout.catalog.is_id && top(&now) < top(&before) {
            return Ok(Finding::Nothing(txn));
        }
        // SQLite gives the IDs of the newest rows to others as soon as those are deleted.
        if layout.dialect.untyped.is_some() && layout.catalog.is_id {
            for id in strangers.iter().filter(|id| is_passed(id, edge)) {
                reused::note(database, layout, state, id, &mut txn).await?;
            }
        }
    }
    if now != before {
        txn.save(SAMPLE, &now);
    }
    if !is_reused {
        return Ok(Finding::Nothing(txn));
    }
    let (name, origin) = (&layout.order[0].name, &layout.origin);
    let last = before.highest().map(Value::to_string).unwrap_or_default();
    let error = Error::needs_person(format!(
        "{origin} has other rows under values of \"{name}\" that were already delivered: it was emptied, made anew or \
         restored from an older copy"
    ));
    let help = format!(
        "deliver its rows with `tidepoll watermark reset JOB --to start`, or `--to` the last {name} that both have in \
         common; if its rows were only updated, go on with `--to {last}`"
    );
    Ok(Finding::Reused(error.with_help(help), txn))
}

/// Where delivered rows are gone, `check` must see a row before it is delivered as a late one, or it would take it for
/// an ID that was used again. Gives the condition for the rows that it has seen, or none.
pub async fn examined(layout: &Layout, state: &Scope) -> Result<String> {
    let sample: Sample = state.load(SAMPLE).await?.unwrap_or_default();
    Ok(match sample.rows.first() {
        _ if sample.vacant_through.is_none() || !layout.catalog.is_id => String::new(),
        Some((top, _)) => layout.compare("<=", top),
        None => "1 = 0".into(),
    })
}

fn applies_to(layout: &Layout) -> bool {
    let is_id = layout.catalog.is_id || (layout.key.len() == 1 && layout.order.len() == 1);
    is_id && layout.scale() == Some(Scale::Number) && !layout.settings.deletes
}

/// `FROM … ORDER BY …` and a count, for the rows of which one must change before `check` can find anything.
pub fn newest_rows(layout: &Layout) -> Option<(String, usize)> {
    let rows =
        || format!("FROM {} WHERE {} ORDER BY {} DESC", layout.from, layout.past(&Edge::Start), layout.order[0].sort);
    applies_to(layout).then(|| (rows(), NEWEST_ROWS))
}

fn order(id: &Value) -> Vec<u8> {
    Scale::Number.order(id)
}

/// Whether a poll from `edge` would not read this ID.
fn is_passed(id: &Value, edge: &Edge) -> bool {
    edge.first().is_some_and(|first| order(id) < order(first) || (id == first && !matches!(edge, Edge::From(_))))
}

async fn identity_of(database: &mut Database, layout: &Layout) -> Result<Identity> {
    match &layout.catalog.table {
        Some(table) => database.identity(table).await,
        None => Ok(Identity::default()),
    }
}

/// Without the job's own condition, which a row may stop meeting.
async fn read(
    database: &mut Database,
    layout: &Arc<Layout>,
    condition: &str,
    way: &str,
    most: usize,
) -> Result<Vec<Row>> {
    let (list, from, id) = (&layout.list, &layout.from, &layout.order[0].sort);
    let sql =
        format!("SELECT {list} FROM {from} WHERE {condition} ORDER BY {id} {way} {}", layout.dialect.limit(0, most));
    let page = Page::unchecked(Arc::clone(layout), &database.bulk(&sql, MOST_BYTES).await?)?;
    Ok((0..page.len()).filter_map(|row| Some((page.watermark(row)?, page.print(row)))).collect())
}

async fn newest(database: &mut Database, layout: &Arc<Layout>) -> Result<Vec<Row>> {
    read(database, layout, &layout.past(&Edge::Start), "DESC", NEWEST_ROWS).await
}

async fn ends(database: &mut Database, layout: &Arc<Layout>) -> Result<Vec<Row>> {
    let mut rows = newest(database, layout).await?;
    if let Some((last, _)) = rows.get(NEWEST_ROWS - 1) {
        let oldest = read(database, layout, &layout.compare("<", last), "ASC", OLDEST_ROWS).await?;
        rows.extend(oldest.into_iter().rev());
    }
    Ok(rows)
}

impl Sample {
    /// Whether the rows are still as they were. A query may have no index, so an idle poll spares it the oldest.
    async fn is_current(&self, database: &mut Database, layout: &Arc<Layout>) -> Result<bool> {
        if layout.catalog.is_id {
            return Ok(ends(database, layout).await? == self.rows);
        }
        let newest = newest(database, layout).await?;
        Ok(newest.is_empty() || newest.iter().eq(self.rows.iter().take(NEWEST_ROWS)))
    }

    fn highest(&self) -> Option<&Value> {
        self.vacant_through.as_ref().or(self.rows.first().map(|(id, _)| id))
    }

    /// Whether a row has come where the newest were gone, other than with an ID that no delivered row has had.
    async fn is_refilled(&self, database: &mut Database, layout: &Arc<Layout>, state: &Scope) -> Result<bool> {
        let Some(last) = &self.vacant_through else { return Ok(false) };
        let above = self.rows.first().map_or_else(|| layout.past(&Edge::Start), |(id, _)| layout.compare(">", id));
        // An edge `From` the last of them reads that one again.
        let (below, keys) = (layout.compare("<", last), keys_only(layout));
        let sql = format!("SELECT {} FROM {} WHERE {above} AND {below}", keys.list, keys.from);
        let rows = database.bulk(&sql, MOST_REFILLED_BYTES).await?;
        if rows.is_empty() {
            return Ok(false);
        }
        match Watch::load(state).await?.filter(|_| !rows.is_over_budget() && !layout.key.is_empty()) {
            Some(watch) => Ok(!watch.awaits_all(state, &Page::unchecked(keys, &rows)?).await?),
            None => Ok(true),
        }
    }

    /// A late commit may yet fill a place that has not settled, unless the table was emptied under a lock.
    fn vacancy(&self, now: &Self, edge: &Edge) -> Option<Value> {
        let highest = self.highest()?;
        let was_emptied = now.rows.is_empty() && self.identity.storage != now.identity.storage;
        let last = match was_emptied || self.vacant_through.is_some() || is_passed(highest, edge) {
            true => highest,
            false => edge.first()?,
        };
        now.rows.first().is_none_or(|(top, _)| order(top) < order(last)).then(|| last.clone())
    }

    async fn fate(&self, database: &mut Database, layout: &Arc<Layout>, now: &Self, edge: &Edge) -> Result<Fate> {
        if self.rows.is_empty() || self.rows == now.rows {
            return Ok(Fate::Kept);
        }
        let term = &layout.order[0];
        let ids: Vec<String> = self.rows.iter().map(|(id, _)| layout.literal(term, id)).collect();
        let found =
            read(database, layout, &format!("{} IN ({})", term.sort, ids.join(", ")), "DESC", ids.len()).await?;
        // Of the rows that are still there: the ID, and the print then and now.
        let pairs: Vec<(&Value, &Print, &Print)> = (self.rows.iter())
            .filter_map(|(id, then)| Some((id, then, &found.iter().find(|(other, _)| other == id)?.1)))
            .collect();
        if pairs.first().is_some_and(|(_, then, now)| then.matches(now)) {
            return Ok(Fate::Kept);
        }
        let signs = identity_of(database, layout).await?;
        let differ = |a: &Option<String>, b: &Option<String>| a.is_some() && b.is_some() && a != b;
        let lowest = |sample: &Self| sample.rows.last().map(|(id, _)| order(id));
        if differ(&self.identity.storage, &signs.storage)
            && pairs.iter().all(|(_, then, now)| !then.matches(now))
            && (!pairs.is_empty() || lowest(now).is_some_and(|now| Some(now) < lowest(self)))
        {
            return Ok(Fate::Replaced);
        }
        let telling = self.telling_columns(layout);
        let is_stranger = |(_, then, now): &&(&Value, &Print, &Print)| {
            let is_kept = |column: &[u8; 8]| telling.contains(&column[..4]) && now.columns.contains(column);
            !then.matches(now) && !then.columns.iter().any(is_kept)
        };
        let strangers = pairs.iter().take_while(is_stranger).count();
        let least = match signs.storage {
            _ if differ(&self.identity.server, &signs.server) => 1,
            None => LEAST_UNSIGNED_ROWS,
            Some(_) => usize::MAX,
        };
        // Rows that have not settled are delivered as the changes that they seem to be, and nothing is lost.
        let reaches_settled =
            |last: &Value| is_passed(last, edge) || (strangers >= NEWEST_ROWS && *edge != Edge::Start);
        Ok(match strangers {
            0 if !pairs.is_empty() => Fate::Kept,
            _ if strangers >= least && reaches_settled(pairs[strangers - 1].0) => Fate::Replaced,
            _ => Fate::Unclear { strangers: pairs[..strangers].iter().map(|(id, ..)| (*id).clone()).collect() },
        })
    }

    /// The names' hashes of the columns by which a row can be recognised: those but the ID in which most rows differ.
    fn telling_columns(&self, layout: &Layout) -> HashSet<&[u8]> {
        let values: HashSet<&[u8; 8]> = self.rows.iter().flat_map(|(_, print)| &print.columns).collect();
        let id = Print::name(&layout.order[0].name);
        let is_telling =
            |name: &&[u8]| **name != id && values.iter().filter(|it| it[..4] == **name).count() * 2 > self.rows.len();
        values.iter().copied().map(|column| &column[..4]).filter(is_telling).collect()
    }
}
