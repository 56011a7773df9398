//! Moves blocking or CPU-heavy work off the threads that all jobs share.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::{Error, Result};

/// How long brief work waits behind that of other jobs, which may have met a mount that hangs.
const PATIENCE: Duration = Duration::from_millis(20);

/// Whoever takes the work out runs it.
type Errand = Mutex<Option<Box<dyn FnOnce() + Send>>>;
/// Errands that share a trip to the pool. `None` once they have left.
type Party = Mutex<Option<Vec<Weak<Errand>>>>;

thread_local! {
    static GATHERING: RefCell<Weak<Party>> = const { RefCell::new(Weak::new()) };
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

/// As `run`, for work that mostly takes less time than waking a thread does. Jobs that ask at the same
/// moment share one thread. If the caller is dropped, `work` may never start.
pub async fn run_brief<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (span, (sender, mut outcome)) = (tracing::Span::current(), oneshot::channel());
    let work = move || drop(sender.send(catch_unwind(AssertUnwindSafe(|| span.in_scope(work)))));
    let errand: Arc<Errand> = Arc::new(Mutex::new(Some(Box::new(work))));
    let party = join_party(&errand);
    tokio::task::yield_now().await;
    if let Some(errands) = party.lock().take() {
        tokio::task::spawn_blocking(move || errands.iter().filter_map(take_work).for_each(|work| work()));
    }
    let outcome = match tokio::time::timeout(PATIENCE, &mut outcome).await {
        Ok(outcome) => outcome,
        Err(_) => {
            take_work(&Arc::downgrade(&errand)).map(tokio::task::spawn_blocking);
            outcome.await
        }
    };
    outcome.map_err(|_| shutting_down())?.unwrap_or_else(|panic| resume_unwind(panic))
}

fn join_party(errand: &Arc<Errand>) -> Arc<Party> {
    GATHERING.with_borrow_mut(|gathering| {
        let join = |party: &Arc<Party>| party.lock().as_mut().map(|all| all.push(Arc::downgrade(errand))).is_some();
        gathering.upgrade().filter(join).unwrap_or_else(|| {
            let party = Arc::new(Mutex::new(Some(vec![Arc::downgrade(errand)])));
            *gathering = Arc::downgrade(&party);
            party
        })
    })
}

fn take_work(errand: &Weak<Errand>) -> Option<Box<dyn FnOnce() + Send>> {
    errand.upgrade()?.lock().take()
}

fn shutting_down() -> Error {
    Error::outage("tidepoll is shutting down")
}

#[cfg(test)]
#[path = "tests/blocking.rs"]
mod tests;
