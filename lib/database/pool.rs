//! The connections that all jobs of a process share for one login.
//!
//! A connection is taken for one call or one transaction, so whoever holds one needs no other to give it back. The
//! exception is a long transaction, which waits for its job's source. Those leave one connection free, and where they
//! cannot, their job opens one more than the limit rather than wait for itself.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::Connection;
use super::driver::{Role, Timeouts};

const DEFAULT_LIMIT: usize = 16;
pub const MOST_CONNECTIONS: usize = 10_000;
/// Each holder takes one share of this many permits, so the limit can change while some are held.
const PERMITS: usize = 1 << 28;
/// A connection that nobody has needed for this long is closed when another is taken.
const SPARE_FOR: Duration = Duration::from_secs(60);

static POOLS: Mutex<BTreeMap<u128, Weak<Pool>>> = Mutex::new(BTreeMap::new());
/// A job for each long transaction, at any login.
static LONG_HOLDERS: Mutex<Vec<Arc<str>>> = Mutex::new(Vec::new());

/// What a connection was set up for.
pub type Purpose = (Role, Timeouts);

pub struct Idle {
    pub connection: Box<dyn Connection>,
    pub purpose: Purpose,
    pub since: Instant,
}

pub struct Pool {
    /// Each `max_connections` that is set, for as long as its job is loaded.
    limits: Mutex<Vec<Weak<usize>>>,
    slots: Arc<Semaphore>,
    long_slots: Arc<Semaphore>,
    patient_slots: Arc<Semaphore>,
    taken: AtomicUsize,
    taken_long: AtomicUsize,
    /// The most recently used last.
    idle: Mutex<Vec<Idle>>,
}

/// The right to use one connection.
pub struct Slot {
    pool: Arc<Pool>,
    long_job: Option<Arc<str>>,
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

/// The right to hold a connection for as long as a lock takes.
pub struct Patience {
    _permit: OwnedSemaphorePermit,
}

impl Pool {
    pub fn of(login_id: u128) -> Arc<Self> {
        let mut pools = POOLS.lock();
        pools.retain(|_, pool| pool.strong_count() > 0);
        pools.get(&login_id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let [slots, long_slots, patient_slots] = [(); 3].map(|()| Arc::new(Semaphore::new(PERMITS)));
            let (limits, taken, taken_long, idle) = Default::default();
            let pool = Arc::new(Self { limits, slots, long_slots, patient_slots, taken, taken_long, idle });
            pools.insert(login_id, Arc::downgrade(&pool));
            pool
        })
    }

    /// The limit counts until the result is dropped.
    pub fn limit_to(&self, limit: usize) -> Arc<usize> {
        let (limit, mut limits) = (Arc::new(limit), self.limits.lock());
        limits.retain(|limit| limit.strong_count() > 0);
        limits.push(Arc::downgrade(&limit));
        limit
    }

    pub fn limit(&self) -> usize {
        self.limits.lock().iter().filter_map(|limit| Some(*limit.upgrade()?)).min().unwrap_or(DEFAULT_LIMIT)
    }

    /// Those who ask first get one first.
    pub async fn slot(self: &Arc<Self>, job: &Arc<str>, is_long: bool) -> Slot {
        let (limit, holds_long) = (self.limit(), || LONG_HOLDERS.lock().contains(job));
        let long = if is_long { share(&self.long_slots, (limit - 1).max(1), holds_long).await } else { None };
        let own = share(&self.slots, limit, || holds_long() && self.taken_long.load(Relaxed) >= limit).await;
        self.taken.fetch_add(1, Relaxed);
        if is_long {
            self.taken_long.fetch_add(1, Relaxed);
            LONG_HOLDERS.lock().push(Arc::clone(job));
        }
        Slot { pool: Arc::clone(self), long_job: is_long.then(|| Arc::clone(job)), _permits: [long, own] }
    }

    /// `None` if half of the connections still have it after `wait`.
    pub async fn patience(&self, wait: Duration) -> Option<Patience> {
        // A pool of one has none to give.
        let share = PERMITS.checked_div(self.limit() / 2).unwrap_or(PERMITS + 1) as u32;
        let slots = Arc::clone(&self.patient_slots);
        let permit = match wait.is_zero() {
            true => slots.try_acquire_many_owned(share).ok(),
            false => tokio::time::timeout(wait, slots.acquire_many_owned(share)).await.ok()?.ok(),
        };
        permit.map(|_permit| Patience { _permit })
    }

    /// After an outage the others are likely to be broken too, and each would cost a job a failure.
    pub fn forget_idle(&self) -> Vec<Idle> {
        std::mem::take(&mut self.idle.lock())
    }
}

/// One of `shares` equal shares of the permits. `None` once `may_pass` says so.
async fn share(permits: &Arc<Semaphore>, shares: usize, may_pass: impl Fn() -> bool) -> Option<OwnedSemaphorePermit> {
    let mut wait = std::pin::pin!(Arc::clone(permits).acquire_many_owned((PERMITS / shares) as u32));
    let mut pause = Duration::ZERO;
    loop {
        match tokio::time::timeout(pause, &mut wait).await {
            Ok(permit) => return permit.ok(),
            Err(_) if may_pass() => return None,
            Err(_) => pause = Duration::from_millis(250),
        }
    }
}

impl Slot {
    /// An idle connection for `purpose` if there is one, and those that are to be closed before another is opened.
    pub fn take_idle(&self, purpose: Purpose) -> (Option<Idle>, Vec<Idle>) {
        let (limit, mut idle) = (self.pool.limit(), self.pool.idle.lock());
        let found = idle.iter().rposition(|idle| idle.purpose == purpose).map(|at| idle.remove(at));
        let over = (idle.len() + self.pool.taken.load(Relaxed)).saturating_sub(limit);
        let unneeded = idle.iter().take_while(|idle| idle.since.elapsed() > SPARE_FOR).count();
        let count = over.max(unneeded).min(idle.len());
        (found, idle.drain(..count).collect())
    }

    pub fn give_back(self, connection: Box<dyn Connection>, purpose: Purpose) {
        // Both change under the lock, so that `take_idle` never counts one connection twice.
        let pool = Arc::clone(&self.pool);
        let mut idle = pool.idle.lock();
        idle.push(Idle { connection, purpose, since: Instant::now() });
        drop(self);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.pool.taken.fetch_sub(1, Relaxed);
        if let Some(job) = &self.long_job {
            self.pool.taken_long.fetch_sub(1, Relaxed);
            let mut holders = LONG_HOLDERS.lock();
            if let Some(at) = holders.iter().position(|holder| holder == job) {
                holders.swap_remove(at);
            }
        }
    }
}
