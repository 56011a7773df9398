//! A record's key for `dedupe`. Values count by their text, so a CSV file's 7 is a JSON file's 7.

use crate::error::{Error, Result};
use crate::record::Batch;
use crate::stage::keyed::{Key, key_of};
use crate::stage::output::no_such_field;

/// It is stored, so it must not change between releases. It covers the fields' names, so that a job whose `key` is
/// changed does not take a value of the new field for one of the old.
pub fn of(batch: &Batch, index: usize, fields: &[String]) -> Result<Key> {
    let (mut key, mut is_blank) = (Vec::with_capacity(64), true);
    for name in fields {
        let cell = batch.record(index).field(name);
        if let (None, Some(schema)) = (&cell, batch.schema())
            && name.split_once('.').is_none_or(|(outer, _)| schema.position(outer).is_none())
        {
            return Err(no_such_field("key", name, schema.names()));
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
