//! The string of jq values. Most are short, and those need no allocation.

use std::cmp::Ordering;
use std::sync::Arc;

const INLINE_BYTES: usize = 22;

/// Always valid UTF-8. Text that fits is always inline, and padded with zeros, so that equal texts
/// are equal values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text(Stored);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stored {
    Inline(u8, [u8; INLINE_BYTES]),
    Shared(Arc<[u8]>),
}

impl Text {
    #[inline]
    pub fn new(text: &str) -> Self {
        Self::from_utf8(text.as_bytes())
    }

    /// `bytes` must be valid UTF-8.
    #[inline]
    pub(super) fn from_utf8(bytes: &[u8]) -> Self {
        if bytes.len() > INLINE_BYTES {
            return Self(Stored::Shared(bytes.into()));
        }
        let mut inline = [0; INLINE_BYTES];
        inline[..bytes.len()].copy_from_slice(bytes);
        Self(Stored::Inline(bytes.len() as u8, inline))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Stored::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Stored::Shared(bytes) => bytes,
        }
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(self.bytes()).expect("text is made from UTF-8")
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        self.bytes().cmp(other.bytes())
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
