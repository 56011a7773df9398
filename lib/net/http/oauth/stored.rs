//! Where a login's tokens are kept, and how they are encrypted.
//!
//! The key comes from the job's first refresh token, which is never stored. So a state, or its export, gives no token to
//! someone who lacks the job's own secret, and another first token starts another entry.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::SystemRandom;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};

use super::server::AccessToken;

/// Texts by name, which every process that runs the jobs shares.
#[async_trait]
pub trait LoginStore: Send + Sync {
    async fn get(&self, name: &str) -> Result<Option<String>>;

    /// Stores `new` durably if `name` still holds `old`, and says whether it did.
    async fn swap(&self, name: &str, old: Option<&str>, new: &str) -> Result<bool>;
}

static STORE: OnceLock<Box<dyn LoginStore>> = OnceLock::new();

/// Called once, before any job signs in.
pub fn keep_logins_in(store: impl LoginStore + 'static) {
    let _ = STORE.set(Box::new(store));
}

fn store() -> Result<&'static dyn LoginStore> {
    STORE.get().map(|store| &**store).ok_or_else(|| Error::needs_person("there is no state to keep a refresh token in"))
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tokens {
    /// `None` until the server has replaced the first.
    pub refresh: Option<String>,
    /// By a hash of the settings that each was asked with.
    pub access: BTreeMap<String, AccessToken>,
    /// The random number of the renewal that is under way.
    pub renewal: Option<u64>,
}

/// An entry as it was read. Its text differs after every write, even of the same tokens.
pub struct Version {
    pub text: Option<String>,
    pub tokens: Tokens,
}

pub struct StoredLogin {
    pub name: String,
    secret: hmac::Key,
}

impl StoredLogin {
    pub fn new(client_id: &str, first_token: &str) -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, first_token.as_bytes());
        let mut login = Self { name: String::new(), secret };
        login.name = login.hash(&format!("name of {client_id}"));
        login
    }

    pub fn hash(&self, text: &str) -> String {
        URL_SAFE_NO_PAD.encode(&hmac::sign(&self.secret, text.as_bytes()).as_ref()[..18])
    }

    pub async fn read(&self) -> Result<Version> {
        let text = store()?.get(&self.name).await?;
        let damaged = || {
            Error::needs_person("the refresh token in the state cannot be read")
                .with_help("get a new refresh token from the service, and put it in `auth.refresh_token`")
        };
        let tokens = text.as_deref().map(|text| self.decrypt(text).ok_or_else(damaged)).transpose()?;
        Ok(Version { text, tokens: tokens.unwrap_or_default() })
    }

    /// Stores the tokens of `version`. False if someone else has written since that was read.
    pub async fn write(&self, version: &Version) -> Result<bool> {
        let text = self.encrypt(&version.tokens).ok_or_else(|| Error::outage("cannot encrypt the refresh token"))?;
        store()?.swap(&self.name, version.text.as_deref(), &text).await
    }

    /// `change` says whether there is anything to write. It runs again if someone else writes first.
    pub async fn update(&self, change: impl Fn(&mut Tokens) -> bool) -> Result<()> {
        loop {
            let mut version = self.read().await?;
            if !change(&mut version.tokens) || self.write(&version).await? {
                return Ok(());
            }
        }
    }

    fn key(&self) -> Option<LessSafeKey> {
        UnboundKey::new(&CHACHA20_POLY1305, hmac::sign(&self.secret, b"key").as_ref()).ok().map(LessSafeKey::new)
    }

    fn encrypt(&self, tokens: &Tokens) -> Option<String> {
        let nonce: [u8; NONCE_LEN] = ring::rand::generate(&SystemRandom::new()).ok()?.expose();
        let mut bytes = serde_json::to_vec(tokens).ok()?;
        self.key()?.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes).ok()?;
        Some(URL_SAFE_NO_PAD.encode([nonce.as_slice(), &bytes].concat()))
    }

    fn decrypt(&self, text: &str) -> Option<Tokens> {
        let mut bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        let plain = self.key()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), rest).ok()?;
        serde_json::from_slice(plain).ok()
    }
}
