//! A prefix in an S3 bucket, as a folder. A key that ends in `/` is no file, and a change is told by its ETag.

mod address;
mod client;
mod credentials;
mod document;
mod multipart;
pub mod settings;
mod staging;
#[cfg(test)]
mod tests;

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use chrono::{DateTime, Utc};
use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::keys::With;
use tidepoll_config::{Context, Secret};
use tidepoll_net::http::{Reply, Transport};

use self::address::{BucketAddress, decode_key};
use self::client::{RUNTIME, S3Client, S3Request, content_md5};
use self::credentials::BucketCredentials;
use self::document::{S3Element, not_s3};
use self::settings::S3Keys;
use self::staging::ByUpload;
use super::interface::{Download, Filter, Found, Meta, Renamed, Stamp, Volume};
use super::path;
use super::staging::{Staging, StagingOwner, Upload};
use crate::settings::{Protocol, VolumeSettings, checked_connections};

const MAX_KEY_BYTES: usize = 1024;
/// The most that one request copies.
const MAX_COPY_BYTES: u64 = 5 << 30;
const MAX_UNLISTED_PREFIXES: usize = 1_000_000;

impl VolumeSettings for S3Keys {
    fn protocol(&self) -> Protocol {
        Protocol::S3
    }

    fn url(&self) -> Option<&Secret> {
        Some(&self.1.url)
    }

    fn open(&self, context: &Context) -> Result<Arc<dyn Volume>> {
        let With(certificates, keys) = self;
        let (address, credentials) = (BucketAddress::new(keys)?, BucketCredentials::new(keys)?);
        if let Some(key) = certificates.first_given().filter(|_| !address.base.starts_with("https:")) {
            return Err(Error::setting(key, format!("`{key}` needs an `endpoint` that starts with https://")));
        }
        let transport = Transport::verbatim(certificates.resolve(context)?, context.idle_timeout())?;
        Ok(Arc::new(Bucket {
            client: Arc::new(S3Client { address, credentials, transport }),
            concurrency: checked_connections(keys.connections.unwrap_or(16))?,
        }))
    }
}

struct Bucket {
    client: Arc<S3Client>,
    concurrency: usize,
}

impl Bucket {
    /// The object, and its ETag.
    fn head(&self, key: &str) -> Result<Option<(Meta, String)>> {
        match self.client.call(S3Request { method: Method::HEAD, key, ..S3Request::default() })? {
            Err(refusal) if refusal.is_missing_key() => Ok(None),
            reply => {
                let reply = reply?;
                Ok(Some((described(&reply)?, reply.header(ETAG).unwrap_or_default().to_owned())))
            }
        }
    }

    /// `tag` is the ETag of the object that `meta` describes. It does not repeat a copy that it recognises.
    fn copy(&self, source: &str, (meta, tag): &(Meta, String), key: &str, replace: bool) -> Result<Renamed> {
        match if replace { None } else { self.head(key)? } {
            Some((other, _)) if other == *meta && other.stamp.modified_ns >= meta.stamp.modified_ns => {}
            Some(_) => return Ok(Renamed::Taken),
            None if meta.stamp.size > MAX_COPY_BYTES => {
                return Err(Error::needs_person(format!("{source} is larger than 5 GiB, and cannot be moved"))
                    .with_help("it has been read: move it by other means, and the job goes on"));
            }
            None => {
                let source = self.client.address.copy_source(source);
                let headers = &[("x-amz-copy-source", &*source), ("x-amz-copy-source-if-match", &**tag)];
                let request = S3Request { method: Method::PUT, key, headers, ..S3Request::default() };
                match self.client.document(request, "CopyObjectResult")? {
                    Err(refusal) if refusal.status == 412 || refusal.code == "NoSuchKey" => return Ok(Renamed::Gone),
                    copied => drop(copied?),
                }
            }
        }
        Ok(Renamed::Copied)
    }

    /// With a `tag`, an object that has another ETag stays, on a server that heeds the condition.
    fn delete(&self, key: &str, tag: Option<&str>) -> Result<()> {
        let headers = &Vec::from_iter(tag.map(|tag| ("if-match", tag)));
        match self.client.call(S3Request { method: Method::DELETE, key, headers, ..S3Request::default() })? {
            Err(refusal) if tag.is_some() && refusal.is_not_implemented() => self.delete(key, None),
            Err(refusal) if !refusal.is_missing_key() && refusal.status != 412 => Err(refusal.error),
            _ => Ok(()),
        }
    }

