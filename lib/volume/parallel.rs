//! Hides the round trips of many small requests.

use std::sync::atomic::{AtomicUsize, Ordering};

use tidepoll_base::error::Result;

/// Does `work` for each item on up to `threads` threads. A thread stops at its first failure, as when a
/// server allows no further connection; the caller does again, alone, each item that has no result.
pub fn side_by_side<T: Sync, R: Send>(
    threads: usize,
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Vec<Option<R>> {
    /// Fewer items than this do not pay for a thread or a login.
    const ITEMS_A_THREAD: usize = 4;

    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let threads = threads.min(items.len() / ITEMS_A_THREAD);
    if threads < 2 {
        return results;
    }
    let (next, shared) = (AtomicUsize::new(0), parking_lot::Mutex::new(&mut results));
    let work_on = || {
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(Ok(result)) = items.get(index).map(&work) else { break };
            shared.lock()[index] = Some(result);
        }
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // Without a thread, the other threads do its share.
            let _ = std::thread::Builder::new().spawn_scoped(scope, work_on);
        }
        work_on();
    });
    results
}
