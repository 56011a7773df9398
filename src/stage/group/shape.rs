//! The shape of a group: its `by` fields, and then its members in one array.

use crate::record::{Cell, Record, json};

/// A record's `by` fields as a JSON object, which is the same text for every member of its group.
/// A missing field counts as null.
pub fn key(record: Record<'_>, by: &[String]) -> Vec<u8> {
    let mut key = vec![b'{'];
    for name in by {
        if key.len() > 1 {
            key.push(b',');
        }
        json::write_string(name, &mut key);
        key.push(b':');
        json::write_cell(&record.field(name).unwrap_or(Cell::Null), &mut key);
    }
    key.push(b'}');
    key
}

/// `members` is their JSON, joined by commas.
pub fn document(key: &[u8], into: &str, members: &[u8]) -> String {
    let mut out = key[..key.len().saturating_sub(1)].to_vec();
    if out.len() > 1 {
        out.push(b',');
    }
    json::write_string(into, &mut out);
    out.extend_from_slice(b":[");
    out.extend_from_slice(members);
    out.extend_from_slice(b"]}");
    String::from_utf8(out).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
