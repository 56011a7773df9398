//! The connections of one login, which all of the process's jobs share under `max_connections`.
//!
//! A connection goes back to the pool only after a whole exchange; any other is cut, so that no reply is ever taken
//! for that of a later request.
//!
//! No wait is for good. A request waits only for the server while it has a connection. A streamed transfer also waits
//! for the rest of its job, so it needs a `StreamPermit`, and there is one permit fewer than there are connections.

use std::any::Any;
use std::collections::HashMap;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, LazyLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tidepoll_base::error::Result;

use super::link::{Link, LinkError, LinkResult, answered};
use super::server::ServerAddress;
use crate::path;

const DEFAULT_MAX_CONNECTIONS: usize = 8;
/// A connection that has been idle for longer is tested before it is trusted.
const TRUSTED_IDLE: Duration = Duration::from_millis(250);

/// By host, port and user.
type Pools = HashMap<(String, u16, String), Weak<SharedPool>>;
static POOLS: LazyLock<Mutex<Pools>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct SharedPool {
    usage: Mutex<PoolUsage>,
    freed: Condvar,
}

#[derive(Default)]
struct PoolUsage {
    /// One for each volume.
    demands: Vec<Demand>,
    /// Oldest first.
    idle: Vec<IdleConnection>,
    busy: usize,
    streams: usize,
}

/// What one volume asks of the pool.
#[derive(Clone, Copy, PartialEq)]
pub struct Demand {
    /// A hash of all that it logs in with. No job gets a connection that its own keys might not have opened.
    pub credentials: u128,
    pub connections: usize,
    pub max_connections: Option<usize>,
}

struct IdleConnection {
    credentials: u128,
    since: Instant,
    connection: Box<dyn Any + Send>,
}

impl PoolUsage {
    fn limit(&self) -> usize {
        let default = || self.demands.iter().map(|it| it.connections).fold(DEFAULT_MAX_CONNECTIONS, usize::max);
        self.demands.iter().filter_map(|it| it.max_connections).min().unwrap_or_else(default)
    }

    /// Keeps one idle connection for each volume that could use it.
    fn trim(&mut self, credentials: u128) {
        let wanted = self.demands.iter().filter(|it| it.credentials == credentials).count();
        let mut spare = self.idle.iter().filter(|it| it.credentials == credentials).count().saturating_sub(wanted);
        self.idle.retain(|it| {
            let goes = it.credentials == credentials && spare > 0;
            spare -= usize::from(goes);
            !goes
        });
    }
}

/// One volume's way to its server.
pub struct ConnectionPool<L: Link> {
    pub server: ServerAddress,
    pub login: L::Login,
    pub demand: Demand,
    shared: Arc<SharedPool>,
}

struct Connection<L> {
    link: L,
    socket: TcpStream,
    /// Asked for when first needed.
    home: Option<Vec<u8>>,
}

/// Both libraries wait for the server when they are dropped, unless the socket is already closed.
impl<L> Drop for Connection<L> {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

/// A connection in use. Dropping it cuts it, and then frees its place.
pub struct Borrowed<L> {
    connection: Connection<L>,
    /// The volume's folder, absolute.
    base: Vec<u8>,
    permit: BusyPermit,
}

impl<L> Borrowed<L> {
    pub fn link(&mut self) -> &mut L {
        &mut self.connection.link
    }

    pub fn resolve(&self, path: &[u8]) -> Vec<u8> {
        path::normalize(&path::join(&self.base, path))
    }
}

/// Takes its connection along if that is sound, so that the pool's count is never off.
struct BusyPermit(Arc<SharedPool>, Option<IdleConnection>);

impl Drop for BusyPermit {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        usage.busy -= 1;
        usage.idle.extend(self.1.take());
        self.0.freed.notify_one();
    }
}

pub struct StreamPermit(Arc<SharedPool>);

impl Drop for StreamPermit {
    fn drop(&mut self) {
        self.0.usage.lock().streams -= 1;
    }
}

