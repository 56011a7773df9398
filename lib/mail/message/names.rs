//! Makes a sender's name for an attachment into one plain file name, which leads nowhere and hides nothing.

use std::collections::HashSet;

use tidepoll_volume::path;
use unicode_normalization::UnicodeNormalization;

/// Leaves room for a number, here and in a sink.
const NAME_BYTES: usize = 200;
const EXTENSION_BYTES: usize = 20;

/// The names that one message has used, in lower case.
#[derive(Default)]
pub struct UsedNames(HashSet<String>);

impl UsedNames {
    /// A name that is taken gets a number.
    pub fn add(&mut self, name: &str) -> String {
        let numbered = (0..).map(|number| path::text(&path::numbered(name.as_bytes(), number)).into_owned());
        numbered.into_iter().find(|name| self.0.insert(name.to_lowercase())).unwrap_or_default()
    }
}

pub fn file_name(given: Option<&str>, media_type: &str) -> String {
    let last = given.unwrap_or_default().rsplit(['/', '\\']).next().unwrap_or_default().trim();
    if last.trim_matches('.').is_empty() {
        return format!("attachment.{}", extension(media_type));
    }
    // A Mac writes `ä` as two characters, which the `ä` in a glob would not match.
    let mut name = last.nfc().collect::<String>().replace(char::is_control, "_");
    if name.starts_with('.') {
        name.replace_range(..1, "_");
    }
    if name.len() > NAME_BYTES {
        let kept = Some(path::split_extension(name.as_bytes()).1.len()).filter(|&bytes| bytes <= EXTENSION_BYTES);
        let kept = kept.unwrap_or(0);
        name.replace_range(name.floor_char_boundary(NAME_BYTES - kept)..name.len() - kept, "");
    }
    name
}

fn extension(media_type: &str) -> &str {
    match media_type.rsplit(['/', '+']).next().unwrap_or_default().trim_start_matches("x-") {
        "" | "plain" => "txt",
        "comma-separated-values" => "csv",
        "tab-separated-values" => "tsv",
        "ndjson" => "jsonl",
        "gzip" => "gz",
        "vnd.openxmlformats-officedocument.spreadsheetml.sheet" => "xlsx",
        short if short.len() <= 7 && short.bytes().all(|byte| byte.is_ascii_alphanumeric()) => short,
        _ => "bin",
    }
}
