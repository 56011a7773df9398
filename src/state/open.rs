//! Opens a state, wherever it is kept, migrates one of an earlier format, and refuses one that this release does not understand.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Secret;
use tidepoll_store::{Durability, Scope, Store, Txn, keys};

use super::folder::Folder;
use super::random::random_hex;
use super::store::postgres::PostgresStore;
use super::store::rocks::RocksStore;
use super::version::{FORMAT_VERSION, IMPORTING, check_format};
use super::{JobState, migrate};

#[derive(Clone, Debug)]
pub enum Location {
    Folder(PathBuf),
    Postgres(Secret),
}

impl Location {
    /// Reads the value of `--state`.
    pub fn parse(text: &str) -> Result<Self> {
        match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(Secret::new(text))),
            Some((scheme, _)) => Err(Error::invalid(format!("a state cannot be kept in {scheme}://"))
                .with_help("give a folder, or a postgres:// URL")),
            None => Ok(Self::Folder(text.into())),
        }
    }
}

/// Shows no credentials.
impl fmt::Display for Location {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => path.display().fmt(out),
            Self::Postgres(url) => match url::Url::parse(url.expose()) {
                Ok(url) => {
                    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
                    write!(out, "postgres://{}{port}{}", url.host_str().unwrap_or(""), url.path())
                }
                Err(_) => out.write_str("PostgreSQL"),
            },
        }
    }
}

/// By location: the states that this process has opened.
static OPENED: Mutex<BTreeMap<String, Weak<dyn Store>>> = Mutex::new(BTreeMap::new());

pub enum Opened {
    Ready(State),
    /// Another process owns the folder.
    Busy,
}

/// Cheap to clone. A folder is closed and unlocked when the last clone, and the last scope, is dropped.
#[derive(Clone)]
pub struct State {
    pub(super) store: Arc<dyn Store>,
    clustered: bool,
}

impl State {
    /// Makes the state if there is none.
    pub async fn open(location: &Location) -> Result<Opened> {
        let opened = Self::open_for_import(location).await?;
        if let Opened::Ready(state) = &opened
            && state.format().await? == IMPORTING
        {
            return Err(Error::needs_person(format!("an import into the state at {location} did not finish"))
                .with_help("run `tidepoll state import` again, with a complete export"));
        }
        Ok(opened)
    }

    /// As `open`, but also opens what an unfinished import has left.
    pub async fn open_for_import(location: &Location) -> Result<Opened> {
        let opened = async {
            let store: Arc<dyn Store> = match location {
                Location::Postgres(url) => Arc::new(PostgresStore::connect(url).await?),
                Location::Folder(path) => {
                    let path = path.clone();
                    match blocking::run(move || Folder::lock(path)?.map(RocksStore::open).transpose()).await? {
                        Some(store) => Arc::new(store),
                        None => return Ok(Opened::Busy),
                    }
                }
            };
            let state = Self::on(store, matches!(location, Location::Postgres(_))).await?;
            OPENED.lock().insert(location.to_string(), Arc::downgrade(&state.store));
            Ok::<_, Error>(Opened::Ready(state))
        };
        opened.await.map_err(|error| error.at(format!("the state at {location}")))
    }

    /// The state at `location`, if this process holds it.
    pub fn if_open(location: &Location) -> Option<Self> {
        let store = OPENED.lock().get(&location.to_string())?.upgrade()?;
        Some(Self { store, clustered: matches!(location, Location::Postgres(_)) })
    }

    /// Opens a folder whose log has a damaged tail, at its last good commit. Gives where the log was copied to first, or
    /// `None` if nothing was wrong.
    pub async fn repair(path: PathBuf) -> Result<Option<PathBuf>> {
        let place = format!("the state at {}", path.display());
        let busy = || Error::needs_person("another process holds it").with_help("stop that first");
        blocking::run(move || RocksStore::repair(Folder::lock(path)?.ok_or_else(busy)?))
            .await
            .map_err(|error| error.at(place))
    }

    pub async fn on(store: Arc<dyn Store>, clustered: bool) -> Result<Self> {
        let state = Self { store, clustered };
        let mut first = Txn::default();
        first.put(keys::UUID, random_hex::<16>()?);
        state.get_or_make(keys::FORMAT, FORMAT_VERSION.to_string(), first).await?;
        match state.format().await?.as_str() {
            IMPORTING => {}
            format => migrate::finish(&state.root(), check_format(format)?).await?,
        }
        Ok(state)
    }

    pub fn is_clustered(&self) -> bool {
        self.clustered
    }

    pub fn root(&self) -> Scope {
        Scope::root(Arc::clone(&self.store))
    }

    pub fn job(&self, name: &str) -> JobState {
        JobState::new(self.root(), name)
    }

    /// The API token, which is made the first time that it is asked for.
    pub async fn token(&self) -> Result<Secret> {
        self.get_or_make(keys::TOKEN, random_hex::<32>()?, Txn::default()).await.map(Secret::new)
    }

    pub async fn uuid(&self) -> Result<String> {
        self.text(keys::UUID).await
    }

    pub(super) async fn format(&self) -> Result<String> {
        self.text(keys::FORMAT).await
    }

    async fn text(&self, key: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.root().get(key).await?.unwrap_or_default()).into_owned())
    }

    /// If `key` is missing, stores `value` there along with `txn`. Of nodes that race, one wins.
    async fn get_or_make(&self, key: &[u8], value: String, mut txn: Txn) -> Result<String> {
        if self.root().get(key).await?.is_none() {
            txn.put(key, value);
            match self.root().guarded(key, None).commit(txn, Durability::Synced).await {
                Err(error) if error.class() != Class::Superseded => return Err(error),
                _ => {}
            }
        }
        self.text(key).await
    }
}
