//! Whom a TLS client trusts, and who it says it is. Certificates are always verified.

use std::cell::Cell;
use std::error::Error as StdError;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{ResolvesClientCert, WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    SupportedProtocolVersion,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;

pub const CERTIFICATE_WANTED: &str = "the server asks for a client certificate: set `client_cert` and `client_key`";
pub const CERTIFICATE_REFUSED: &str = "check that the server accepts the certificate in `client_cert` and `client_key`";

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but it is the provider that every crate here uses"
)]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

tokio::task_local! {
    static WAS_ASKED: Cell<bool>;
}

/// The keys for TLS, which every table that names a server shares.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
pub struct TlsKeys {
    /// A PEM file of the certificate authorities to trust, in place of the system's. For a database or a queue, it also
    /// makes TLS required and verified.
    pub ca_file: Option<PathBuf>,
    /// A PEM file with the certificate to show to a server that asks for one. Default: none.
    pub client_cert: Option<PathBuf>,
    /// A PEM file with that certificate's private key. Default: the key is in `client_cert`.
    pub client_key: Option<PathBuf>,
}

impl TlsKeys {
    /// The name of one that is set, for refusing it where there is no TLS.
    pub fn first_given(&self) -> Option<&'static str> {
        let keys = [("ca_file", &self.ca_file), ("client_cert", &self.client_cert), ("client_key", &self.client_key)];
        keys.into_iter().find_map(|(key, path)| path.as_ref().map(|_| key))
    }

    /// Finds the files, and fails unless they can be used.
    pub fn resolve(&self, context: &Context) -> Result<TlsFiles> {
        if self.client_cert.is_none() && self.client_key.is_some() {
            return Err(Error::setting("client_key", "`client_key` needs its certificate in `client_cert`"));
        }
        let files = TlsFiles {
            ca_file: self.ca_file.as_ref().map(|path| context.path(path)),
            identity: self
                .client_cert
                .as_ref()
                .map(|cert| (context.path(cert), context.path(self.client_key.as_ref().unwrap_or(cert)))),
        };
        files.ca_file.as_deref().map(Authorities::read).transpose()?;
        files.read_identity()?;
        Ok(files)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TlsFiles {
    pub ca_file: Option<PathBuf>,
    /// The client's certificate chain, and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    pub fn is_empty(&self) -> bool {
        self.first_given().is_none()
    }

    /// As `TlsKeys::first_given`.
    pub fn first_given(&self) -> Option<&'static str> {
        self.ca_file.as_ref().map(|_| "ca_file").or(self.identity.as_ref().map(|_| "client_cert"))
    }

    /// Trusts the certificates in `ca_file`, or else the system's. Each config has a session cache of its own.
    pub fn config(&self) -> Result<ClientConfig> {
        self.config_for(rustls::DEFAULT_VERSIONS)
    }

    /// As `config`, but only TLS 1.2. ProFTPD renews no TLS 1.3 session ticket on an upload.
    pub fn tls12_config(&self) -> Result<ClientConfig> {
        self.config_for(&[&rustls::version::TLS12])
    }

    fn config_for(&self, versions: &[&'static SupportedProtocolVersion]) -> Result<ClientConfig> {
        let builder = builder(versions);
        let builder = match &self.ca_file {
            Some(path) => builder.dangerous().with_custom_certificate_verifier(Arc::new(Authorities::read(path)?)),
            None => builder.with_root_certificates(Arc::clone(&SYSTEM_ROOTS)),
        };
        Ok(builder.with_client_cert_resolver(Arc::new(ClientIdentity(self.read_identity()?))))
    }

    fn read_identity(&self) -> Result<Option<Arc<CertifiedKey>>> {
        let Some((cert, key)) = &self.identity else { return Ok(None) };
        let chain = certificates_in(cert).map_err(|cause| {
            unusable("client_cert", cert, &cause)
                .with_help("client_cert takes a PEM file: the certificate, then its chain")
        })?;
        let wrong_key = |cause: &dyn Display| {
            unusable("client_key", key, cause)
                .with_help("client_key takes the certificate's private key, as unencrypted PEM")
        };
        let pem = std::fs::read(key).map_err(|error| wrong_key(&error))?;
        // The parser's own message may quote a line of the key.
        let private =
            PrivateKeyDer::from_pem_slice(&pem).map_err(|_| wrong_key(&"it holds no unencrypted private key"))?;
        let signer = PROVIDER.key_provider.load_private_key(private).map_err(|error| wrong_key(&error))?;
        let identity = CertifiedKey::new(chain, signer);
        // Any other error means that rustls cannot parse the certificate, as with X.509 version 1, which servers take.
        match identity.keys_match() {
            Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
                Err(wrong_key(&"it is not the key of the certificate in `client_cert`"))
            }
            _ => Ok(Some(Arc::new(identity))),
        }
    }

    /// The way out of a failed connection, if TLS may be the cause. `was_asked` is from `noting_request`.
    pub fn help(&self, error: &(dyn StdError + 'static), was_asked: bool) -> Option<&'static str> {
        use AlertDescription::{
            BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA,
        };
        match cause(error) {
            Some(rustls::Error::InvalidCertificate(_)) => Some(
                "set `ca_file` to the certificate of the server's authority, and use a host name that the server's \
                 certificate holds",
            ),
            Some(rustls::Error::AlertReceived(
                CertificateRequired | BadCertificate | CertificateExpired | CertificateUnknown | UnknownCA,
            )) => Some(self.certificate_help()),
            _ => was_asked.then(|| self.certificate_help()),
        }
    }

    /// For a server that asked for a client certificate, and then refused us.
    pub fn certificate_help(&self) -> &'static str {
        if self.identity.is_some() { CERTIFICATE_REFUSED } else { CERTIFICATE_WANTED }
    }
}