impl<L: Link> ConnectionPool<L> {
    pub fn new(server: ServerAddress, login: L::Login, demand: Demand) -> Self {
        let mut pools = POOLS.lock();
        pools.retain(|_, pool| pool.strong_count() > 0);
        let known = pools.entry((server.host.to_lowercase(), server.port, server.user.clone())).or_default();
        let shared = known.upgrade().unwrap_or_default();
        *known = Arc::downgrade(&shared);
        shared.usage.lock().demands.push(demand);
        Self { server, login, demand, shared }
    }

    /// `None` if a transfer must not keep a connection while it waits for its job.
    pub fn stream_permit(&self) -> Option<StreamPermit> {
        let mut usage = self.shared.usage.lock();
        (usage.streams + 1 < usage.limit()).then(|| {
            usage.streams += 1;
            StreamPermit(Arc::clone(&self.shared))
        })
    }

    /// Waits while the login has as many connections in use as it may.
    pub fn take(&self) -> Result<Borrowed<L>> {
        let (permit, idle) = self.reserve();
        let connect = || -> LinkResult<Borrowed<L>> {
            let mut connection = match idle.and_then(|idle| self.revive(idle)) {
                Some(kept) => kept,
                None => L::connect(&self.server, &self.login).map(|(link, socket)| Connection {
                    link,
                    socket,
                    home: None,
                })?,
            };
            let root = &self.server.root;
            if connection.home.is_none() && !root.starts_with(b"/") {
                connection.home = Some(connection.link.home()?);
            }
            let base = path::join(connection.home.as_deref().unwrap_or_default(), root);
            Ok(Borrowed { connection, base, permit })
        };
        connect().map_err(|fault| fault.into_error().at(format!("cannot connect to {}", self.server.location)).public())
    }

    fn reserve(&self) -> (BusyPermit, Option<IdleConnection>) {
        let mut usage = self.shared.usage.lock();
        // Streams may fill a limit that a reload has just lowered.
        while usage.busy >= usage.limit().max(usage.streams + 1) {
            self.shared.freed.wait(&mut usage);
        }
        usage.busy += 1;
        let own = usage.idle.iter().rposition(|it| it.credentials == self.demand.credentials);
        let own = own.map(|at| usage.idle.remove(at));
        let excess = (usage.busy + usage.idle.len()).saturating_sub(usage.limit()).min(usage.idle.len());
        usage.idle.drain(..excess);
        (BusyPermit(Arc::clone(&self.shared), None), own)
    }

    fn revive(&self, idle: IdleConnection) -> Option<Connection<L>> {
        let mut kept = idle.connection.downcast::<Connection<L>>().ok().filter(|it| !it.link.is_spent(&self.login))?;
        if idle.since.elapsed() < TRUSTED_IDLE {
            return Some(*kept);
        }
        let folder = path::join(kept.home.as_deref().unwrap_or(b"/"), &self.server.root);
        if answered(kept.link.is_folder(&folder)).is_ok() {
            return Some(*kept);
        }
        self.shared.usage.lock().idle.retain(|other| other.since > idle.since);
        None
    }

    /// Keeps the connection if it is sound, and says in an error what was being done.
    pub fn give_back<T>(&self, borrowed: Borrowed<L>, reply: LinkResult<T>, action: &str, path: &[u8]) -> Result<T> {
        if !matches!(reply, Err(LinkError::Broken(_))) {
            let Borrowed { connection, mut permit, .. } = borrowed;
            let (credentials, connection) = (self.demand.credentials, Box::new(connection));
            permit.1 = Some(IdleConnection { credentials, since: Instant::now(), connection });
        }
        reply.map_err(|fault| self.server.failed(fault.into_error(), action, path))
    }

    pub fn rest(&self) {
        self.shared.usage.lock().trim(self.demand.credentials);
    }
}

impl<L: Link> Drop for ConnectionPool<L> {
    fn drop(&mut self) {
        let mut usage = self.shared.usage.lock();
        if let Some(at) = usage.demands.iter().position(|it| *it == self.demand) {
            usage.demands.swap_remove(at);
        }
        usage.trim(self.demand.credentials);
        self.shared.freed.notify_all();
    }
}
