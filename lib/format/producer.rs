//! Runs a library's reader on a thread of its own, a little ahead of its consumer. Such readers borrow
//! from their file, and may panic on a damaged one; here neither concerns the caller.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use tidepoll_base::error::{Error, Result};

const ITEMS_AHEAD: usize = 2;
/// Libraries recurse over a file's schema.
const STACK_BYTES: usize = 64 << 20;

/// Dropping it stops the thread at its next item.
pub struct Producer<T> {
    items: Receiver<Result<Option<T>>>,
    /// How it has ended.
    end: Option<Result<()>>,
}

pub struct Outlet<T>(SyncSender<Result<Option<T>>>);

impl<T> Outlet<T> {
    /// Fails once nobody reads any more.
    pub fn give(&self, item: T) -> Result<()> {
        self.0.send(Ok(Some(item))).map_err(|_| stopped())
    }
}

impl<T: Send + 'static> Producer<T> {
    pub fn start(work: impl FnOnce(&Outlet<T>) -> Result<()> + Send + 'static) -> Result<Self> {
        let ((sender, items), span) = (sync_channel(ITEMS_AHEAD), tracing::Span::current());
        std::thread::Builder::new().name("reader".into()).stack_size(STACK_BYTES).spawn(move || {
            let outlet = Outlet(sender);
            let outcome = span.in_scope(|| without_panic(|| work(&outlet)));
            let _ = outlet.0.send(outcome.map(|()| None));
        })?;
        Ok(Self { items, end: None })
    }

    pub fn next(&mut self) -> Result<Option<T>> {
        if self.end.is_none() {
            match self.items.recv().unwrap_or_else(|_| Err(stopped())) {
                Ok(Some(item)) => return Ok(Some(item)),
                outcome => self.end = Some(outcome.map(drop)),
            }
        }
        self.end.clone().unwrap_or(Ok(())).map(|()| None)
    }
}

fn stopped() -> Error {
    Error::outage("the file's reader has stopped")
}

/// Blames the file for a panic in `work`, and keeps that out of the log.
pub fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET_HOOK: Once = Once::new();
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    QUIET_HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| if IS_QUIET.get() { tracing::debug!("{panic}") } else { usual(panic) }));
    });
    let was_quiet = IS_QUIET.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_QUIET.set(was_quiet);
    outcome.unwrap_or_else(|_| {
        Err(Error::bad_record("the file is damaged: its parts contradict each other").with_help("have it sent again"))
    })
}
