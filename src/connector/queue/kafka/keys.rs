//! The key of a record's message, which chooses its partition and is all that a tombstone has.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::template::Template;
use tidepoll_record::{Batch, Cell};

use crate::connector::message;
use crate::connector::queue::payload;

#[derive(Clone)]
pub struct MessageKey {
    pub template: Option<Template>,
    pub ordering_key: Option<String>,
}

impl MessageKey {
    pub fn of(&self, batch: &Batch, index: usize) -> Result<Option<String>> {
        if let Some(template) = &self.template {
            let key = template.fill(|name| message::field(batch, index, name)).map(Some);
            let help = "a delete has only the fields of its source's key, so `message_key` can hold no other";
            return key.map_err(|error| if batch.is_deletes() { error.with_help(help) } else { error });
        }
        let record = batch.record(index);
        if let Some(table) = batch.source_table().filter(|table| !table.key.is_empty()) {
            let cells: Option<Vec<Cell<'_>>> = table.key.iter().map(|name| record.field(name)).collect();
            match cells.as_deref() {
                Some([only]) if only.as_text().is_some() => return Ok(only.as_text().map(str::to_owned)),
                Some(several @ [_, _, ..]) => {
                    return Ok(Some(payload::object(table.key.iter().map(String::as_str).zip(several))));
                }
                // Under another key, no tombstone would ever remove it.
                _ if batch.is_deletes() || !table.compared_key.is_empty() => {
                    return Err(no_key(&format!("the record lacks its table's key, {}", table.key.join(", "))));
                }
                _ => {}
            }
        }
        let cell = self.ordering_key.as_deref().and_then(|field| record.field(field));
        match cell.as_ref().and_then(Cell::as_text) {
            None if batch.is_deletes() => Err(no_key("a delete needs a key for its tombstone")),
            text => Ok(text.map(str::to_owned)),
        }
    }
}

fn no_key(why: &str) -> Error {
    Error::bad_record(why).with_help("name the fields of the key in the sink's `message_key`, as in \"{id}\"")
}
