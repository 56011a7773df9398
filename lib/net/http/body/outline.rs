//! A reply's fields without the bulk of its records, so that one of any size can be searched in bounded memory.

use std::io::{BufReader, Read};

use serde_json::{Map, Value};

/// How many items of a list are kept. That is enough for a list of links or errors.
pub(super) const KEPT_ITEMS: usize = 16;
const KEPT_LIST_BYTES: usize = 64 * 1024;
pub(super) const MAX_OUTLINE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Outline {
    /// The top object, with only the first items of each list.
    pub fields: Map<String, Value>,
    /// The length of the longest list, before it was cut.
    pub longest_list: u64,
}

/// A list that is being read, and is inside no other.
struct OpenList {
    depth: usize,
    /// Where its items start in the output, and where the last whole one ends.
    start: usize,
    whole: usize,
    commas: usize,
    is_cut: bool,
}

impl Outline {
    /// `None` unless the input is one JSON object.
    pub fn of_json(input: impl Read) -> Option<Self> {
        let (mut out, mut list, mut longest_list) = (Vec::new(), None::<OpenList>, 0);
        let (mut depth, mut in_text, mut is_escaped) = (0_usize, false, false);
        for byte in BufReader::new(input).bytes() {
            let byte = byte.ok()?;
            if in_text {
                in_text = is_escaped || byte != b'"';
                is_escaped = !is_escaped && byte == b'\\';
            } else {
                match byte {
                    // The last three are a byte order mark.
                    b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf => continue,
                    _ if depth == 0 && (byte != b'{' || !out.is_empty()) => return None,
                    b'"' => in_text = true,
                    b'[' if list.is_none() => {
                        depth += 1;
                        out.push(byte);
                        list = Some(OpenList { depth, start: out.len(), whole: out.len(), commas: 0, is_cut: false });
                        continue;
                    }
                    b'[' | b'{' => depth += 1,
                    b',' => {
                        if let Some(list) = list.as_mut().filter(|list| list.depth == depth) {
                            list.commas += 1;
                            list.whole = out.len();
                            list.is_cut |= list.commas >= KEPT_ITEMS;
                        }
                    }
                    b']' | b'}' => {
                        if let Some(ended) = list.take_if(|list| list.depth == depth) {
                            longest_list = longest_list.max(ended.commas + usize::from(out.len() > ended.start));
                        }
                        depth -= 1;
                    }
                    _ => {}
                }
            }
            match &mut list {
                Some(list) if list.is_cut => {}
                Some(list) if out.len() - list.start > KEPT_LIST_BYTES => {
                    list.is_cut = true;
                    out.truncate(list.whole);
                    if list.whole == list.start {
                        out.extend_from_slice(b"{}");
                    }
                }
                _ if out.len() > MAX_OUTLINE_BYTES => return None,
                _ => out.push(byte),
            }
        }
        let fields = serde_json::from_str(&String::from_utf8_lossy(&out)).ok()?;
        Some(Self { fields, longest_list: longest_list as u64 })
    }
}
