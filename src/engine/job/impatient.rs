//! Keeps an alert sink that does not answer from holding up the alerts of other sinks.
//!
//! A request that takes long goes on in a task of its own, and counts as an outage for now. The retry waits for that same
//! request, so a sink that is only slow gets each alert once.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::lane::Lane;
use crate::connector::sink::{Answer, AtLeastOnceSink, Limits, Request, Sink};

pub(super) const PATIENCE: Duration = Duration::from_secs(2);

/// For a daemon, which is still there when the answer comes.
pub fn make_impatient(lane: Lane) -> Lane {
    let sink = match lane.sink {
        Sink::AtLeastOnce(sink) => Sink::AtLeastOnce(Box::new(Impatient { sink: sink.into(), open: Mutex::default() })),
        other => other,
    };
    Lane { sink, ..lane }
}

struct Impatient {
    sink: Arc<dyn AtLeastOnceSink>,
    /// Alerts go one request at a time.
    open: Mutex<Option<OpenRequest>>,
}

struct OpenRequest {
    /// The key and the content's hash of each record.
    members: Vec<(u128, u64)>,
    answer: AbortOnDropHandle<Result<Answer>>,
}

#[async_trait]
impl AtLeastOnceSink for Impatient {
    fn limits(&self) -> Limits {
        self.sink.limits()
    }

    async fn wait_for_rate_limit(&self) {
        self.sink.wait_for_rate_limit().await;
    }

    async fn send(&self, request: &Request) -> Result<Answer> {
        let members: Vec<_> =
            request.members.iter().map(|member| (member.key, member.record().content_hash())).collect();
        let earlier = self.open.lock().take();
        let mut open = earlier.filter(|open| open.members == members).unwrap_or_else(|| {
            let (sink, request) =
                (Arc::clone(&self.sink), Request { members: request.members.clone(), key: request.key });
            let answer = tokio::spawn(async move { sink.send(&request).await }.in_current_span());
            OpenRequest { members, answer: AbortOnDropHandle::new(answer) }
        });
        if let Ok(ended) = tokio::time::timeout(PATIENCE, &mut open.answer).await {
            return ended.unwrap_or_else(|error| Err(Error::outage(format!("sending stopped: {error}"))));
        }
        *self.open.lock() = Some(open);
        Err(Error::outage("it has not answered yet"))
    }

    fn judges_records(&self) -> bool {
        self.sink.judges_records()
    }

    async fn rest(&self) -> Result<()> {
        let is_sending = self.open.lock().is_some();
        if is_sending { Ok(()) } else { self.sink.rest().await }
    }

    async fn check(&self) -> Result<Vec<String>> {
        self.sink.check().await
    }
}
