//! What a mailbox adds to a volume.
//!
//! Its listing gives messages, since their attachments are known only once they have been downloaded. An attachment's path
//! is `FOLDER/NAME`, and a message's has no `/`. Both come from the message's content, and so outlive a renumbering.
//! `stat` takes either. Every method but `begin` blocks.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::Result;
use tidepoll_store::Scope;

use super::meta::Meta;

pub trait Messages: Send + Sync {
    /// Comes before any other call, and holds until `Volume::rest`. What is learned of messages is kept under `mail/` in
    /// `state`. That only saves downloads, and may be lost.
    fn begin(&self, state: Option<&Scope>);

    /// Messages go in the order of this number.
    fn order_of(&self, message: &[u8]) -> Result<i64>;

    /// `None` if that would take a download.
    fn known_attachments(&self, message: &[u8]) -> Result<Option<Vec<Attachment>>>;

    /// In the message's order, and none if it has gone. Those in `next` may be downloaded with it.
    fn attachments(&self, message: &[u8], next: &[&[u8]]) -> Result<Vec<Attachment>>;

    /// `None` if the attachment is not there.
    fn message_of(&self, file: &[u8]) -> Result<Option<Vec<u8>>>;

    /// The sender of a message that `from` leaves out.
    fn refused_sender(&self, message: &[u8]) -> Result<Option<String>>;

    /// Words by which a person can find the message of this attachment. `None` if it is not there.
    fn describe(&self, file: &[u8]) -> Result<Option<String>>;

    /// The path of the latest attachment of this name.
    fn find(&self, name: &[u8]) -> Result<Option<Vec<u8>>>;

    /// One that is damaged or too large is a `BadRecord` error.
    fn content(&self, file: &[u8]) -> Result<Content>;

    /// Deletes the message, or moves it to that mailbox.
    fn dispose(&self, message: &[u8], move_to: Option<&str>) -> Result<()>;

    /// Another mailbox of the same user, which has begun.
    fn other_mailbox(&self, name: &str) -> Arc<dyn Messages>;
}

pub struct Attachment {
    pub path: Vec<u8>,
    pub meta: Meta,
    pub role: Role,
}

/// What a part is to its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    File,
    /// It belongs to the mail's text, as a logo does.
    Inline,
    /// It may hold attachments that cannot be seen.
    Sealed,
}

pub struct Content {
    pub bytes: Bytes,
    /// `$meta.mail`, as JSON.
    pub mail: Arc<str>,
    /// The declared charset of a text.
    pub charset: Option<String>,
    /// Why it may hold attachments that cannot be seen.
    pub sealed: Option<&'static str>,
}
