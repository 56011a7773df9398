//! From a new connection to a session: the greeting, STARTTLS, and the sign-in.

use std::io;

use async_imap::error::Error as ImapError;
use async_imap::imap_proto::{Response, Status};
use async_imap::{Authenticator, Client, Session};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;

use crate::link::Link;
use crate::server::Server;

pub enum SignIn {
    Password(Secret),
}

impl SignIn {
    pub async fn connect(&self, server: &Server) -> Result<Session<Link>> {
        let (client, user) = (greeted(server).await?, &server.address.user);
        let outcome = match self {
            Self::Password(password) if user.is_ascii() && password.expose().is_ascii() => {
                client.login(user, password.expose()).await
            }
            // The quoted strings of LOGIN hold only ASCII.
            Self::Password(password) => {
                client.authenticate("PLAIN", OneAnswer(format!("\0{user}\0{}", password.expose()))).await
            }
        };
        outcome.map_err(|(error, _)| match error {
            ImapError::No(said) | ImapError::Bad(said) if !said.contains("[UNAVAILABLE]") => {
                Error::needs_person(format!("the server refused the sign-in: {}", words(&said, server)))
                    .with_help("check the user in `url`, and `password` or `auth`")
            }
            error => broken(error, server),
        })
    }
}

async fn greeted(server: &Server) -> Result<Client<Link>> {
    let (link, needs_starttls) = server.dial().await?;
    let mut client = Client::new(link);
    let greeting = client.read_response().await.map_err(|error| broken(error.into(), server))?;
    match greeting.as_ref().map(|greeting| greeting.parsed()) {
        Some(Response::Data { status: Status::Ok, .. }) => {}
        Some(Response::Data { outcome, .. }) => {
            let said = server.quote(outcome.information.as_deref().unwrap_or_default());
            return Err(Error::outage(format!("the server does not ask for a sign-in: {said}")));
        }
        _ => return Err(Error::outage("the server sent no greeting")),
    }
    if !needs_starttls {
        return Ok(client);
    }
    match client.run_command_and_check_ok("STARTTLS", None).await {
        // The new client has none of what the old one may have read unencrypted.
        Ok(()) => Ok(Client::new(server.secure(client.into_inner()).await?)),
        Err(ImapError::No(_) | ImapError::Bad(_)) => Err(server.lacks_starttls()),
        Err(error) => Err(broken(error, server)),
    }
}

/// Answers the first challenge. A second one reports a failure, and gets an empty line.
struct OneAnswer(String);

impl Authenticator for OneAnswer {
    type Response = String;

    fn process(&mut self, _challenge: &[u8]) -> String {
        std::mem::take(&mut self.0)
    }
}

pub fn broken(error: ImapError, server: &Server) -> Error {
    match error {
        // The parser's own message quotes all that it has read, which may be a mail.
        ImapError::Io(error) if error.kind() == io::ErrorKind::Other => {
            Error::outage("the server's answer cannot be read as IMAP").with_help("check the port in `url`")
        }
        ImapError::Io(error) => Error::outage(error),
        ImapError::No(said) | ImapError::Bad(said) => {
            Error::outage(format!("the server said: {}", words(&said, server)))
        }
        error => Error::outage(server.quote(&error.to_string())),
    }
}

/// The server's own words, out of async-imap's `code: None, info: Some("…")`.
fn words(refusal: &str, server: &Server) -> String {
    server.quote(refusal.split_once("info: Some(\"").map_or(refusal, |(_, said)| said.trim_end_matches("\")")))
}
