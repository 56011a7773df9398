//! Parses ordinary rows 64 bytes at a time. It stops before any row that it is not sure of, and
//! leaves that to the plain parser.

use tidepoll_record::Span;
use tidepoll_record::vector::ByteSet;

use super::row::is_filler;
use crate::text::parser::{Parsed, line_breaks, past_line_end};

/// Takes rows of as many cells as `names` from `at` on, and gives the start of the first that it left.
/// With `single_lines` it leaves those that span several. It leaves any that may repeat the header, too.
pub fn rows(
    text: &str,
    mut at: usize,
    delimiter: u8,
    quote: u8,
    names: &[String],
    single_lines: bool,
    out: &mut Parsed,
) -> usize {
    let (bytes, width, last_name) = (text.as_bytes(), names.len(), names.last().map(String::as_bytes));
    let is_last_name = |span: &Span| bytes.get(span.start as usize..span.end as usize) == last_name;
    while !out.is_full() {
        let cells_before = out.spans.len();
        // A row that starts with nothing may be blank throughout.
        let is_blank = |next: usize| {
            bytes[at..next].iter().all(|&byte| is_filler(byte) || matches!(byte, b'\n' | b'\r') || byte == delimiter)
        };
        match row(text, at, delimiter, quote, out) {
            Some((next, breaks))
                if out.spans.len() - cells_before == width
                    && (breaks == 1 || !single_lines)
                    && next - at <= out.max_record_bytes
                    && !out.spans.last().is_some_and(is_last_name)
                    && !is_blank(next) =>
            {
                out.end_row(next, breaks);
                at = next;
            }
            _ => {
                out.truncate(cells_before);
                break;
            }
        }
    }
    at
}

/// Pushes a row's cells, and gives its end and the number of its line breaks.
#[inline(always)]
fn row(text: &str, start: usize, delimiter: u8, quote: u8, out: &mut Parsed) -> Option<(usize, u64)> {
    let bytes = text.as_bytes();
    let (mut cell, mut block, mut breaks) = (start, start, 1);
    loop {
        let chunk = bytes.get(block..)?.first_chunk::<64>()?;
        let stops = ByteSet::of([quote, b'\n', b'\r']).mask(chunk);
        let mut delimiters = ByteSet::of([delimiter]).mask(chunk) & (stops ^ stops.wrapping_sub(1));
        while delimiters != 0 {
            let end = block + delimiters.trailing_zeros() as usize;
            out.push(cell..end);
            cell = end + 1;
            delimiters &= delimiters - 1;
        }
        if stops == 0 {
            block += 64;
            // A row of nothing but delimiters must not fill the memory with spans.
            if block - start > 64 * 1024 && out.is_full() {
                return None;
            }
            continue;
        }
        let stop = block + stops.trailing_zeros() as usize;
        if bytes[stop] != quote {
            out.push(cell..stop);
            return Some((past_line_end(bytes, stop), breaks));
        }
        if stop != cell {
            block = stop + 1;
            continue;
        }
        let after = quoted(text, stop + 1, quote, &mut breaks, out)?;
        match *bytes.get(after)? {
            b'\n' | b'\r' => return Some((past_line_end(bytes, after), breaks)),
            byte if byte == delimiter => (cell, block) = (after + 1, after + 1),
            _ => return None,
        }
    }
}

/// Pushes the cell whose text begins at `start`, and gives the position after its closing quote.
#[inline]
fn quoted(text: &str, start: usize, quote: u8, breaks: &mut u64, out: &mut Parsed) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut doubled, mut broken) = (start, false, false);
    loop {
        at = ByteSet::of([quote, b'\n', b'\r']).find(bytes, at)?;
        if bytes[at] != quote {
            broken = true;
            at += 1;
        } else if *bytes.get(at + 1)? == quote {
            doubled = true;
            at += 2;
        } else {
            break;
        }
    }
    if broken {
        *breaks += line_breaks(&bytes[start..at]);
    }
    if doubled {
        let (rewritten, mut from) = (out.rewritten.len(), start);
        while let Some(pair) = ByteSet::of([quote]).find(bytes, from).filter(|pair| *pair < at) {
            out.rewritten.push_str(&text[from..=pair]);
            from = pair + 2;
        }
        out.rewritten.push_str(&text[from..at]);
        out.push_rewritten(rewritten);
    } else {
        out.push(start..at);
    }
    Some(at + 1)
}
