//! A connection, with or without TLS, on which no read or write waits for ever.

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{fmt, io};

use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep, timeout};
use tokio_rustls::TlsConnector;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Link {
    stream: Box<dyn Stream>,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// The longest silence. It is shared, so that it can be changed once a client owns the link.
    pub patience: Arc<Mutex<Duration>>,
    /// Is read before anything that the server sends.
    pub unread: &'static [u8],
    silence: Option<Pin<Box<Sleep>>>,
}

impl Link {
    pub async fn dial(host: &str, port: u16, patience: Duration) -> io::Result<Self> {
        let socket = timeout(patience, TcpStream::connect((host, port))).await.map_err(|_| timed_out())??;
        socket.set_nodelay(true)?;
        let (peer, local, patience) = (socket.peer_addr()?, socket.local_addr()?, Arc::new(Mutex::new(patience)));
        Ok(Self { stream: Box::new(socket), peer, local, patience, unread: b"", silence: None })
    }

    pub async fn secure(self, host: &str, config: ClientConfig) -> io::Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let patience = *self.patience.lock();
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, self.stream);
        let stream = timeout(patience, handshake).await.map_err(|_| timed_out())??;
        Ok(Self { stream: Box::new(stream), ..self })
    }

    fn watch<T>(&mut self, context: &mut Context<'_>, outcome: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if outcome.is_ready() {
            self.silence = None;
            return outcome;
        }
        let patience = *self.patience.lock();
        let silence = self.silence.get_or_insert_with(|| Box::pin(sleep(patience)));
        silence.as_mut().poll(context).map(|()| Err(timed_out()))
    }
}

fn timed_out() -> io::Error {
    io::Error::new(io::ErrorKind::TimedOut, "timed out: the server was silent for longer than `timeout`")
}

impl fmt::Debug for Link {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "a link to {}", self.peer)
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let unread = self.unread;
        if !unread.is_empty() {
            let (now, later) = unread.split_at(unread.len().min(buffer.remaining()));
            buffer.put_slice(now);
            self.unread = later;
            return Poll::Ready(Ok(()));
        }
        let outcome = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.watch(context, outcome)
    }
}

impl AsyncWrite for Link {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch(context, outcome)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_flush(context);
        self.watch(context, outcome)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let outcome = Pin::new(&mut self.stream).poll_shutdown(context);
        self.watch(context, outcome)
    }
}
