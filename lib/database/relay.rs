//! TLS to a database by our own rules of trust, for a certificate that is its own authority.
//!
//! sqlx refuses such a certificate and takes no other verifier. So it is given a socket in a private folder, whose one
//! connection we pass on under TLS. That connection is as well verified as any other of ours.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rustls::pki_types::ServerName;
use tidepoll_base::error::Result;
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::driver::Login;

pub struct Relay {
    host: String,
    port: u16,
    tls: TlsConnector,
    /// sqlx has refused the server's certificate.
    is_needed: AtomicBool,
}

/// A socket that only this user can reach, and that is gone once it is dropped.
pub struct Socket {
    pub folder: tempfile::TempDir,
    pub path: PathBuf,
    listener: UnixListener,
}

impl Socket {
    pub fn bind(name: &str) -> io::Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("tidepoll").permissions(private).tempdir()?;
        let path = folder.path().join(Path::new(name));
        Ok(Self { listener: UnixListener::bind(&path)?, folder, path })
    }

    pub async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }
}

impl Relay {
    /// `None` without a `ca_file`.
    pub fn new(login: &Login<'_>, host: &str, port: u16) -> Result<Option<Arc<Self>>> {
        if login.tls.ca_file.is_none() {
            return Ok(None);
        }
        let tls = TlsConnector::from(Arc::new(login.tls.config()?));
        Ok(Some(Arc::new(Self {
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            tls,
            is_needed: AtomicBool::new(false),
        })))
    }

    /// Tries `direct`, and `relayed` if that does not trust the certificate.
    pub async fn either<T>(
        &self,
        direct: impl Future<Output = sqlx::Result<T>>,
        relayed: impl Future<Output = sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        if !self.is_needed.load(Ordering::Relaxed) {
            match direct.await {
                Err(sqlx::Error::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {}
                result => return result,
            }
        }
        let result = relayed.await;
        self.is_needed.store(result.is_ok(), Ordering::Relaxed);
        result
    }

    pub async fn dial(&self) -> io::Result<TcpStream> {
        let server = TcpStream::connect((&*self.host, self.port)).await?;
        server.set_nodelay(true).map(|()| server)
    }

    pub async fn secure(&self, server: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.tls.connect(ServerName::try_from(self.host.clone()).map_err(io::Error::other)?, server).await
    }
}

/// Until either end hangs up.
pub fn pass_on(mut client: UnixStream, mut server: TlsStream<TcpStream>) {
    tokio::spawn(async move {
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), tokio::io::split(&mut server));
        tokio::select! {
            _ = tokio::io::copy(&mut from_client, &mut to_server) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        }
    });
}

pub fn no_tls() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the server does not offer TLS")
}
