//! An HTTP endpoint that a test scripts, and a blocking client.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::HeaderMap;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Certificate;
use super::util::{RUNTIME, block_on};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and the query, still percent-encoded.
    pub target: String,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    #[track_caller]
    pub fn json(&self) -> Value {
        parse(&self.body)
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    pub status: u16,
    /// By lower-case name.
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Reply {
    pub fn status(status: u16) -> Self {
        Self { status, headers: BTreeMap::new(), body: String::new() }
    }

    /// 200, with a JSON body.
    pub fn ok(body: impl ToString) -> Self {
        Self::status(200).with_header("content-type", "application/json").with_body(body)
    }

    pub fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.insert(name.to_lowercase(), value.to_string());
        self
    }

    pub fn with_body(self, body: impl ToString) -> Self {
        Self { body: body.to_string(), ..self }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        parse(&self.body)
    }
}

type Answer = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

struct Script {
    answer: Answer,
    answered: Vec<(Request, u16)>,
}

/// Answers 200 on every path until `answer` says otherwise, and remembers each request.
pub struct Receiver {
    /// `http://127.0.0.1:PORT`, with no path.
    pub url: String,
    pub port: u16,
    script: Arc<Mutex<Script>>,
    _running: DropGuard,
}

impl Receiver {
    pub fn start() -> Self {
        Self::listen(None)
    }

    pub fn start_tls(certificate: &Certificate) -> Self {
        Self::listen_tls(certificate, WebPkiClientVerifier::no_client_auth())
    }

    /// Wants a client certificate from its own authority.
    pub fn start_mutual_tls(certificate: &Certificate) -> Self {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&certificate.ca_file).unwrap()).unwrap();
        Self::listen_tls(
            certificate,
            WebPkiClientVerifier::builder_with_provider(roots.into(), ring()).build().unwrap(),
        )
    }

    fn listen_tls(certificate: &Certificate, clients: Arc<dyn ClientCertVerifier>) -> Self {
        let chain = vec![CertificateDer::from_pem_file(&certificate.cert_file).unwrap()];
        let key = PrivateKeyDer::from_pem_file(&certificate.key_file).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(ring()).with_safe_default_protocol_versions().unwrap();
        let config = config.with_client_cert_verifier(clients).with_single_cert(chain, key).unwrap();
        Self::listen(Some(Arc::new(config).into()))
    }

    fn listen(tls: Option<TlsAcceptor>) -> Self {
        let socket = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = socket.local_addr().unwrap().port();
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let script = Arc::new(Mutex::new(Script { answer: Arc::new(|_| Reply::status(200)), answered: Vec::new() }));
        let stop = CancellationToken::new();
        let receiver = Self { url, port, script: Arc::clone(&script), _running: stop.clone().drop_guard() };
        RUNTIME.spawn(stop.clone().run_until_cancelled_owned(async move {
            while let Ok((stream, _)) = socket.accept().await {
                let _ = stream.set_nodelay(true);
                let (tls, script) = (tls.clone(), Arc::clone(&script));
                tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
                    let Some(tls) = tls else { return serve(stream, script).await };
                    if let Ok(stream) = tls.accept(stream).await {
                        serve(stream, script).await;
                    }
                }));
            }
        }));
        receiver
    }

    /// Decides each reply from now on. Requests are answered side by side, so `answer` may sleep.
    pub fn answer(&self, answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        self.script.lock().answer = Arc::new(answer);
    }

    /// Every request so far, in the order that they were answered.
    pub fn requests(&self) -> Vec<Request> {
        self.script.lock().answered.iter().map(|(request, _)| request.clone()).collect()
    }

    /// The requests that got a 2xx.
    pub fn accepted(&self) -> Vec<Request> {
        let script = self.script.lock();
        script.answered.iter().filter(|(_, status)| status / 100 == 2).map(|(request, _)| request.clone()).collect()
    }

    /// The records in the accepted requests, whose bodies are objects or arrays of them.
    pub fn records(&self) -> Vec<Value> {
        let records = |request: &Request| match request.json() {
            Value::Array(records) => records,
            record => vec![record],
        };
        self.accepted().iter().flat_map(records).collect()
    }

    /// A job's `[[sink]]` that sends here.
    pub fn sink(&self) -> String {
        format!("[[sink]]\ntype = \"http\"\nurl = \"{}/records\"\n", self.url)
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin + Send, script: Arc<Mutex<Script>>) {
    let service = hyper::service::service_fn(|request| respond(request, Arc::clone(&script)));
    // Tests kill senders on purpose.
    let _ = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn respond(
    request: hyper::Request<Incoming>,
    script: Arc<Mutex<Script>>,
) -> hyper::Result<hyper::Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
    let request = Request {
        method: head.method.to_string(),
        target: head.uri.to_string(),
        headers: by_name(&head.headers),
        body,
    };
    let reply = tokio::task::spawn_blocking(move || {
        let answer = Arc::clone(&script.lock().answer);
        let reply = answer(&request);
        script.lock().answered.push((request, reply.status));
        reply
    });
    let reply = reply.await.unwrap();
    let head = hyper::Response::builder().status(reply.status);
    let head = reply.headers.iter().fold(head, |head, (name, value)| head.header(name, value.as_bytes()));
    Ok(head.body(reply.body.into()).unwrap())
}

/// Sends one plain HTTP request on a new connection.
pub fn request(method: &str, url: &str, headers: &[(&str, &str)], body: &str) -> reqwest::Result<Reply> {
    static CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let tls = rustls::ClientConfig::builder_with_provider(ring()).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_root_certificates(rustls::RootCertStore::empty());
        let client = reqwest::Client::builder().tls_backend_preconfigured(tls.with_no_client_auth());
        client.no_proxy().pool_max_idle_per_host(0).timeout(Duration::from_secs(60)).build().unwrap()
    });
    let request = CLIENT.request(method.parse().unwrap(), url).body(body.to_owned());
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    block_on(async {
        let reply = request.send().await?;
        Ok(Reply { status: reply.status().as_u16(), headers: by_name(reply.headers()), body: reply.text().await? })
    })
}

#[expect(deprecated, reason = "the one provider that the build has")]
fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn by_name(headers: &HeaderMap) -> BTreeMap<String, String> {
    headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
}

#[track_caller]
fn parse(body: &str) -> Value {
    serde_json::from_str(body).unwrap_or_else(|error| panic!("not JSON ({error}): {body}"))
}
