//! What every kind of volume's settings say: where the folder is, and how to reach it. The keys stand beside each kind.

use std::fmt::Debug;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Secret};

use crate::interface::Volume;
use crate::path;

pub trait VolumeSettings: Debug + Send + Sync + 'static {
    fn protocol(&self) -> Protocol;

    /// `None` for a folder on this machine.
    fn url(&self) -> Option<&Secret>;

    /// Checks the keys, and connects to nothing.
    fn open(&self, context: &Context) -> Result<Arc<dyn Volume>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Local,
    Mail,
    Sftp,
    Ftp,
    S3,
    Azure,
}

impl Protocol {
    /// The `type` that a job file gives.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Local => "file",
            Self::Mail => "mail",
            Self::Sftp => "sftp",
            Self::Ftp => "ftp",
            Self::S3 => "s3",
            Self::Azure => "azure",
        }
    }

    /// Whether it is an object store, where a file appears whole.
    pub fn has_objects(self) -> bool {
        matches!(self, Self::S3 | Self::Azure)
    }

    /// Names the folder in a way that survives a new host name, and a move of the job with its folders.
    pub fn lasting_name(self, volume: &dyn Volume, context: &Context) -> String {
        let root = volume.root();
        let within = match self {
            Self::Local => path::strip_folder(root, &path::normalize(context.folder.as_os_str().as_encoded_bytes())),
            Self::S3 | Self::Azure => volume.location().split_once("://").map(|(_, name)| name.as_bytes()),
            Self::Mail => return format!("the mailbox {}", path::text(root)),
            _ if !root.starts_with(b"/") => return path::text(&path::join(b"~", root)).into_owned(),
            _ => None,
        };
        match within.unwrap_or(root) {
            b"" => ".".into(),
            name => path::text(name).into_owned(),
        }
    }
}

/// The keys that SFTP and FTP share.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct ServerKeys {
    /// The folder, as `sftp://user@host:22/dir`, `ftp://…` or `ftps://…`. `/~/dir` is under the user's home.
    pub url: Secret,
    /// The user's password. Default: the one in `url`.
    pub password: Option<Secret>,
    /// How many connections may transfer small files at the same time, from 1 to 16. Default: 4 for SFTP, 1 for FTP.
    pub connections: Option<usize>,
    /// The most connections that all jobs together keep for this login. The lowest setting counts. Default: 8, or
    /// `connections` if that is more.
    pub max_connections: Option<usize>,
}

pub(crate) fn checked_connections(count: usize) -> Result<usize> {
    let count = Some(count).filter(|count| (1..=16).contains(count));
    count.ok_or_else(|| Error::setting("connections", "`connections` must be from 1 to 16"))
}
