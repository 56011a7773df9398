//! Finds lines that were padded by counting bytes. Cut by characters, such a line would give shifted values.

use tidepoll_base::error::{Error, Result};

use super::options::FixedOptions;
use crate::text::parser::View;

/// The length to which all records of `sample` are padded, in characters or in bytes. `None` if they have no one length.
pub fn padded_length(sample: View<'_>, options: &FixedOptions) -> Option<usize> {
    let lines = sample.text.split(['\n', '\r']).map(without_joint).filter(|line| !is_blank(line));
    let mut lines: Vec<&str> = lines.collect();
    lines.truncate(lines.len().saturating_sub(options.footer.rows + usize::from(!sample.last)));
    let (mut least, mut most, mut longest, mut shows_padding) = (0, usize::MAX, 0, false);
    for line in lines {
        let layout = options.layout_of(line).map(|index| &options.layouts[index]);
        let Some(layout) = layout.filter(|layout| layout.is_record) else { continue };
        least = least.max(layout.columns.width).max(line.chars().count());
        (most, longest) = (most.min(line.len()), longest.max(line.len()));
        shows_padding |= line.is_ascii() || line.ends_with(' ');
    }
    // Lines of another script that have lost their last spaces also have too few characters, and enough bytes.
    (least > 0 && least <= most && (shows_padding || most == longest)).then_some(least)
}

/// Refuses a line that has `length` only if some of its characters count more than once, as in UTF-8 or Shift JIS.
#[inline]
pub fn check_padding(line: &str, length: usize) -> Result<()> {
    if line.is_ascii() {
        return Ok(());
    }
    let found = line.chars().count();
    if found >= length || line.len() < length {
        return Ok(());
    }
    Err(Error::bad_record(format!(
        "the line has {found} characters in the place of {length}, and some are not ASCII: its sender seems to count bytes, \
         so the places of its columns are not known"
    ))
    .with_help(
        "have it sent in ASCII or in an encoding of one byte for each character; if it only lacks spaces at its end, add them",
    ))
}

/// Where files were joined, a line starts with the last Ctrl-Z of one, or the byte order mark of the next.
#[inline]
pub fn without_joint(line: &str) -> &str {
    line.trim_start_matches(['\u{1a}', '\u{feff}'])
}

pub fn is_blank(line: &str) -> bool {
    line.bytes().all(|byte| matches!(byte, b' ' | b'\t' | 0x0C | 0x1A))
}
