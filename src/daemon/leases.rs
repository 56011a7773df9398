//! Decides which node of a cluster runs which job.
//!
//! Safety does not rest on this: the fence stops a node that runs a job it has lost. So no clocks are
//! compared. Each node counts up a heartbeat in the state, and is taken for dead by any node that has seen
//! it stand still for `DEAD_AFTER`. Every node works out the same even spread, gives up the jobs that it
//! should not have, and takes those that it should by compare-and-swap.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidepoll_base::error::{Class, Result};
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Scope, Txn, keys};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::state::job::Nudge;
use crate::state::nodes::Heartbeat;
use crate::state::{State, random_hex};

const BEAT: Duration = Duration::from_millis(500);
const DEAD_AFTER: Duration = Duration::from_secs(8);
/// A node that has not been heard for this long stops its jobs, before another can take them.
const GIVE_UP_AFTER: Duration = Duration::from_secs(6);

/// The right to run a job. Dropping it hands the job over, so stop the poll first.
pub struct Lease {
    /// Cancelled when the job is to stop here: it is moving to another node, or the state is out of reach.
    pub ended: CancellationToken,
    /// What other nodes and commands ask of the job. Never yields on a RocksDB state.
    pub nudges: mpsc::UnboundedReceiver<Nudge>,
    _local: Option<mpsc::UnboundedSender<Nudge>>,
    _wake: Option<WakeOnDrop>,
}

