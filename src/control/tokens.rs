//! Adds and revokes named tokens. Every request looks its token up in the state, so all nodes agree at once.

use std::time::Duration;

use chrono::Utc;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tokio::time::{sleep, timeout};

use super::{Control, Mode};
use crate::state::State;
use crate::state::tokens::{NamedToken, Role};

/// The name of the plain token.
pub const PLAIN_NAME: &str = "admin";
const MAX_NAME_BYTES: usize = 64;
const MAX_TOKENS: usize = 1000;
/// How often an open stream or session looks its token up again.
const CHECK_EVERY: Duration = Duration::from_millis(500);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AddedToken {
    pub name: String,
    pub role: Role,
    /// It is given only this once.
    pub token: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RevokedToken {
    pub name: String,
}

impl Control {
    pub async fn add_token(&self, name: String, role: Role, who: String) -> Result<AddedToken> {
        if self.state.named_tokens().await?.len() >= MAX_TOKENS {
            return Err(Error::needs_person(format!("there are {MAX_TOKENS} tokens, which is the limit"))
                .with_help("revoke those that are no longer used"));
        }
        let named = NamedToken { name, role, at: Utc::now(), who };
        let Some(token) = self.state.add_token(&named).await? else {
            return Err(Error::invalid(format!("there is already a token \"{}\"", named.name))
                .with_help("choose another name, or revoke that token first"));
        };
        Ok(AddedToken { name: named.name, role, token: token.expose().to_owned() })
    }

    /// Returns when the token's open streams and sessions have ended, on every node.
    pub async fn revoke_token(&self, name: String) -> Result<RevokedToken> {
        if !self.state.revoke_token(&name).await? {
            return Err(Error::invalid(format!("there is no token \"{name}\""))
                .with_help("`tidepoll token list` shows the names"));
        }
        if self.mode == Mode::Daemon || self.state.is_clustered() {
            sleep(CHECK_EVERY * 2).await;
        }
        Ok(RevokedToken { name })
    }
}

/// The error never repeats a name that it refuses, which may be a token that was pasted by mistake.
pub fn check_name(name: &str) -> Result<()> {
    if name.eq_ignore_ascii_case(PLAIN_NAME) {
        return Err(Error::invalid(format!("\"{PLAIN_NAME}\" is the name of the plain token"))
            .with_help("named tokens need other names; to replace the plain one, set TIDEPOLL_TOKEN and restart"));
    }
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid("that is not a token's name")
        .with_help(format!("a name has 1 to {MAX_NAME_BYTES} ASCII letters, digits, and the signs . _ - @")))
}

/// Ends when `token` has been revoked, or the state cannot say that it has not.
pub async fn until_revoked(state: State, token: Secret) {
    loop {
        sleep(CHECK_EVERY).await;
        if !matches!(timeout(CHECK_TIMEOUT, state.find_token(token.expose())).await, Ok(Ok(Some(_)))) {
            return;
        }
    }
}
