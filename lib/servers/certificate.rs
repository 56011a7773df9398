//! A private authority, and a certificate from it for `localhost` and `127.0.0.1`.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::util::{program, run};

/// Three PEM files.
#[derive(Clone)]
pub struct Certificate {
    pub ca_file: PathBuf,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl Certificate {
    pub fn create(dir: &Path) -> Self {
        let issue = |rest: &str| {
            let common = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
            run(Command::new(program("openssl")).current_dir(dir).args(common.split(' ')).args(rest.split(' ')));
        };
        issue("-subj /CN=tidepoll-tests -keyout ca.key -out ca.pem");
        issue(
            "-subj /CN=localhost -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE",
        );
        Self::within(dir)
    }

    /// Where `create` puts the files.
    pub(super) fn within(dir: &Path) -> Self {
        Self { ca_file: dir.join("ca.pem"), cert_file: dir.join("server.pem"), key_file: dir.join("server.key") }
    }
}
