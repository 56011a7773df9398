//! What a running job shows of itself. Watching never slows the job.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tidepoll_base::error::Error;
use tidepoll_record::{Batch, DELETED_FIELD};
use tokio::sync::broadcast;
use tokio::time::Instant;

use super::tap::Tap;
use crate::state::job::Report;

/// The tail shows this many records a second, and as many at once after a quiet second.
const SAMPLES: f64 = 30.0;
const SAMPLE_BYTES: usize = 16 * 1024;

#[derive(Default)]
pub struct Monitor {
    pub tap: Arc<Tap>,
    sent: AtomicU64,
    live: Mutex<Figures>,
    tail: OnceLock<Tail>,
}

#[derive(Default)]
struct Figures {
    report: Option<Report>,
    retrying: Option<Error>,
    fraction_read: Option<f64>,
}

/// The latest of the records that a sink has been given, which the tail shows once they have landed.
#[derive(Default)]
pub struct Samples(VecDeque<Arc<str>>);

struct Tail {
    records: broadcast::Sender<Arc<str>>,
    allowance: Mutex<(f64, Instant)>,
}

impl Monitor {
    /// Records that this process has handed to the job's first sink, committed or not. It moves while
    /// a large file is written, when the state's `delivered` does not.
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// Fresher than the stored one, which an idle poll seldom writes. `None` before the first poll.
    pub fn report(&self) -> Option<Report> {
        self.live.lock().report.clone()
    }

    /// The error of a request that the poll under way is trying again.
    pub fn retrying(&self) -> Option<Error> {
        self.live.lock().retrying.clone()
    }

    pub fn fraction_read(&self) -> Option<f64> {
        self.live.lock().fraction_read
    }

    /// A sample of the records that land, each as JSON on one line. A slow receiver lags and loses some.
    /// A very large record is cut short, and shown as a string. A delete ends with `"_deleted":true`.
    pub fn tail(&self) -> broadcast::Receiver<Arc<str>> {
        let new = || Tail { records: broadcast::Sender::new(64), allowance: Mutex::new((SAMPLES, Instant::now())) };
        self.tail.get_or_init(new).records.subscribe()
    }

    pub(super) fn set_report(&self, report: &Report) {
        self.live.lock().report = Some(report.clone());
    }

    pub(super) fn set_retrying(&self, error: Option<Error>) {
        self.live.lock().retrying = error;
    }

    pub(super) fn set_fraction_read(&self, fraction: Option<f64>) {
        self.live.lock().fraction_read = fraction;
    }

    /// For a sink that has these records for good.
    pub(super) fn note_sent(&self, batch: &Batch, records: Range<usize>) {
        let mut samples = Samples::default();
        self.note_staged(batch, records, &mut samples);
        self.note_landed(samples);
    }

    /// For a sink that may still throw these records away.
    pub(super) fn note_staged(&self, batch: &Batch, records: Range<usize>, Samples(samples): &mut Samples) {
        self.sent.fetch_add(records.len() as u64, Relaxed);
        let Some(tail) = self.tail.get().filter(|tail| tail.records.receiver_count() > 0) else { return };
        let (allowance, since) = &mut *tail.allowance.lock();
        *allowance =
            (*allowance + std::mem::replace(since, Instant::now()).elapsed().as_secs_f64() * SAMPLES).min(SAMPLES);
        for index in records.take(*allowance as usize) {
            *allowance -= 1.0;
            samples.push_back(sample(batch, index).into());
        }
        samples.drain(..samples.len().saturating_sub(SAMPLES as usize));
    }

    pub(super) fn note_landed(&self, Samples(samples): Samples) {
        let Some(tail) = self.tail.get() else { return };
        for json in samples {
            let _ = tail.records.send(json);
        }
    }
}

fn sample(batch: &Batch, index: usize) -> String {
    let mut json = batch.record(index).to_json();
    if json.len() > SAMPLE_BYTES {
        json = serde_json::Value::from(format!("{}…", &json[..json.floor_char_boundary(SAMPLE_BYTES)])).to_string();
    }
    if !batch.is_deletes() {
        return json;
    }
    // Only a sink that cannot delete is given this field.
    let end = format!("\"{DELETED_FIELD}\":true}}");
    match json.strip_suffix('}') {
        Some(_) if json.ends_with(&end) => json.clone(),
        Some("{") => format!("{{{end}"),
        Some(fields) => format!("{fields},{end}"),
        None => format!("{{\"record\":{json},{end}"),
    }
}
