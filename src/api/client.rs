//! The command line's end of the API. It speaks to a daemon and to this process in the same way, so a
//! command cannot behave differently in the two cases.

use axum::Router;
use axum::http::{Method, Request, header};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidepoll_base::error::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinHandle;

use super::problem::Problem;
use super::query::EVENTS;
use super::server::{Caller, Server};

pub(super) const USER_HEADER: &str = "tidepoll-user";

/// A path with its query string.
pub struct Route(String);

impl Route {
    pub fn new(path: &str) -> Self {
        Self(path.to_owned())
    }

    pub fn job(name: &str, rest: &str) -> Self {
        Self(format!("/v1/jobs/{}{rest}", utf8_percent_encode(name, NON_ALPHANUMERIC)))
    }

    #[must_use]
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        let joint = if self.0.contains('?') { '&' } else { '?' };
        Self(format!("{}{joint}{name}={}", self.0, utf8_percent_encode(&value.to_string(), NON_ALPHANUMERIC)))
    }
}

pub struct Client {
    sender: SendRequest<Full<Bytes>>,
    own_server: Option<JoinHandle<()>>,
}

impl Client {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self> {
        let (sender, connection) = handshake(TokioIo::new(stream)).await.map_err(broken)?;
        tokio::spawn(connection);
        Ok(Self { sender, own_server: None })
    }

    pub async fn in_process(router: Router) -> Result<Self> {
        let (ours, theirs) = tokio::io::duplex(256 << 10);
        let own_server = Some(tokio::spawn(Server::default().answer(theirs, router, Caller::Local)));
        Ok(Self { own_server, ..Self::over(ours).await? })
    }

    /// Lets go of a state that this process has opened.
    pub async fn close(self) {
        if let Some(server) = self.own_server {
            server.abort();
            let _ = server.await;
        }
    }

    pub async fn get<T: DeserializeOwned>(&mut self, route: Route) -> Result<T> {
        json(self.send(Method::GET, route).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&mut self, route: Route) -> Result<T> {
        json(self.send(Method::POST, route).await?).await
    }

    pub async fn post_json<T: DeserializeOwned>(&mut self, route: Route, body: &impl Serialize) -> Result<T> {
        let request = Request::post(route.0).header(header::CONTENT_TYPE, "application/json");
        let body = serde_json::to_vec(body).map_err(Error::invalid)?;
        json(self.exchange(request, body).await?).await
    }

    /// Hands each piece of the answer to `each` as it comes.
    pub async fn stream(&mut self, route: Route, each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        pieces(self.send(Method::GET, route).await?, each).await
    }

    /// Posts `body`, and is then as `stream`, with server-sent events.
    pub async fn events(
        &mut self,
        route: Route,
        body: &impl Serialize,
        each: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let request = Request::post(route.0).header(header::ACCEPT, EVENTS);
        pieces(self.exchange(request, serde_json::to_vec(body).map_err(Error::invalid)?).await?, each).await
    }

    async fn send(&mut self, method: Method, route: Route) -> Result<Incoming> {
        self.exchange(Request::builder().method(method).uri(route.0), Vec::new()).await
    }

    async fn exchange(&mut self, request: axum::http::request::Builder, body: Vec<u8>) -> Result<Incoming> {
        let request = request.header(header::HOST, "localhost").header(USER_HEADER, system_user());
        let request = request.body(Full::new(Bytes::from(body))).map_err(Error::invalid)?;
        self.sender.ready().await.map_err(broken)?;
        let response = self.sender.send_request(request).await.map_err(broken)?;
        if response.status().is_success() {
            return Ok(response.into_body());
        }
        Err(json::<Problem>(response.into_body()).await?.into())
    }
}

async fn pieces(mut body: Incoming, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    while let Some(frame) = body.frame().await {
        frame.map_err(broken)?.data_ref().map_or(Ok(()), |data| each(data))?;
    }
    Ok(())
}

async fn json<T: DeserializeOwned>(body: Incoming) -> Result<T> {
    serde_json::from_slice(&body.collect().await.map_err(broken)?.to_bytes()).map_err(|error| {
        Error::needs_person(format!("the daemon's answer cannot be read: {error}"))
            .with_help("restart the daemon if tidepoll has been upgraded")
    })
}

fn broken(error: hyper::Error) -> Error {
    Error::outage(format!("the answer broke off: {error}"))
        .with_help("the process that holds the state may have stopped, or belong to another user; try again")
}

/// Who is at the keyboard, as far as the environment says.
pub fn system_user() -> String {
    let fit = |name: &String| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_graphic());
    let named = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(|key| std::env::var(key).ok().filter(fit));
    named.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
}
