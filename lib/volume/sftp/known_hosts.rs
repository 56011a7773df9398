//! Which host keys are trusted. An unknown, changed or revoked key is always refused.
//!
//! libssh2's own reader ignores `@revoked` and wildcards and gives up at one bad line, so it is not used.

use std::io::ErrorKind;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use globset::GlobBuilder;
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use tidepoll_base::error::{Error, Result};

/// What the files say of one host.
#[derive(Debug, Default)]
pub struct KnownKeys {
    trusted: Vec<Vec<u8>>,
    revoked: Vec<Vec<u8>>,
}

/// A host as `known_hosts` spells it.
pub fn host_name(host: &str, port: u16) -> String {
    if port == 22 { host.to_lowercase() } else { format!("[{}]:{port}", host.to_lowercase()) }
}

pub fn fingerprint(key: &[u8]) -> String {
    format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key)))
}

/// A fingerprint as `fingerprint` spells it, if `text` is one.
pub fn parse_fingerprint(text: &str) -> Option<String> {
    let text = text.trim().trim_end_matches('=');
    let hash = BASE64_STANDARD_NO_PAD.decode(text.strip_prefix("SHA256:")?).ok()?;
    (hash.len() == 32).then(|| text.to_owned())
}

/// Such as `ssh-ed25519`. A key starts with the length and name of its type.
fn key_type(key: &[u8]) -> &str {
    let name = key.split_first_chunk().and_then(|(length, rest)| rest.get(..u32::from_be_bytes(*length) as usize));
    name.and_then(|name| std::str::from_utf8(name).ok()).unwrap_or("unknown")
}

impl KnownKeys {
    /// The files are read for each connection, so a key that is added needs no reload.
    pub fn load(files: &[PathBuf], host: &str) -> Result<Self> {
        let mut keys = Self::default();
        for file in files {
            match std::fs::read(file) {
                Ok(bytes) => keys.add(&String::from_utf8_lossy(&bytes), host),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => {
                    return Err(Error::needs_person(format!("cannot read {}: {error}", file.display()))
                        .with_help("point `known_hosts` at a file that tidepoll's user can read, or set `host_key`"));
                }
            }
        }
        Ok(keys)
    }

    fn add(&mut self, text: &str, host: &str) {
        for line in text.trim_start_matches('\u{feff}').lines() {
            let (list, hosts, key) = match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["@revoked", hosts, _, key, ..] => (&mut self.revoked, hosts, key),
                [hosts, _, key, ..] if !hosts.starts_with(['#', '@']) => (&mut self.trusted, hosts, key),
                _ => continue,
            };
            if names_host(hosts, host) {
                list.extend(BASE64_STANDARD.decode(key));
            }
        }
    }

    pub fn has_type(&self, name: &str) -> bool {
        self.trusted.iter().any(|key| key_type(key) == name && !self.revoked.contains(key))
    }

    /// `file` is where a person would add the key.
    pub fn verify(&self, key: &[u8], host: &str, file: &str) -> Result<()> {
        let (print, kind) = (fingerprint(key), key_type(key));
        if self.revoked.iter().any(|revoked| revoked == key) {
            return Err(Error::needs_person(format!("the server's host key {print} is marked @revoked"))
                .with_help("ask the server's owner for a new key"));
        }
        if self.trusted.iter().any(|trusted| trusted == key) {
            return Ok(());
        }
        let what = if self.trusted.is_empty() { "is not known" } else { "has changed, which may mean an impostor" };
        Err(Error::needs_person(format!("the server's host key {what}: it shows {kind} {print}")).with_help(format!(
            "if the server's owner confirms that fingerprint, set host_key = \"{print}\", or add this line to {file}:\n\
             {host} {kind} {}",
            BASE64_STANDARD.encode(key)
        )))
    }
}

fn names_host(patterns: &str, host: &str) -> bool {
    if let Some(hashed) = patterns.strip_prefix("|1|") {
        let verified = hashed.split_once('|').and_then(|(salt, hash)| {
            let mac = Hmac::<Sha1>::new_from_slice(&BASE64_STANDARD.decode(salt).ok()?).ok()?;
            mac.chain_update(host).verify_slice(&BASE64_STANDARD.decode(hash).ok()?).ok()
        });
        return verified.is_some();
    }
    let fits = |pattern: &str| {
        if !pattern.contains(['*', '?']) {
            return pattern.eq_ignore_ascii_case(host);
        }
        let literal =
            |char: char| if matches!(char, '*' | '?') { char.to_string() } else { globset::escape(&char.to_string()) };
        let glob = GlobBuilder::new(&pattern.chars().map(literal).collect::<String>()).case_insensitive(true).build();
        glob.is_ok_and(|glob| glob.compile_matcher().is_match(host))
    };
    patterns.split(',').any(fits) && !patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
}

#[cfg(test)]
#[path = "tests/known_hosts.rs"]
mod tests;
