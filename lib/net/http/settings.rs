//! How a job reaches an HTTP server, and signs in.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Secret};

use super::address::Address;
use crate::tls::TlsKeys;

/// The keys that sources and sinks share.
pub struct Settings<'a> {
    pub address: &'a Address,
    pub password: Option<&'a Secret>,
    pub headers: &'a BTreeMap<String, Secret>,
    pub auth: Option<&'a Auth>,
    pub rate_limit: Option<&'a str>,
    pub tls: &'a TlsKeys,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Auth {
    /// A user name and password.
    Basic {
        /// The user's name.
        username: Secret,
        /// The user's password. Default: empty.
        password: Option<Secret>,
    },
    /// A fixed token.
    Bearer {
        /// Sent as `Authorization: Bearer TOKEN`.
        token: Secret,
    },
    /// OAuth2 client credentials, or a refresh token. The access token is renewed before it expires, and when it is refused.
    Oauth2 {
        /// The URL of the token endpoint.
        token_url: Secret,
        /// The OAuth2 client ID.
        client_id: Secret,
        /// The client secret. With `refresh_token`, a public client leaves it out.
        client_secret: Option<Secret>,
        /// The first refresh token. Later ones are kept in the state, until this one is changed. Default: none.
        refresh_token: Option<Secret>,
        /// The scopes to ask for. Default: none.
        #[serde(default)]
        scopes: Names,
        /// More form fields for the token request, such as `audience`. Default: none.
        #[serde(default)]
        params: BTreeMap<String, Secret>,
    },
    /// The JWT bearer grant of RFC 7523.
    Jwt {
        /// The URL of the token endpoint.
        token_url: Secret,
        /// A PEM file with the private key that signs: RSA, or P-256.
        key_file: PathBuf,
        /// The `kid` in the JWT's header. Default: none.
        key_id: Option<String>,
        /// The JWT's claims, such as `iss` and `sub`. `aud` defaults to `token_url`; `iat`, `exp` and `jti` are added.
        claims: BTreeMap<String, serde_json::Value>,
        /// The scopes to ask for. Default: none.
        #[serde(default)]
        scopes: Names,
        /// More form fields for the token request, such as `audience`. Default: none.
        #[serde(default)]
        params: BTreeMap<String, Secret>,
    },
}
