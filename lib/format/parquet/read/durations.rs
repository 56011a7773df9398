//! Finds the columns that hold lengths of time. Parquet has no such type, so Arrow stores them as bare integers, and
//! keeps their unit in its own schema: a FlatBuffer in the file's metadata.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use tidepoll_record::MAX_DEPTH;

// The numbers of fields, and of the type, in Arrow's Message.fbs and Schema.fbs.
const MESSAGE_HEADER: usize = 2;
const SCHEMA_FIELDS: usize = 1;
const FIELD_TYPE_ID: usize = 2;
const FIELD_TYPE: usize = 3;
const FIELD_CHILDREN: usize = 5;
const DURATION_UNIT: usize = 0;
const DURATION: u8 = 18;

/// For each column of values that is a duration, its digits after the second's point. `None` if the schema
/// cannot be read, or does not have so many `columns`.
pub fn digits(encoded_schema: &str, columns: usize) -> Option<Vec<Option<usize>>> {
    let framed = STANDARD.decode(encoded_schema).ok()?;
    let bytes = framed.strip_prefix(&[0xFF; 4]).unwrap_or(&framed).get(4..)?;
    let message = Place { bytes, at: 0 }.follow()?;
    let mut found = Vec::new();
    add_leaves(message.field(MESSAGE_HEADER)?.follow()?.field(SCHEMA_FIELDS)?.follow()?, 0, columns, &mut found)?;
    (found.len() == columns).then_some(found)
}

/// `fields` is a vector: its length, and then an offset for each item.
fn add_leaves(fields: Place<'_>, depth: usize, columns: usize, found: &mut Vec<Option<usize>>) -> Option<()> {
    for index in 1..=fields.number()? {
        if depth > MAX_DEPTH || found.len() == columns {
            return None;
        }
        let field = fields.ahead(index * 4).follow()?;
        match field.field(FIELD_CHILDREN).and_then(Place::follow).filter(|children| children.number() > Some(0)) {
            Some(children) => add_leaves(children, depth + 1, columns, found)?,
            None if field.field(FIELD_TYPE_ID).and_then(Place::read) == Some([DURATION]) => {
                // Seconds are 0, and the default is milliseconds.
                let [unit] = field.field(FIELD_TYPE)?.follow()?.field(DURATION_UNIT).map_or(Some([1]), Place::read)?;
                found.push(Some(usize::from(unit) * 3));
            }
            None => found.push(None),
        }
    }
    Some(())
}

#[derive(Clone, Copy)]
struct Place<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Place<'_> {
    fn read<const N: usize>(self) -> Option<[u8; N]> {
        self.bytes.get(self.at..)?.first_chunk().copied()
    }

    fn number(self) -> Option<usize> {
        self.read().map(|bytes| u32::from_le_bytes(bytes) as usize)
    }

    fn ahead(self, distance: usize) -> Self {
        Self { at: self.at.saturating_add(distance), ..self }
    }

    /// Where the offset that stands here leads.
    fn follow(self) -> Option<Self> {
        Some(self.ahead(self.number()?))
    }

    /// Of the table that starts here. It points back to a list of its length, the table's, and each field's offset.
    fn field(self, index: usize) -> Option<Self> {
        let list = Self { at: self.at.checked_add_signed(-(i32::from_le_bytes(self.read()?) as isize))?, ..self };
        let entry = |at: usize| list.ahead(at).read().map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        let at = 4 + index * 2;
        entry(at).filter(|offset| *offset > 0 && Some(at) < entry(0)).map(|offset| self.ahead(offset))
    }
}
