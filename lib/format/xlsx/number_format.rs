//! Tells a number format with a unit from that of a date. Excel quotes a unit, but other programs write
//! `#,##0.00 EUR` or `0.0 kg`, whose letters calamine takes for parts of a date.

/// Whether the format shows a number's digits, whatever letters it has.
pub fn shows_number(pattern: &str) -> bool {
    let (mut codes, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        let closing = match character {
            ';' => break,
            '"' => '"',
            '[' => ']',
            '\\' | '_' | '*' => {
                characters.next();
                continue;
            }
            _ => {
                codes.push(character.to_ascii_lowercase());
                continue;
            }
        };
        characters.find(|found| *found == closing);
    }
    // Zeros after the seconds are their fraction. `[h]` and the like are lengths of time.
    let is_time = ["yy", ":s", "ss.0", "ss,0"].iter().any(|code| codes.contains(code))
        || ["[h", "[m]", "[mm", "[s"].iter().any(|code| pattern.contains(code));
    // `General` alone is also what calamine gives for Excel's built-in East Asian dates.
    !is_time && (codes.contains(['0', '#', '?']) || (codes.contains("general") && codes != "general"))
}

/// Makes each such format of an xls file a plain one, since calamine does not say which format a cell has.
/// A FORMAT record is its type, its length, an ID, a number of characters, whether they are wide, and those.
pub fn remove_units(xls: &mut [u8]) {
    const FORMAT_RECORD: [u8; 2] = [0x1E, 0x04];
    const HEAD_BYTES: usize = 9;
    let mut at = 0;
    while let Some(found) = memchr::memmem::find(&xls[at..], &FORMAT_RECORD) {
        let record = &mut xls[at + found..];
        at += found + FORMAT_RECORD.len();
        let Some(&[_, _, low, high, _, _, count, 0, is_wide @ 0..=1]) = record.first_chunk::<HEAD_BYTES>() else {
            continue;
        };
        let width = 1 + usize::from(is_wide);
        let end = HEAD_BYTES + usize::from(count) * width;
        let is_whole = usize::from(u16::from_le_bytes([low, high])) + 4 == end;
        let Some(text) = record.get_mut(HEAD_BYTES..end).filter(|_| is_whole) else { continue };
        let is_ascii = |unit: &[u8]| unit[0].is_ascii() && unit.get(1).is_none_or(|high| *high == 0);
        let pattern: String =
            text.chunks(width).map(|unit| if is_ascii(unit) { unit[0].into() } else { ' ' }).collect();
        if shows_number(&pattern) {
            text.chunks_mut(width).for_each(|unit| unit.copy_from_slice(&[b'0', 0][..width]));
        }
    }
}
