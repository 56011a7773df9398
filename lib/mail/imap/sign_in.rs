//! From a new connection to a session: the greeting, STARTTLS, and the sign-in.

use std::io;

use async_imap::error::Error as ImapError;
use async_imap::imap_proto::{Response, Status};
use async_imap::{Authenticator, Client, Session};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Secret;
use tidepoll_net::http::AccessTokens;

use crate::link::Link;
use crate::server::Server;

pub enum SignIn {
    Password(Secret),
    Token(Box<AccessTokens>),
}

impl SignIn {
    pub async fn connect(&self, server: &Server) -> Result<Session<Link>> {
        match self {
            Self::Password(password) => with_password(password.expose(), server).await,
            Self::Token(tokens) => match with_token(tokens, server).await {
                // One that was kept may have been revoked.
                Err(error) if error.class() == Class::NeedsPerson => with_token(tokens, server).await,
                outcome => outcome,
            },
        }
    }
}

async fn with_password(password: &str, server: &Server) -> Result<Session<Link>> {
    let (client, user) = (greeted(server).await?, &server.address.user);
    // The quoted strings of LOGIN hold only ASCII.
    let outcome = if user.is_ascii() && password.is_ascii() {
        client.login(user, password).await
    } else {
        client.authenticate("PLAIN", OneAnswer(format!("\0{user}\0{password}"))).await
    };
    outcome.map_err(|(error, _)| refusal(error, password, "check `password`, and the user in `url`", server))
}

async fn with_token(tokens: &AccessTokens, server: &Server) -> Result<Session<Link>> {
    let (client, token) = (greeted(server).await?, tokens.get().await?);
    let answer = OneAnswer(format!("user={}\x01auth=Bearer {}\x01\x01", server.address.user, token.expose()));
    client.authenticate("XOAUTH2", answer).await.map_err(|(error, _)| {
        tokens.forget(token.expose());
        refusal(error, token.expose(), "check the user in `url`, and that the scopes in `auth` allow IMAP", server)
    })
}

fn refusal(error: ImapError, secret: &str, help: &str, server: &Server) -> Error {
    let (ImapError::No(said) | ImapError::Bad(said)) = &error else { return broken(error, server) };
    // async-imap has escaped what the server said.
    let said = words(&said.replace(format!("{secret:?}").trim_matches('"'), "***"), server);
    if ["[UNAVAILABLE]", "[LIMIT]", "[INUSE]"].iter().any(|code| said.contains(code)) {
        return Error::outage(format!("the server put off the sign-in: {said}"));
    }
    Error::needs_person(format!("the server refused the sign-in: {said}")).with_help(help)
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
