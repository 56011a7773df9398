//! Moves blocking or CPU-heavy work off the threads that all jobs share.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::{Error, Result};

/// How long brief work waits behind that of other jobs, which may have met a mount that hangs.
const SHARED_WAIT: Duration = Duration::from_millis(20);

/// Whoever takes the work out runs it.
type QueuedWork = Mutex<Option<Box<dyn FnOnce() + Send>>>;
/// Work that shares one thread of the pool. `None` once that has started.
type WorkGroup = Mutex<Option<Vec<Weak<QueuedWork>>>>;

thread_local! {
    static OPEN_GROUP: RefCell<Weak<WorkGroup>> = const { RefCell::new(Weak::new()) };
}

/// Runs `work` on tokio's blocking pool. A panic in it goes on in the caller, so it ends that job's
/// poll alone. If the caller is dropped, `work` still runs to its end.
pub async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let span = tracing::Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(result) => result,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => resume_unwind(panic),
            Err(_) => Err(shutting_down()),
        },
    }
}

/// As `run`, on a thread that the process does not wait for when it ends, for work that may hang for good.
/// The outcome can be awaited again after a timeout.
pub fn detach<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<oneshot::Receiver<Result<T>>> {
    let (span, (sender, outcome)) = (tracing::Span::current(), oneshot::channel());
    std::thread::Builder::new().spawn(move || drop(sender.send(span.in_scope(work))))?;
    Ok(outcome)
}

/// As `run`, for work that mostly takes less time than waking a thread does. Jobs that ask at the same
/// moment share one thread. If the caller is dropped, `work` may never start.
pub async fn run_brief<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (span, (sender, mut outcome)) = (tracing::Span::current(), oneshot::channel());
    let work = move || drop(sender.send(catch_unwind(AssertUnwindSafe(|| span.in_scope(work)))));
    let queued: Arc<QueuedWork> = Arc::new(Mutex::new(Some(Box::new(work))));
    let group = join_group(&queued);
    tokio::task::yield_now().await;
    if let Some(members) = group.lock().take() {
        tokio::task::spawn_blocking(move || members.iter().filter_map(take_work).for_each(|work| work()));
    }
    let outcome = match tokio::time::timeout(SHARED_WAIT, &mut outcome).await {
        Ok(outcome) => outcome,
        Err(_) => {
            take_work(&Arc::downgrade(&queued)).map(tokio::task::spawn_blocking);
            outcome.await
        }
    };
    outcome.map_err(|_| shutting_down())?.unwrap_or_else(|panic| resume_unwind(panic))
}

fn join_group(queued: &Arc<QueuedWork>) -> Arc<WorkGroup> {
    OPEN_GROUP.with_borrow_mut(|open_group| {
        let join = |group: &Arc<WorkGroup>| group.lock().as_mut().map(|all| all.push(Arc::downgrade(queued))).is_some();
        open_group.upgrade().filter(join).unwrap_or_else(|| {
            let group = Arc::new(Mutex::new(Some(vec![Arc::downgrade(queued)])));
            *open_group = Arc::downgrade(&group);
            group
        })
    })
}

fn take_work(queued: &Weak<QueuedWork>) -> Option<Box<dyn FnOnce() + Send>> {
    queued.upgrade()?.lock().take()
}

fn shutting_down() -> Error {
    Error::outage("tidepoll is shutting down")
}

#[cfg(test)]
#[path = "tests/blocking.rs"]
mod tests;
