//! What tests do with any object store, from outside.

use std::ffi::OsStr;
use std::io::Write;
use std::process::{Command, Stdio};

use super::util::program;

pub trait ObjectStore: 'static {
    /// The lines of a `[source]` or `[[sink]]` that reach this prefix, starting with its `type`.
    fn keys(&self, prefix: &str) -> String;

    fn put(&self, key: &str, content: impl AsRef<[u8]>);

    fn get(&self, key: &str) -> Vec<u8>;

    fn remove(&self, key: &str);

    /// The first thousand keys.
    fn names(&self) -> Vec<String>;

    /// The IDs of the open uploads, on a store that has such.
    fn uploads(&self) -> Vec<String> {
        Vec::new()
    }

    /// All objects, one after another.
    fn text(&self) -> String {
        self.names().iter().map(|key| String::from_utf8(self.get(key)).unwrap()).collect()
    }
}

/// The reply's body. `None` unless it succeeds.
pub fn curl(method: &str, url: &str, options: impl IntoIterator<Item: AsRef<OsStr>>, body: &[u8]) -> Option<Vec<u8>> {
    let mut curl = Command::new(program("curl"));
    curl.args(["-sf", "--noproxy", "*", "-X", method]).args(options);
    if method == "PUT" {
        curl.args(["-H", "content-type: application/octet-stream", "--data-binary", "@-"]);
    }
    let mut child = curl.arg(url).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(body).unwrap();
    Some(child.wait_with_output().unwrap()).filter(|output| output.status.success()).map(|output| output.stdout)
}

/// The text of each such element in a listing.
pub fn values(listing: Vec<u8>, element: &str) -> Vec<String> {
    let listing = String::from_utf8(listing).unwrap();
    listing.split(&format!("<{element}>")).skip(1).map(|rest| rest.split('<').next().unwrap().into()).collect()
}

pub fn escaped(key: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    key.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}
