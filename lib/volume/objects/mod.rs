//! A prefix in an object store, as a folder. A key that ends in `/` is no file, and a change is told by its ETag.

pub mod address;
pub mod client;
pub mod document;
pub mod download;
pub mod instance;
pub mod parts;
pub mod service;
pub mod spares;

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::{CONTENT_RANGE, ETAG};
use tidepoll_base::error::{Error, Result};

use self::client::{Client, Refusal, Request, content_md5};
use self::document::odd_reply;
use self::download::{ObjectDownload, described};
use self::service::{Object, Service};
use super::interface::{Download, Filter, Found, Meta, Renamed, Stamp, Volume};
use super::path;
use super::staging::{Staging, StagingOwner, Upload};
use crate::settings::checked_connections;

const MAX_KEY_BYTES: usize = 1024;
const MAX_UNLISTED_PREFIXES: usize = 1_000_000;

pub struct Bucket<S> {
    client: Arc<Client<S>>,
    concurrency: usize,
}

impl<S: Service> Bucket<S> {
    pub fn open(client: Client<S>, connections: Option<usize>) -> Result<Arc<dyn Volume>> {
        Ok(Arc::new(Self { client: Arc::new(client), concurrency: checked_connections(connections.unwrap_or(16))? }))
    }

    fn head(&self, key: &str) -> Result<Option<Object>> {
        let Some(reply) = self.client.head(key)? else { return Ok(None) };
        Ok(Some(Object { meta: described(&reply)?, tag: reply.header(ETAG).unwrap_or_default().to_owned() }))
    }

    /// With a `tag`, an object that has another ETag stays, on a server that heeds the condition.
    fn delete(&self, key: &str, tag: Option<&str>) -> Result<()> {
        let headers = &Vec::from_iter(tag.map(|tag| ("if-match", tag)));
        match self.client.call(Request { method: Method::DELETE, key, headers, ..Request::default() })? {
            Err(refusal) if tag.is_some() && refusal.is_not_implemented() => self.delete(key, None),
            Err(refusal) if !refusal.is_missing_key() && refusal.status != 412 => Err(refusal.error),
            _ => Ok(()),
        }
    }

    fn prefix(&self, folder: &[u8]) -> Result<String> {
        self.client.address.key(folder).map(|key| if key.is_empty() { key } else { key + "/" })
    }
}

impl<S: Service> Volume for Bucket<S> {
    fn location(&self) -> &str {
        &self.client.address.location
    }

    fn root(&self) -> &[u8] {
        &self.client.address.root
    }

    fn concurrency(&self) -> usize {
        self.concurrency
    }

    /// A prefix is there whenever its bucket is.
    fn identity(&self) -> Result<Option<u128>> {
        S::page(&self.client, &self.prefix(b"")?, None, "1").map(|_| Some(0))
    }

    fn is_folder(&self, _path: &[u8]) -> Result<bool> {
        Ok(true)
    }

    fn list(&self, filter: &dyn Filter, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
        let mut folders = vec![Vec::new()];
        while let Some(folder) = folders.pop() {
            let (prefix, mut token) = (self.prefix(&folder)?, None::<String>);
            loop {
                let page = S::page(&self.client, &prefix, token.as_deref(), "1000")?;
                let name_of = |key: Vec<u8>| {
                    key.strip_prefix(prefix.as_bytes())
                        .map(<[u8]>::to_vec)
                        .ok_or_else(|| odd_reply("it lists a key outside the prefix"))
                };
                let unusable =
                    |name: &[u8]| Found::Gap(format!("the key {prefix}{} is no usable path", path::text(name)));
                for (key, meta) in page.objects {
                    let name = name_of(key)?;
                    let file = path::join(&folder, &name);
                    if name.is_empty() || name.ends_with(b"/") || !filter.wants(&file) {
                        continue;
                    }
                    found(if path::is_inside(&name) { Found::File(&file, meta) } else { unusable(&name) })?;
                }
                for key in page.prefixes {
                    let name = name_of(key)?;
                    let bare = name.strip_suffix(b"/").unwrap_or(&name);
                    let inner = path::join(&folder, bare);
                    if !filter.enters(&inner) {
                        continue;
                    } else if !path::is_inside(bare) {
                        found(unusable(&name))?;
                    } else if folders.len() == MAX_UNLISTED_PREFIXES {
                        found(Found::Gap(format!("there are more than {MAX_UNLISTED_PREFIXES} subfolders")))?;
                    } else {
                        folders.push(inner);
                    }
                }
                if page.next.is_none() {
                    break;
                }
                if std::mem::replace(&mut token, page.next) == token {
                    return Err(odd_reply("its listing does not move on"));
                }
            }
        }
        Ok(())
    }

    fn stat(&self, file: &[u8]) -> Result<Option<Meta>> {
        Ok(self.head(&self.client.address.key(file)?)?.map(|object| object.meta))
    }

