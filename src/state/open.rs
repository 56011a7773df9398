//! Opens a state, wherever it is kept, and refuses one that this release does not understand.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::folder::Folder;
use super::store::postgres::PostgresStore;
use super::store::rocks::RocksStore;
use super::{Durability, JobState, Scope, Store, Txn, keys};
use crate::blocking;
use crate::config::Secret;
use crate::error::{Class, Error, Result};

/// Stands in for the format while an import is under way, so that half a state is never used.
pub(super) const IMPORTING: &str = "importing";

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
            Self::on(store, matches!(location, Location::Postgres(_))).await.map(Opened::Ready)
        };
        opened.await.map_err(|error| error.at(format!("the state at {location}")))
    }

    pub async fn on(store: Arc<dyn Store>, clustered: bool) -> Result<Self> {
        let state = Self { store, clustered };
        let mut first = Txn::default();
        first.put(keys::UUID, random_hex::<16>()?);
        state.get_or_make(keys::FORMAT, keys::FORMAT_VERSION.to_string(), first).await?;
        match state.format().await?.as_str() {
            IMPORTING => {}
            format => check_format(format)?,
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

pub(super) fn check_format(format: &str) -> Result<()> {
    match format.trim().parse::<u32>() {
        Ok(keys::FORMAT_VERSION) => Ok(()),
        Ok(newer) if newer > keys::FORMAT_VERSION => Err(Error::needs_person(format!(
            "it has format {newer}, which is newer than this release's format {}; nothing was changed",
            keys::FORMAT_VERSION
        ))
        .with_help("upgrade tidepoll to the release that wrote it, or a later one")),
        _ => Err(Error::needs_person("its format version cannot be read; nothing was changed")
            .with_help("restore it from a backup, or point --state at the right place")),
    }
}

/// `BYTES` bytes from the system's secure generator.
pub fn random_hex<const BYTES: usize>() -> Result<String> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| Error::fatal(format!("the system gives no random bytes: {error}")))?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}
