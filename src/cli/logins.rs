//! Keeps refresh tokens in the state, also for a command that holds none, such as `check --connect`.

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_net::http::LoginStore;

use super::session::{Reached, reach};
use crate::api::{Client, LoginSwap, Route};
use crate::state::{Location, State};

pub struct Logins(pub Location);

impl Logins {
    /// Anew for each call, since a daemon may start or stop between two.
    async fn reach(&self) -> Result<Reached> {
        match State::if_open(&self.0) {
            Some(state) => Ok(Reached::Here(state)),
            None => reach(&self.0, false).await,
        }
    }
}

#[async_trait]
impl LoginStore for Logins {
    async fn get(&self, name: &str) -> Result<Option<String>> {
        match self.reach().await? {
            Reached::Here(state) => state.login(name).await,
            Reached::Elsewhere(stream) => {
                Client::over(stream).await?.get(Route::new("/local/login").with("name", name)).await
            }
        }
    }

    async fn swap(&self, name: &str, old: Option<&str>, new: &str) -> Result<bool> {
        match self.reach().await? {
            Reached::Here(state) => state.swap_login(name, old, new).await,
            Reached::Elsewhere(stream) => {
                let swap = LoginSwap { name: name.to_owned(), old: old.map(str::to_owned), new: new.to_owned() };
                Client::over(stream).await?.post_json(Route::new("/local/login"), &swap).await
            }
        }
    }
}
