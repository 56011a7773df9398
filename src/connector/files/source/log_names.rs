//! The names that logs are rotated to.

use std::sync::LazyLock;

use regex::bytes::Regex;
use tidepoll_volume::path;

/// `app.log.1`, `app.log-20260301`, `app.log.2026-03-01_09`, `app.log.old`.
static ENDING: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(.+\.[A-Za-z]+|[^.]+?)[._-](?:[0-9][0-9T._-]*|old)()$"));
/// `app.1.log`, `app-2026-03-01.log`. `app-2.log` is more likely another writer's.
static MIDDLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(.+?)(?:\.[0-9]+|[._-][0-9]{4}-?[0-9]{2}-?[0-9]{2}[0-9T._-]*)(\.[A-Za-z]+)$"));

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?s-u){text}")).expect("the pattern is sound")
}

pub struct RotatedName {
    /// The path that the log is written under.
    pub live: Vec<u8>,
    /// Whether nothing but a rotation is likely to give this name.
    pub is_certain: bool,
}

/// The path without `.gz` or `.zst`, if it has that ending.
pub fn unpacked(file: &[u8]) -> Option<&[u8]> {
    file.strip_suffix(b".gz").or_else(|| file.strip_suffix(b".zst"))
}

pub fn parse(file: &[u8]) -> Option<RotatedName> {
    let (folder, name) = path::split(unpacked(file).unwrap_or(file));
    [(&ENDING, true), (&MIDDLE, false)].into_iter().find_map(|(pattern, is_certain)| {
        let (_, [before, after]) = pattern.captures(name)?.extract();
        Some(RotatedName { live: path::join(folder, &[before, after].concat()), is_certain })
    })
}
