//! A login whose refresh token may be good for one use only.
//!
//! Many servers end the whole login if a token is used twice. So one renewal runs at a time among all jobs and nodes, and
//! they share its access token. Nobody gets that token until the refresh token that came with it is durable.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tokio::sync::{Mutex, OwnedMutexGuard, RwLock, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::server::{AccessToken, Granted, TokenServer};
use super::stored::{StoredLogin, Tokens, Version};

/// How often a renewal shows that it is still under way, or tries again to store its tokens.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A renewal that has been silent for this long has died with its process.
const SILENCE: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(100);
const LONGEST_EXIT_WAIT: Duration = Duration::from_secs(30);
/// One for each set of scopes.
const MOST_ACCESS_TOKENS: usize = 32;
const NEW_TOKEN: &str = "if the refresh token has expired, was revoked, or was used by another program or state, authorise \
                         the app at the service again, put the new token in `auth.refresh_token`, and run `tidepoll \
                         reload`; else check `client_id`, `client_secret` and `scopes`";

/// By login. The jobs of one process queue here, and not at the state.
static TURNS: parking_lot::Mutex<BTreeMap<String, Arc<Mutex<()>>>> = parking_lot::Mutex::new(BTreeMap::new());
/// Each renewal holds it for reading.
static RENEWALS: RwLock<()> = RwLock::const_new(());

/// Comes before the process ends, so that a refresh token which is on its way gets stored.
pub async fn finish_renewals() -> Result<()> {
    timeout(LONGEST_EXIT_WAIT, RENEWALS.write()).await.map(drop).map_err(|_| {
        Error::outage("a new refresh token may not have been stored")
            .with_help("if the job is blocked at the next start, it says how to get another")
    })
}

pub struct Login {
    server: TokenServer,
    first_token: String,
    stored: StoredLogin,
    /// The name of this job's access token among the login's.
    purpose: String,
}

impl Login {
    pub fn new(server: TokenServer, client_id: &str, first_token: String) -> Self {
        let stored = StoredLogin::new(client_id, &first_token);
        Self { purpose: stored.hash(&format!("purpose {}", server.settings())), server, first_token, stored }
    }

    /// `spent` is a token that is no longer of use.
    pub async fn access_token(self: &Arc<Self>, spent: Option<String>) -> Result<AccessToken> {
        let turn = Arc::clone(TURNS.lock().entry(self.stored.name.clone()).or_default());
        let turn = turn.lock_owned().await;
        let (mut watched, mut since) = (None, Instant::now());
        let version = loop {
            let version = self.stored.read().await?;
            let shared = version.tokens.access.get(&self.purpose);
            if let Some(token) = shared.filter(|token| token.is_fresh() && Some(&token.text) != spent.as_ref()) {
                return Ok(token.clone());
            }
            if version.text != watched {
                (watched, since) = (version.text.clone(), Instant::now());
            }
            if version.tokens.renewal.is_none() || since.elapsed() > SILENCE {
                break version;
            }
            sleep(LOOK_EVERY).await;
        };
        // A task of its own goes on if the job is stopped meanwhile.
        let (answer, answered) = oneshot::channel();
        let (login, under_way) = (Arc::clone(self), RENEWALS.read().await);
        tokio::spawn(async move {
            login.renew(version, turn, answer).await;
            drop(under_way);
        });
        match answered.await.map_err(|_| Error::outage("tidepoll is shutting down"))?? {
            Some(token) => Ok(token),
            None => Box::pin(self.access_token(spent)).await,
        }
    }

    /// Answers `None` if another process has begun a renewal first.
    async fn renew(
        &self,
        mut version: Version,
        turn: OwnedMutexGuard<()>,
        answer: oneshot::Sender<Result<Option<AccessToken>>>,
    ) {
        let (number, used) = (fastrand::u64(..), version.tokens.refresh.clone());
        version.tokens.renewal = Some(number);
        match self.stored.write(&version).await {
            Ok(true) => {}
            lost => return drop(answer.send(lost.map(|_| None))),
        }
        let proof = ("refresh_token", used.as_deref().unwrap_or(&self.first_token));
        let granted = tokio::select! {
            granted = self.server.ask(Some(proof)) => granted,
            never = self.beat(number) => match never {},
        };
        let store = || self.stored.update(|tokens| self.take_in(tokens, &granted, number, used.as_deref()));
        let Err(error) = store().await else {
            return drop(answer.send(granted.access.map(Some).map_err(|failure| failure.into_block(NEW_TOKEN))));
        };
        drop((answer.send(Err(error.at("cannot store the new refresh token"))), turn));
        // This is the only copy.
        while granted.refresh_token.is_some() && store().await.is_err() {
            sleep(HEARTBEAT).await;
        }
    }

    async fn beat(&self, number: u64) -> Infallible {
        loop {
            sleep(HEARTBEAT).await;
            let _ = self.stored.update(|tokens| tokens.renewal == Some(number)).await;
        }
    }

    /// Ends the renewal `number`. If another has replaced the token `used` since, what that one got is kept.
    fn take_in(&self, tokens: &mut Tokens, granted: &Granted, number: u64, used: Option<&str>) -> bool {
        tokens.renewal.take_if(|renewal| *renewal == number);
        if tokens.refresh.as_deref() == used {
            tokens.refresh = granted.refresh_token.clone().or(tokens.refresh.take());
            tokens.access.retain(|purpose, token| token.is_fresh() && *purpose != self.purpose);
            if tokens.access.len() >= MOST_ACCESS_TOKENS {
                tokens.access.pop_first();
            }
            tokens.access.extend(granted.access.as_ref().ok().map(|token| (self.purpose.clone(), token.clone())));
        }
        true
    }
}