struct WakeOnDrop(Arc<Notify>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    /// Takes its share of the jobs.
    Daemon,
    /// `run --once`: takes only jobs that no live node holds, and is given none.
    Once,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Leases(Option<Arc<Membership>>);

struct Membership {
    jobs: Mutex<BTreeMap<String, Slot>>,
    changed: Arc<Notify>,
    leaving: CancellationToken,
    task: Mutex<Option<JoinHandle<()>>>,
}

enum Slot {
    Wanted(oneshot::Sender<Option<Lease>>),
    Held { ended: CancellationToken, nudges: mpsc::UnboundedSender<Nudge> },
}

impl Slot {
    fn is_in_use(&self) -> bool {
        match self {
            Self::Wanted(answer) => !answer.is_closed(),
            Self::Held { nudges, .. } => !nudges.is_closed(),
        }
    }
}

impl Leases {
    /// Joins the cluster, if the state is a cluster's. Otherwise every job is granted at once and for good.
    pub fn join(state: &State, kind: NodeKind) -> Result<Self> {
        if !state.is_clustered() {
            return Ok(Self(None));
        }
        let membership = Arc::new(Membership {
            jobs: Mutex::default(),
            changed: Arc::default(),
            leaving: CancellationToken::new(),
            task: Mutex::default(),
        });
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let node = Node {
            id: format!("{}-{}", host.trim(), random_hex::<4>()?),
            root: state.root(),
            membership: Arc::clone(&membership),
            kind,
            beats: 0,
            heard_at: Instant::now(),
            peers: HashMap::new(),
            offered: BTreeMap::new(),
        };
        *membership.task.lock() = Some(tokio::spawn(node.run()));
        Ok(Self(Some(membership)))
    }

    /// Waits until this node is to run `job`; until then the job is `standby`. Ask again as soon as a lease
    /// is dropped. May be dropped while it waits. `None` only under `NodeKind::Once`: a live node runs the job.
    pub async fn acquire(&self, job: &str) -> Option<Lease> {
        let Some(membership) = &self.0 else {
            let (sender, nudges) = mpsc::unbounded_channel();
            return Some(Lease { ended: CancellationToken::new(), nudges, _local: Some(sender), _wake: None });
        };
        let (answer, answered) = oneshot::channel();
        membership.jobs.lock().insert(job.to_owned(), Slot::Wanted(answer));
        membership.changed.notify_one();
        match answered.await {
            Ok(lease) => lease,
            Err(_) => std::future::pending().await,
        }
    }

    /// Hands all jobs over at once. Call it when every lease has been dropped.
    pub async fn leave(&self) {
        let Some(membership) = &self.0 else { return };
        membership.leaving.cancel();
        let task = membership.task.lock().take();
        if let Some(task) = task {
            let _ = tokio::time::timeout(GIVE_UP_AFTER, task).await;
        }
    }
}

struct Peer {
    heartbeat: Heartbeat,
    changed_at: Instant,
    /// Whether it has been seen to beat, rather than only not yet seen to be dead.
    is_proven: bool,
}

struct Node {
    id: String,
    root: Scope,
    membership: Arc<Membership>,
    kind: NodeKind,
    beats: u64,
    /// When the last heartbeat that was stored was sent.
    heard_at: Instant,
    peers: HashMap<String, Peer>,
    /// When each job was last wanted or held. It stays on offer for a moment, between two leases.
    offered: BTreeMap<String, Instant>,
}

impl Node {
    async fn run(mut self) {
        let (membership, mut is_failing) = (Arc::clone(&self.membership), false);
        while !membership.leaving.is_cancelled() {
            let deadline = (self.heard_at + GIVE_UP_AFTER).max(Instant::now() + BEAT * 4);
            let problem = match tokio::time::timeout_at(deadline, self.round()).await {
                Ok(result) => result.err().map(|error| error.to_string()),
                Err(_) => Some("the state's database does not answer".to_owned()),
            };
            match &problem {
                Some(problem) if !is_failing => tracing::warn!("jobs wait until the state is back: {problem}"),
                None if is_failing => tracing::info!("the state is back"),
                _ => {}
            }
            is_failing = problem.is_some();
            if is_failing {
                // The others could not beat either, so their silence proves nothing.
                self.peers.clear();
                if self.heard_at.elapsed() >= GIVE_UP_AFTER {
                    membership.jobs.lock().values().for_each(end);
                }
            }
            tokio::select! {
                () = tokio::time::sleep(BEAT) => {}
                // A moment for the other jobs that start or stop along with this one.
                () = membership.changed.notified() => tokio::time::sleep(Duration::from_millis(10)).await,
                () = membership.leaving.cancelled() => {}
            }
        }
        // Leases of a node that is not listed are free.
        let mut txn = Txn::default();
        txn.delete(keys::named(keys::NODES, &self.id));
        if let Err(error) = self.root.commit(txn, Durability::Logged).await {
            tracing::warn!("other nodes will take this one's jobs only once they miss it: {error}");
        }
    }

    async fn round(&mut self) -> Result<()> {
        self.beat().await?;
        let entries = self.root.all(KeyRange::prefix(keys::CLUSTER)).await?;
        let named = |prefix: &'static [u8]| {
            entries.iter().filter_map(move |(key, value)| {
                Some((String::from_utf8_lossy(key.strip_prefix(prefix)?).into_owned(), value))
            })
        };
        let heartbeats: Vec<(String, Heartbeat)> =
            named(keys::NODES).map(|(id, value)| Ok((id, decode(value)?))).collect::<Result<_>>()?;
        self.watch_peers(heartbeats).await?;
        let holders: BTreeMap<String, String> =
            named(keys::LEASES).map(|(job, id)| (job, String::from_utf8_lossy(id).into_owned())).collect();
        let offers = self.peers.iter().map(|(id, peer)| (id.as_str(), &peer.heartbeat.jobs)).collect();
        let spread = spread(&offers, &holders);

        let mine = holders.iter().filter(|(_, holder)| **holder == self.id).map(|(job, _)| job.clone());
        let jobs: BTreeSet<String> = self.membership.jobs.lock().keys().cloned().chain(mine).collect();
        for job in &jobs {
            let is_due_here = self.kind == NodeKind::Once || spread.get(job.as_str()) == Some(&self.id.as_str());
            self.assign(job, holders.get(job).map(String::as_str), is_due_here).await?;
        }

        for (key, value) in entries.iter().filter(|(key, _)| key.starts_with(keys::NUDGES)) {
            let (job, nudge): (String, Nudge) = decode(value)?;
            let nudges = match self.membership.jobs.lock().get(&job) {
                Some(Slot::Held { nudges, ended }) if !ended.is_cancelled() => nudges.clone(),
                _ => continue,
            };
            // Removed first, so that one which comes meanwhile is covered by this one.
            let mut txn = Txn::default();
            txn.delete(key.as_slice());
            self.root.commit(txn, Durability::Logged).await?;
            let _ = nudges.send(nudge);
        }
        Ok(())
    }

    async fn beat(&mut self) -> Result<()> {
        let now = Instant::now();
        {
            let mut jobs = self.membership.jobs.lock();
            jobs.retain(|_, slot| slot.is_in_use());
            if self.kind == NodeKind::Daemon {
                self.offered.extend(jobs.keys().map(|job| (job.clone(), now)));
            }
        }
        self.offered.retain(|_, at| now - *at < BEAT * 2);
        self.beats += 1;
        let mut txn = Txn::default();
        txn.save(
            keys::named(keys::NODES, &self.id),
            &Heartbeat {
                beats: self.beats,
                jobs: self.offered.keys().cloned().collect(),
                is_once: self.kind == NodeKind::Once,
            },
        );
        self.root.commit(txn, Durability::Logged).await?;
        if self.heard_at.elapsed() >= GIVE_UP_AFTER {
            // This node was frozen or cut off, and has not watched the others meanwhile.
            self.peers.clear();
        }
        self.heard_at = now;
        Ok(())
    }

    /// Leaves the live nodes in `peers`, and strikes the dead ones from the state.
    async fn watch_peers(&mut self, heartbeats: Vec<(String, Heartbeat)>) -> Result<()> {
        let (mut known, mut dead) = (std::mem::take(&mut self.peers), Txn::default());
        for (id, heartbeat) in heartbeats {
            let peer = match known.remove(&id) {
                Some(peer) if peer.heartbeat.beats == heartbeat.beats => peer,
                earlier => Peer { heartbeat, changed_at: Instant::now(), is_proven: earlier.is_some() },
            };
            if peer.changed_at.elapsed() < DEAD_AFTER {
                self.peers.insert(id, peer);
            } else {
                tracing::warn!("node {id} has been silent for {} s, so its jobs move", DEAD_AFTER.as_secs());
                dead.delete(keys::named(keys::NODES, &id));
            }
        }
        self.root.commit(dead, Durability::Logged).await
    }

    /// Brings one job a step nearer to where it is due.
    async fn assign(&self, job: &str, holder: Option<&str>, is_due_here: bool) -> Result<()> {
        let is_mine = holder == Some(self.id.as_str());
        let is_wanted = match self.membership.jobs.lock().get(job).filter(|slot| slot.is_in_use()) {
            Some(slot @ Slot::Held { .. }) => {
                if !is_mine || !is_due_here {
                    end(slot);
                }
                return Ok(());
            }
            slot => slot.is_some(),
        };
        let other = holder.filter(|_| !is_mine).and_then(|id| self.peers.get(id));
        if is_wanted && is_due_here && other.is_none() {
            if is_mine || self.swap(job, holder, Some(&self.id)).await? {
                self.answer(job, true);
            }
        } else if is_mine {
            self.swap(job, holder, None).await?;
        } else if self.kind == NodeKind::Once && other.is_some_and(|peer| peer.is_proven) {
            self.answer(job, false);
        }
        Ok(())
    }

    /// False if another node was quicker.
    async fn swap(&self, job: &str, from: Option<&str>, to: Option<&str>) -> Result<bool> {
        let (key, mut txn) = (keys::named(keys::LEASES, job), Txn::default());
        match to {
            Some(id) => txn.put(key.as_slice(), id),
            None => txn.delete(key.as_slice()),
        }
        match self.root.guarded(&key, from.map(Vec::from)).commit(txn, Durability::Logged).await {
            Err(error) if error.class() == Class::Superseded => Ok(false),
            result => result.map(|()| true),
        }
    }

    fn answer(&self, job: &str, is_granted: bool) {
        let mut jobs = self.membership.jobs.lock();
        let Some(Slot::Wanted(answer)) = jobs.remove(job) else { return };
        let lease = is_granted.then(|| {
            let (ended, (sender, nudges)) = (CancellationToken::new(), mpsc::unbounded_channel());
            jobs.insert(job.to_owned(), Slot::Held { ended: ended.clone(), nudges: sender });
            Lease { ended, nudges, _local: None, _wake: Some(WakeOnDrop(Arc::clone(&self.membership.changed))) }
        });
        let _ = answer.send(lease);
    }
}

