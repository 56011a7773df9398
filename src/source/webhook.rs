//! Requests to `/hooks/{job}` as a source.

use super::Source;
use crate::config::{self, Context};
use crate::error::{Error, Result};

pub fn build(_config: &config::simple::WebhookSource, _context: &Context) -> Result<(Box<dyn Source>, Hook)> {
    Err(Error::invalid("not built yet"))
}

/// The API's end of a webhook source.
#[derive(Clone)]
pub struct Hook {}

impl Hook {
    /// Compares in constant time.
    pub fn accepts(&self, _token: &str) -> bool {
        false
    }

    /// The largest body, in bytes.
    pub fn limit_bytes(&self) -> usize {
        0
    }

    /// Answers once every record has succeeded, with their number. `Invalid`: the body cannot be read;
    /// `BadRecord`: a record was refused; any other class: the sender should try again.
    pub async fn deliver(
        &self,
        _content_type: Option<&str>,
        _idempotency_key: Option<&str>,
        _body: bytes::Bytes,
    ) -> Result<u64> {
        Err(Error::invalid("not built yet"))
    }
}
