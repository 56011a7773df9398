//! From a new connection to a session: TLS, the password, and the key with which another connection cancels a query.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use pgwire::messages::response::{GssEncResponse, SslResponse};
use pgwire::messages::startup::{Authentication, BackendKeyData, NegotiateProtocolVersion, ParameterStatus, SecretKey};
use pgwire::messages::{PgWireFrontendMessage as Received, SslNegotiationMetaMessage as Encryption};
use tidepoll_base::error::Error;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::session::SqlSession;
use super::settings::REPORTED;
use super::wire::{Socket, Wire};
use crate::api::access::{Api, Grant};
use crate::api::server::HEADER_TIME;
use crate::state::tokens::Role;

const PROTOCOL_3_0: i32 = 3 << 16;

/// By a session's two random numbers, what cancels its query.
#[derive(Default)]
pub struct Cancels(Mutex<HashMap<(i32, i32), Weak<Notify>>>);

pub async fn serve(
    socket: Box<dyn Socket>,
    tls: Option<TlsAcceptor>,
    api: Api,
    cancels: Arc<Cancels>,
) -> io::Result<()> {
    let Some((mut wire, grant)) = timeout(HEADER_TIME, sign_in(Wire::new(socket), tls, &api, &cancels)).await?? else {
        return Ok(());
    };
    let random = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let (key, cancel) = (((random >> 33) as i32, random as i32), Arc::new(Notify::new()));
    {
        let mut sessions = cancels.0.lock();
        sessions.retain(|_, cancel| cancel.strong_count() > 0);
        sessions.insert(key, Arc::downgrade(&cancel));
    }
    wire.send(Authentication::Ok)?;
    for (name, value) in REPORTED {
        wire.send(ParameterStatus::new(name.to_owned(), value.to_owned()))?;
    }
    wire.send(BackendKeyData::new(key.0, SecretKey::I32(key.1)))?;
    tokio::select! {
        biased;
        () = grant.revoked.cancelled() => Err(io::Error::other("its token was revoked")),
        ended = SqlSession::new(wire, Arc::clone(&api.control)).run(&cancel) => ended,
    }
}

/// `None` if the client was refused, or only came to cancel.
async fn sign_in(
    mut wire: Wire,
    mut tls: Option<TlsAcceptor>,
    api: &Api,
    cancels: &Cancels,
) -> io::Result<Option<(Wire, Grant)>> {
    let startup = loop {
        match wire.receive().await? {
            Received::SslNegotiation(Encryption::PostgresSsl(_)) => match tls.take() {
                Some(acceptor) => {
                    wire.send(SslResponse::Accept)?;
                    wire.flush().await?;
                    // What came before the handshake is dropped with the old buffer.
                    wire = Wire::new(Box::new(acceptor.accept(wire.socket).await?));
                }
                None => wire.send(SslResponse::Refuse)?,
            },
            Received::SslNegotiation(Encryption::PostgresGss(_)) => wire.send(GssEncResponse::Refuse)?,
            Received::SslNegotiation(_) => wire.phase.awaiting_frontend_ssl = false,
            Received::CancelRequest(request) => {
                if let SecretKey::I32(secret) = request.secret_key
                    && let Some(cancel) = cancels.0.lock().get(&(request.pid, secret)).and_then(Weak::upgrade)
                {
                    cancel.notify_waiters();
                }
                return Ok(None);
            }
            Received::Startup(startup) => break startup,
            _ => return Ok(None),
        }
    };
    wire.phase.awaiting_frontend_startup = false;
    if tls.is_some() {
        return refuse(wire, "28000", Error::invalid("this port takes only TLS").with_help("set sslmode=require"))
            .await;
    }
    let extensions: Vec<String> = startup.parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned().collect();
    wire.startup_parameters = startup.parameters;
    if startup.protocol_number_minor > 0 || !extensions.is_empty() {
        wire.send(NegotiateProtocolVersion::new(PROTOCOL_3_0, extensions))?;
    }
    wire.send(Authentication::CleartextPassword)?;
    let Received::PasswordMessageFamily(password) = wire.receive().await? else { return Ok(None) };
    let offered = password.into_password().map(|given| given.password).unwrap_or_default();
    match api.grant(&offered).await {
        Ok(Some(grant)) if grant.person.role >= Role::Operator => Ok(Some((wire, grant))),
        Ok(Some(_)) => {
            let error = Error::invalid("a query needs the role operator, and this token has the role viewer");
            refuse(wire, "42501", error).await
        }
        Ok(None) => {
            let help = "it is an operator's or an admin's token; `tidepoll token` prints the admin's";
            refuse(wire, "28P01", Error::invalid("the password is wrong").with_help(help)).await
        }
        Err(error) => refuse(wire, "57P03", error).await,
    }
}

async fn refuse(mut wire: Wire, code: &str, error: Error) -> io::Result<Option<(Wire, Grant)>> {
    wire.send_error("FATAL", code, &error)?;
    wire.flush().await.map(|()| None)
}
