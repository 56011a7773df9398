//! Messages, as a mail program would write them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// A part with these parameters of `Content-Disposition`, in base64.
pub fn part_with(parameters: &str, media_type: &str, content: impl AsRef<[u8]>) -> String {
    let encoded = STANDARD.encode(content);
    let lines: Vec<_> = encoded.as_bytes().chunks(76).map(String::from_utf8_lossy).collect();
    format!(
        "Content-Type: {media_type}\r\nContent-Disposition: attachment; {parameters}\r\n\
         Content-Transfer-Encoding: base64\r\n\r\n{}\r\n",
        lines.join("\r\n")
    )
}

pub fn attachment(name: &str, content: impl AsRef<[u8]>) -> String {
    part_with(&format!("filename=\"{name}\""), "application/octet-stream", content)
}

/// `header` has its line ends. A text comes before the `parts`.
pub fn message_with(header: &str, parts: &[String]) -> String {
    // A message's boundary must be longer than those of the messages in it.
    let boundary = "b".repeat(1 + parts.concat().matches("multipart/").count());
    let parts: String = parts.iter().map(|part| format!("\r\n--{boundary}\r\n{part}")).collect();
    format!(
        "{header}MIME-Version: 1.0\r\nContent-Type: multipart/mixed; boundary={boundary}\r\n\r\n\
         --{boundary}\r\nContent-Type: text/plain\r\n\r\nPlease find attached.{parts}\r\n--{boundary}--\r\n"
    )
}

/// From `sales@partner.example`, with the subject `Orders NUMBER`.
pub fn message(number: i64, parts: &[String]) -> String {
    let header = format!(
        "From: Sales <sales@partner.example>\r\nSubject: Orders {number}\r\nMessage-ID: <{number}@partner.example>\r\n\
         Date: Sun, 01 Mar 2026 09:30:00 +0100\r\n"
    );
    message_with(&header, parts)
}
