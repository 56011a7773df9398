//! MinIO, with the bucket `lake`. The tests look into it with curl, which signs by itself.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::object_store::{ObjectStore, curl, escaped, values};
use super::util::{cached, listening, random_password, wait_until};
use super::{Certificate, Server};

pub const ACCESS_KEY: &str = "tester";

pub struct Minio {
    pub endpoint: String,
    pub secret: String,
    pub server: Server,
}

impl Minio {
    pub fn start() -> Self {
        Self::launch("http", |_| {})
    }

    /// Its authority is `ca.pem` in the server's folder.
    pub fn start_tls() -> Self {
        Self::launch("https", |dir| {
            let Certificate { cert_file, key_file, .. } = Certificate::create(dir);
            super::put(dir.join("certs/public.crt"), std::fs::read(cert_file).unwrap());
            super::put(dir.join("certs/private.key"), std::fs::read(key_file).unwrap());
        })
    }

    fn launch(scheme: &str, prepare: impl FnOnce(&Path)) -> Self {
        let secret = random_password().replace(':', "");
        // A kill is likelier than this to destroy the upload that it is completing.
        let server = Server::launch_with(Signal::TERM, listening, |dir, port| {
            prepare(dir);
            let mut minio = Command::new(cached("minio").join("bin/minio"));
            minio.args([
                "server",
                "--quiet",
                "--certs-dir",
                "certs",
                "data",
                "--address",
                &format!("127.0.0.1:{port}"),
            ]);
            minio.env("MINIO_ROOT_USER", ACCESS_KEY).env("MINIO_ROOT_PASSWORD", &secret).env("HOME", dir);
            minio.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
            minio
        });
        let minio = Self { endpoint: format!("{scheme}://127.0.0.1:{}", server.port), secret, server };
        wait_until("the bucket", || minio.request("PUT", "", b"").is_some());
        minio
    }

    /// `target` follows the bucket in the URL, escaped. `None` unless it succeeds.
    pub fn request(&self, method: &str, target: &str, body: &[u8]) -> Option<Vec<u8>> {
        let (login, authority) = (format!("{ACCESS_KEY}:{}", self.secret), self.server.dir.join("ca.pem"));
        let mut options =
            vec!["--aws-sigv4", "aws:amz:us-east-1:s3", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-u", &login];
        if self.endpoint.starts_with("https") {
            options.extend(["--cacert", authority.to_str().unwrap()]);
        }
        curl(method, &format!("{}/lake{target}", self.endpoint), options, body)
    }
}

impl ObjectStore for Minio {
    fn uploads(&self) -> Vec<String> {
        values(self.request("GET", "?uploads=", b"").unwrap(), "UploadId")
    }

    fn keys(&self, prefix: &str) -> String {
        let (Self { endpoint, secret, .. }, key) = (self, ACCESS_KEY);
        format!(
            "type = 's3'\nurl = 's3://lake/{prefix}'\nendpoint = '{endpoint}'\nregion = 'us-east-1'\n\
             access_key_id = '{key}'\nsecret_access_key = '{secret}'\n"
        )
    }

    fn put(&self, key: &str, content: impl AsRef<[u8]>) {
        self.request("PUT", &format!("/{}", escaped(key)), content.as_ref()).unwrap();
    }

    fn get(&self, key: &str) -> Vec<u8> {
        self.request("GET", &format!("/{}", escaped(key)), b"").unwrap()
    }

    fn remove(&self, key: &str) {
        self.request("DELETE", &format!("/{}", escaped(key)), b"").unwrap();
    }

    fn names(&self) -> Vec<String> {
        values(self.request("GET", "?list-type=2", b"").unwrap(), "Key")
    }
}
