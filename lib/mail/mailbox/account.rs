//! A user's checked settings, and the one connection that is kept for them.

use std::sync::Arc;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use parking_lot::Mutex;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_net::http::AccessTokens;
use tidepoll_net::tls::TlsKeys;
use tidepoll_volume::path;

use super::settings::MailboxKeys;
use crate::imap::Session;
use crate::imap::sign_in::SignIn;
use crate::server::Server;

const DEFAULT_MAX_BYTES: u64 = 100 << 20;
/// async-imap reads no answer of more than 512 MiB.
const LARGEST_MAX_BYTES: u64 = 500 << 20;

pub struct Account {
    pub server: Arc<Server>,
    sign_in: SignIn,
    senders: GlobSet,
    pub max_bytes: u64,
    idle: Mutex<Option<Session>>,
}

impl Account {
    pub fn new(keys: &MailboxKeys, tls: &TlsKeys, context: &Context) -> Result<Self> {
        let server = Server::new((&keys.url, keys.password.as_ref()), &[("imaps", 993), ("imap", 143)], tls, context)?;
        if server.address.user.is_empty() {
            return Err(Error::setting("url", "`url` names no user")
                .with_help("write it as imaps://orders@example.com@imap.example.com/INBOX"));
        }
        let sign_in = match (&server.address.password, &keys.auth) {
            (Some(password), None) => SignIn::Password(password.clone()),
            (None, Some(auth)) => SignIn::Token(Box::new(AccessTokens::new(auth, tls.resolve(context)?, context)?)),
            _ => return Err(Error::setting("url", "a mailbox needs one of `password` and `auth`")),
        };
        let max_bytes = keys.max_size.map_or(DEFAULT_MAX_BYTES, |size| size.0);
        if !(1..=LARGEST_MAX_BYTES).contains(&max_bytes) {
            return Err(Error::setting("max_size", "`max_size` must be above 0, and at most 500 MiB"));
        }
        Ok(Self {
            server: Arc::new(server),
            sign_in,
            senders: senders(&keys.from.0)?,
            max_bytes,
            idle: Mutex::default(),
        })
    }

    /// The one in `url`.
    pub fn mailbox(&self) -> String {
        match path::text(&self.server.address.root).trim_matches('/') {
            name if name.is_empty() || name.eq_ignore_ascii_case("INBOX") => "INBOX".into(),
            name => name.into(),
        }
    }

    pub fn takes_from(&self, sender: &str) -> bool {
        self.senders.is_empty() || self.senders.is_match(sender)
    }

    /// `work` runs again on a new connection if it fails on one that was kept, which the server may have closed.
    pub async fn with_session<T>(&self, work: impl AsyncFn(&mut Session) -> Result<T>) -> Result<T> {
        let mut kept = self.idle.lock().take();
        loop {
            let is_new = kept.is_none();
            let mut session = match kept.take() {
                Some(session) => session,
                None => Session::connect(&self.server, &self.sign_in).await?,
            };
            match work(&mut session).await {
                Err(error) if error.class() == Class::Outage && is_new => return Err(error),
                Err(error) if error.class() == Class::Outage => {}
                outcome => {
                    *self.idle.lock() = Some(session);
                    return outcome;
                }
            }
        }
    }
}

fn senders(globs: &[String]) -> Result<GlobSet> {
    let wrong = |error: globset::Error| Error::setting("from", format!("`from` holds a wrong glob: {}", error.kind()));
    let mut set = GlobSetBuilder::new();
    for glob in globs {
        if glob.starts_with('@') || glob.contains('<') || !glob.contains(['@', '*']) {
            return Err(Error::setting("from", format!("{glob:?} can match no bare address"))
                .with_help("write \"orders@bank.example\" or \"*@bank.example\""));
        }
        set.add(GlobBuilder::new(glob).case_insensitive(true).build().map_err(wrong)?);
    }
    set.build().map_err(wrong)
}
