//! Where the lines of a file end: at line ends, or after so many characters, as mainframes write them.

use super::parser::{LINE_ENDS, View, line_breaks, past_line_end};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    LineEnds,
    /// Each line has so many characters. Line ends may stand between some of them, and are not counted.
    Blocks(usize),
}

impl Framing {
    /// For a file whose lines have `length` characters, and which starts with `sample`.
    pub fn detect(sample: &str, length: usize) -> Self {
        let lines = sample.split(['\n', '\r']).filter(|line| !line.is_empty());
        let lengths: Vec<usize> = lines.map(|line| line.chars().count()).collect();
        // The last may be cut short, by the sample or in the file.
        let are_whole = lengths.iter().rev().skip(1).all(|count| count.is_multiple_of(length));
        let has_several = lengths.first().is_some_and(|count| *count >= 2 * length);
        if has_several && are_whole { Self::Blocks(length) } else { Self::LineEnds }
    }

    /// As `View::line`.
    #[inline]
    pub fn line(self, view: View<'_>, from: usize) -> Option<(usize, usize)> {
        let Self::Blocks(length) = self else { return view.line(from) };
        let rest = &view.text[from..];
        let whole = rest.get(..length).filter(|line| line.is_ascii()).or_else(|| {
            let (start, last) = rest.char_indices().nth(length - 1)?;
            Some(&rest[..start + last.len_utf8()])
        });
        let line = whole.unwrap_or(rest);
        match LINE_ENDS.find(line.as_bytes(), 0) {
            Some(end) => Some((from + end, past_line_end(view.text.as_bytes(), from + end))),
            None => {
                (whole.is_some() || (view.last && !line.is_empty())).then_some((from + line.len(), from + line.len()))
            }
        }
    }

    /// By how much `text` raises the line's number.
    pub fn count(self, text: &str) -> u64 {
        match self {
            Self::LineEnds => line_breaks(text.as_bytes()),
            Self::Blocks(length) => {
                text.split(['\n', '\r']).map(|line| line.chars().count().div_ceil(length) as u64).sum()
            }
        }
    }
}
