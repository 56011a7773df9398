//! The shape of a group: its `by` fields, and then its members in one array.

use tidepoll_record::{Cell, Record, json};

/// Appends a record's `by` fields as a JSON object, which is the same text for every member of its group.
/// A missing field counts as null.
pub fn write_key(record: Record<'_>, by: &[String], out: &mut Vec<u8>) {
    out.push(b'{');
    for (place, name) in by.iter().enumerate() {
        out.extend((place > 0).then_some(b','));
        json::write_string(name, out);
        out.push(b':');
        json::write_cell(&record.field(name).unwrap_or(Cell::Null), out);
    }
    out.push(b'}');
}

/// `members` is their JSON, joined by commas.
pub fn write_document(key: &str, into: &str, members: &str, out: &mut String) {
    let open = key.strip_suffix('}').unwrap_or(key);
    out.push_str(open);
    out.extend((open.len() > 1).then_some(','));
    json::push_string(into, out);
    out.extend([":[", members, "]}"]);
}
