//! Files in a mail's text, as `uuencode a.csv a.csv | mail` sends them.

use bytes::Bytes;

/// The name of each, and its bytes or why they cannot be had.
pub fn files(text: &[u8]) -> impl Iterator<Item = (String, Result<Bytes, &'static str>)> {
    let mut lines = text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line)).peekable();
    std::iter::from_fn(move || {
        // A sentence may start in the same way, but no encoded line follows it.
        let name = loop {
            let name = name_in(lines.next()?);
            if let Some(name) = name.filter(|_| lines.peek().is_some_and(|next| is_first_line(next))) {
                break name;
            }
        };
        let mut content = Vec::new();
        for line in lines.by_ref() {
            if line.trim_ascii_end() == b"end" {
                return Some((name, Ok(content.into())));
            }
            let Some(bytes) = decode(line) else { break };
            content.extend(bytes);
        }
        Some((name, Err("its uuencoding is damaged or cut short")))
    })
}

/// Of a line such as `begin 644 a.csv`.
fn name_in(line: &[u8]) -> Option<String> {
    let line = String::from_utf8_lossy(line.strip_prefix(b"begin ")?);
    let (mode, name) = line.split_once(' ')?;
    (matches!(mode.len(), 3 | 4) && mode.bytes().all(|digit| (b'0'..=b'7').contains(&digit))).then(|| name.to_owned())
}

fn is_first_line(line: &[u8]) -> bool {
    !line.is_empty() && decode(line).is_some()
}

/// Its first character counts its bytes. A space is a zero, and a server may have cut those from its end.
fn decode(line: &[u8]) -> Option<Vec<u8>> {
    let value = |at: usize| u32::from(line.get(at).map_or(0, |sign| sign.wrapping_sub(b' ') & 63));
    let (count, mut bytes) = (value(0) as usize, Vec::new());
    if !line.iter().all(|sign| (b' '..=b'`').contains(sign)) || line.len() > 2 + count.div_ceil(3) * 4 {
        return None;
    }
    for start in (1..).step_by(4).take(count.div_ceil(3)) {
        let group = (start..start + 4).fold(0, |group, at| (group << 6) | value(at));
        bytes.extend_from_slice(&group.to_be_bytes()[1..]);
    }
    bytes.truncate(count);
    Some(bytes)
}