    fn read(&self, file: &[u8], expected: Range<u64>) -> Result<Option<Box<dyn Download>>> {
        let (key, from) = (self.client.address.key(file)?, format!("bytes={}-", expected.start));
        let range = Vec::from_iter((expected.start > 0).then_some(("range", &*from)));
        let (reply, meta) = match self.client.call(Request { key: &key, headers: &range, ..Request::default() })? {
            Err(refusal) if refusal.is_missing_key() => return Ok(None),
            // It starts at the end.
            Err(refusal) if refusal.status == 416 => (None, self.stat(file)?),
            reply => {
                let reply = reply?;
                let starts_right = |given: &str| given.starts_with(&from.replace('=', " "));
                if expected.start > 0 && !reply.header(CONTENT_RANGE).is_some_and(starts_right) {
                    return Err(odd_reply("it ignores the range that was asked for"));
                }
                let meta = described(&reply)?;
                (Some(reply), Some(meta))
            }
        };
        Ok(meta.map(|meta| Box::new(ObjectDownload::new(reply, meta)) as Box<dyn Download>))
    }

    fn write(&self, file: &[u8], offset: u64) -> Result<Box<dyn Upload>> {
        if offset > 0 {
            return Err(Error::outage("an object cannot be added to"));
        }
        Ok(Box::new(SmallUpload {
            client: Arc::clone(&self.client),
            key: self.client.address.key(file)?,
            content: Vec::new(),
        }))
    }

    fn put(&self, file: &[u8], content: &[u8], replace: bool) -> Result<bool> {
        let key = &self.client.address.key(file)?;
        // Garage ignores the condition.
        if !replace && self.client.head(key)?.is_some() {
            return Ok(false);
        }
        match put(&self.client, key, Bytes::copy_from_slice(content), replace)? {
            Err(refusal) if refusal.is_taken() => Ok(false),
            Err(refusal) if refusal.is_not_implemented() => Err(Error::needs_person(refusal.error.message())
                .with_help(
                    "a Delta table needs a server that takes If-None-Match on a PUT; write Parquet files instead",
                )),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    /// A copy and a delete.
    fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> Result<Renamed> {
        let (source, key) = (self.client.address.key(from)?, self.client.address.key(to)?);
        let Some(object) = self.head(&source)? else { return Ok(Renamed::Gone) };
        match S::copy(&self.client, &source, &object, &key, replace)? {
            Renamed::Copied => self.remove_unchanged(from, object.meta.stamp).map(|()| Renamed::Done),
            outcome => Ok(outcome),
        }
    }

    fn remove(&self, file: &[u8]) -> Result<()> {
        self.delete(&self.client.address.key(file)?, None)
    }

    fn move_unchanged(&self, from: &[u8], to: &[u8], stamp: Stamp) -> Result<Renamed> {
        let (source, key) = (self.client.address.key(from)?, self.client.address.key(to)?);
        match self.head(&source)?.filter(|now| now.meta.stamp == stamp) {
            Some(object) => S::copy(&self.client, &source, &object, &key, false),
            None => Ok(Renamed::Gone),
        }
    }

    /// MinIO ignores the condition on a delete, so the object is looked at just before.
    fn remove_unchanged(&self, file: &[u8], stamp: Stamp) -> Result<()> {
        let key = self.client.address.key(file)?;
        match self.head(&key)?.filter(|now| now.meta.stamp == stamp) {
            Some(Object { tag, .. }) => {
                self.delete(&key, Some(tag.trim_start_matches("W/")).filter(|tag| !tag.is_empty()))
            }
            None => Ok(()),
        }
    }

    fn make_folder(&self, _path: &[u8]) -> Result<()> {
        Ok(())
    }

    fn sync_folder(&self, _path: &[u8]) -> Result<()> {
        Ok(())
    }

    fn staging(self: Arc<Self>, owner: StagingOwner) -> Arc<dyn Staging> {
        S::staging(&self.client, owner, self.concurrency)
    }

    fn can_name(&self, file: &[u8]) -> bool {
        let fits = |key: String| {
            key.len() <= MAX_KEY_BYTES
                && S::keeps_key(&key)
                && key.split('/').all(|name| name.len() <= path::NAME_BYTES)
        };
        path::is_inside(file) && self.client.address.key(file).is_ok_and(fits)
    }
}

fn put<S: Service>(client: &Client<S>, key: &str, body: Bytes, replace: bool) -> Result<Result<(), Refusal>> {
    let md5 = content_md5(&body);
    let mut headers = [&[("content-md5", &*md5)], S::PUT_HEADERS].concat();
    headers.extend((!replace).then_some(("if-none-match", "*")));
    Ok(client.call(Request { method: Method::PUT, key, headers: &headers, body, ..Request::default() })?.map(drop))
}

/// One request, made at the end. A sink's files are staged instead.
struct SmallUpload<S> {
    client: Arc<Client<S>>,
    key: String,
    content: Vec<u8>,
}

impl<S> Write for SmallUpload<S> {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.content.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S: Service> Upload for SmallUpload<S> {
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(put(&self.client, &self.key, self.content.into(), true)??)
    }
}
