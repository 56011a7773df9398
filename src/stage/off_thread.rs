//! Runs work that computes much, without holding an async thread, which all jobs share.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tidepoll_base::error::Result;
use tidepoll_base::{blocking, workers};
use tokio::sync::Notify;

#[derive(Default)]
struct Signal(Notify);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

#[cfg(test)]
thread_local! {
    /// For the simulation, which is quick and repeats itself only on one thread.
    pub static STAYS_ON_THREAD: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// For work that only computes. A small input stays off the workers, whose threads never end once they have started.
pub async fn compute<T: Send + 'static>(
    input_bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    #[cfg(test)]
    if STAYS_ON_THREAD.get() {
        return work();
    }
    if input_bytes < workers::MIN_INPUT_BYTES { blocking::run(work).await } else { workers::spawn(work).await }
}

/// For work that also waits for the state. Polls it on the blocking pool. No thread is held while it waits.
pub async fn run<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    #[cfg(test)]
    if STAYS_ON_THREAD.get() {
        return Box::pin(work).await;
    }
    let (mut work, signal) = (Box::pin(work), Arc::<Signal>::default());
    loop {
        let waker = Waker::from(Arc::clone(&signal));
        let poll = move || Ok((work.as_mut().poll(&mut Context::from_waker(&waker)), work));
        match blocking::run(poll).await? {
            (Poll::Ready(result), _) => return result,
            (Poll::Pending, unfinished) => work = unfinished,
        }
        signal.0.notified().await;
    }
}
