//! Where one job may leave what another, or the same one, reads. It is told from the settings alone.

use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Channel {
    /// By its name alone, since one broker may go by several.
    Queue(String),
    /// `server` is empty for this machine. `is_deep`: its subfolders are read or written too.
    Folder { server: String, path: PathBuf, is_deep: bool },
    /// `name` is as the job spells it, perhaps with a schema and quotes.
    Table { database: String, name: String },
}

impl Channel {
    /// A folder of this machine, which need not exist yet, by the same path through whatever links lead to it.
    pub fn local_folder(path: &Path, is_deep: bool) -> Self {
        let resolved = |base: &Path| Some(base.canonicalize().ok()?.join(path.strip_prefix(base).ok()?));
        let path = path.ancestors().find_map(resolved).unwrap_or_else(|| path.to_owned());
        Self::Folder { server: String::new(), path, is_deep }
    }

    /// Whether what is written to one may be read from the other.
    pub fn meets(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Folder { server, path, is_deep },
                Self::Folder { server: other_server, path: other_path, is_deep: is_other_deep },
            ) => {
                server == other_server
                    && (path == other_path
                        || (*is_deep && other_path.starts_with(path))
                        || (*is_other_deep && path.starts_with(other_path)))
            }
            (Self::Table { database, name }, Self::Table { database: other_database, name: other_name }) => {
                // A name without a schema may be that of any.
                let parts = |name: &str| name.replace(['"', '`', '[', ']'], "").to_lowercase();
                database == other_database
                    && parts(name).rsplit('.').zip(parts(other_name).rsplit('.')).all(|(one, other)| one == other)
            }
            _ => self == other,
        }
    }
}
