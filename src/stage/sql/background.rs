//! Runs a stage's closing as a task of its own. A source's `open` may be dropped while a commit is on its way, which must not
//! land after a later one.

use tidepoll_base::error::{Error, Result};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::stage::off_thread;

#[derive(Default)]
pub struct Background(Option<(AbortOnDropHandle<Result<()>>, CancellationToken)>);

impl Background {
    /// `work` ends after its next commit once `stop` is cancelled.
    pub fn start(&mut self, work: impl Future<Output = Result<()>> + Send + 'static, stop: CancellationToken) {
        self.0 = Some((AbortOnDropHandle::new(tokio::spawn(off_thread::run(work).in_current_span())), stop));
    }

    pub async fn wait(&mut self) -> Result<()> {
        let Some((task, _)) = &mut self.0 else { return Ok(()) };
        let ended = task.await;
        self.0 = None;
        ended.unwrap_or_else(|error| match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(Error::outage("tidepoll is shutting down")),
        })
    }

    pub async fn stop(&mut self) -> Result<()> {
        self.0.iter().for_each(|(_, stop)| stop.cancel());
        self.wait().await
    }
}
