//! The API's end of a source that requests feed.

use async_trait::async_trait;
use bytes::Bytes;

use crate::error::Result;

#[async_trait]
pub trait Hook: Send + Sync {
    /// Compares in constant time.
    fn accepts(&self, token: &str) -> bool;

    /// The largest body, in bytes.
    fn limit_bytes(&self) -> usize;

    /// Answers once every record has succeeded, with their number. `Invalid`: the body cannot be read;
    /// `BadRecord`: a record was refused; any other class: the sender should try again.
    async fn deliver(&self, content_type: Option<&str>, idempotency_key: Option<&str>, body: Bytes) -> Result<u64>;
}
