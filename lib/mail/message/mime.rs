//! Cuts a MIME entity into its header, its body and its parts, without copying or converting a byte.
//!
//! mail-parser reads the headers. Its own bodies are of no use for files: it converts text to UTF-8, replacing what does
//! not fit, and finds a boundary in the middle of a line.

use bytes::Bytes;
use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{Message, MessageParser, MimeHeaders};

use super::given_name::given_name;
use super::uuencoded;

#[derive(Default)]
pub struct Entity {
    /// In lower case, as `text/csv`. Empty if the header names none.
    pub media_type: String,
    pub boundary: Option<String>,
    pub charset: Option<String>,
    /// Decoded, and otherwise as the sender gave it.
    pub name: Option<String>,
    pub is_attached: bool,
    /// Whether other parts can refer to it, as HTML does to a picture.
    pub has_id: bool,
    /// Only its letters and digits, in lower case.
    encoding: String,
    has_body_in_header: bool,
    pub body: Bytes,
}

impl Entity {
    pub fn of(raw: &Bytes) -> Self {
        let blank = lines(raw).find(|(_, line)| matches!(*line, b"\n" | b"\r\n"));
        let (header, body) = raw.split_at(blank.map_or(raw.len(), |(start, line)| start + line.len()));
        let body = raw.slice_ref(body);
        let name_in = |parsed: &Message<'_>, name: &str, key: &str| given_name(field(parsed, header, name)?, key);
        let has_body_in_header = has_stray_line(header);
        let Some(parsed) = MessageParser::default().parse_headers(header) else {
            return Self { body, ..Self::default() };
        };
        let name = name_in(&parsed, "Content-Disposition", "filename");
        let name = name.or_else(|| name_in(&parsed, "Content-Type", "name"));
        let (header, kind) = (parsed.root_part(), parsed.root_part().content_type());
        let parameter = |name: &str| kind.and_then(|kind| kind.attribute(name)).map(str::to_owned);
        let media_type = kind.map(|kind| format!("{}/{}", kind.ctype(), kind.subtype().unwrap_or_default()));
        let encoding = header.content_transfer_encoding().unwrap_or_default().split('(').next().unwrap_or_default();
        Self {
            media_type: media_type.unwrap_or_default().to_lowercase(),
            boundary: parameter("boundary"),
            charset: parameter("charset"),
            name,
            is_attached: header.content_disposition().is_some_and(|it| it.is_attachment()),
            has_id: header.content_id().is_some(),
            encoding: encoding.replace(|sign: char| !sign.is_ascii_alphanumeric(), "").to_lowercase(),
            has_body_in_header,
            body,
        }
    }

    /// The bytes that the sender attached, or why they cannot be had.
    pub fn decoded(&self) -> Result<Bytes, &'static str> {
        match self.encoding.as_str() {
            _ if self.has_body_in_header => Err("its header is damaged, or no blank line follows it"),
            "" | "7bit" | "8bit" | "binary" => Ok(self.body.clone()),
            "base64" => base64_decode(&self.body).map(Bytes::from).ok_or("its base64 is damaged"),
            "quotedprintable" => {
                quoted_printable_decode(&self.body).map(Bytes::from).ok_or("its quoted-printable is damaged")
            }
            "uuencode" | "xuuencode" | "xuue" => {
                uuencoded::files(&self.body).next().map_or(Err("its uuencoding is damaged"), |(_, content)| content)
            }
            _ => Err("its Content-Transfer-Encoding is not one of MIME's"),
        }
    }

    /// Up to `most` parts of a multipart, and whether the last of them is known to be whole.
    pub fn parts(&self, most: usize) -> (Vec<Bytes>, bool) {
        let Some(boundary) = &self.boundary else { return (Vec::new(), false) };
        let (delimiter, mut parts, mut open) = (format!("--{boundary}"), Vec::new(), None);
        let mut is_closed = false;
        for (start, line) in lines(&self.body) {
            let rest = line.strip_prefix(delimiter.as_bytes()).map(<[u8]>::trim_ascii_end);
            let Some(rest) = rest.filter(|rest| matches!(*rest, b"" | b"--")) else { continue };
            // A script may close the multipart after each of its files, so the search goes on.
            is_closed = !rest.is_empty();
            if let Some(from) = std::mem::replace(&mut open, (!is_closed).then_some(start + line.len())) {
                // The line end before a delimiter belongs to that.
                let part = &self.body[from..start];
                let part = part.strip_suffix(b"\r\n").or_else(|| part.strip_suffix(b"\n")).unwrap_or(part);
                parts.push(self.body.slice_ref(part));
            }
            if parts.len() >= most {
                return (parts, true);
            }
        }
        parts.extend(open.map(|from| self.body.slice(from..)));
        (parts, is_closed)
    }
}

/// The first field of this name as it stands in `raw`, which `message` was parsed from.
pub fn field<'a>(message: &Message<'_>, raw: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let header = message.headers().iter().find(|header| header.name().eq_ignore_ascii_case(name))?;
    raw.get(header.offset_start() as usize..header.offset_end() as usize)
}

/// Whether the last `Content-` field is followed by a line that is no field, as the first rows of a file would be.
fn has_stray_line(header: &[u8]) -> bool {
    let (mut has_content_field, mut is_stray) = (false, false);
    for (_, line) in lines(header).filter(|(_, line)| line.first().is_some_and(|it| !it.is_ascii_whitespace())) {
        let name = memchr::memchr(b':', line).map(|colon| line[..colon].trim_ascii_end());
        match name.filter(|name| name.iter().all(|byte| byte.is_ascii_graphic() && !b",;\"".contains(byte))) {
            Some(name) if name.to_ascii_lowercase().starts_with(b"content-") => {
                (has_content_field, is_stray) = (true, false);
            }
            Some(_) => {}
            None => is_stray = has_content_field,
        }
    }
    is_stray
}

/// Each with its offset and its line end.
fn lines(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    memchr::memchr_iter(b'\n', bytes).map(|at| at + 1).chain([bytes.len()]).map(move |end| {
        let start = std::mem::replace(&mut next, end);
        (start, &bytes[start..end])
    })
}