/// For a client that is not going to speak TLS: loading the system's roots takes longer than a short run.
pub fn unused_config() -> ClientConfig {
    builder(rustls::DEFAULT_VERSIONS).with_root_certificates(RootCertStore::empty()).with_no_client_auth()
}

/// Also says whether a server asked for a client certificate meanwhile. One that gets none often just hangs up.
pub async fn noting_request<T>(connect: impl Future<Output = T>) -> (T, bool) {
    WAS_ASKED.scope(Cell::new(false), async { (connect.await, WAS_ASKED.with(Cell::get)) }).await
}

/// The TLS error behind `error`. An I/O error's `source` skips the error that it wraps.
pub fn cause<'e>(error: &'e (dyn StdError + 'static)) -> Option<&'e rustls::Error> {
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(wrapped) => cause(wrapped),
        None => error.downcast_ref().or_else(|| cause(error.source()?)),
    }
}

fn builder(
    versions: &[&'static SupportedProtocolVersion],
) -> rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier> {
    ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
        .with_protocol_versions(versions)
        .expect("ring has cipher suites for TLS 1.2 and 1.3")
}

fn unusable(key: &str, path: &Path, cause: &dyn Display) -> Error {
    Error::setting(key, format!("cannot use {}: {cause}", path.display()))
}

fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let pem = std::fs::read(path).map_err(|error| error.to_string())?;
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem);
    // The file may hold a key too, which the parser's own message could quote.
    let certificates: Vec<_> =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(|_| "it is not valid PEM")?;
    if certificates.is_empty() { Err("it holds no certificate".into()) } else { Ok(certificates) }
}

#[derive(Debug)]
struct ClientIdentity(Option<Arc<CertifiedKey>>);

impl ResolvesClientCert for ClientIdentity {
    fn resolve(&self, _authorities: &[&[u8]], _schemes: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        let _ = WAS_ASKED.try_with(|was_asked| was_asked.set(true));
        self.0.clone()
    }

    fn has_certs(&self) -> bool {
        self.0.is_some()
    }
}

/// The certificates of a `ca_file`. A server may also present one of them itself.
#[derive(Debug)]
struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Authorities {
    fn read(path: &Path) -> Result<Self> {
        let wrong = |cause: &dyn Display| {
            unusable("ca_file", path, cause)
                .with_help("ca_file takes a PEM file with the certificate of the server's authority")
        };
        let (certificates, mut roots) = (certificates_in(path).map_err(|cause| wrong(&cause))?, RootCertStore::empty());
        for certificate in &certificates {
            roots.add(certificate.clone()).map_err(|error| wrong(&error))?;
        }
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::clone(&PROVIDER)).build();
        Ok(Self { certificates, chains: chains.map_err(|error| wrong(&error))? })
    }
}

impl ServerCertVerifier for Authorities {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.chains.verify_server_cert(presented, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as an authority's, which webpki refuses in a server.
            // It has checked the dates by then, but not the name.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if self.certificates.iter().any(|trusted| trusted[..] == presented[..]) =>
            {
                verify_server_name(&ParsedCertificate::try_from(presented)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

#[cfg(test)]
#[path = "tests/tls.rs"]
mod tests;
