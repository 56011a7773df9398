//! A record's key for `dedupe`. Values count by their text, so a CSV file's 7 is a JSON file's 7.

use tidepoll_base::error::{Error, Result};
use tidepoll_record::Batch;

use crate::stage::keyed::{Key, key_of};
use crate::stage::output::require_field;

/// It is stored, so it must not change between releases. It covers the fields' names, so that a job whose `key` is
/// changed does not take a value of the new field for one of the old.
pub fn of(batch: &Batch, index: usize, fields: &[String]) -> Result<Key> {
    let (mut key, mut is_blank) = (Vec::with_capacity(64), true);
    for name in fields {
        let cell = batch.record(index).field(name);
        if cell.is_none() {
            require_field(batch, "key", name)?;
        }
        // No UTF-8 holds these bytes.
        key.extend_from_slice(name.as_bytes());
        if let Some(text) = cell.as_ref().and_then(|cell| cell.as_text()) {
            is_blank &= text.is_empty();
            key.push(0xfe);
            key.extend_from_slice(text.as_bytes());
        }
        key.push(0xff);
    }
    if is_blank {
        return Err(Error::bad_record(format!(
            "the record has no value in {}, the key of `dedupe`",
            fields.join(" or ")
        ))
        .with_help("it cannot be told from others without one; give it a value, or drop it with a `filter`"));
    }
    Ok(key_of(&key))
}

/// For a record that would be dropped. A field that is not there at all may be misspelled, and leave many records with one key.
pub fn check_is_whole(batch: &Batch, index: usize, fields: &[String]) -> Result<()> {
    let Some(name) = fields.iter().find(|name| batch.record(index).field(name).is_none()) else { return Ok(()) };
    Err(Error::bad_record(format!("the record has no field {name:?}, and the rest of its `dedupe` key is not new"))
        .with_help("correct the name in `key`; if the field may be missing, give it a value first, in a `map`"))
}
