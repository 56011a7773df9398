//! The keys of a mail sink.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Secret};
use tidepoll_format::settings::CsvWriting;
use tidepoll_net::tls::TlsKeys;

/// Sends mail over SMTP: one for each record, or one with a report for each file or poll. See [Mail](mail.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MailSink {
    /// The server, as `smtp://user@host:587` for STARTTLS, or `smtps://…`.
    pub url: Secret,
    /// The password of the user in `url`, or else of the address in `from`. Default: no sign-in.
    pub password: Option<Secret>,
    /// The sender, as `ops@example.com` or `Ops <ops@example.com>`.
    pub from: String,
    /// The recipients. They are fixed, and cannot come from a record.
    pub to: Names,
    /// The subject. It may hold a `{field}`, which a report takes from its first record. Default: the job's name.
    pub subject: Option<String>,
    /// A jq expression over the record, or over a report's `{name, origin, count}`. Each result is a line of the text.
    /// Default: the record as JSON, or a line about the attachment.
    pub body: Option<String>,
    /// Sends each file or poll as one mail, with its records in an attachment of this name. It ends in `.csv`, `.xlsx`,
    /// `.json`, `.jsonl` or `.xml`, perhaps with `.gz`, and may hold `{date}`. Default: one mail for each record.
    pub attach: Option<String>,
    /// How CSV is written.
    #[serde(default)]
    pub csv: CsvWriting,
    #[serde(skip)]
    pub tls: TlsKeys,
}
