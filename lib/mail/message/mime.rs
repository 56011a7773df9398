//! Cuts a MIME entity into its header, its body and its parts, without copying or converting a byte.
//!
//! mail-parser reads the headers. Its own bodies are of no use for files: it converts text to UTF-8, replacing what does
//! not fit, and finds a boundary in the middle of a line.

use bytes::Bytes;
use mail_parser::decoders::base64::base64_decode;
use mail_parser::decoders::quoted_printable::quoted_printable_decode;
use mail_parser::{MessageParser, MimeHeaders};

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
    encoding: String,
    pub body: Bytes,
}

impl Entity {
    pub fn of(raw: &Bytes) -> Self {
        let blank = lines(raw).find(|(_, line)| matches!(*line, b"\n" | b"\r\n"));
        let (header, body) = raw.split_at(blank.map_or(raw.len(), |(start, line)| start + line.len()));
        let body = raw.slice_ref(body);
        let Some(parsed) = MessageParser::default().parse_headers(header) else {
            return Self { body, ..Self::default() };
        };
        let (header, kind) = (parsed.root_part(), parsed.root_part().content_type());
        let parameter = |name: &str| kind.and_then(|kind| kind.attribute(name)).map(str::to_owned);
        let media_type = kind.map(|kind| format!("{}/{}", kind.ctype(), kind.subtype().unwrap_or_default()));
        Self {
            media_type: media_type.unwrap_or_default().to_lowercase(),
            boundary: parameter("boundary"),
            charset: parameter("charset"),
            name: header.attachment_name().map(str::to_owned),
            is_attached: header.content_disposition().is_some_and(|it| it.is_attachment()),
            has_id: header.content_id().is_some(),
            encoding: header.content_transfer_encoding().unwrap_or_default().trim().to_lowercase(),
            body,
        }
    }

    /// The bytes that the sender attached, or why they cannot be had.
    pub fn decoded(&self) -> Result<Bytes, &'static str> {
        match self.encoding.as_str() {
            "" | "7bit" | "8bit" | "binary" => Ok(self.body.clone()),
            "base64" => base64_decode(&self.body).map(Bytes::from).ok_or("its base64 is damaged"),
            "quoted-printable" => {
                quoted_printable_decode(&self.body).map(Bytes::from).ok_or("its quoted-printable is damaged")
            }
            _ => Err("its Content-Transfer-Encoding is not one of MIME's"),
        }
    }

    /// Up to `most` parts of a multipart, and whether the last of them is known to be whole.
    pub fn parts(&self, most: usize) -> (Vec<Bytes>, bool) {
        let Some(boundary) = &self.boundary else { return (Vec::new(), false) };
        let (delimiter, mut parts, mut open) = (format!("--{boundary}"), Vec::new(), None);
        for (start, line) in lines(&self.body) {
            let rest = line.strip_prefix(delimiter.as_bytes()).map(<[u8]>::trim_ascii_end);
            let Some(rest) = rest.filter(|rest| matches!(*rest, b"" | b"--")) else { continue };
            if let Some(from) = open.replace(start + line.len()) {
                // The line end before a delimiter belongs to that.
                let part = &self.body[from..start];
                let part = part.strip_suffix(b"\r\n").or_else(|| part.strip_suffix(b"\n")).unwrap_or(part);
                parts.push(self.body.slice_ref(part));
            }
            if !rest.is_empty() || parts.len() >= most {
                return (parts, true);
            }
        }
        parts.extend(open.map(|from| self.body.slice(from..)));
        (parts, false)
    }
}

/// Each with its offset and its line end.
fn lines(bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut next = 0;
    memchr::memchr_iter(b'\n', bytes).map(|at| at + 1).chain([bytes.len()]).map(move |end| {
        let start = std::mem::replace(&mut next, end);
        (start, &bytes[start..end])
    })
}
