//! In a cluster, carries `trigger --wait` and `tail` to the node that runs the job, through the state.
//!
//! The asker leaves a request. That node takes it, and fills a one-place mailbox whenever the asker has
//! emptied it. Each side gives up on one that has gone quiet. No record depends on any of this.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use tokio::time::{Instant, sleep};

use super::views::Outcome;
use super::{Control, Live};
use crate::state::{State, random_hex};

const REQUESTS: &[u8] = b"wish/";
const MAILBOXES: &[u8] = b"mailbox/";
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Longer than a job takes to move from a dead node.
const TIMEOUT: Duration = Duration::from_secs(20);
const MOST_RECORDS: usize = 30;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum RelayRequest {
    Poll,
    Tail,
}

#[derive(Serialize, Deserialize)]
enum RelayReply {
    /// Without records, it says only that the request is being served.
    Sample(Vec<String>),
    Polled(Option<Outcome>),
}

struct Mailbox {
    scope: Scope,
    id: String,
}

impl Mailbox {
    fn new(state: &State, id: String) -> Self {
        Self { scope: state.root().nested(keys::RELAY), id }
    }

    async fn open(state: &State, job: &str, request: RelayRequest) -> Result<Self> {
        let mailbox = Self::new(state, random_hex::<8>()?);
        mailbox.put(REQUESTS, &(job, request)).await.map(|()| mailbox)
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
    async fn wait(&self, full: bool) -> Result<Option<Option<RelayReply>>> {
        let until = Instant::now() + TIMEOUT;
        while Instant::now() < until {
            let reply: Option<RelayReply> = self.scope.load(&keys::named(MAILBOXES, &self.id)).await?;
            if reply.is_some() == full {
                return Ok(Some(reply));
            }
            sleep(POLL_INTERVAL / 2).await;
        }
        Ok(None)
    }

    async fn receive(&self) -> Result<Option<RelayReply>> {
        let reply = self.wait(true).await?.flatten();
        self.clear(if reply.is_some() { MAILBOXES } else { REQUESTS }).await.map(|()| reply)
    }

    /// False if the asker has gone.
    async fn send(&self, reply: &RelayReply) -> Result<bool> {
        self.put(MAILBOXES, reply).await?;
        match self.wait(false).await? {
            Some(_) => Ok(true),
            None => self.clear(MAILBOXES).await.map(|()| false),
        }
    }
}

pub(super) async fn poll(state: &State, job: &str) -> Result<Outcome> {
    let mailbox = Mailbox::open(state, job, RelayRequest::Poll).await?;
    loop {
        match mailbox.receive().await? {
            Some(RelayReply::Sample(_)) => {}
            Some(RelayReply::Polled(Some(outcome))) => return Ok(outcome),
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
        stream::unfold((state, job, None), |(state, job, mut mailbox): (State, String, Option<Mailbox>)| async move {
            loop {
                let is_new = mailbox.is_none();
                let open = match mailbox.take() {
                    Some(open) => open,
                    None => Mailbox::open(&state, &job, RelayRequest::Tail).await.ok()?,
                };
                match open.receive().await.ok()? {
                    Some(RelayReply::Sample(records)) => {
                        return Some((stream::iter(records), (state, job, Some(open))));
                    }
                    _ if is_new => return None,
                    _ => {}
                }
            }
        });
    samples.flatten().boxed()
}

/// Serves the requests for the jobs that this node runs, for as long as it is awaited.
pub async fn serve(control: Arc<Control>) {
    while control.state.is_clustered() {
        if let Err(error) = take_requests(&control).await {
            tracing::debug!("cannot read what other nodes ask: {error}");
        }
        sleep(POLL_INTERVAL * 2).await;
    }
}

async fn take_requests(control: &Control) -> Result<()> {
    for (id, request) in control.state.root().nested(keys::RELAY).nested(REQUESTS).all(KeyRange::prefix([])).await? {
        let (job, request): (String, RelayRequest) = decode(&request)?;
        let Some(live) = control.job(&job).ok().and_then(|job| job.held().cloned()) else { continue };
        let mailbox = Mailbox::new(&control.state, String::from_utf8_lossy(&id).into_owned());
        mailbox.clear(REQUESTS).await?;
        tokio::spawn(async move { answer(&mailbox, request, &live).await });
    }
    Ok(())
}

async fn answer(mailbox: &Mailbox, request: RelayRequest, live: &Live) -> Result<()> {
    let mut outcome = None;
    match request {
        RelayRequest::Poll => {
            let mut polled = std::pin::pin!(live.poll_and_wait());
            outcome = loop {
                match tokio::time::timeout(TIMEOUT / 4, &mut polled).await {
                    Ok(outcome) => break outcome,
                    Err(_) if mailbox.send(&RelayReply::Sample(Vec::new())).await? => {}
                    Err(_) => return Ok(()),
                }
            };
        }
        RelayRequest::Tail => {
            let mut records = live.sample().fuse();
            while live.is_held() {
                sleep(POLL_INTERVAL).await;
                let ready = std::iter::from_fn(|| records.next().now_or_never().flatten());
                if !mailbox.send(&RelayReply::Sample(ready.take(MOST_RECORDS).collect())).await? {
                    return Ok(());
                }
            }
        }
    }
    mailbox.send(&RelayReply::Polled(outcome)).await.map(drop)
}
