//! MinIO, with the bucket `lake`. The tests look into it with curl, which signs by itself.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::util::{cached, listening, program, random_password, wait_until};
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

    /// The lines of a `[source]` or `[[sink]]` that reach this prefix, starting with its `type`.
    pub fn keys(&self, prefix: &str) -> String {
        let (Self { endpoint, secret, .. }, key) = (self, ACCESS_KEY);
        format!(
            "type = 's3'\nurl = 's3://lake/{prefix}'\nendpoint = '{endpoint}'\nregion = 'us-east-1'\n\
             access_key_id = '{key}'\nsecret_access_key = '{secret}'\n"
        )
    }

    /// `target` follows the bucket in the URL, escaped. `None` unless it succeeds.
    pub fn request(&self, method: &str, target: &str, body: &[u8]) -> Option<Vec<u8>> {
        let mut curl = Command::new(program("curl"));
        curl.args(["-sf", "--noproxy", "*", "--aws-sigv4", "aws:amz:us-east-1:s3", "-X", method]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-u", &format!("{ACCESS_KEY}:{}", self.secret)]);
        if self.endpoint.starts_with("https") {
            curl.arg("--cacert").arg(self.server.dir.join("ca.pem"));
        }
        if method == "PUT" {
            curl.args(["-H", "content-type: application/octet-stream", "--data-binary", "@-"]);
        }
        curl.arg(format!("{}/lake{target}", self.endpoint)).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = curl.spawn().unwrap();
        child.stdin.take().unwrap().write_all(body).unwrap();
        Some(child.wait_with_output().unwrap()).filter(|output| output.status.success()).map(|output| output.stdout)
    }

    pub fn put(&self, key: &str, content: impl AsRef<[u8]>) {
        self.request("PUT", &target(key), content.as_ref()).unwrap();
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.request("GET", &target(key), b"").unwrap()
    }

    pub fn remove(&self, key: &str) {
        self.request("DELETE", &target(key), b"").unwrap();
    }

    /// The first thousand keys.
    pub fn names(&self) -> Vec<String> {
        self.values("?list-type=2", "Key")
    }

    /// The IDs of the open uploads.
    pub fn uploads(&self) -> Vec<String> {
        self.values("?uploads=", "UploadId")
    }

    /// All objects, one after another.
    pub fn text(&self) -> String {
        self.names().iter().map(|key| String::from_utf8(self.get(key)).unwrap()).collect()
    }

    fn values(&self, query: &str, element: &str) -> Vec<String> {
        let listing = String::from_utf8(self.request("GET", query, b"").unwrap()).unwrap();
        listing.split(&format!("<{element}>")).skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
    }
}

fn target(key: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    let escaped = key.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") });
    format!("/{}", escaped.collect::<String>())
}
