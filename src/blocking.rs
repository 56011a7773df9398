//! Moves blocking or CPU-heavy work off the threads that all jobs share.

use crate::error::{Error, Result};

/// Runs `work` on tokio's blocking pool. A panic in it goes on in the caller, so it ends that job's
/// poll alone. If the caller is dropped, `work` still runs to its end.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = tracing::Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(result) => result,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            Err(_) => Err(Error::outage("tidepoll is shutting down")),
        },
    }
}
