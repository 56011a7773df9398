//! Named tokens and their roles. Only a token's hash is stored, so neither the state nor an export can sign anyone in.

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Secret;
use tidepoll_store::codec::decode;
use tidepoll_store::{Durability, KeyRange, Txn, keys};

use super::{State, random_hex};

/// By a token's hash: its `NamedToken`.
const TOKENS: &[u8] = b"named-token/hash/";
/// By a token's name: its hash.
const HASHES: &[u8] = b"named-token/name/";
/// Every named token starts with this, so that other text is refused without a look at the state.
const PREFIX: &str = "tidepoll_";

/// Each role may do all that the roles before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Admin];

    pub fn name(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

impl std::str::FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown =
            || Error::invalid(format!("there is no role \"{text}\"")).with_help("write viewer, operator or admin");
        Self::ALL.into_iter().find(|role| role.name() == text).ok_or_else(unknown)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NamedToken {
    pub name: String,
    pub role: Role,
    /// When it was added, and by whom.
    #[schemars(with = "String")]
    pub at: DateTime<Utc>,
    pub who: String,
}

/// A token has 256 random bits, so its hash needs neither salt nor stretching.
fn hash(token: &str) -> Vec<u8> {
    Sha256::digest(token)[..].to_vec()
}

impl State {
    /// Stores a new token durably, and gives it. `None` if the name is taken.
    pub async fn add_token(&self, named: &NamedToken) -> Result<Option<Secret>> {
        let token = format!("{PREFIX}{}", random_hex::<32>()?);
        let (name_key, mut txn) = (keys::named(HASHES, &named.name), Txn::default());
        txn.put(name_key.as_slice(), hash(&token));
        txn.save([TOKENS, hash(&token).as_slice()].concat(), named);
        match self.root().guarded(&name_key, None).commit(txn, Durability::Synced).await {
            Err(error) if error.class() == Class::Superseded => Ok(None),
            outcome => outcome.map(|()| Some(Secret::new(token))),
        }
    }

    /// Removes a token durably. False if there is none of that name.
    pub async fn revoke_token(&self, name: &str) -> Result<bool> {
        let (name_key, mut txn) = (keys::named(HASHES, name), Txn::default());
        let Some(hash) = self.root().get(&name_key).await? else { return Ok(false) };
        txn.delete(name_key.as_slice());
        txn.delete([TOKENS, hash.as_slice()].concat());
        match self.root().guarded(&name_key, Some(hash)).commit(txn, Durability::Synced).await {
            Err(error) if error.class() == Class::Superseded => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    pub async fn find_token(&self, offered: &str) -> Result<Option<NamedToken>> {
        if !offered.starts_with(PREFIX) {
            return Ok(None);
        }
        self.root().load(&[TOKENS, hash(offered).as_slice()].concat()).await
    }

    /// By name.
    pub async fn named_tokens(&self) -> Result<Vec<NamedToken>> {
        let entries = self.root().all(KeyRange::prefix(TOKENS)).await?;
        let mut tokens = entries.iter().map(|(_, named)| decode(named)).collect::<Result<Vec<NamedToken>>>()?;
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }
}
