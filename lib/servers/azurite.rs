//! Azurite, Microsoft's emulator of Azure Blob, with the container `lake`. The tests look into it with curl and a
//! shared access signature.

use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};

use super::Server;
use super::object_store::{ObjectStore, curl, escaped, values};
use super::util::{cached, random_password, wait_until};

const ACCOUNT: &str = "tester";

pub struct Azurite {
    pub endpoint: String,
    pub access_key: String,
    /// Allows everything.
    pub sas_token: String,
    pub server: Server,
}

impl Azurite {
    pub fn start() -> Self {
        let key = random_password();
        let access_key = STANDARD.encode(&key);
        let server = Server::launch(|_, port| {
            let home = cached("azurite");
            let mut node = Command::new(home.join("bin/node"));
            node.arg(home.join("app/node_modules/azurite/dist/src/blob/main.js"));
            node.args(["--blobHost", "127.0.0.1", "--blobPort", &port.to_string()]);
            node.args(["--inMemoryPersistence", "--disableTelemetry", "--silent"]);
            node.env("AZURITE_ACCOUNTS", format!("{ACCOUNT}:{access_key}"));
            node
        });
        let (rights, expiry, version) = ("rwdlac", "2999-01-01T00:00:00Z", "2019-12-12");
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).unwrap();
        mac.update(format!("{ACCOUNT}\n{rights}\nb\nsco\n\n{expiry}\n\n\n{version}\n").as_bytes());
        let signature = escaped(&STANDARD.encode(mac.finalize().into_bytes()));
        let sas_token = format!("sv={version}&ss=b&srt=sco&sp={rights}&se={expiry}&sig={signature}");
        let endpoint = format!("http://127.0.0.1:{}/{ACCOUNT}", server.port);
        let azurite = Self { endpoint, access_key, sas_token, server };
        wait_until("the container", || azurite.request("PUT", "?restype=container&", &[], b"").is_some());
        azurite
    }

    /// `target` follows the container in the URL, and ends where the token can follow. `None` unless it succeeds.
    pub fn request(&self, method: &str, target: &str, headers: &[&str], body: &[u8]) -> Option<Vec<u8>> {
        let headers = headers.iter().flat_map(|header| ["-H", header]);
        curl(method, &format!("{}/lake{target}{}", self.endpoint, self.sas_token), headers, body)
    }

    pub fn put_with(&self, key: &str, header: &str, content: impl AsRef<[u8]>) {
        let headers = ["x-ms-blob-type: BlockBlob", header];
        self.request("PUT", &format!("/{}?", escaped(key)), &headers, content.as_ref()).unwrap();
    }
}

impl ObjectStore for Azurite {
    fn keys(&self, prefix: &str) -> String {
        let Self { endpoint, access_key, .. } = self;
        format!(
            "type = 'azure'\nurl = 'az://lake/{prefix}'\nendpoint = '{endpoint}'\naccount = '{ACCOUNT}'\n\
             access_key = '{access_key}'\n"
        )
    }

    fn put(&self, key: &str, content: impl AsRef<[u8]>) {
        self.put_with(key, "x-ms-meta-from: a test", content);
    }

    fn get(&self, key: &str) -> Vec<u8> {
        self.request("GET", &format!("/{}?", escaped(key)), &[], b"").unwrap()
    }

    fn remove(&self, key: &str) {
        self.request("DELETE", &format!("/{}?", escaped(key)), &[], b"").unwrap();
    }

    fn names(&self) -> Vec<String> {
        values(self.request("GET", "?restype=container&comp=list&", &[], b"").unwrap(), "Name")
    }
}
