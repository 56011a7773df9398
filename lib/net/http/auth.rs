//! The `Authorization` header: fixed, or an OAuth2 token that is fetched once for all requests in flight.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use super::address::{parse_fixed, shown};
use super::headers::secret_header;
use super::settings::{Auth, Settings};
use super::transport::{Reply, Transport};
use crate::redact::{Redactor, percent_encode};

pub enum Credentials {
    None,
    Fixed(HeaderValue),
    Oauth2(Box<Oauth2>),
}

pub struct Oauth2 {
    url: Url,
    form: Vec<(String, Secret)>,
    client_id: Secret,
    client_secret: Secret,
    session: Mutex<Session>,
}

#[derive(Default)]
struct Session {
    /// The header, and when to renew it.
    token: Option<(HeaderValue, Option<Instant>)>,
    /// RFC 6749 asks servers to take the client's secret as basic authentication; some want it in the form.
    secret_in_form: bool,
    /// The last failure and its time. Requests that were waiting for that try share it.
    failed: Option<(Error, Instant)>,
}

impl Credentials {
    pub fn new(settings: &Settings<'_>, redactor: &mut Redactor) -> Result<Self> {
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
            (Some(Auth::Oauth2 { token_url, client_id, client_secret, scopes, params }), None) => {
                let mut form = params.clone();
                form.values().chain([client_secret]).for_each(|secret| redactor.hide(secret.expose()));
                form.entry("grant_type".into()).or_insert_with(|| Secret::new("client_credentials"));
                if !scopes.0.is_empty() {
                    form.insert("scope".into(), Secret::new(scopes.0.join(" ")));
                }
                Ok(Self::Oauth2(Box::new(Oauth2 {
                    url: parse_fixed("token_url", token_url, redactor).map_err(|error| error.under("auth"))?,
                    form: form.into_iter().collect(),
                    client_id: client_id.clone(),
                    client_secret: client_secret.clone(),
                    session: Mutex::default(),
                })))
            }
        }
    }

    pub fn is_some(&self) -> bool {
        !matches!(self, Self::None)
    }

    pub async fn authorization(&self, transport: &Transport, redactor: &Redactor) -> Result<Option<HeaderValue>> {
        match self {
            Self::None => Ok(None),
            Self::Fixed(value) => Ok(Some(value.clone())),
            Self::Oauth2(oauth2) => oauth2.token(transport, redactor).await.map(Some),
        }
    }

    /// The server refused this header. Says whether another can be had.
    pub async fn forget(&self, refused: &HeaderValue) -> bool {
        let Self::Oauth2(oauth2) = self else { return false };
        oauth2.session.lock().await.token.take_if(|(token, _)| token == refused);
        true
    }

    /// Has the next request fetch a new token, if that is how the job signs in.
    pub async fn sign_out(&self) {
        if let Self::Oauth2(oauth2) = self {
            oauth2.session.lock().await.token = None;
        }
    }
}

impl Oauth2 {
    async fn token(&self, transport: &Transport, redactor: &Redactor) -> Result<HeaderValue> {
        let asked = Instant::now();
        let mut session = self.session.lock().await;
        if let Some((token, renew_at)) = &session.token
            && renew_at.is_none_or(|time| asked < time)
        {
            return Ok(token.clone());
        }
        if let Some((error, _)) = session.failed.as_ref().filter(|(_, time)| *time > asked) {
            return Err(error.clone());
        }
        let fetched = self.fetch(&mut session, transport, redactor).await;
        let fetched = fetched.map_err(|error| error.at("cannot get an OAuth2 token"));
        session.failed = fetched.as_ref().err().map(|error| (error.clone(), Instant::now()));
        fetched
    }

    async fn fetch(&self, session: &mut Session, transport: &Transport, redactor: &Redactor) -> Result<HeaderValue> {
        let asked = Instant::now();
        let mut reply = self.ask(transport, session.secret_in_form).await?;
        if matches!(reply.status().as_u16(), 400 | 401 | 403) {
            let other = self.ask(transport, !session.secret_in_form).await?;
            if other.status().is_success() {
                (reply, session.secret_in_form) = (other, !session.secret_in_form);
            }
        }
        if !reply.status().is_success() {
            let wait = reply.retry_after();
            let error = reply.into_error(redactor, &[]).await;
            return Err(match wait {
                Some(wait) => error.with_retry_after(wait),
                None => error.with_help("check token_url, client_id, client_secret and scopes in `auth`"),
            });
        }
        let answer: Value = serde_json::from_slice(&reply.short_body(reply.idle_timeout()).await).unwrap_or_default();
        let token = answer["access_token"].as_str().and_then(|token| bearer(token).ok());
        let token = token.ok_or_else(|| Error::outage(format!("{} gave no access_token", shown(&self.url))))?;
        // Some servers give the number as text.
        let seconds = answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.parse().ok());
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let renew_at = life.and_then(|life| asked.checked_add(life - (life / 5).min(Duration::from_secs(60))));
        session.token = Some((token.clone(), renew_at));
        Ok(token)
    }

    /// Follows no redirect, since the request holds the secret.
    async fn ask(&self, transport: &Transport, secret_in_form: bool) -> Result<Reply> {
        let (id, secret) = (self.client_id.expose(), self.client_secret.expose());
        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        let mut form: Vec<(&str, &str)> = self.form.iter().map(|(name, value)| (&**name, value.expose())).collect();
        if secret_in_form {
            form.extend([("client_id", id), ("client_secret", secret)]);
        } else {
            headers.insert(AUTHORIZATION, basic(&percent_encode(id), &percent_encode(secret))?);
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        transport.send(&Method::POST, &self.url, headers, Some(body.into())).await
    }
}

fn basic(user: &str, password: &str) -> Result<HeaderValue> {
    secret_header(&format!("Basic {}", STANDARD.encode(format!("{user}:{password}"))))
}

fn bearer(token: &str) -> Result<HeaderValue> {
    match token.trim() {
        "" => Err(Error::invalid("the token is empty")),
        token => secret_header(&format!("Bearer {token}")),
    }
}
