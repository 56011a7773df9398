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

    /// `text`, with what follows it in `whole` if it is a part of that.
    #[inline(always)]
    pub fn part_of(whole: &'a str, text: &'a str) -> Self {
        let onward = whole.as_bytes().get(text.as_ptr().addr().wrapping_sub(whole.as_ptr().addr())..);
        Self { onward: onward.filter(|onward| onward.len() >= text.len()).unwrap_or(text.as_bytes()), len: text.len() }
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
    pub fn stretch(&self) -> Stretch<'_> {
        Stretch { onward: &self.padded, len: self.len }
    }
}

/// Appends many short pieces to a `Vec`. A `Vec`'s own length goes through memory for each piece,
/// which made writing JSON the largest cost of a conversion; this one stays in a register.
pub struct Appender<'a> {
    out: &'a mut Vec<u8>,
    /// Copies of the vector's own. The first `len` bytes are initialised, and `len <= capacity`.
    start: *mut u8,
    len: usize,
    capacity: usize,
}

impl<'a> Appender<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { start: out.as_mut_ptr(), len: out.len(), capacity: out.capacity(), out }
    }

    /// Appends the first `kept` of `bytes`.
    #[inline(always)]
    pub fn put<const LEN: usize>(&mut self, bytes: &[u8; LEN], kept: usize) {
        if self.capacity - self.len < LEN {
            self.with_vec(|out| out.reserve(LEN));
        }
        // SAFETY: there is room for `LEN` bytes after `len`, and no more than those are counted.
        unsafe { self.start.add(self.len).cast::<[u8; LEN]>().write(*bytes) };
        self.len += kept.min(LEN);
    }

    #[inline(always)]
    pub fn push(&mut self, text: Stretch<'_>) {
        match text.chunk() {
            Some(chunk) => self.put(chunk, text.len),
            None => self.with_vec(|out| out.extend_from_slice(text.bytes())),
        }
    }

    #[inline(always)]
    pub fn with_vec<T>(&mut self, work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.settle();
        // Should `work` panic, the drop must not set a length that no longer holds.
        self.len = 0;
        let result = work(self.out);
        (self.start, self.len, self.capacity) = (self.out.as_mut_ptr(), self.out.len(), self.out.capacity());
        result
    }

    #[inline(always)]
    fn settle(&mut self) {
        // SAFETY: see the fields.
        unsafe { self.out.set_len(self.len) };
    }
}

impl Drop for Appender<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.settle();
    }
}

#[cfg(test)]
#[path = "tests/vector.rs"]
mod tests;
