//! Azure Blob as an object store.

mod blocks;
mod login;
pub mod settings;
mod staging;

use std::sync::{Arc, mpsc};

use percent_encoding::percent_decode_str;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::keys::With;
use tidepoll_config::{Context, Secret};
use tidepoll_net::http::Reply;

use self::login::Azure;
use self::settings::AzureKeys;
use self::staging::ByBlocks;
use crate::interface::{Renamed, Volume};
use crate::objects::Bucket;
use crate::objects::address::{Address, at_endpoint};
use crate::objects::client::{Client, Request};
use crate::objects::document::{Element, odd_reply};
use crate::objects::download::{ObjectDownload, http_time, meta};
use crate::objects::service::{Object, Page, Service};
use crate::settings::{Protocol, VolumeSettings};
use crate::staging::{Staging, StagingOwner, Upload};

/// Names the version of the blob that a copy was made of.
const COPY_OF: &str = "x-ms-meta-tidepoll_copy_of";

impl VolumeSettings for AzureKeys {
    fn protocol(&self) -> Protocol {
        Protocol::Azure
    }

    fn url(&self) -> Option<&Secret> {
        Some(&self.1.url)
    }

    fn open(&self, context: &Context) -> Result<Arc<dyn Volume>> {
        let With(certificates, keys) = self;
        let account = &keys.account;
        if account.is_empty() || !account.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()) {
            return Err(Error::setting(
                "account",
                "`account` must be the storage account's name, of a to z and digits",
            ));
        }
        let endpoint = keys.endpoint.clone().unwrap_or_else(|| format!("https://{account}.blob.core.windows.net"));
        let address = Address::new(keys.url.expose(), "az://", "container", |name| at_endpoint(&endpoint, name))?;
        Bucket::open(Client::new(address, Azure::new(keys)?, certificates, context)?, keys.connections)
    }
}

impl Service for Azure {
    const PUT_HEADERS: &[(&str, &str)] = &[("x-ms-blob-type", "BlockBlob")];

    fn page(client: &Client<Self>, prefix: &str, after: Option<&str>, most: &str) -> Result<Page> {
        let mut query = vec![
            ("restype", "container"),
            ("comp", "list"),
            ("include", "metadata"),
            ("delimiter", "/"),
            ("maxresults", most),
        ];
        query.extend(Some(("prefix", prefix)).filter(|_| !prefix.is_empty()));
        query.extend(after.map(|marker| ("marker", marker)));
        let listed = client.document(Request { query: &query, ..Request::default() }, "EnumerationResults")??;
        let mut page = Page { next: listed.text("NextMarker").filter(|marker| !marker.is_empty()), ..Page::default() };
        for entries in listed.all("Blobs") {
            for blob in entries.all("Blob").filter(|blob| !is_folder(blob)) {
                let properties = blob.all("Properties").next().ok_or_else(|| odd_reply("a blob has no properties"))?;
                let size = properties.required("Content-Length")?.parse().map_err(odd_reply)?;
                let time = properties.text("Last-Modified").as_deref().and_then(http_time);
                page.objects.push((key_of(blob)?, meta(size, time, properties.text("Etag").as_deref())));
            }
            for group in entries.all("BlobPrefix") {
                page.prefixes.push(key_of(group)?);
            }
        }
        Ok(page)
    }

    /// The bytes pass through here. Azure's own copy may end later, and would write `sas_token` into the new blob's
    /// properties.
    fn copy(client: &Arc<Client<Self>>, source: &str, object: &Object, key: &str, replace: bool) -> Result<Renamed> {
        let version = format!("{:032x}", xxhash_rust::xxh3::xxh3_128(format!("{}{source}", object.tag).as_bytes()));
        if let Some(other) = if replace { None } else { client.header(key, COPY_OF)? } {
            return Ok(if other == version { Renamed::Copied } else { Renamed::Taken });
        }
        let reply =
            match client.call(Request { key: source, headers: &[("if-match", &object.tag)], ..Request::default() })? {
                Err(refusal) if refusal.status == 412 || refusal.is_missing_key() => return Ok(Renamed::Gone),
                reply => reply?,
            };
        let (properties, (finished, upload)) = (properties_of(&reply), mpsc::channel());
        let keep = move |upload| finished.send(upload).map_err(Error::outage);
        let mut writer = Box::new(blocks::writer(client, key, &fastrand::u128(..).to_string(), None, keep));
        std::io::copy(&mut ObjectDownload::new(Some(reply), object.meta), &mut writer)?;
        writer.finish()?;
        let headers = properties.iter().map(|(name, value)| (&**name, &**value)).chain([(COPY_OF, &*version)]);
        match blocks::commit(client, &upload.recv().map_err(Error::outage)?, replace, &Vec::from_iter(headers))? {
            Err(refusal) if refusal.is_taken() => Ok(Renamed::Taken),
            outcome => Ok(outcome.map(|()| Renamed::Copied)?),
        }
    }

    fn staging(client: &Arc<Client<Self>>, owner: StagingOwner, concurrency: usize) -> Arc<dyn Staging> {
        Arc::new(ByBlocks::new(client, owner, concurrency))
    }

    /// Azure reads `\` as `/`, cuts a dot off the end of a name, and refuses control characters.
    fn keeps_key(key: &str) -> bool {
        !key.contains(|char: char| char == '\\' || char.is_control()) && !key.split('/').any(|name| name.ends_with('.'))
    }
}

fn key_of(entry: &Element) -> Result<Vec<u8>> {
    let name = entry.required("Name")?;
    let is_encoded = entry.all("Name").any(|name| name.is_encoded);
    Ok(if is_encoded { percent_decode_str(&name).collect() } else { name.into_bytes() })
}

/// Data Lake Storage, Hadoop and blobfuse keep a folder as an empty blob with this mark.
fn is_folder(blob: &Element) -> bool {
    blob.all("Metadata").any(|metadata| metadata.text("hdi_isfolder").is_some_and(|it| it == "true"))
}

/// The headers that give a copy the properties and metadata of the blob in `reply`.
fn properties_of(reply: &Reply) -> Vec<(String, String)> {
    const KEPT: [&str; 6] =
        ["content-type", "content-encoding", "content-language", "content-disposition", "content-md5", "cache-control"];
    let headers = reply.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let copied = |(name, value): (&str, &str)| match KEPT.contains(&name) {
        true => Some((format!("x-ms-blob-{name}"), value.to_owned())),
        false => name.starts_with("x-ms-meta-").then(|| (name.to_owned(), value.to_owned())),
    };
    headers.filter_map(copied).collect()
}
