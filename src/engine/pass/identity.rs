//! What tells records apart: their ordering key, and a hash of their fields.

use tidepoll_record::{Batch, Cell, Record};
use tidepoll_store::keys;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

/// The hash of a record's ordering key, by its text, so that `7` and `"7"` are one key. Null is a key like
/// any other. `None` if the record has no such field.
pub fn key_in(batch: &Batch, index: usize, field: &str) -> Option<u64> {
    Some(batch.record(index).field(field)?.as_text().map_or(NULL_KEY, |text| xxh3_64(text.as_bytes())))
}

/// A hash of the fields' text, so that `7` and `"7"` are one key. Names match in any case, as columns do. `None` if a
/// field is missing or null.
pub fn fields_hash(record: Record<'_>, fields: &[String]) -> Option<u128> {
    let mut hasher = Xxh3::new();
    for name in fields {
        hasher.update(column_of(record, name)?.as_text()?.as_bytes());
        hasher.update(&[keys::END_OF_NAME]);
    }
    Some(hasher.digest128())
}

/// The field `name`, in any case.
pub fn column_of<'a>(record: Record<'a>, name: &str) -> Option<Cell<'a>> {
    let in_any_case = || record.fields()?.into_iter().find(|(field, _)| field.to_lowercase() == name.to_lowercase());
    record.field(name).or_else(|| Some(in_any_case()?.1))
}

pub const NULL_KEY: u64 = 0;

/// Finds a record's ordering key as it is before a sink's own transforms. The reader and the lanes must agree on it.
#[derive(Clone, Copy)]
pub struct KeySearch<'a> {
    pub field: &'a str,
    pub read: &'a Batch,
    /// What the shared transforms made of `read`.
    pub transformed: &'a Batch,
}

impl KeySearch<'_> {
    /// A transform may make or drop the key, so it is looked for in `output`, if there is one, and then in `input`.
    pub fn key(self, input: usize, output: Option<usize>) -> Option<u64> {
        let made = output.and_then(|output| key_in(self.transformed, output, self.field));
        made.or_else(|| key_in(self.read, input, self.field))
    }
}
