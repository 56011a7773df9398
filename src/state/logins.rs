//! The tokens of OAuth2 logins, which come encrypted. They belong to no job, so neither a reset nor `state forget` loses one.

use tidepoll_base::error::{Class, Result};
use tidepoll_store::{Durability, Txn, keys};

use super::State;

const LOGINS: &[u8] = b"login/";

impl State {
    pub async fn login(&self, name: &str) -> Result<Option<String>> {
        let stored = self.root().get(&keys::named(LOGINS, name)).await?;
        Ok(stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Stores `new` durably if the login still holds `old`, and says whether it did.
    pub async fn swap_login(&self, name: &str, old: Option<&str>, new: &str) -> Result<bool> {
        let (key, mut txn) = (keys::named(LOGINS, name), Txn::default());
        txn.put(key.as_slice(), new);
        match self.root().guarded(&key, old.map(Into::into)).commit(txn, Durability::Synced).await {
            Err(error) if error.class() == Class::Superseded => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }
}
