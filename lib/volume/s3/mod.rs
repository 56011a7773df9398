//! S3 as an object store.

mod address;
mod credentials;
mod login;
pub mod settings;
mod staging;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use reqwest::Method;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::keys::With;
use tidepoll_config::{Context, Secret};

use self::address::{address_of, region_of};
use self::credentials::BucketCredentials;
use self::login::S3;
use self::settings::S3Keys;
use self::staging::ByUpload;
use crate::interface::{Renamed, Volume};
use crate::objects::Bucket;
use crate::objects::address::escaped;
use crate::objects::client::{Client, Request};
use crate::objects::document::odd_reply;
use crate::objects::download::{described, meta};
use crate::objects::service::{Object, Page, Service};
use crate::settings::{Protocol, VolumeSettings};
use crate::staging::{Staging, StagingOwner};

/// The most that one request copies.
const MAX_COPY_BYTES: u64 = 5 << 30;

impl VolumeSettings for S3Keys {
    fn protocol(&self) -> Protocol {
        Protocol::S3
    }

    fn url(&self) -> Option<&Secret> {
        Some(&self.1.url)
    }

    fn open(&self, context: &Context) -> Result<Arc<dyn Volume>> {
        let With(certificates, keys) = self;
        let region = region_of(keys)?;
        let (address, credentials) = (address_of(keys, &region)?, BucketCredentials::new(keys)?);
        Bucket::open(Client::new(address, S3 { credentials, region }, certificates, context)?, keys.connections)
    }
}

impl Service for S3 {
    const PUT_HEADERS: &[(&str, &str)] = &[];

    fn page(client: &Client<Self>, prefix: &str, after: Option<&str>, most: &str) -> Result<Page> {
        let mut query = vec![
            ("list-type", "2"),
            ("delimiter", "/"),
            ("encoding-type", "url"),
            ("max-keys", most),
            ("prefix", prefix),
        ];
        query.extend(after.map(|token| ("continuation-token", token)));
        let listed = client.document(Request { query: &query, ..Request::default() }, "ListBucketResult")??;
        let is_encoded = listed.text("EncodingType").is_some_and(|it| it == "url");
        let key_of = |text: String| match is_encoded {
            true => percent_decode_str(&text.replace('+', " ")).collect(),
            false => text.into_bytes(),
        };
        let mut page = Page::default();
        for object in listed.all("Contents") {
            let size = object.required("Size")?.parse().map_err(odd_reply)?;
            let time = object.text("LastModified").and_then(|time| time.parse().ok());
            page.objects.push((key_of(object.required("Key")?), meta(size, time, object.text("ETag").as_deref())));
        }
        for group in listed.all("CommonPrefixes") {
            page.prefixes.push(key_of(group.required("Prefix")?));
        }
        if listed.required("IsTruncated")? == "true" {
            page.next = Some(listed.required("NextContinuationToken")?);
        }
        Ok(page)
    }

    fn copy(client: &Arc<Client<Self>>, source: &str, object: &Object, key: &str, replace: bool) -> Result<Renamed> {
        let Object { meta, tag } = object;
        match if replace { None } else { client.head(key)?.as_ref().map(described).transpose()? } {
            Some(other) if other == *meta && other.stamp.modified_ns >= meta.stamp.modified_ns => {}
            Some(_) => return Ok(Renamed::Taken),
            None if meta.stamp.size > MAX_COPY_BYTES => {
                return Err(Error::needs_person(format!("{source} is larger than 5 GiB, and cannot be moved"))
                    .with_help("it has been read: move it by other means, and the job goes on"));
            }
            None => {
                let source = format!("/{}/{}", client.address.bucket, escaped(source));
                let headers = &[("x-amz-copy-source", &*source), ("x-amz-copy-source-if-match", &**tag)];
                let request = Request { method: Method::PUT, key, headers, ..Request::default() };
                match client.document(request, "CopyObjectResult")? {
                    Err(refusal) if refusal.status == 412 || refusal.code == "NoSuchKey" => return Ok(Renamed::Gone),
                    copied => drop(copied?),
                }
            }
        }
        Ok(Renamed::Copied)
    }

    fn staging(client: &Arc<Client<Self>>, owner: StagingOwner, concurrency: usize) -> Arc<dyn Staging> {
        Arc::new(ByUpload::new(client, owner, concurrency))
    }

    fn keeps_key(_key: &str) -> bool {
        true
    }
}
