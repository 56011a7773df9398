//! Listens, and serves connections. A client can hold only so much, for only so long.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::{Extension, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tidepoll_base::error::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// For the TLS handshake, and for each request's headers. It also ends an idle connection.
pub(super) const HEADER_TIME: Duration = Duration::from_secs(10);
/// How long a client may leave an answer unread.
const STALL_TIME: Duration = Duration::from_secs(30);
const LINGER_TIME: Duration = Duration::from_secs(2);
const MAX_HEADER_BYTES: usize = 64 << 10;
/// For each address. The rest wait in the kernel's backlog, so that jobs keep their file descriptors.
const MAX_CONNECTIONS: usize = 1024;

/// Where a request came from.
#[derive(Clone)]
pub enum Caller {
    Network(SocketAddr),
    /// The command line, through the state folder's socket or in this process.
    Local,
}

/// The certificate that is served, which can be read again while the daemon runs.
pub struct Tls {
    chain: PathBuf,
    key: PathBuf,
    acceptor: Mutex<TlsAcceptor>,
}

impl Tls {
    pub fn read(chain: PathBuf, key: PathBuf) -> Result<Self> {
        let unusable = |path: &PathBuf, cause: &dyn std::fmt::Display| {
            Error::invalid(format!("cannot serve HTTPS with {}: {cause}", path.display()))
                .with_help("--tls-cert takes a PEM certificate chain, and --tls-key its unencrypted PEM private key")
        };
        let certificates = CertificateDer::pem_file_iter(&chain).and_then(Iterator::collect);
        let certificates: Vec<_> = certificates.map_err(|error| unusable(&chain, &error))?;
        // The parser's own message may quote a line of the key.
        let private = std::fs::read(&key).map_err(|error| unusable(&key, &error))?;
        let private =
            PrivateKeyDer::from_pem_slice(&private).map_err(|_| unusable(&key, &"it holds no private key"))?;
        #[expect(deprecated, reason = "the build has one provider, which this picks")]
        let config = rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(certificates, private);
        let acceptor = TlsAcceptor::from(Arc::new(config.map_err(|error| unusable(&chain, &error))?));
        Ok(Self { chain, key, acceptor: Mutex::new(acceptor) })
    }

    /// After a failure, the last good certificate is still served.
    pub fn reload(&self) -> Result<()> {
        *self.acceptor.lock() = Self::read(self.chain.clone(), self.key.clone())?.acceptor.into_inner();
        Ok(())
    }
}

/// An address that is bound, but refuses connections until it is served.
pub struct Port {
    socket: TcpSocket,
    address: SocketAddr,
    tls: Option<Arc<Tls>>,
}

impl Port {
    /// `flag` names the option in messages.
    pub async fn bind(flag: &str, address: &str, tls: Option<Arc<Tls>>) -> Result<Self> {
        let wrong = || Error::invalid(format!("{flag} {address} is not an address")).with_help("write HOST:PORT");
        let wanted = tokio::net::lookup_host(address).await.ok().and_then(|found| found.min()).ok_or_else(wrong)?;
        let bind = || {
            let socket = if wanted.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(wanted)?;
            Ok((socket.local_addr()?, socket))
        };
        let (address, socket) = bind().map_err(|error: io::Error| {
            Error::invalid(format!("cannot listen on {address}: {error}"))
                .with_help(format!("choose another address with {flag}"))
        })?;
        if tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!(
                "{flag} {address} is not on loopback and has no TLS, so tokens and records cross the network \
                 unprotected: set --tls-cert and --tls-key"
            );
        }
        Ok(Self { socket, address, tls })
    }

    /// How a browser on this machine reaches it.
    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        match self.address {
            any if any.ip().is_unspecified() => format!("{scheme}://localhost:{}", any.port()),
            address => format!("{scheme}://{address}"),
        }
    }
}

/// All listeners and connections of one process.
#[derive(Clone, Default)]
pub struct Server {
    pub(super) closing: CancellationToken,
    pub(super) tasks: TaskTracker,
}

impl Server {
    pub fn serve(&self, port: Port, router: Router) -> Result<()> {
        let server = self.clone();
        self.listen(port, move |mut stream, peer, acceptor| {
            let (server, router) = (server.clone(), router.clone());
            async move {
                let (closing, caller) = (server.closing.clone(), Caller::Network(peer));
                match acceptor {
                    None => server.answer(&mut stream, router, caller).await,
                    Some(acceptor) => match timeout(HEADER_TIME, acceptor.accept(&mut stream)).await {
                        Ok(Ok(stream)) => server.answer(stream, router, caller).await,
                        _ => return,
                    },
                }
                // Closing on a body that is still coming would reset the connection, and the sender would
                // never see why it was refused.
                let _ = stream.shutdown().await;
                let mut nowhere = tokio::io::sink();
                closing.run_until_cancelled(timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut nowhere))).await;
            }
        })
    }

    /// Gives each connection to `serve`, in a task of its own.
    pub(super) fn listen<F: Future<Output = ()> + Send + 'static>(
        &self,
        port: Port,
        serve: impl Fn(WriteTimeout<TcpStream>, SocketAddr, Option<TlsAcceptor>) -> F + Send + 'static,
    ) -> Result<()> {
        let Port { socket, address, tls } = port;
        let listener =
            socket.listen(1024).map_err(|error| Error::invalid(format!("cannot listen on {address}: {error}")))?;
        let (tasks, room) = (self.tasks.clone(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        self.until_closed(async move {
            while let Ok(place) = Arc::clone(&room).acquire_owned().await {
                let Some((stream, peer)) = accepted(listener.accept().await).await else { continue };
                let _ = stream.set_nodelay(true);
                let acceptor = tls.as_ref().map(|tls| tls.acceptor.lock().clone());
                let connection = serve(WriteTimeout { stream, stalled: None }, peer, acceptor);
                tasks.spawn(async move {
                    connection.await;
                    drop(place);
                });
            }
        });
        Ok(())
    }

    pub(super) fn until_closed(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(work));
    }

    /// Serves one connection to its end.
    pub(super) async fn answer(self, stream: impl AsyncRead + AsyncWrite + Unpin, router: Router, caller: Caller) {
        let mut http = hyper::server::conn::http1::Builder::new();
        let header_timeout = matches!(caller, Caller::Network(_)).then_some(HEADER_TIME);
        http.timer(TokioTimer::new()).header_read_timeout(header_timeout).max_buf_size(MAX_HEADER_BYTES);
        let service = TowerToHyperService::new(Router::new().fallback_service(router).layer(Extension(caller)));
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
        if self.closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    /// Stops listening, and gives the answers that are on their way a moment.
    pub async fn close(self) {
        self.closing.cancel();
        self.tasks.close();
        let _ = timeout(Duration::from_secs(2), self.tasks.wait()).await;
    }
}

/// Running out of file descriptors passes, so it is waited out.
pub(super) async fn accepted<T>(result: io::Result<T>) -> Option<T> {
    if let Err(error) = &result {
        tracing::debug!("cannot accept a connection: {error}");
        sleep(Duration::from_millis(100)).await;
    }
    result.ok()
}

/// Fails a write that has made no progress for `STALL_TIME`.
pub(super) struct WriteTimeout<S> {
    stream: S,
    stalled: Option<Pin<Box<Sleep>>>,
}

impl<S: AsyncRead + Unpin> AsyncRead for WriteTimeout<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for WriteTimeout<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if let Poll::Ready(written) = Pin::new(&mut self.stream).poll_write(context, bytes) {
            self.stalled = None;
            return Poll::Ready(written);
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(STALL_TIME))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
#[path = "tests/server.rs"]
mod tests;
