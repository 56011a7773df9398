//! Tells systemd how the daemon is. Outside a unit, none of this does anything.

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;

use crate::control::Control;
use crate::control::views::{JobStatus, Phase};

const STATUS_INTERVAL: Duration = Duration::from_secs(5);

pub fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::debug!("cannot notify systemd: {error}");
    }
}

pub fn reloading() {
    notify(&[NotifyState::Reloading].into_iter().chain(NotifyState::monotonic_usec_now()).collect::<Vec<_>>());
}

/// Runs on the threads that the jobs run on, so it falls silent if those hang. A job's own trouble, or
/// an outage of a cluster's database, is nothing that a restart would fix.
pub async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        notify(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}

/// Keeps the line in `systemctl status` up to date.
pub async fn report_status(control: Arc<Control>) {
    let mut last = String::new();
    while std::env::var_os("NOTIFY_SOCKET").is_some() {
        let text = control.statuses().await.map_or_else(|_| "waiting for the state".to_owned(), |jobs| describe(&jobs));
        if text != last {
            notify(&[NotifyState::Status(&text)]);
            last = text;
        }
        tokio::time::sleep(STATUS_INTERVAL).await;
    }
}

fn describe(jobs: &[JobStatus]) -> String {
    let part = |label: &str, is: &dyn Fn(&JobStatus) -> bool| {
        let names: Vec<&str> = jobs.iter().filter(|job| is(job)).map(|job| job.name.as_str()).collect();
        match names.len() {
            0 => String::new(),
            1..=3 => format!("; {label}: {}", names.join(", ")),
            many => format!("; {many} {label}"),
        }
    };
    let phases = [Phase::Blocked, Phase::Retrying, Phase::Paused, Phase::Standby];
    let troubles: String = phases.iter().map(|phase| part(phase.name(), &|job| job.state == *phase)).collect();
    let (late, audits) = (part("late", &|job| job.late), part("failed an audit", &JobStatus::has_failed_audit));
    format!("{} job{}{troubles}{late}{audits}", jobs.len(), if jobs.len() == 1 { "" } else { "s" })
}
