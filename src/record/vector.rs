//! Looks at, and copies, many bytes at once. x86-64 uses SSE2, which every such processor has; any
//! other processor runs plain code with the same results.

use super::Span;

const CHUNK: usize = 32;

/// A few bytes to look for: those `equal` to one of these, and all that are `below` a value.
#[derive(Clone, Copy)]
pub struct ByteSet<const N: usize> {
    pub equal: [u8; N],
    pub below: u8,
}

impl<const N: usize> ByteSet<N> {
    pub const fn of(equal: [u8; N]) -> Self {
        Self { equal, below: 0 }
    }

    #[inline(always)]
    pub fn holds(self, byte: u8) -> bool {
        byte < self.below || self.equal.contains(&byte)
    }

    /// Bit `n` is set if `bytes[n]` is in the set. `LEN` is 16, 32 or 64.
    #[inline(always)]
    pub fn mask<const LEN: usize>(self, bytes: &[u8; LEN]) -> u64 {
        let mut mask = 0;
        for (n, lane) in bytes.as_chunks::<16>().0.iter().enumerate() {
            mask |= u64::from(self.lane_mask(lane)) << (16 * n);
        }
        mask
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn lane_mask(self, lane: &[u8; 16]) -> u16 {
        use std::arch::x86_64::*;
        // SAFETY: SSE2 is part of x86-64, and the one load reads exactly the 16 bytes of `lane`.
        unsafe {
            let bytes = _mm_loadu_si128(lane.as_ptr().cast());
            let mut found = match self.below {
                0 => _mm_setzero_si128(),
                below => _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8((below - 1).cast_signed())), bytes),
            };
            for byte in self.equal {
                found = _mm_or_si128(found, _mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte.cast_signed())));
            }
            _mm_movemask_epi8(found) as u16
        }
    }

    #[cfg(not(target_arch = "x86_64"))]
    #[inline(always)]
    fn lane_mask(self, lane: &[u8; 16]) -> u16 {
        lane.iter().enumerate().fold(0, |mask, (n, &byte)| mask | u16::from(self.holds(byte)) << n)
    }

    /// The first byte of the set at or after `from`.
    #[inline(always)]
    pub fn find(self, bytes: &[u8], mut from: usize) -> Option<usize> {
        while let Some(lane) = bytes.get(from..)?.first_chunk::<16>() {
            match self.lane_mask(lane) {
                0 => from += 16,
                mask => return Some(from + mask.trailing_zeros() as usize),
            }
        }
        bytes[from..].iter().position(|&byte| self.holds(byte)).map(|found| from + found)
    }
}

/// Text together with what follows it in memory, so that short text can be handled as one chunk of
/// a fixed size. That takes no call and no branch on its length.
#[derive(Clone, Copy)]
pub struct Stretch<'a> {
    onward: &'a [u8],
    len: usize,
}

impl<'a> Stretch<'a> {
    #[inline(always)]
    pub fn new(text: &'a str) -> Self {
        Self { onward: text.as_bytes(), len: text.len() }
    }

    #[inline(always)]
    pub fn within(arena: &'a [u8], span: Span) -> Self {
        Self { onward: &arena[span.start as usize..], len: (span.end - span.start) as usize }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.onward[..self.len]
    }

    #[inline(always)]
    fn chunk(self) -> Option<&'a [u8; CHUNK]> {
        self.onward.first_chunk().filter(|_| self.len <= CHUNK)
    }

    #[inline(always)]
    pub fn has_any<const N: usize>(self, set: ByteSet<N>) -> bool {
        match self.chunk() {
            Some(chunk) => (set.mask(chunk).trailing_zeros() as usize) < self.len,
            None => set.find(self.bytes(), 0).is_some(),
        }
    }

    #[inline(always)]
    pub fn append_to(self, out: &mut Vec<u8>) {
        match self.chunk() {
            Some(chunk) => {
                let end = out.len() + self.len;
                out.extend_from_slice(chunk);
                out.truncate(end);
            }
            None => out.extend_from_slice(self.bytes()),
        }
    }
}

/// Bytes that are written once a record, such as a field's name, padded to be copied as a `Stretch`.
#[derive(Debug, PartialEq, Eq)]
pub struct Literal {
    padded: Vec<u8>,
    len: usize,
}

impl Literal {
    pub fn new(mut bytes: Vec<u8>) -> Self {
        let len = bytes.len();
        bytes.resize(len.max(CHUNK), 0);
        Self { padded: bytes, len }
    }

    #[inline(always)]
    pub fn append_to(&self, out: &mut Vec<u8>) {
        Stretch { onward: &self.padded, len: self.len }.append_to(out);
    }
}
