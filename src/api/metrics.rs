//! `/metrics`. The figures are those of `status`, read at each scrape, so a job pays nothing for them.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use chrono::{DateTime, Utc};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::access::Api;
use crate::control::views::{JobStatus, Phase};

#[derive(Debug)]
struct Snapshot {
    /// `None` if the state does not answer.
    jobs: Option<Vec<JobStatus>>,
}

type Reading<T> = fn(&JobStatus) -> Option<T>;

#[rustfmt::skip]
const COUNTERS: [(&str, &str, Reading<u64>); 5] = [
    ("records_delivered", "Records delivered since the job's state began.", |job| Some(job.delivered)),
    ("records_filtered", "Records that reached no sink since the job's state began.", |job| Some(job.filtered)),
    ("records_sent", "Records that this process has handed to the first sink.", |job| Some(job.sent)),
    ("polls", "Polls that this process has ended.", |job| Some(job.polls)),
    ("poll_failures", "Polls of this process that failed.", |job| Some(job.failed_polls)),
];

#[rustfmt::skip]
const GAUGES: [(&str, &str, Reading<f64>); 14] = [
    ("dead_letters", "Dead letters that are kept now.", |job| Some(job.dead_letters as f64)),
    ("queue_depth", "Messages that wait for the job in the built-in queue.", |job| Some(job.queue_depth? as f64)),
    ("lag_seconds", "How long the job has been busy, in trouble or paused.", |job| job.lag_seconds),
    ("late", "1 if nothing was delivered by the time that expect sets.", |job| Some(u8::from(job.late).into())),
    ("notices", "Warnings that status shows for the job.", |job| Some(job.notices.len() as f64)),
    ("last_poll_timestamp_seconds", "When the last poll began.", |job| job.last_poll.map(unix_time)),
    ("last_delivery_timestamp_seconds", "When a record was last delivered.", |job| job.last_delivery.map(unix_time)),
    ("last_comparison_timestamp_seconds", "When its table was last compared.", |job| Some(unix_time(job.last_comparison.as_ref()?.at))),
    ("last_comparison_duration_seconds", "How long that kept the source busy.", |job| Some(job.last_comparison.as_ref()?.seconds)),
    ("last_comparison_changed_rows", "Rows that it delivered.", |job| Some(job.last_comparison.as_ref()?.changed as f64)),
    ("last_comparison_deleted_rows", "Rows that it found to be gone.", |job| Some(job.last_comparison.as_ref()?.deleted as f64)),
    ("last_audit_ok", "1 if the last audit ran and left no fault.", |job| job.last_audit.as_ref().map(|_| u8::from(!job.has_failed_audit()).into())),
    ("last_audit_timestamp_seconds", "When the last audit began.", |job| job.last_audit.as_ref()?.iter().map(|sink| sink.at).min().map(unix_time)),
    ("last_audit_faulty_rows", "Missing, extra and different rows.", |job| Some(job.last_audit.as_ref()?.iter().map(|sink| sink.faults() as f64).sum())),
];

fn unix_time(time: DateTime<Utc>) -> f64 {
    time.timestamp_millis() as f64 / 1000.0
}

impl Collector for Snapshot {
    fn encode(&self, mut out: DescriptorEncoder) -> std::fmt::Result {
        let jobs = self.jobs.as_deref().unwrap_or_default();
        out.encode_descriptor("state_up", "1 if the state answers.", None, MetricType::Gauge)?
            .encode_gauge(&i64::from(self.jobs.is_some()))?;
        for (name, help, read) in COUNTERS {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (job, value) in jobs.iter().filter_map(|job| Some((job, read(job)?))) {
                family
                    .encode_family(&[("job", job.name.as_str())])?
                    .encode_counter::<[(&str, &str); 0], _, u64>(&value, None)?;
            }
        }
        for (name, help, read) in GAUGES {
            let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (job, value) in jobs.iter().filter_map(|job| Some((job, read(job)?))) {
                family.encode_family(&[("job", job.name.as_str())])?.encode_gauge(&value)?;
            }
        }
        let mut family =
            out.encode_descriptor("job_state", "1 for the state that the job is in.", None, MetricType::Gauge)?;
        for (job, phase) in jobs.iter().flat_map(|job| Phase::ALL.map(|phase| (job, phase))) {
            let labels = [("job", job.name.as_str()), ("state", phase.name())];
            family.encode_family(&labels)?.encode_gauge(&i64::from(job.state == phase))?;
        }
        Ok(())
    }
}

pub async fn scrape(State(api): State<Api>) -> impl IntoResponse {
    let (mut registry, mut page) = (Registry::with_prefix("tidepoll"), String::new());
    registry.register_collector(Box::new(Snapshot { jobs: api.control.statuses().await.ok() }));
    // Writing to a string cannot fail.
    let _ = text::encode(&mut page, &registry);
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], page)
}
