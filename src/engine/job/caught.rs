//! Keeps a panic to the job that had it.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use tidepoll_base::error::{Error, Result};

/// Turns a panic into an error of this job alone. Its claim is lost, so its sinks recover before they go on.
pub(super) async fn caught(work: impl Future<Output = Result<()>>) -> Result<()> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::outage(format!("tidepoll itself failed: {}", text.unwrap_or("a panic")))
            .with_help("nothing is lost, and the job is tried again; please report this as a bug"))
    })
}