fn end(slot: &Slot) {
    if let Slot::Held { ended, .. } = slot {
        ended.cancel();
    }
}

/// Gives each job a node that offers to run it, as evenly as can be, moving as few as it can.
fn spread<'a>(
    offers: &BTreeMap<&'a str, &'a BTreeSet<String>>,
    holders: &'a BTreeMap<String, String>,
) -> BTreeMap<&'a str, &'a str> {
    let jobs: BTreeSet<&str> = offers.values().flat_map(|jobs| jobs.iter().map(String::as_str)).collect();
    let mut loads: BTreeMap<&str, usize> = offers.keys().map(|&node| (node, 0)).collect();
    let mut spread = BTreeMap::new();
    for (job, node) in
        holders.iter().filter(|(job, node)| offers.get(node.as_str()).is_some_and(|jobs| jobs.contains(*job)))
    {
        spread.insert(job.as_str(), node.as_str());
        *loads.entry(node).or_default() += 1;
    }
    // Free jobs go first. Every move then lowers the sum of the squared loads, so this ends.
    let mut moves_held_jobs = false;
    loop {
        let mut has_moved = false;
        for &job in &jobs {
            let takers = loads.iter().filter(|(node, _)| offers[*node].contains(job));
            let Some((&lightest, &least)) = takers.min_by_key(|(_, load)| **load) else { continue };
            if spread.get(job).is_none_or(|node| moves_held_jobs && loads[node] > least + 1) {
                if let Some(from) = spread.insert(job, lightest) {
                    *loads.entry(from).or_default() -= 1;
                }
                *loads.entry(lightest).or_default() += 1;
                has_moved = true;
            }
        }
        if std::mem::replace(&mut moves_held_jobs, true) && !has_moved {
            return spread;
        }
    }
}

#[cfg(test)]
#[path = "tests/leases.rs"]
mod tests;
