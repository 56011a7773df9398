//! One exchange with a token endpoint, as RFC 6749 has it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use reqwest::Method;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::{Names, Secret};
use url::{Url, form_urlencoded};

use crate::http::address::{parse_fixed, shown};
use crate::http::headers::{basic, bearer};
use crate::http::transport::{Reply, Transport};
use crate::redact::{Redactor, percent_encode};

#[derive(Clone, Serialize, Deserialize)]
pub struct AccessToken {
    pub text: String,
    /// Shortly before it expires, if the server has said when that is.
    renew_at: Option<SystemTime>,
}

impl AccessToken {
    pub fn lasting(text: String) -> Self {
        Self { text, renew_at: None }
    }

    pub fn is_fresh(&self) -> bool {
        self.renew_at.is_none_or(|time| SystemTime::now() < time)
    }
}

pub struct Client {
    pub id: Secret,
    /// `None` for a public client.
    pub secret: Option<Secret>,
}

pub struct Granted {
    pub access: Result<AccessToken, Failure>,
    /// It counts even without an access token, since the server may have ended the one before it.
    pub refresh_token: Option<String>,
}

pub enum Failure {
    /// The server has said no, with this `error` code.
    Refused(Error, String),
    /// It has answered, but with neither a token nor a no.
    Unusable(Error),
    /// It cannot be reached, or asks for patience.
    Down(Error),
}

impl Failure {
    pub fn into_outage(self, help: &str) -> Error {
        match self {
            Self::Refused(error, _) | Self::Unusable(error) => error.with_help(help),
            Self::Down(error) => error,
        }
    }

    /// For a grant whose refusal will not pass by itself.
    pub fn into_block(self, help: &str) -> Error {
        match self {
            Self::Refused(error, _) => error.with_class(Class::NeedsPerson).with_help(help),
            other => other.into_outage("it is asked again; check `token_url` in `auth`"),
        }
    }
}

impl From<Failure> for Granted {
    fn from(failure: Failure) -> Self {
        Self { access: Err(failure), refresh_token: None }
    }
}

pub struct TokenServer {
    url: Url,
    form: BTreeMap<String, Secret>,
    client: Option<Client>,
    /// RFC 6749 asks servers to take the client's secret as basic authentication; some want it in the form.
    secret_in_form: AtomicBool,
    transport: Arc<Transport>,
    redactor: Redactor,
}

impl TokenServer {
    pub fn new(
        grant_type: &str,
        url: &Secret,
        client: Option<Client>,
        scopes: &Names,
        mut form: BTreeMap<String, Secret>,
        transport: &Arc<Transport>,
        redactor: &mut Redactor,
    ) -> Result<Self> {
        let client_secret = client.as_ref().and_then(|client| client.secret.as_ref());
        form.values().chain(client_secret).for_each(|secret| redactor.hide(secret.expose()));
        form.entry("grant_type".into()).or_insert_with(|| Secret::new(grant_type));
        if !scopes.0.is_empty() {
            form.insert("scope".into(), Secret::new(scopes.0.join(" ")));
        }
        let url = parse_fixed("token_url", url, redactor)?;
        let (transport, redactor) = (Arc::clone(transport), redactor.clone());
        Ok(Self { url, form, client, secret_in_form: false.into(), transport, redactor })
    }

    /// All that decides which access token it gives. It holds secrets.
    pub fn settings(&self) -> String {
        let secret = self.client.as_ref().and_then(|client| client.secret.as_ref()).map_or("", Secret::expose);
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("", self.url.as_str()), ("", secret)])
            .extend_pairs(self.form.iter().map(|(name, value)| (name, value.expose())))
            .finish()
    }

    /// `proof` is the form field that the grant rests on.
    pub async fn ask(&self, proof: Option<(&str, &str)>) -> Granted {
        let in_form = self.secret_in_form.load(Relaxed);
        let first = self.exchange(proof, in_form).await;
        let has_secret = self.client.as_ref().is_some_and(|client| client.secret.is_some());
        if !has_secret || first.refresh_token.is_some() || !matches!(first.access, Err(Failure::Refused(..))) {
            return first;
        }
        let second = self.exchange(proof, !in_form).await;
        // Only a server that has taken the client's secret goes on to judge the grant.
        let is_judged = |granted: &Granted| match &granted.access {
            Err(Failure::Refused(_, code)) => code == "invalid_grant",
            access => access.is_ok() || granted.refresh_token.is_some(),
        };
        if second.access.is_ok() {
            self.secret_in_form.store(!in_form, Relaxed);
        }
        let is_unanswered = matches!(second.access, Err(Failure::Down(_) | Failure::Unusable(_)));
        if is_judged(&second) || (is_unanswered && proof.is_some() && !is_judged(&first)) { second } else { first }
    }

    async fn exchange(&self, proof: Option<(&str, &str)>, secret_in_form: bool) -> Granted {
        let asked = SystemTime::now();
        let mut reply = match self.send(proof, secret_in_form).await {
            Ok(reply) => reply,
            Err(error) => return Failure::Down(error).into(),
        };
        let (status, wait) = (reply.status(), reply.retry_after());
        let limit = if status.is_success() { reply.idle_timeout() } else { Duration::from_secs(1) };
        let body = reply.short_body(limit).await;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let text = |name: &str| answer[name].as_str().map(str::trim).filter(|text| !text.is_empty());
        let mut redactor = self.redactor.clone();
        let tokens = ["refresh_token", "access_token", "id_token"].map(text).into_iter().flatten();
        tokens.chain(proof.map(|(_, proof)| proof)).for_each(|token| redactor.hide(token));
        let error = || reply.error_quoting(&body, &redactor, &[]);
        let refused = || Failure::Refused(error(), text("error").unwrap_or_default().to_owned());
        if !status.is_success() {
            return Granted::from(match wait {
                Some(wait) => Failure::Down(error().with_retry_after(wait)),
                None if matches!(status.as_u16(), 400 | 401 | 403) => refused(),
                None => Failure::Unusable(error()),
            });
        }
        // Some servers give the number as text.
        let seconds = answer["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let renew_at = life.and_then(|life| asked.checked_add(life - (life / 5).min(Duration::from_secs(60))));
        let access = match text("access_token").filter(|token| bearer(token).is_ok()) {
            Some(token) => Ok(AccessToken { text: token.to_owned(), renew_at }),
            // Some servers refuse with status 200.
            None if text("error").is_some() => Err(refused()),
            None => Err(Failure::Unusable(Error::outage(format!("{} gave no access_token", shown(&self.url))))),
        };
        Granted { access, refresh_token: text("refresh_token").map(str::to_owned) }
    }

    /// Follows no redirect, since the request holds the secret.
    async fn send(&self, proof: Option<(&str, &str)>, secret_in_form: bool) -> Result<Reply> {
        let mut headers = HeaderMap::from_iter([
            (CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded")),
            (ACCEPT, HeaderValue::from_static("application/json")),
        ]);
        let mut form: Vec<(&str, &str)> = self.form.iter().map(|(name, value)| (&**name, value.expose())).collect();
        form.extend(proof);
        match self.client.as_ref().map(|client| (client.id.expose(), client.secret.as_ref().map(Secret::expose))) {
            None => {}
            Some((id, None)) => form.push(("client_id", id)),
            Some((id, Some(secret))) if secret_in_form => form.extend([("client_id", id), ("client_secret", secret)]),
            Some((id, Some(secret))) => {
                headers.insert(AUTHORIZATION, basic(&percent_encode(id), &percent_encode(secret))?);
            }
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        self.transport.send(&Method::POST, &self.url, headers, Some(body.into())).await
    }
}
