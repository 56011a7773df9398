//! What every handler is given, and the check of a token.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Secret;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::who::Person;
use crate::control::Control;
use crate::control::tokens::{PLAIN_NAME, until_revoked};
use crate::state::tokens::Role;

/// A token that was accepted. It is watched for as long as this is kept.
pub(super) struct Grant {
    pub person: Person,
    pub revoked: CancellationToken,
    _stops_watching: DropGuard,
}

#[derive(Clone)]
pub struct Api {
    pub(super) control: Arc<Control>,
    /// The address and token of a daemon that listens.
    pub(super) listening: Option<Arc<(String, Secret)>>,
}

impl Api {
    pub fn new(control: Arc<Control>) -> Self {
        Self { control, listening: None }
    }

    pub fn listening(self, url: String, token: Secret) -> Self {
        Self { listening: Some(Arc::new((url, token))), ..self }
    }

    /// `None` if the token is wrong. The plain token needs no state, so the admin gets in while that is down.
    pub(super) async fn grant(&self, offered: &str) -> Result<Option<Grant>> {
        let (state, revoked) = (self.control.state(), CancellationToken::new());
        let person = if self.is_plain_token(offered) {
            Person { name: PLAIN_NAME.to_owned(), role: Role::Admin }
        } else {
            // The caller is a stranger so far, and is not told what the state's database has said.
            let down = |_: Error| Error::outage("the token cannot be checked, since the state does not answer");
            let Some(named) = state.find_token(offered).await.map_err(down)? else { return Ok(None) };
            let (watch, revoked) = (until_revoked(state.clone(), Secret::new(offered)), revoked.clone());
            tokio::spawn(async move {
                revoked.run_until_cancelled(watch).await;
                revoked.cancel();
            });
            Person { name: named.name, role: named.role }
        };
        Ok(Some(Grant { person, _stops_watching: revoked.clone().drop_guard(), revoked }))
    }

    /// Hashing first hides the token's length too.
    fn is_plain_token(&self, offered: &str) -> bool {
        let matches = |token: &Secret| Sha256::digest(offered)[..].ct_eq(&Sha256::digest(token.expose())[..]).into();
        self.listening.as_ref().is_some_and(|listening| matches(&listening.1))
    }
}
