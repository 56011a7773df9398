//! Reads and compiles a schema, with the files in its folder that it refers to. Nothing is fetched.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jsonschema::{Draft, Registry, Retrieve, Uri, Validator};
use parking_lot::Mutex;
use serde_json::Value;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::text;
use url::Url;

use super::instance::Records;
use super::keywords;
use super::wanted::Outline;

pub struct SchemaFile {
    pub validator: Validator<Records>,
    pub outline: Outline,
    files: FilesRead,
}

/// The inode, the size and the time of the last change.
type FileVersion = (u64, u64, i64, i64);
type FilesRead = Vec<(PathBuf, Option<FileVersion>)>;

impl SchemaFile {
    pub fn load(path: &Path) -> Result<Self> {
        let wrong = |why: &dyn std::fmt::Display| Error::invalid(why).at(path.display());
        // Parsing resolves each `..`, as it will in a `$ref`.
        let url = Url::from_file_path(path).ok().and_then(|url| Url::parse(url.as_str()).ok());
        let url = url.ok_or_else(|| wrong(&"this is not the path of a file"))?;
        let folder = url.join(".").ok().and_then(|folder| folder.to_file_path().ok()).unwrap_or_default();
        let files = LocalFiles { folder, read: Arc::default() };
        let schema = files.read(path)?;

        let draft = Draft::default().detect(&schema);
        if draft == Draft::Unknown {
            return Err(wrong(&format_args!("its `$schema`, {}, is no draft of JSON Schema", schema["$schema"]))
                .with_help("write \"https://json-schema.org/draft/2020-12/schema\", or remove it"));
        }
        let base = escaped(&url);
        let options = jsonschema::options_for::<Records>().should_validate_formats(true);
        let options = options.with_retriever(files.clone()).with_base_uri(base.clone());
        let validator = options.build(&schema).map_err(|error| match error.instance_path().as_str() {
            "" => wrong(&error),
            place => wrong(&format_args!("at {place}: {error}")),
        })?;
        let outline = || {
            let registry = Registry::new().retriever(files.clone()).draft(draft).add(&base, &schema)?.prepare()?;
            Outline::new(&registry, jsonschema::uri::from_str(&base)?, draft)
        };
        let outline = outline().map_err(|error| wrong(&error))?;
        keywords::check(&schema, &outline.unknown_keywords)
            .and_then(|()| keywords::check_formats(&outline.formats, &options.known_formats(draft)))
            .map_err(|error| error.at(path.display()))?;
        let files = std::mem::take(&mut *files.read.lock());
        Ok(Self { validator, outline, files })
    }

    pub fn has_changed(&self) -> bool {
        self.files.iter().any(|(path, known)| version(path) != *known)
    }
}

/// A URL may hold a few characters that a URI may not.
fn escaped(url: &Url) -> String {
    use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
    const UNFIT: &AsciiSet = &CONTROLS.add(b'[').add(b']').add(b'|').add(b'^');
    utf8_percent_encode(url.as_str(), UNFIT).to_string()
}

fn version(path: &Path) -> Option<FileVersion> {
    std::fs::metadata(path).ok().map(|meta| (meta.ino(), meta.size(), meta.ctime(), meta.ctime_nsec()))
}

#[derive(Clone)]
struct LocalFiles {
    folder: PathBuf,
    read: Arc<Mutex<FilesRead>>,
}

impl LocalFiles {
    fn read(&self, path: &Path) -> Result<Value> {
        self.read.lock().push((path.to_owned(), version(path)));
        serde_json::from_str(&text::read(path)?)
            .map_err(|error| Error::invalid(format!("{} is not JSON: {error}", path.display())))
    }
}

impl Retrieve for LocalFiles {
    fn retrieve(&self, uri: &Uri<String>) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let url = Url::parse(uri.as_str()).ok().filter(|url| url.scheme() == "file");
        let is_inside = |path: &PathBuf| path.starts_with(&self.folder) && !path.iter().any(|step| step == "..");
        match url.and_then(|url| url.to_file_path().ok()).filter(is_inside) {
            Some(path) => Ok(self.read(&path)?),
            None => Err("no schema is fetched: copy it into the schema's folder, refer to it by its file name, and \
                         remove any `$id` that makes that name a URL"
                .into()),
        }
    }
}
