//! OAuth2 access tokens, for HTTP and for any other protocol that signs in with one. A token is fetched once for all who
//! wait for it.

mod jwt;
mod login;
mod server;
mod stored;

use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Secret};
use tokio::time::Instant;

use self::jwt::Assertion;
use self::login::Login;
pub use self::login::finish_renewals;
use self::server::{AccessToken, Client, TokenServer};
pub use self::stored::{LoginStore, keep_logins_in};
use super::settings::Auth;
use super::transport::Transport;
use crate::redact::Redactor;
use crate::tls::TlsFiles;

enum Grant {
    Fixed(String),
    ClientCredentials(TokenServer),
    Jwt(TokenServer, Assertion),
    RefreshToken(Arc<Login>),
}

pub struct AccessTokens {
    grant: Grant,
    /// The latest token, and whether it has been refused.
    held: Mutex<Option<(AccessToken, bool)>>,
    /// Locked while a token is fetched. It holds the last failure and its time, which those who waited for that try share.
    fetching: tokio::sync::Mutex<Option<(Error, Instant)>>,
}

impl AccessTokens {
    /// `tls` is for the token's server. An `auth` of type `basic` is refused.
    pub fn new(auth: &Auth, tls: TlsFiles, context: &Context) -> Result<Self> {
        let transport = Arc::new(Transport::new(tls, context.idle_timeout())?);
        Self::over(auth, &transport, &mut Redactor::default(), context)
    }

    pub(super) fn over(
        auth: &Auth,
        transport: &Arc<Transport>,
        redactor: &mut Redactor,
        context: &Context,
    ) -> Result<Self> {
        let grant = Grant::new(auth, transport, redactor, context).map_err(|error| error.under("auth"))?;
        Ok(Self { grant, held: None.into(), fetching: None.into() })
    }

    /// A token that has not expired and has not been refused. The future may be dropped at any point.
    pub async fn get(&self) -> Result<Secret> {
        let asked = Instant::now();
        let mut failed = self.fetching.lock().await;
        let held = self.held.lock().clone();
        let refused = match held {
            Some((token, false)) if token.is_fresh() => return Ok(Secret::new(token.text)),
            held => held.map(|(token, _)| token.text),
        };
        if let Some((error, _)) = failed.as_ref().filter(|(_, time)| *time > asked) {
            return Err(error.clone());
        }
        let fetched = self.grant.fetch(refused).await.map_err(|error| error.at_public("cannot get an OAuth2 token"));
        *failed = fetched.as_ref().err().map(|error| (error.clone(), Instant::now()));
        let token = fetched?;
        *self.held.lock() = Some((token.clone(), false));
        Ok(Secret::new(token.text))
    }

    /// A server has refused this token, so the next `get` fetches another.
    pub fn forget(&self, refused: &str) {
        if let Some((token, is_refused)) = &mut *self.held.lock() {
            *is_refused |= token.text == refused;
        }
    }

    /// As `forget`, for whichever token is held.
    pub(super) fn sign_out(&self) {
        if let Some((_, is_refused)) = &mut *self.held.lock() {
            *is_refused = true;
        }
    }

    /// Whether each new token uses up a refresh token.
    pub(super) fn rotates(&self) -> bool {
        matches!(self.grant, Grant::RefreshToken(_))
    }
}

impl Grant {
    fn new(auth: &Auth, transport: &Arc<Transport>, redactor: &mut Redactor, context: &Context) -> Result<Self> {
        match auth {
            Auth::Basic { .. } => Err(Error::setting("type", "a user and a password give no access token")
                .with_help("use `password` in place of `auth`, or the type oauth2, jwt or bearer")),
            Auth::Bearer { token } => Ok(Self::Fixed(token.expose().trim().to_owned())),
            Auth::Oauth2 { token_url, client_id, client_secret, refresh_token, scopes, params } => {
                let mut params = params.clone();
                // Before `refresh_token` was a key, jobs gave it here.
                let first = refresh_token.clone().or(params.remove("refresh_token"));
                let client = Some(Client { id: client_id.clone(), secret: client_secret.clone() });
                let Some(first) = first.map(|token| token.expose().trim().to_owned()) else {
                    if client_secret.is_none() {
                        return Err(Error::invalid("`auth` needs `client_secret`, `refresh_token` or both"));
                    }
                    let server =
                        TokenServer::new("client_credentials", token_url, client, scopes, params, transport, redactor)?;
                    return Ok(Self::ClientCredentials(server));
                };
                if first.is_empty() {
                    return Err(Error::setting("refresh_token", "the refresh token is empty"));
                }
                redactor.hide(&first);
                let server = TokenServer::new("refresh_token", token_url, client, scopes, params, transport, redactor)?;
                Ok(Self::RefreshToken(Arc::new(Login::new(server, client_id.expose(), first))))
            }
            Auth::Jwt { token_url, key_file, key_id, claims, scopes, params } => {
                let server =
                    TokenServer::new(jwt::GRANT, token_url, None, scopes, params.clone(), transport, redactor)?;
                let assertion = Assertion::new(context.path(key_file), key_id.clone(), claims, token_url.expose())?;
                Ok(Self::Jwt(server, assertion))
            }
        }
    }

    /// `spent` is the token that is no longer of use.
    async fn fetch(&self, spent: Option<String>) -> Result<AccessToken> {
        match self {
            Self::Fixed(text) => Ok(AccessToken::lasting(text.clone())),
            Self::ClientCredentials(server) => server.ask(None).await.access.map_err(|failure| {
                failure.into_outage("check token_url, client_id, client_secret and scopes in `auth`")
            }),
            Self::Jwt(server, assertion) => {
                server.ask(Some(("assertion", &assertion.sign()?))).await.access.map_err(|failure| {
                    failure.into_block(
                        "check `claims` and `token_url`, that the server has the public half of `key_file` and has \
                         approved this client, and that this machine's clock is right",
                    )
                })
            }
            Self::RefreshToken(login) => login.access_token(spent).await,
        }
    }
}
