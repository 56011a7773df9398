//! Runs work that both computes much and waits for the state, without holding a thread that all jobs share.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use tidepoll_base::blocking;
use tidepoll_base::error::Result;
use tokio::sync::Notify;

#[derive(Default)]
struct Signal(Notify);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

/// Polls `work` on the blocking pool. No thread is held while it waits.
pub async fn run<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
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
