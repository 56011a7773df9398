//! Composes a mail. Its addresses come from the job file alone, and no text can begin a header.

use lettre::Message;
use lettre::message::header::{ContentTransferEncoding, ContentType, HeaderName, HeaderValue};
use lettre::message::{Attachment, Body, Mailbox, MultiPart, SinglePart};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};

/// A line of a header holds 998 bytes, and a long word cannot be folded.
const HEADER_CHARS: usize = 500;

pub struct Addresses {
    pub(crate) from: Mailbox,
    pub(crate) to: Vec<Mailbox>,
}

impl Addresses {
    pub fn new(from: &str, to: &[String]) -> Result<Self> {
        let parse = |key: &str, text: &str| {
            let address = text.parse::<Mailbox>().ok().filter(|_| !text.contains(['{', '\r', '\n']));
            address.filter(|it| it.email.to_string().is_ascii()).ok_or_else(|| {
                Error::setting(key, format!("{text:?} is not one fixed address in ASCII"))
                    .with_help("write it as \"ops@example.com\" or \"Ops <ops@example.com>\", and several in a list")
            })
        };
        if to.is_empty() {
            return Err(Error::setting("to", "`to` must name an address"));
        }
        Ok(Self { from: parse("from", from)?, to: to.iter().map(|to| parse("to", to)).collect::<Result<_>>()? })
    }
}

/// All of a mail but its addresses. It may be stored, to be sent again.
#[derive(Serialize, Deserialize)]
pub struct Outgoing {
    /// What its `Message-ID` is made of.
    pub id: u128,
    pub subject: String,
    pub text: String,
    pub files: Vec<Attached>,
}

#[derive(Serialize, Deserialize)]
pub struct Attached {
    pub name: String,
    pub content: bytes::Bytes,
}

impl Outgoing {
    /// All of it is ASCII, which any server takes.
    pub(crate) fn compose(&self, addresses: &Addresses) -> Result<Vec<u8>> {
        // Keeps absence notes from answering it.
        let automatic = HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
        let mut message = Message::builder()
            .message_id(Some(format!("<{:032x}@{}>", self.id, addresses.from.email.domain())))
            .from(addresses.from.clone())
            .subject(one_line(&self.subject))
            .raw_header(automatic);
        for to in &addresses.to {
            message = message.to(to.clone());
        }
        let text = Body::new_with_encoding(self.text.clone(), ContentTransferEncoding::QuotedPrintable);
        let text = SinglePart::plain(text.map_err(|_| unencodable())?);
        let message = if self.files.is_empty() {
            message.singlepart(text)
        } else {
            let mut parts = MultiPart::mixed().singlepart(text);
            for file in &self.files {
                parts = parts.singlepart(file.part()?);
            }
            message.multipart(parts)
        };
        Ok(message.map_err(|error| Error::bad_record(format!("cannot compose the mail: {error}")))?.formatted())
    }
}

impl Attached {
    /// Base64 keeps every byte, line ends included.
    fn part(&self) -> Result<SinglePart> {
        let media_type = match self.name.rsplit('.').next().unwrap_or_default().to_lowercase().as_str() {
            "csv" if str::from_utf8(&self.content).is_ok() => "text/csv; charset=utf-8",
            "csv" => "text/csv",
            "json" => "application/json",
            "xml" => "application/xml",
            "pdf" => "application/pdf",
            "zip" => "application/zip",
            "gz" => "application/gzip",
            "xlsx" => "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
            _ => "application/octet-stream",
        };
        let body = Body::new_with_encoding(self.content.to_vec(), ContentTransferEncoding::Base64);
        let media_type = ContentType::parse(media_type).map_err(|_| unencodable())?;
        Ok(Attachment::new(one_line(&self.name)).body(body.map_err(|_| unencodable())?, media_type))
    }
}

fn unencodable() -> Error {
    Error::bad_record("cannot encode the mail")
}

fn one_line(text: &str) -> String {
    let is_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    text.replace("\r\n", " ").chars().take(HEADER_CHARS).map(|c| if is_break(c) { ' ' } else { c }).collect()
}
