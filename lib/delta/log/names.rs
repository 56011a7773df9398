//! The names of the log's files.

pub const LOG: &str = "_delta_log";
pub const LAST_CHECKPOINT: &str = "_delta_log/_last_checkpoint";

pub fn entry(version: u64) -> String {
    format!("{LOG}/{version:020}.json")
}

/// Of the files of a checkpoint. Older writers split one into `parts`.
pub fn checkpoint(version: u64, parts: Option<u32>) -> impl Iterator<Item = String> {
    (1..=parts.unwrap_or(1)).map(move |part| match parts {
        Some(parts) => format!("{LOG}/{version:020}.checkpoint.{part:010}.{parts:010}.parquet"),
        None => format!("{LOG}/{version:020}.checkpoint.parquet"),
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum LogFile {
    Entry,
    /// With the number of its parts, if it is split.
    Checkpoint(Option<u32>),
    /// One that is named by a UUID.
    V2Checkpoint,
    /// A checksum, or a summary of several entries.
    Other,
}

/// The version that a file of the log belongs to, and what it is.
pub fn parse(path: &str) -> Option<(u64, LogFile)> {
    let (digits, rest) = path.strip_prefix(LOG)?.strip_prefix('/')?.split_at_checked(20)?;
    let kind = match Vec::from_iter(rest.split('.'))[..] {
        ["", "json"] => LogFile::Entry,
        ["", "checkpoint", "parquet"] => LogFile::Checkpoint(None),
        ["", "checkpoint", _, parts, "parquet"] => LogFile::Checkpoint(Some(parts.parse().ok()?)),
        ["", "checkpoint", _, "json" | "parquet"] => LogFile::V2Checkpoint,
        ["", "crc"] | ["", _, "compacted", "json"] => LogFile::Other,
        _ => return None,
    };
    Some((digits.parse().ok()?, kind))
}
