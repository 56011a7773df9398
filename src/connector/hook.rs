//! The API's end of a source that requests feed.

use async_trait::async_trait;
use bytes::Bytes;
use tidepoll_base::error::Result;
use tokio::sync::OwnedSemaphorePermit;

/// A request is `accepts`, `admit`, the reading of its body, and `deliver`.
#[async_trait]
pub trait Hook: Send + Sync {
    /// Compares in constant time.
    fn accepts(&self, token: &str) -> bool;

    /// The largest body, in bytes.
    fn limit_bytes(&self) -> usize;

    /// Waits until there is memory for a body of up to `bytes`.
    async fn admit(&self, bytes: usize) -> Result<OwnedSemaphorePermit>;

    /// Answers once every record has succeeded. `Invalid`: the body cannot be read; `BadRecord`: a record was
    /// refused; any other class: the sender should try again.
    async fn deliver(&self, request: HookRequest) -> Result<HookAnswer>;
}

pub struct HookRequest {
    pub content_type: Option<String>,
    pub idempotency_key: Option<String>,
    pub body: Bytes,
    /// What `admit` gave.
    pub memory: OwnedSemaphorePermit,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HookAnswer {
    /// So many records.
    Delivered(u64),
    /// Unpacked, the body passes `limit_bytes`.
    TooLarge,
}
