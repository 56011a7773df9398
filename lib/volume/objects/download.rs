//! An object as a reply describes it, and its bytes.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use chrono::{DateTime, Utc};
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, LAST_MODIFIED};
use tidepoll_base::error::Result;
use tidepoll_net::http::Reply;

use super::client::RUNTIME;
use super::document::odd_reply;
use crate::interface::{Download, Meta, Stamp};

pub fn meta(size: u64, time: Option<DateTime<Utc>>, tag: Option<&str>) -> Meta {
    let tag = tag.map(|tag| xxhash_rust::xxh3::xxh3_64(tag.trim_start_matches("W/").trim_matches('"').as_bytes()));
    Stamp { size, modified_ns: time.and_then(|time| time.timestamp_nanos_opt()), tag }.into()
}

pub fn http_time(text: &str) -> Option<DateTime<Utc>> {
    httpdate::parse_http_date(text).ok().map(DateTime::from)
}

pub fn described(reply: &Reply) -> Result<Meta> {
    let size =
        reply.header(CONTENT_RANGE).and_then(|range| range.rsplit('/').next()).or_else(|| reply.header(CONTENT_LENGTH));
    let size = size.and_then(|size| size.parse().ok()).ok_or_else(|| odd_reply("it gives no size"))?;
    Ok(meta(size, reply.header(LAST_MODIFIED).and_then(http_time), reply.header(ETAG)))
}

/// One reply holds one version of an object, whatever happens to its key meanwhile.
pub struct ObjectDownload {
    reply: Option<Reply>,
    meta: Meta,
    chunk: Bytes,
}

impl ObjectDownload {
    /// Without a reply there is nothing to read.
    pub fn new(reply: Option<Reply>, meta: Meta) -> Self {
        Self { reply, meta, chunk: Bytes::new() }
    }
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
