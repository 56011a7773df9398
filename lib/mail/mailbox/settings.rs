//! The keys of a mailbox.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::keys::With;
use tidepoll_config::{Names, Secret, Size};
use tidepoll_net::http::Auth;
use tidepoll_net::tls::TlsKeys;

pub type MailKeys = With<TlsKeys, MailboxKeys>;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct MailboxKeys {
    /// The mailbox, as `imaps://user@host/INBOX`, or `imap://…` for STARTTLS.
    pub url: Secret,
    /// The user's password. Default: the one in `url`.
    pub password: Option<Secret>,
    /// In place of `password`: how to get an OAuth2 token, which is sent by XOAUTH2. Default: none.
    pub auth: Option<Auth>,
    /// Globs of the senders' bare addresses, such as `"*@bank.example"`. They ignore case. Default: all.
    #[serde(default)]
    pub from: Names,
    /// A larger message is a bad record, and is not downloaded. At most 500 MiB. Default: `"100MiB"`.
    pub max_size: Option<Size>,
}
