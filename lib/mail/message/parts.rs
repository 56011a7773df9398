//! Finds the attachments of a message, also inside those that it forwards. What may hide one is never left out.

use bytes::Bytes;
use tidepoll_volume::Role;
use xxhash_rust::xxh3::Xxh3;

use super::mime::Entity;
use super::names::{UsedNames, file_name};
use super::uuencoded;

const MAX_DEPTH: usize = 32;
const MAX_PARTS: usize = 2000;
/// Stands for a message whose attachments cannot be listed.
pub const WHOLE_MESSAGE: &str = "message.eml";

pub struct Part {
    /// One file name, which no other part of the message has.
    pub name: String,
    /// Its bytes, or why they cannot be had.
    pub content: Result<Bytes, &'static str>,
    /// The declared charset of a text.
    pub charset: Option<String>,
    pub role: Role,
    /// Why it may hold attachments that cannot be seen.
    pub sealed: Option<&'static str>,
}

/// In the message's order.
pub fn attachments(raw: &Bytes) -> Vec<Part> {
    let mut walk = Walk { found: Vec::new(), names: UsedNames::default(), parts: 0, room_bytes: 4 * raw.len() };
    match walk.visit(raw, Place { depth: 0, is_whole: true, within: "" }) {
        Ok(()) => walk.found,
        Err(why) => {
            vec![Part {
                name: WHOLE_MESSAGE.into(),
                content: Ok(raw.clone()),
                charset: None,
                role: Role::Sealed,
                sealed: Some(why),
            }]
        }
    }
}

/// The ledger's paths are made of this, so it never changes.
pub fn hash_of(parts: &[Part]) -> u64 {
    let mut hasher = Xxh3::new();
    for part in parts {
        for bytes in [part.name.as_bytes(), part.content.as_deref().unwrap_or_default()] {
            hasher.update(&(bytes.len() as u64).to_be_bytes());
            hasher.update(bytes);
        }
    }
    hasher.digest()
}

struct Walk {
    found: Vec<Part>,
    names: UsedNames,
    parts: usize,
    /// For the decoded copies of forwarded messages, which may hold each other.
    room_bytes: usize,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    depth: usize,
    /// False if the message ends before the boundary that should follow.
    is_whole: bool,
    /// The type of the multipart around it.
    within: &'a str,
}

impl Walk {
    fn visit(&mut self, raw: &Bytes, place: Place<'_>) -> Result<(), &'static str> {
        const TOO_DEEP: &str = "its parts are nested too deeply";
        self.count_part()?;
        if place.depth > MAX_DEPTH {
            return Err(TOO_DEEP);
        }
        let (entity, depth) = (Entity::of(raw), place.depth + 1);
        if entity.media_type.starts_with("multipart/") {
            let (parts, is_closed) = entity.parts(MAX_PARTS);
            if parts.is_empty() && !is_closed {
                return Err("the boundary between its parts is missing");
            }
            for (number, part) in (1..).zip(&parts) {
                let is_whole = is_closed || number < parts.len();
                self.visit(part, Place { depth, is_whole, within: &entity.media_type })?;
            }
            return Ok(());
        }
        let name = file_name(entity.name.as_deref(), &entity.media_type);
        let is_forwarded = matches!(&*entity.media_type, "message/rfc822" | "message/global")
            || (entity.media_type.is_empty() && place.within == "multipart/digest")
            || name.to_lowercase().ends_with(".eml");
        // A bounce returns a mail that was sent from here, such as a report.
        if place.within == "multipart/report" && entity.media_type.starts_with("message/") {
            return Ok(());
        }
        if is_forwarded {
            let inner = entity.decoded().map_err(|_| "a message that it forwards is damaged")?;
            if inner.as_ptr() != entity.body.as_ptr() {
                self.room_bytes = self.room_bytes.checked_sub(inner.len()).ok_or(TOO_DEEP)?;
            }
            return self.visit(&inner, Place { depth, within: "", ..place });
        }
        let sealed = seal(&entity, &name, place.within);
        let role = sealed.map(|_| Role::Sealed).or_else(|| role_of(&entity, &name, place.within));
        if let Some(role) = role.filter(|_| !is_wrapping(&entity, place.within)) {
            self.found.push(Part {
                name: self.names.add(&name),
                content: if place.is_whole { entity.decoded() } else { Err("the message ends in the middle of it") },
                charset: entity.charset.filter(|_| entity.media_type.starts_with("text/")),
                role,
                sealed,
            });
        } else if matches!(&*entity.media_type, "" | "text/plain") {
            for (name, content) in uuencoded::files(&entity.decoded().unwrap_or_else(|_| entity.body.clone())) {
                self.count_part()?;
                let name = self.names.add(&file_name(Some(&name), "application/octet-stream"));
                self.found.push(Part { name, content, charset: None, role: Role::File, sealed: None });
            }
        }
        Ok(())
    }

    fn count_part(&mut self) -> Result<(), &'static str> {
        self.parts += 1;
        if self.parts > MAX_PARTS { Err("it has more than 2,000 parts") } else { Ok(()) }
    }
}

/// A signature, the part that names the version of an encryption, or a Mac's notes on a file.
fn is_wrapping(entity: &Entity, within: &str) -> bool {
    (within == "multipart/signed" && entity.media_type.ends_with("-signature"))
        || (within == "multipart/encrypted" && entity.media_type.ends_with("-encrypted"))
        || (within == "multipart/appledouble" && entity.media_type == "application/applefile")
}

/// `None` for the mail's own text.
fn role_of(entity: &Entity, name: &str, within: &str) -> Option<Role> {
    match entity.media_type.split_once('/').unwrap_or(("text", "plain")) {
        ("image", _) if within == "multipart/related" => Some(Role::Inline),
        ("text", "plain" | "html") if is_exchange_name(name) => Some(Role::Inline),
        _ if entity.is_attached => Some(Role::File),
        ("image", _) if entity.has_id => Some(Role::Inline),
        ("text", "csv" | "x-csv" | "comma-separated-values" | "tab-separated-values" | "json" | "xml") => {
            Some(Role::File)
        }
        ("text" | "message", _) if entity.name.is_none() => None,
        _ => Some(Role::File),
    }
}

/// Exchange makes an `ATT00001.txt` or `.htm` of the text that follows an attachment, as Apple Mail writes it.
fn is_exchange_name(name: &str) -> bool {
    let parts = name.strip_prefix("ATT").and_then(|rest| rest.split_once('.'));
    parts.is_some_and(|(number, extension)| {
        number.len() == 5 && number.bytes().all(|it| it.is_ascii_digit()) && matches!(extension, "txt" | "htm")
    })
}

fn seal(entity: &Entity, name: &str, within: &str) -> Option<&'static str> {
    let (kind, name) = (&entity.media_type, name.to_lowercase());
    if kind.ends_with("ms-tnef") || kind.ends_with("ms-outlook") || name == "winmail.dat" {
        Some("it is in a format of Outlook's own")
    } else if name.ends_with(".msg") && entity.decoded().is_ok_and(|it| it.starts_with(b"\xd0\xcf\x11\xe0")) {
        Some("it is a message in Outlook's own format")
    } else if within == "multipart/encrypted"
        || name == "smime.p7m"
        || (within.is_empty() && kind.ends_with("pkcs7-mime"))
    {
        Some("the message is encrypted, or wrapped in S/MIME")
    } else {
        (kind == "message/partial").then_some("it is one piece of a message that was split")
    }
}
