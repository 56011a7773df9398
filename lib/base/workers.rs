//! The threads that parse, transform and encode. All jobs share them, and there is one for each core.
//!
//! Work that is given to them must only compute. If it waited for a disk, a server or another task, it would hold up other jobs.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;

use crate::error::{Error, Result};

const VARIABLE: &str = "TIDEPOLL_WORKERS";
const MAX_WORKERS: usize = 256;

/// Starts with the first work, so a process whose inputs are all small never has these threads.
static POOL: LazyLock<ThreadPool> = LazyLock::new(|| {
    let builder = ThreadPoolBuilder::new().num_threads(count()).thread_name(|n| format!("worker-{n}"));
    builder.build().expect("the system refused to start a thread")
});

/// The number that the environment asks for, if it does. The program checks this once, when it starts.
pub fn asked_for() -> Result<Option<usize>> {
    let Some(text) = std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) else { return Ok(None) };
    match text.to_str().and_then(|text| text.trim().parse().ok()) {
        Some(count @ 1..=MAX_WORKERS) => Ok(Some(count)),
        _ => Err(Error::invalid(format!("{VARIABLE} must be a number from 1 to {MAX_WORKERS}"))
            .with_help("unset it to have one worker for each core")),
    }
}

/// How many workers there are.
pub fn count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let cores = || std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_WORKERS);
        asked_for().ok().flatten().unwrap_or_else(cores)
    });
    *COUNT
}

/// Starts `work` on a worker, after the work that was given before it. It is passed over if the task is dropped first.
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    let (span, (sender, outcome)) = (tracing::Span::current(), oneshot::channel());
    POOL.spawn_fifo(move || {
        if !sender.is_closed() {
            drop(sender.send(catch_unwind(AssertUnwindSafe(|| span.in_scope(work)))));
        }
    });
    Task(outcome)
}

/// Runs `work` on all of `items` side by side, and gives the results in order. It blocks, but a worker may call it.
pub fn map<I: Send, T: Send>(items: Vec<I>, work: impl Fn(I) -> T + Send + Sync) -> Vec<T> {
    POOL.install(|| items.into_par_iter().map(work).collect())
}

/// Work that has been started. A panic in it goes on in whoever takes the result, so it ends that job's poll alone.
pub struct Task<T>(oneshot::Receiver<std::thread::Result<T>>);

impl<T> Task<T> {
    /// For a thread that may block. Async code awaits the task, and a worker must do neither.
    pub fn wait(self) -> T {
        result_of(self.0.blocking_recv())
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        Poll::Ready(result_of(ready!(Pin::new(&mut self.0).poll(context))))
    }
}

fn result_of<T>(received: Result<std::thread::Result<T>, oneshot::error::RecvError>) -> T {
    received.expect("the pool never ends, and so answers every task").unwrap_or_else(|panic| resume_unwind(panic))
}
