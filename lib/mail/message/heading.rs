//! The fields of a header that name a message, whatever its UID and its server.

use std::sync::Arc;

use chrono::DateTime;
use mail_parser::{Message, MessageParser};
use xxhash_rust::xxh3::Xxh3;

/// A sender may reuse a `Message-ID`, or give none. The first `Received` differs for each delivery.
pub const FIELDS: [&str; 5] = ["Message-ID", "Date", "From", "Subject", "Received"];
/// Of `from` and `subject`, which every dead letter keeps.
const KEPT_CHARS: usize = 2000;

#[derive(Default)]
pub struct Heading {
    /// The bare address. Empty if there is none.
    pub from: String,
    subject: Option<String>,
    /// In RFC 3339.
    date: Option<String>,
    has_id: bool,
    hash: u64,
}

impl Heading {
    /// `raw` is a message, or its header alone.
    pub fn of(raw: &[u8]) -> Self {
        let Some(message) = MessageParser::default().parse_headers(raw) else { return Self::default() };
        let short = |text: &str| text.chars().take(KEPT_CHARS).collect::<String>();
        Self {
            from: short(message.from().and_then(|from| from.first()?.address()).unwrap_or_default()),
            subject: message.subject().map(short),
            date: message
                .date()
                .map(|date| date.to_rfc3339())
                .filter(|date| DateTime::parse_from_rfc3339(date).is_ok()),
            has_id: message.message_id().is_some(),
            hash: hash_of(&message, raw),
        }
    }

    /// Such as `2026-03-01-069998765432109`. Sinks take paths that differ only in digits for files of one series.
    pub fn name(&self) -> String {
        let day = self.date.as_deref().and_then(|date| date.get(..10));
        format!("{}-{:015}", day.unwrap_or("undated"), self.hash >> 16)
    }

    /// Whether another message is unlikely to have the same name.
    pub fn is_distinct(&self) -> bool {
        self.has_id && self.date.is_some()
    }

    /// `$meta.mail`
    pub fn json(&self) -> Arc<str> {
        let from = Some(&self.from).filter(|from| !from.is_empty());
        serde_json::json!({ "from": from, "subject": self.subject, "date": self.date }).to_string().into()
    }
}

/// The ledger's paths are made of this, so it never changes. It is blind to how a server folds lines.
fn hash_of(message: &Message<'_>, raw: &[u8]) -> u64 {
    let mut hasher = Xxh3::new();
    for field in FIELDS {
        let header = message.headers().iter().find(|header| header.name().eq_ignore_ascii_case(field));
        let value = header.and_then(|it| raw.get(it.offset_start() as usize..it.offset_end() as usize));
        value.unwrap_or_default().split(u8::is_ascii_whitespace).for_each(|word| hasher.update(word));
        hasher.update(b"\n");
    }
    hasher.digest()
}
