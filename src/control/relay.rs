//! In a cluster, carries `trigger --wait` and `tail` to the node that runs the job, through the state.
//!
//! The asker leaves a wish. That node takes it, and fills a one-place mailbox whenever the asker has
//! emptied it. Each side gives up on one that has gone quiet. No record depends on any of this.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::views::Outcome;
use super::{Control, Live, inspect};
use crate::error::{Error, Result};
use crate::state::codec::decode;
use crate::state::{Durability, KeyRange, Scope, State, Txn, keys, random_hex};

const WISHES: &[u8] = b"wish/";
const MAILBOXES: &[u8] = b"mailbox/";
const PACE: Duration = Duration::from_millis(250);
/// Longer than a job takes to move from a dead node.
const PATIENCE: Duration = Duration::from_secs(20);
const MOST_RECORDS: usize = 30;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Wish {
    Poll,
    Tail,
}

#[derive(Serialize, Deserialize)]
enum Mail {
    /// Without records, it says only that the wish is being served.
    Sample(Vec<String>),
    Polled(Option<Outcome>),
}

struct Line {
    scope: Scope,
    id: String,
}

impl Line {
    fn new(state: &State, id: String) -> Self {
        Self { scope: state.root().nested(keys::RELAY), id }
    }

    async fn open(state: &State, job: &str, wish: Wish) -> Result<Self> {
        let line = Self::new(state, random_hex::<8>()?);
        line.put(WISHES, &(job, wish)).await.map(|()| line)
    }

    async fn put(&self, place: &[u8], value: &impl Serialize) -> Result<()> {
        let mut txn = Txn::default();
        txn.save(keys::named(place, &self.id), value);
        self.scope.commit(txn, Durability::Logged).await
    }

    async fn clear(&self, place: &[u8]) -> Result<()> {
        let mut txn = Txn::default();
        txn.delete(keys::named(place, &self.id));
        self.scope.commit(txn, Durability::Logged).await
    }

    /// Waits until the mailbox is full or empty, as wanted. `None` if the other side has gone quiet.
    async fn wait(&self, full: bool) -> Result<Option<Option<Mail>>> {
        let until = Instant::now() + PATIENCE;
        while Instant::now() < until {
            let mail: Option<Mail> = self.scope.load(&keys::named(MAILBOXES, &self.id)).await?;
            if mail.is_some() == full {
                return Ok(Some(mail));
            }
            sleep(PACE / 2).await;
        }
        Ok(None)
    }

    async fn receive(&self) -> Result<Option<Mail>> {
        let mail = self.wait(true).await?.flatten();
        self.clear(if mail.is_some() { MAILBOXES } else { WISHES }).await.map(|()| mail)
    }

    /// False if the asker has gone.
    async fn send(&self, mail: &Mail) -> Result<bool> {
        self.put(MAILBOXES, mail).await?;
        match self.wait(false).await? {
            Some(_) => Ok(true),
            None => self.clear(MAILBOXES).await.map(|()| false),
        }
    }
}

pub(super) async fn poll(state: &State, job: &str) -> Result<Outcome> {
    let line = Line::open(state, job, Wish::Poll).await?;
    loop {
        match line.receive().await? {
            Some(Mail::Sample(_)) => {}
            Some(Mail::Polled(Some(outcome))) => return Ok(outcome),
            _ => {
                return Err(Error::outage(format!("no node has finished a poll of job \"{job}\""))
                    .with_help("see `tidepoll status`"));
            }
        }
    }
}

/// Follows the job from node to node, and ends if none runs it.
pub(super) fn tail(state: State, job: String) -> BoxStream<'static, String> {
    let samples =
        stream::unfold((state, job, None), |(state, job, mut line): (State, String, Option<Line>)| async move {
            loop {
                let is_new = line.is_none();
                let open = match line.take() {
                    Some(open) => open,
                    None => Line::open(&state, &job, Wish::Tail).await.ok()?,
                };
                match open.receive().await.ok()? {
                    Some(Mail::Sample(records)) => return Some((stream::iter(records), (state, job, Some(open)))),
                    _ if is_new => return None,
                    _ => {}
                }
            }
        });
    samples.flatten().boxed()
}

/// Serves the wishes for the jobs that this node runs, for as long as it is awaited.
pub async fn serve(control: Arc<Control>) {
    while control.state.is_clustered() {
        if let Err(error) = take_wishes(&control).await {
            tracing::debug!("cannot read what other nodes ask: {error}");
        }
        sleep(PACE * 2).await;
    }
}

async fn take_wishes(control: &Control) -> Result<()> {
    for (id, wish) in control.state.root().nested(keys::RELAY).nested(WISHES).all(KeyRange::prefix([])).await? {
        let (job, wish): (String, Wish) = decode(&wish)?;
        let Some(live) = control.job(&job).ok().and_then(|job| job.held().cloned()) else { continue };
        let line = Line::new(&control.state, String::from_utf8_lossy(&id).into_owned());
        line.clear(WISHES).await?;
        tokio::spawn(async move { grant(&line, wish, &live).await });
    }
    Ok(())
}

async fn grant(line: &Line, wish: Wish, live: &Live) -> Result<()> {
    let mut outcome = None;
    match wish {
        Wish::Poll => {
            let mut polled = std::pin::pin!(live.poll_and_wait());
            outcome = loop {
                match tokio::time::timeout(PATIENCE / 4, &mut polled).await {
                    Ok(outcome) => break outcome,
                    Err(_) if line.send(&Mail::Sample(Vec::new())).await? => {}
                    Err(_) => return Ok(()),
                }
            };
        }
        Wish::Tail => {
            let mut records = inspect::sample(live).fuse();
            while live.is_held() {
                sleep(PACE).await;
                let ready = std::iter::from_fn(|| records.next().now_or_never().flatten());
                if !line.send(&Mail::Sample(ready.take(MOST_RECORDS).collect())).await? {
                    return Ok(());
                }
            }
        }
    }
    line.send(&Mail::Polled(outcome)).await.map(drop)
}
