//! What a job's last audit found at each sink. It is kept in the state for the job's status, and a change raises an alert.

use tidepoll_base::error::Result;
use tidepoll_store::{Durability, Txn, keys};

use super::Entry;
use crate::connector::audit::Audited;
use crate::engine::{Event, add_alert};

fn with_verdict(report: Audited) -> Audited {
    Audited { ok: report.error.is_none() && report.faults() == 0, ..report }
}

pub async fn load(job: &Entry) -> Result<Option<Vec<Audited>>> {
    let stored: Option<Vec<Audited>> = job.state.scope().load(keys::LAST_AUDIT).await?;
    // Earlier releases stored no `ok`.
    Ok(stored.map(|reports| reports.into_iter().map(with_verdict).collect()))
}

/// Example rows are left out, since a viewer may see the status.
pub async fn store(job: &Entry, reports: Vec<Audited>) -> Result<()> {
    let earlier = load(job).await?.unwrap_or_default();
    let earlier_of = |report: &Audited| earlier.iter().find(|old| old.sink == report.sink);
    let kept = |report: Audited| {
        with_verdict(match earlier_of(&report).filter(|_| report.error.is_some()) {
            // An audit that could not run says nothing of the faults that are known.
            Some(old) => {
                Audited { at: report.at, error: report.error, help: report.help, repaired: false, ..old.clone() }
            }
            None => Audited { examples: Vec::new(), ..report },
        })
    };
    let reports: Vec<Audited> = reports.into_iter().map(kept).collect();
    let mut alerts = Vec::new();
    for report in &reports {
        let old = earlier_of(report);
        match &report.error {
            Some(error) if old.is_none_or(|old| old.error.is_none()) => {
                alerts.push((Event::Audit, format!("{}: {error}", not_run(report))));
            }
            None if report.faults() > old.map_or(0, Audited::faults) => alerts.push((Event::Audit, differs(report))),
            None if report.ok && old.is_some_and(|old| !old.ok) => {
                alerts.push((Event::Recovered, format!("the copy at sink {} has passed its audit again", report.sink)));
            }
            _ => {}
        }
    }
    let (mut txn, config) = (Txn::default(), job.config()?);
    txn.save(keys::LAST_AUDIT, &reports);
    for (event, message) in alerts.iter().filter(|(event, _)| config.announces(*event)) {
        add_alert(job.name(), *event, message, &mut txn)?;
    }
    job.state.scope().commit(txn, Durability::Synced).await?;
    // Where this process does not run the job, the alerts go with the job's next poll.
    if let Some(live) = job.held().filter(|_| !alerts.is_empty()) {
        for (event, message) in &alerts {
            match event {
                Event::Recovered => tracing::info!(job = job.name(), "{message}"),
                _ => tracing::warn!(job = job.name(), "{message}"),
            }
        }
        live.ask_to_send_alerts();
    }
    Ok(())
}

pub(super) async fn forget(job: &Entry) -> Result<()> {
    let mut txn = Txn::default();
    txn.delete(keys::LAST_AUDIT);
    job.state.scope().commit(txn, Durability::Logged).await
}

/// What `status` says of each copy that did not pass. An error's text is left out, since it may quote a row.
pub(super) fn notices(reports: &[Audited]) -> impl Iterator<Item = String> {
    reports.iter().flat_map(|report| {
        let failed = report.error.as_ref().map(|_| not_run(report));
        failed.into_iter().chain((report.faults() > 0).then(|| differs(report)))
    })
}

fn not_run(report: &Audited) -> String {
    format!("the last audit of sink {} could not run", report.sink)
}

fn differs(report: &Audited) -> String {
    let Audited { job, sink, missing, extra, different, .. } = report;
    format!(
        "the copy at sink {sink} differs from its source: the last audit left faulty rows ({missing} missing, {extra} extra, \
         {different} different); run `tidepoll audit {job} --repair`"
    )
}
