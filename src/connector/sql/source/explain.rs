//! Says whether one row has been delivered, and why, for `tidepoll explain`. It changes nothing.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_database::Database;
use tidepoll_store::{KeyRange, Scope, Txn};

use super::late::nulls::{self, NullRows};
use super::layout::Layout;
use super::page::Page;
use super::settings::Start;
use super::skipped::SkippedRows;
use super::stored::{FIRST_NOW, OWED, Settled};
use super::typed_key::parse_key;
use crate::connector::source::{Explanation, Verdict};

pub async fn row(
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
