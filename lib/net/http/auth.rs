//! The `Authorization` header: fixed, or with an OAuth2 token.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::StatusCode;
use reqwest::header::HeaderValue;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Secret};

use super::headers::{basic, bearer};
use super::oauth::AccessTokens;
use super::settings::{Auth, Settings};
use super::transport::Transport;
use crate::redact::Redactor;

/// Once a new token has got a 403 too, no refresh token is used up on another 403 for this long.
const FORBIDDEN_FOR: Duration = Duration::from_secs(60);

pub enum Credentials {
    None,
    Fixed(HeaderValue),
    Oauth2 { tokens: Box<AccessTokens>, forbidden_at: Mutex<Option<Instant>> },
}

impl Credentials {
    pub fn new(
        settings: &Settings<'_>,
        transport: &Arc<Transport>,
        redactor: &mut Redactor,
        context: &Context,
    ) -> Result<Self> {
        let password = settings.password.map(Secret::expose);
        let mut sign_in = |user: &str, password: &str| {
            // Some APIs take their key as the user, with no password.
            redactor.hide(if password.is_empty() { user } else { password });
            basic(user, password).map(Self::Fixed)
        };
        match (settings.auth, settings.address.user()) {
            (Some(_), Some(_)) => Err(Error::setting("auth", "`url` names a user too").with_help("keep one of them")),
            (None, Some((user, in_url))) => sign_in(user, password.or(in_url).unwrap_or("")),
            (Some(Auth::Basic { username, password: None }), None) => {
                sign_in(username.expose(), password.unwrap_or(""))
            }
            (_, None) if password.is_some() => Err(Error::setting("password", "`password` belongs to no user")
                .with_help("name the user in `url`, as in https://user@example.com/")),
            (None, None) => Ok(Self::None),
            (Some(Auth::Basic { username, password: Some(password) }), None) => {
                sign_in(username.expose(), password.expose())
            }
            (Some(Auth::Bearer { token }), None) => {
                redactor.hide(token.expose().trim());
                bearer(token.expose()).map(Self::Fixed).map_err(|error| error.under("auth.token"))
            }
            (Some(auth @ (Auth::Oauth2 { .. } | Auth::Jwt { .. })), None) => {
                let tokens = Box::new(AccessTokens::over(auth, transport, redactor, context)?);
                Ok(Self::Oauth2 { tokens, forbidden_at: None.into() })
            }
        }
    }

    pub fn is_some(&self) -> bool {
        !matches!(self, Self::None)
    }

    pub async fn authorization(&self) -> Result<Option<HeaderValue>> {
        match self {
            Self::None => Ok(None),
            Self::Fixed(value) => Ok(Some(value.clone())),
            Self::Oauth2 { tokens, .. } => bearer(tokens.get().await?.expose()).map(Some),
        }
    }

    /// The server has given `status` for the header `sent`. Says whether to try again with a new token.
    pub fn renews(&self, sent: &HeaderValue, status: StatusCode, is_renewed: bool) -> bool {
        let Self::Oauth2 { tokens, forbidden_at } = self else { return false };
        let renews = match status.as_u16() {
            401 => !is_renewed,
            403 if is_renewed => {
                *forbidden_at.lock() = tokens.rotates().then(Instant::now);
                false
            }
            // Some APIs answer 403 to a token that has expired.
            403 => forbidden_at.lock().is_none_or(|time| time.elapsed() > FORBIDDEN_FOR),
            _ => false,
        };
        if renews {
            tokens.forget(String::from_utf8_lossy(sent.as_bytes()).strip_prefix("Bearer ").unwrap_or_default());
        }
        renews
    }

    /// Has the next request fetch a new token, if that is how the job signs in.
    pub fn sign_out(&self) {
        if let Self::Oauth2 { tokens, .. } = self {
            tokens.sign_out();
        }
    }
}
