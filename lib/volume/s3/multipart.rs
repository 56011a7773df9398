//! One multipart upload: its parts go out side by side, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use reqwest::Method;
use reqwest::header::ETAG;
use tidepoll_base::error::{Error, Result};
use tokio::task::JoinHandle;

use super::client::{RUNTIME, S3Client, S3Request, content_md5};
use super::document::not_s3;
use crate::staging::{Multipart, Upload};

const MAX_PARTS: usize = 10_000;
/// R2 wants all parts but the last to be of one size, which they are for the first 62 GiB.
const EQUAL_PARTS: usize = 8_000;
const PART_BYTES: usize = 8 << 20;
/// Of the parts after those, which makes room for 312 GiB.
const LATE_PART_BYTES: usize = 128 << 20;
const UNDER_WAY_BYTES: usize = 24 << 20;

pub struct PartWriter {
    client: Arc<S3Client>,
    upload: Multipart,
    buffer: Vec<u8>,
    /// In order. Each gives its part's ETag.
    under_way: VecDeque<JoinHandle<Result<String>>>,
    finished: Box<dyn FnOnce(Multipart) + Send>,
}

impl PartWriter {
    pub fn new(client: &Arc<S3Client>, upload: Multipart, finished: impl FnOnce(Multipart) + Send + 'static) -> Self {
        Self {
            client: Arc::clone(client),
            upload,
            buffer: Vec::new(),
            under_way: VecDeque::new(),
            finished: Box::new(finished),
        }
    }

    fn parts(&self) -> usize {
        self.upload.parts.len() + self.under_way.len()
    }

    fn part_bytes(&self) -> usize {
        if self.parts() < EQUAL_PARTS { PART_BYTES } else { LATE_PART_BYTES }
    }

    fn send_part(&mut self) -> Result<()> {
        if self.parts() == MAX_PARTS {
            return Err(
                Error::needs_person("an object can hold 312 GiB at most").with_help("split it, as with `max_size`")
            );
        }
        self.wait_until((UNDER_WAY_BYTES / self.part_bytes()).saturating_sub(1))?;
        let (client, key, id) = (Arc::clone(&self.client), self.upload.key.clone(), self.upload.id.clone());
        let (number, body) = ((self.parts() + 1).to_string(), Bytes::from(std::mem::take(&mut self.buffer)));
        self.under_way.push_back(RUNTIME.spawn(async move {
            let query = [("partNumber", &*number), ("uploadId", &*id)];
            let md5 = content_md5(&body);
            let headers = &[("content-md5", &*md5)];
            let reply =
                client.send(&S3Request { method: Method::PUT, key: &key, query: &query, body, headers }).await??;
            reply.header(ETAG).map(str::to_owned).ok_or_else(|| not_s3("a part has no ETag"))
        }));
        Ok(())
    }

    fn wait_until(&mut self, left: usize) -> Result<()> {
        while self.under_way.len() > left
            && let Some(part) = self.under_way.pop_front()
        {
            self.upload.parts.push(RUNTIME.block_on(part).map_err(Error::outage)??);
        }
        Ok(())
    }
}

impl Write for PartWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_bytes() {
            self.send_part()?;
            self.buffer.reserve_exact(self.part_bytes());
        }
        let count = data.len().min(self.part_bytes() - self.buffer.len());
        self.buffer.extend_from_slice(&data[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for PartWriter {
    /// A part that is not full can only be the last.
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.send_part()?;
        self.wait_until(0)?;
        (self.finished)(self.upload);
        Ok(())
    }
}
