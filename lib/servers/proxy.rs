//! A TCP proxy that breaks links on request.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::util::{RUNTIME, block_on};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Direction {
    ToServer,
    ToClient,
}

/// Forwards to a port on loopback. A fault strikes one link, once; later links are sound.
pub struct Proxy {
    pub port: u16,
    target: u16,
    shared: Arc<Shared>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    fault: Mutex<Option<Fault>>,
    open_links: Mutex<CancellationToken>,
    links: AtomicUsize,
    strikes: AtomicUsize,
    /// While they are recorded.
    requests: Mutex<Option<Vec<String>>>,
}

struct Fault {
    direction: Direction,
    trigger: Trigger,
    stall: bool,
}

enum Trigger {
    Bytes(usize),
    Text(Vec<u8>),
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        let socket = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = socket.local_addr().unwrap().port();
        let shared = Arc::<Shared>::default();
        let listener = RUNTIME.spawn({
            let shared = Arc::clone(&shared);
            async move {
                while let Ok((client, _)) = socket.accept().await {
                    shared.links.fetch_add(1, Ordering::SeqCst);
                    let cut = shared.open_links.lock().clone();
                    tokio::spawn(cut.run_until_cancelled_owned(link(client, target, Arc::clone(&shared))));
                }
            }
        });
        Self { port, target, shared, listener }
    }

    /// The server's URL or ODBC string, changed to go through this proxy.
    pub fn reroute(&self, url: &str) -> String {
        [":", "Port="].iter().fold(url.to_owned(), |url, before| {
            url.replacen(&format!("{before}{}", self.target), &format!("{before}{}", self.port), 1)
        })
    }

    /// Lets that many more bytes pass, counted over all links, and closes the link that carries the next.
    pub fn cut_after(&self, bytes: usize, direction: Direction) {
        self.arm(direction, Trigger::Bytes(bytes), false);
    }

    /// As `cut_after`, but the link stays open and falls silent both ways.
    pub fn stall_after(&self, bytes: usize, direction: Direction) {
        self.arm(direction, Trigger::Bytes(bytes), true);
    }

    /// Closes the next link that carries this text in one piece, and drops that piece.
    pub fn cut_at(&self, text: &str, direction: Direction) {
        self.arm(direction, Trigger::Text(text.into()), false);
    }

    pub fn stall_at(&self, text: &str, direction: Direction) {
        self.arm(direction, Trigger::Text(text.into()), true);
    }

    /// Closes every open link now, stalled ones too.
    pub fn cut_all(&self) {
        std::mem::take(&mut *self.shared.open_links.lock()).cancel();
    }

    /// How many faults have struck. A test that armed one checks this, or it may have proved nothing.
    pub fn strikes(&self) -> usize {
        self.shared.strikes.load(Ordering::SeqCst)
    }

    /// How many links were ever opened.
    pub fn links(&self) -> usize {
        self.shared.links.load(Ordering::SeqCst)
    }

    /// What clients send while `work` runs, in the pieces in which it came. Without TLS, a statement is one piece.
    pub fn requests_during(&self, work: impl FnOnce()) -> Vec<String> {
        *self.shared.requests.lock() = Some(Vec::new());
        work();
        self.shared.requests.lock().take().unwrap()
    }

    fn arm(&self, direction: Direction, trigger: Trigger, stall: bool) {
        *self.shared.fault.lock() = Some(Fault { direction, trigger, stall });
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
        self.cut_all();
    }
}

impl Shared {
    /// How much of `piece` may pass, and the fault that strikes after it.
    fn admit(&self, piece: &[u8], direction: Direction) -> (usize, Option<Fault>) {
        let mut armed = self.fault.lock();
        let passes = match armed.as_mut().filter(|fault| fault.direction == direction).map(|fault| &mut fault.trigger) {
            Some(Trigger::Bytes(left)) if *left < piece.len() => *left,
            Some(Trigger::Bytes(left)) => {
                *left -= piece.len();
                return (piece.len(), None);
            }
            Some(Trigger::Text(text)) if memchr::memmem::find(piece, text).is_some() => 0,
            _ => return (piece.len(), None),
        };
        self.strikes.fetch_add(1, Ordering::SeqCst);
        (passes, armed.take())
    }
}

async fn link(mut client: TcpStream, target: u16, shared: Arc<Shared>) {
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", target)).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let ended = tokio::try_join!(
        forward(from_client, to_server, Direction::ToServer, &shared),
        forward(from_server, to_client, Direction::ToClient, &shared),
    );
    if let Err(Some(Fault { stall: true, .. })) = ended {
        std::future::pending::<()>().await;
    }
}

/// Fails with the fault that struck, or with none if the link broke by itself.
async fn forward(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    direction: Direction,
    shared: &Shared,
) -> Result<(), Option<Fault>> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = from.read(&mut buffer).await.map_err(|_| None)?;
        if length == 0 {
            return to.shutdown().await.map_err(|_| None);
        }
        if let Some(requests) = shared.requests.lock().as_mut().filter(|_| direction == Direction::ToServer) {
            requests.push(String::from_utf8_lossy(&buffer[..length]).into_owned());
        }
        let (passes, fault) = shared.admit(&buffer[..length], direction);
        to.write_all(&buffer[..passes]).await.map_err(|_| None)?;
        if fault.is_some() {
            return Err(fault);
        }
    }
}
