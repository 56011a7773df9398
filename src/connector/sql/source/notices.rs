//! What `status` says of a table after a poll: who keeps rows from settling, and IDs that have started again.

use tidepoll_base::error::Result;
use tidepoll_database::{Database, Type, Value};
use tidepoll_store::Scope;

use super::layout::Layout;
use super::plan::ScanPlan;
use super::scale::Scale;
use super::stored::Edge;

/// Keeps the notices of `status` up to date. `delivered` is the watermark, if all rows up to it were scanned.
pub async fn update(
    database: &mut Database,
    layout: &Layout,
    state: &Scope,
    plan: &ScanPlan,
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
