//! The threads that parse, transform and encode. All jobs share them, and there is one for each core.
//!
//! Work that is given to them must only compute. If it waited for a disk, a server or another task, it would hold up other jobs.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::oneshot;
use tokio::time::Sleep;

use crate::error::{Error, Result};

const VARIABLE: &str = "TIDEPOLL_WORKERS";
const MAX_WORKERS: usize = 256;
/// Less input than this is not worth a worker.
pub const MIN_INPUT_BYTES: usize = 128 * 1024;
const BASE_BUDGET_BYTES: usize = 8 << 20;
const WORKER_BUDGET_BYTES: usize = 1 << 20;
const MAX_BUDGET_BYTES: usize = 24 << 20;
/// A task that no worker has begun by then gets a thread of its own. Another job's expression may never end.
const PATIENCE: Duration = Duration::from_secs(1);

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
    let work = move || drop(sender.send(catch_unwind(AssertUnwindSafe(|| span.in_scope(work)))));
    let queued = Arc::new(Queued { work: Mutex::new(Some(Box::new(work))), running: Mutex::new(()) });
    let for_pool = Arc::downgrade(&queued);
    POOL.spawn_fifo(move || {
        if let Some(queued) = for_pool.upgrade() {
            queued.run();
        }
    });
    Task { queued, outcome, patience: None }
}

/// Runs `work` on all of `items` side by side, and gives the results in order. The calling thread takes part, so it blocks no
/// longer than the work takes, however busy the workers are. A worker may call it.
pub fn map<I: Send, T: Send>(items: Vec<I>, work: impl Fn(I) -> T + Send + Sync) -> Vec<T> {
    let (threads, results) = (items.len().min(count()), Mutex::new(Vec::with_capacity(items.len())));
    let items = Mutex::new(items.into_iter().enumerate());
    let next_item = || items.lock().next();
    let take_part = || {
        while let Some((index, item)) = next_item() {
            let result = catch_unwind(AssertUnwindSafe(|| work(item)));
            results.lock().push((index, result));
        }
    };
    // SAFETY: only the lifetime changes. Every task that has the reference is waited for below, and no panic can come between,
    // since those of `work` are caught. Rayon's own scope would wait until a worker is free for each task, even an idle one.
    let shared = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(&take_part) };
    let tasks: Vec<_> = (1..threads).map(|_| spawn(shared)).collect();
    take_part();
    tasks.into_iter().for_each(Task::wait);
    let mut results = std::mem::take(&mut *results.lock());
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result_of(Some(result))).collect()
}

/// Whoever takes the work out runs it.
struct Queued {
    work: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    /// Held from when the work is taken out until it is done.
    running: Mutex<()>,
}

impl Queued {
    fn run(&self) -> bool {
        let mut slot = self.work.lock();
        let Some(work) = slot.take() else { return false };
        let _running = self.running.lock();
        drop(slot);
        work();
        true
    }
}

/// Work that has been started. A panic in it goes on in whoever takes the result, so it ends that job's poll alone.
pub struct Task<T> {
    queued: Arc<Queued>,
    outcome: oneshot::Receiver<std::thread::Result<T>>,
    /// Runs from when it is first awaited.
    patience: Option<Pin<Box<Sleep>>>,
}

impl<T> Task<T> {
    /// Does the work itself if no worker has begun it, so it blocks no longer than the work takes. Async code awaits the task.
    pub fn wait(mut self) -> T {
        self.run_here();
        drop(self.queued.running.lock());
        result_of(self.outcome.try_recv().ok())
    }

    /// Does the work on this thread, unless it has been begun. Says whether it did.
    pub fn run_here(&self) -> bool {
        self.queued.run()
    }

    pub fn is_done(&self) -> bool {
        !self.outcome.is_empty()
    }
}

impl<T> Future for Task<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        if let Poll::Ready(received) = Pin::new(&mut self.outcome).poll(context) {
            return Poll::Ready(result_of(received.ok()));
        }
        if self.queued.work.lock().is_some() {
            let patience = self.patience.get_or_insert_with(|| Box::pin(tokio::time::sleep(PATIENCE)));
            ready!(patience.as_mut().poll(context));
            let queued = Arc::clone(&self.queued);
            tokio::task::spawn_blocking(move || queued.run());
        }
        Poll::Pending
    }
}

fn result_of<T>(received: Option<std::thread::Result<T>>) -> T {
    received.expect("the pool never ends, and so answers every task").unwrap_or_else(|panic| resume_unwind(panic))
}

/// A share of the memory for work that is done ahead of need, which all jobs draw on. It is given back when dropped.
///
/// Nobody waits for one. Without it, a job does each piece of work when that is needed, so it is slower and never stuck.
pub struct Reservation(usize);

static RESERVED_BYTES: AtomicUsize = AtomicUsize::new(0);

impl Reservation {
    /// `None` if the budget has not that much left.
    pub fn try_new(bytes: usize) -> Option<Self> {
        let budget = (BASE_BUDGET_BYTES + count() * WORKER_BUDGET_BYTES).min(MAX_BUDGET_BYTES);
        let add = |reserved: usize| reserved.checked_add(bytes).filter(|total| *total <= budget);
        RESERVED_BYTES.fetch_update(Relaxed, Relaxed, add).ok().map(|_| Self(bytes))
    }

    /// Corrects an estimate. The memory is in use already, so this may overdraw the budget.
    pub fn resize(&mut self, bytes: usize) {
        RESERVED_BYTES.fetch_add(bytes, Relaxed);
        RESERVED_BYTES.fetch_sub(std::mem::replace(&mut self.0, bytes), Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// How many tasks one stream of work should have under way: enough that no worker idles while a result is taken.
pub fn depth() -> usize {
    count() + 1
}

#[cfg(test)]
#[path = "tests/workers.rs"]
mod tests;
