//! All that differs between object stores, beyond signing.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};

use super::client::{Client, Login};
use crate::interface::{Meta, Renamed};
use crate::staging::{GIVING_UP, Multipart, StagedFile, Staging, StagingOwner};

/// One version of an object.
pub struct Object {
    pub meta: Meta,
    /// Its ETag, as a condition wants it.
    pub tag: String,
}

/// A part of what stands directly under a prefix. Keys are whole.
#[derive(Default)]
pub struct Page {
    pub objects: Vec<(Vec<u8>, Meta)>,
    pub prefixes: Vec<Vec<u8>>,
    /// Leads to the next page.
    pub next: Option<String>,
}

/// Every method blocks.
pub trait Service: Login + Sized {
    /// What a PUT of a whole object needs.
    const PUT_HEADERS: &[(&str, &str)];

    fn page(client: &Client<Self>, prefix: &str, after: Option<&str>, most: &str) -> Result<Page>;

    /// Gives `Copied`, also for a copy that it recognises and so does not repeat. Gives `Gone` if `object` is no longer
    /// at `source`.
    fn copy(client: &Arc<Client<Self>>, source: &str, object: &Object, key: &str, replace: bool) -> Result<Renamed>;

    fn staging(client: &Arc<Client<Self>>, owner: StagingOwner, concurrency: usize) -> Arc<dyn Staging>;

    /// Whether the service would store an object under just this key.
    fn keeps_key(key: &str) -> bool;
}

pub fn upload_of(file: &StagedFile) -> Result<&Multipart> {
    file.upload.as_ref().ok_or_else(|| {
        Error::needs_person("this sink's last commit was staged in a folder, not in a bucket")
            .with_help("give the sink its earlier `type` until the job has run once")
    })
}

impl<L: Login> Client<L> {
    /// Only a person can give files up, by creating an object whose name stands for just these. `folder` is the identity
    /// under which they were staged, and `cause` says how files get lost there.
    pub fn require_voucher(&self, lost: &[&StagedFile], folder: Option<u128>, cause: &str) -> Result<()> {
        let Some(first) = lost.first() else { return Ok(()) };
        let voucher = self.address.key(format!("{}-of-{}", first.staged, lost.len()).as_bytes())?;
        if self.head(&voucher)?.is_some() {
            return Ok(());
        }
        let keys = lost.iter().map(|file| Ok(&*upload_of(file)?.key)).collect::<Result<Vec<_>>>()?.join(", ");
        let bucket = &self.address.bucket_location;
        let cause = match folder == self.address.identity() {
            true => cause,
            false => "it was begun under another bucket or `endpoint`, where the job may still complete it",
        };
        Err(Error::needs_person(format!("{bucket} has neither the object nor a whole upload of {keys}: {cause}"))
            .with_help(format!("to go on, create the empty object {bucket}/{voucher}: {GIVING_UP}")))
    }
}