    fn page(&self, prefix: &str, after: Option<&str>, most: &str) -> Result<S3Element> {
        let mut query = vec![
            ("list-type", "2"),
            ("delimiter", "/"),
            ("encoding-type", "url"),
            ("max-keys", most),
            ("prefix", prefix),
        ];
        query.extend(after.map(|token| ("continuation-token", token)));
        Ok(self.client.document(S3Request { query: &query, ..S3Request::default() }, "ListBucketResult")??)
    }

    fn prefix(&self, folder: &[u8]) -> Result<String> {
        self.client.address.key(folder).map(|key| if key.is_empty() { key } else { key + "/" })
    }
}

impl Volume for Bucket {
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
        self.page(&self.prefix(b"")?, None, "1").map(|_| Some(0))
    }

    fn is_folder(&self, _path: &[u8]) -> Result<bool> {
        Ok(true)
    }

    fn list(&self, filter: &dyn Filter, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
        let mut folders = vec![Vec::new()];
        while let Some(folder) = folders.pop() {
            let (prefix, mut token) = (self.prefix(&folder)?, None::<String>);
            loop {
                let page = self.page(&prefix, token.as_deref(), "1000")?;
                let is_encoded = page.text("EncodingType").is_some_and(|it| it == "url");
                let name_of = |text: String| {
                    let key = if is_encoded { decode_key(&text) } else { text.into_bytes() };
                    key.strip_prefix(prefix.as_bytes())
                        .map(<[u8]>::to_vec)
                        .ok_or_else(|| not_s3("it lists a key outside the prefix"))
                };
                let unusable =
                    |name: &[u8]| Found::Gap(format!("the key {prefix}{} is no usable path", path::text(name)));
                for object in page.all("Contents") {
                    let name = name_of(object.required("Key")?)?;
                    let file = path::join(&folder, &name);
                    if name.is_empty() || name.ends_with(b"/") || !filter.wants(&file) {
                        continue;
                    }
                    let size = object.required("Size")?.parse().map_err(not_s3)?;
                    let time = object.text("LastModified").and_then(|time| time.parse().ok());
                    let meta = meta(size, time, object.text("ETag").as_deref());
                    found(if path::is_inside(&name) { Found::File(&file, meta) } else { unusable(&name) })?;
                }
                for group in page.all("CommonPrefixes") {
                    let name = name_of(group.required("Prefix")?)?;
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
                if page.required("IsTruncated")? != "true" {
                    break;
                }
                let next = Some(page.required("NextContinuationToken")?);
                if std::mem::replace(&mut token, next) == token {
                    return Err(not_s3("its listing does not move on"));
                }
            }
        }
        Ok(())
    }

    fn stat(&self, file: &[u8]) -> Result<Option<Meta>> {
        Ok(self.head(&self.client.address.key(file)?)?.map(|(meta, _)| meta))
    }

    fn read(&self, file: &[u8], expected: Range<u64>) -> Result<Option<Box<dyn Download>>> {
        let (key, from) = (self.client.address.key(file)?, format!("bytes={}-", expected.start));
        let range = Vec::from_iter((expected.start > 0).then_some(("range", &*from)));
        let (reply, meta) = match self.client.call(S3Request { key: &key, headers: &range, ..S3Request::default() })? {
            Err(refusal) if refusal.is_missing_key() => return Ok(None),
            // It starts at the end.
            Err(refusal) if refusal.status == 416 => (None, self.stat(file)?),
            reply => {
                let reply = reply?;
                let starts_right = |given: &str| given.starts_with(&from.replace('=', " "));
                if expected.start > 0 && !reply.header(CONTENT_RANGE).is_some_and(starts_right) {
                    return Err(not_s3("it ignores the range that was asked for"));
                }
                let meta = described(&reply)?;
                (Some(reply), Some(meta))
            }
        };
        Ok(meta.map(|meta| Box::new(ObjectDownload { reply, meta, chunk: Bytes::new() }) as Box<dyn Download>))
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
        let (key, md5) = (&self.client.address.key(file)?, content_md5(content));
        // Garage ignores the condition.
        if !replace && self.head(key)?.is_some() {
            return Ok(false);
        }
        let headers = &[("content-md5", &*md5), ("if-none-match", "*")][..if replace { 1 } else { 2 }];
        let body = Bytes::copy_from_slice(content);
        match self.client.call(S3Request { method: Method::PUT, key, headers, body, ..S3Request::default() })? {
            Err(refusal) if refusal.status == 412 => Ok(false),
            Err(refusal) if refusal.is_not_implemented() => Err(Error::needs_person(refusal.error.message())
                .with_help(
                    "a Delta table needs a server that takes If-None-Match on a PUT; write Parquet files instead",
                )),
            reply => Ok(reply.map(|_| true)?),
        }
    }

    /// A copy and a delete.
    fn rename(&self, from: &[u8], to: &[u8], replace: bool) -> Result<Renamed> {
        let (source, key) = (self.client.address.key(from)?, self.client.address.key(to)?);
        let Some(object) = self.head(&source)? else { return Ok(Renamed::Gone) };
        match self.copy(&source, &object, &key, replace)? {
            Renamed::Copied => self.remove_unchanged(from, object.0.stamp).map(|()| Renamed::Done),
            outcome => Ok(outcome),
        }
    }

    fn remove(&self, file: &[u8]) -> Result<()> {
        self.delete(&self.client.address.key(file)?, None)
    }

    fn move_unchanged(&self, from: &[u8], to: &[u8], stamp: Stamp) -> Result<Renamed> {
        let (source, key) = (self.client.address.key(from)?, self.client.address.key(to)?);
        match self.head(&source)?.filter(|(now, _)| now.stamp == stamp) {
            Some(object) => self.copy(&source, &object, &key, false),
            None => Ok(Renamed::Gone),
        }
    }

    /// MinIO ignores the condition on a delete, so the object is looked at just before.
    fn remove_unchanged(&self, file: &[u8], stamp: Stamp) -> Result<()> {
        let key = self.client.address.key(file)?;
        match self.head(&key)?.filter(|(now, _)| now.stamp == stamp) {
            Some((_, tag)) => self.delete(&key, Some(tag.trim_start_matches("W/")).filter(|tag| !tag.is_empty())),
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
        Arc::new(ByUpload::new(&self.client, owner, self.concurrency))
    }

    fn can_name(&self, file: &[u8]) -> bool {
        let fits =
            |key: String| key.len() <= MAX_KEY_BYTES && key.split('/').all(|name| name.len() <= path::NAME_BYTES);
        path::is_inside(file) && self.client.address.key(file).is_ok_and(fits)
    }
}

fn meta(size: u64, time: Option<DateTime<Utc>>, tag: Option<&str>) -> Meta {
    let tag = tag.map(|tag| xxhash_rust::xxh3::xxh3_64(tag.trim_start_matches("W/").trim_matches('"').as_bytes()));
    Stamp { size, modified_ns: time.and_then(|time| time.timestamp_nanos_opt()), tag }.into()
}

fn described(reply: &Reply) -> Result<Meta> {
    let size =
        reply.header(CONTENT_RANGE).and_then(|range| range.rsplit('/').next()).or_else(|| reply.header(CONTENT_LENGTH));
    let size = size.and_then(|size| size.parse().ok()).ok_or_else(|| not_s3("it gives no size"))?;
    let time = reply.header(LAST_MODIFIED).and_then(|time| httpdate::parse_http_date(time).ok());
    Ok(meta(size, time.map(DateTime::from), reply.header(ETAG)))
}

/// One reply holds one version of an object, whatever happens to its key meanwhile.
struct ObjectDownload {
    reply: Option<Reply>,
    meta: Meta,
    chunk: Bytes,
}

impl Read for ObjectDownload {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty()
            && let Some(reply) = &mut self.reply
        {
            match RUNTIME.block_on(reply.chunk())? {
                Some(chunk) => self.chunk = chunk,
                None => self.reply = None,
            }
        }
        let count = buffer.len().min(self.chunk.len());
        self.chunk.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

impl Download for ObjectDownload {
    fn opened(&self) -> Option<Meta> {
        Some(self.meta)
    }

    fn finish(self: Box<Self>) -> Result<Option<Meta>> {
        Ok(Some(self.meta))
    }
}

/// One request, made at the end. A sink's files are staged instead.
struct SmallUpload {
    client: Arc<S3Client>,
    key: String,
    content: Vec<u8>,
}

impl Write for SmallUpload {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        self.content.write(data)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for SmallUpload {
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        let md5 = content_md5(&self.content);
        let (headers, body) = (&[("content-md5", &*md5)], self.content.into());
        let request = S3Request { method: Method::PUT, key: &self.key, headers, body, ..S3Request::default() };
        self.client.call(request)??;
        Ok(())
    }
}
