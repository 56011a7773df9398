//! The pattern of `sequence`, which finds the number in a file's name.

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_volume::path;

pub const MAX_DIGITS: usize = 18;

#[derive(Clone)]
pub struct Numbering {
    pattern: Regex,
    /// For the command that a message suggests.
    pub job: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileNumber {
    pub value: i64,
    /// With any leading zeros.
    pub digits: usize,
}

impl FileNumber {
    /// The first number that its digits cannot hold.
    pub fn limit(self) -> i64 {
        10_i64.pow(self.digits as u32)
    }

    pub fn is_padded(self) -> bool {
        self.digits > 1 && self.value < self.limit() / 10
    }

    pub fn next(self) -> Self {
        Self { value: self.value + 1, ..self }
    }
}

impl Numbering {
    pub fn new(pattern: &str, job: &str) -> Result<Self> {
        let wrong = |why: String| {
            Error::setting("sequence", why).with_help(r"put the number in one group, as in sequence = 'orders_(\d+)'")
        };
        let pattern = RegexBuilder::new(pattern).case_insensitive(true).build();
        let pattern = pattern.map_err(|error| wrong(format!("`sequence` is no regular expression: {error}")))?;
        match pattern.captures_len() - 1 {
            1 => Ok(Self { pattern, job: job.to_owned() }),
            groups => Err(wrong(format!("`sequence` has {groups} groups; write any but the number's as (?:…)"))),
        }
    }

    /// As with a glob, only a pattern with a `/` sees the folders.
    pub fn number_of(&self, file: &[u8]) -> Option<FileNumber> {
        let name = if self.pattern.as_str().contains('/') { file } else { path::split(file).1 };
        let digits = str::from_utf8(self.pattern.captures(name)?.get(1)?.as_bytes()).ok()?;
        let is_number = digits.len() <= MAX_DIGITS && digits.bytes().all(|byte| byte.is_ascii_digit());
        Some(FileNumber { value: digits.parse().ok().filter(|_| is_number)?, digits: digits.len() })
    }
}
