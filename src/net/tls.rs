//! Whom a TLS client trusts. Certificates are always verified.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};

use crate::error::{Error, Result};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Trusts the certificates in `ca_file`, or else the system's. Each config has a session cache of its own.
pub fn client_config(ca_file: Option<&Path>) -> Result<ClientConfig> {
    Ok(trusting(roots(ca_file)?, rustls::DEFAULT_VERSIONS))
}

/// As `client_config`, but only TLS 1.2. ProFTPD renews no TLS 1.3 session ticket on an upload.
pub fn tls12_config(ca_file: Option<&Path>) -> Result<ClientConfig> {
    Ok(trusting(roots(ca_file)?, &[&rustls::version::TLS12]))
}

/// For a client that is not going to speak TLS: loading the system's roots takes longer than a short run.
pub fn unused_config() -> ClientConfig {
    trusting(Arc::new(RootCertStore::empty()), rustls::DEFAULT_VERSIONS)
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but it is the provider that every crate here uses"
)]
fn trusting(roots: Arc<RootCertStore>, versions: &[&'static SupportedProtocolVersion]) -> ClientConfig {
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_protocol_versions(versions)
        .expect("ring has cipher suites for TLS 1.2 and 1.3")
        .with_root_certificates(roots)
        .with_no_client_auth()
}

fn roots(ca_file: Option<&Path>) -> Result<Arc<RootCertStore>> {
    ca_file.map_or_else(|| Ok(Arc::clone(&SYSTEM_ROOTS)), |path| roots_in(path).map(Arc::new))
}

fn roots_in(path: &Path) -> Result<RootCertStore> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::setting("ca_file", format!("cannot use {}: {cause}", path.display()))
            .with_help("ca_file takes a PEM file with the certificate of the server's authority")
    };
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(path).map_err(|error| unusable(&error))? {
        roots.add(certificate.map_err(|error| unusable(&error))?).map_err(|error| unusable(&error))?;
    }
    if roots.is_empty() { Err(unusable(&"it holds no certificate")) } else { Ok(roots) }
}
