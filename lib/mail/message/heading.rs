//! The fields of a header that name a message, whatever its UID and its server.

use std::sync::Arc;

use chrono::{DateTime, SecondsFormat};
use mail_parser::{Message, MessageParser};
use xxhash_rust::xxh3::Xxh3;

use super::mime::field;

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
    /// As `2026-03-01`. It may be known where the time zone is not.
    day: Option<String>,
    has_id: bool,
    hash: u64,
}

impl Heading {
    /// `raw` is a message, or its header alone.
    pub fn of(raw: &[u8]) -> Self {
        let Some(message) = MessageParser::default().parse_headers(raw) else { return Self::default() };
        let short = |text: &str| text.chars().take(KEPT_CHARS).collect::<String>();
        // A name with a comma and no quotes reads as a list whose first entry has no address.
        let from =
            message.from().and_then(|from| from.iter().find_map(|it| it.address().filter(|it| it.contains('@'))));
        let date = field(&message, raw, "Date").and_then(|date| exact_date(&String::from_utf8_lossy(date)));
        let rough_date = message.date().map(|it| it.to_rfc3339()).filter(|it| DateTime::parse_from_rfc3339(it).is_ok());
        Self {
            from: short(from.or_else(|| message.from()?.first()?.address()).unwrap_or_default()),
            subject: message.subject().map(short),
            day: date.clone().or(rough_date).and_then(|date| date.get(..10).map(str::to_owned)),
            date,
            has_id: message.message_id().is_some(),
            hash: hash_of(&message, raw),
        }
    }

    /// Such as `2026-03-01-069998765432109`. Sinks take paths that differ only in digits for files of one series.
    pub fn name(&self) -> String {
        format!("{}-{:015}", self.day.as_deref().unwrap_or("undated"), self.hash >> 16)
    }

    /// Whether another message is unlikely to have the same name.
    pub fn is_distinct(&self) -> bool {
        self.has_id && self.day.is_some()
    }

    /// `$meta.mail`
    pub fn json(&self) -> Arc<str> {
        let from = Some(&self.from).filter(|from| !from.is_empty());
        serde_json::json!({ "from": from, "subject": self.subject, "date": self.date }).to_string().into()
    }
}

/// In RFC 3339. mail-parser would take a zone that it does not know, such as `CET`, for UTC.
fn exact_date(field: &str) -> Option<String> {
    let text = field.split('(').next()?.split_whitespace().collect::<Vec<_>>().join(" ");
    let text = text.replace("UTC", "GMT").replace("GMT+", "+").replace("GMT-", "-");
    // The weekday may be wrong, or in another language.
    let text = text.trim_start_matches(|sign: char| !sign.is_ascii_digit());
    let forms = ["%d %B %Y %H:%M:%S %z", "%d %B %Y %I:%M:%S %p %z", "%+"];
    let loose = || forms.iter().find_map(|form| DateTime::parse_from_str(text, form).ok());
    Some(DateTime::parse_from_rfc2822(text).ok().or_else(loose)?.to_rfc3339_opts(SecondsFormat::Secs, true))
}

/// The ledger's paths are made of this, so it never changes. It is blind to how a server folds lines.
fn hash_of(message: &Message<'_>, raw: &[u8]) -> u64 {
    let mut hasher = Xxh3::new();
    for name in FIELDS {
        let value = field(message, raw, name);
        value.unwrap_or_default().split(u8::is_ascii_whitespace).for_each(|word| hasher.update(word));
        hasher.update(b"\n");
    }
    hasher.digest()
}
