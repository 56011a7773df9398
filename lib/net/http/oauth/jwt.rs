//! The signed assertion of the JWT bearer grant, RFC 7523.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tidepoll_base::error::{Class, Error, Result};

pub const GRANT: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
/// Salesforce takes no longer one.
const LIFE_SECONDS: u64 = 180;

enum Key {
    Rsa(Box<RsaKeyPair>),
    Ecdsa(Box<EcdsaKeyPair>),
}

pub struct Assertion {
    key_file: PathBuf,
    key_id: Option<String>,
    claims: BTreeMap<String, Value>,
}

impl Assertion {
    pub fn new(
        key_file: PathBuf,
        key_id: Option<String>,
        claims: &BTreeMap<String, Value>,
        token_url: &str,
    ) -> Result<Self> {
        if let Some(name) = ["iat", "exp", "jti"].into_iter().find(|name| claims.contains_key(*name)) {
            return Err(Error::setting("claims", format!("tidepoll sets `{name}` anew for each sign-in"))
                .with_help("remove it"));
        }
        let mut claims = claims.clone();
        claims.entry("aud".into()).or_insert_with(|| token_url.into());
        let assertion = Self { key_file, key_id, claims };
        assertion.read_key().map(|_| assertion)
    }

    /// The key is read each time, so that it can be replaced under a running daemon.
    pub fn sign(&self) -> Result<String> {
        let (key, random) =
            (self.read_key().map_err(|error| error.with_class(Class::NeedsPerson))?, SystemRandom::new());
        let mut header = json!({"alg": if matches!(key, Key::Rsa(_)) { "RS256" } else { "ES256" }, "typ": "JWT"});
        if let Some(id) = &self.key_id {
            header["kid"] = id.as_str().into();
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let mut claims: Value = self.claims.clone().into_iter().collect();
        claims["iat"] = now.into();
        claims["exp"] = (now + LIFE_SECONDS).into();
        claims["jti"] = format!("{:032x}", fastrand::u128(..)).into();
        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = match key {
            Key::Rsa(key) => {
                let mut signature = vec![0; key.public().modulus_len()];
                key.sign(&RSA_PKCS1_SHA256, &random, signed.as_bytes(), &mut signature).map(|()| signature)
            }
            Key::Ecdsa(key) => key.sign(&random, signed.as_bytes()).map(|signature| signature.as_ref().to_vec()),
        };
        let signature = signature.map_err(|_| Error::needs_person("cannot sign with the key in `key_file`"))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    fn read_key(&self) -> Result<Key> {
        let wrong = |cause: &dyn Display| {
            Error::setting("key_file", format!("cannot use {}: {cause}", self.key_file.display())).with_help(
                "key_file takes an unencrypted private key as PEM: RSA of 2048 to 4096 bits, or P-256. `openssl pkcs8 \
                 -topk8 -nocrypt` converts one",
            )
        };
        let file = std::fs::read(&self.key_file).map_err(|error| wrong(&error))?;
        let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&file);
        // Google hands out a service account's key inside JSON.
        let json: Value = serde_json::from_slice(file).unwrap_or_default();
        let pem = json["private_key"].as_str().map_or(file, str::as_bytes);
        // The parser's own message may quote a line of the key.
        let key = match PrivateKeyDer::from_pem_slice(pem).map_err(|_| wrong(&"it holds no unencrypted private key"))? {
            PrivateKeyDer::Pkcs1(der) => RsaKeyPair::from_der(der.secret_pkcs1_der()).map(|key| Key::Rsa(key.into())),
            PrivateKeyDer::Pkcs8(der) => {
                let der = der.secret_pkcs8_der();
                EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, der, &SystemRandom::new())
                    .map(|key| Key::Ecdsa(key.into()))
                    .or_else(|_| RsaKeyPair::from_pkcs8(der).map(|key| Key::Rsa(key.into())))
            }
            _ => return Err(wrong(&"its key is not in the PKCS #8 form")),
        };
        key.map_err(|rejected| wrong(&format!("its key is refused ({rejected})")))
    }
}
