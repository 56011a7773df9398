//! Mail: a mailbox as a volume whose files are attachments, and a client that sends.

mod imap;
mod link;
mod mailbox;
mod message;
mod outgoing;
mod server;
mod smtp;

pub use self::mailbox::MailboxSettings;
pub use self::mailbox::settings::{MailKeys, MailboxKeys};
pub use self::outgoing::{Addresses, Attached, Outgoing};
pub use self::smtp::Smtp;
