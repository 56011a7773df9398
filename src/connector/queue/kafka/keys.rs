//! The key of a record's message, which chooses its partition and is all that a tombstone has, and the way back to fields.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::template::Template;
use tidepoll_record::{Batch, Cell, json};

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
            return template.fill(|name| message::field(batch, index, name)).map(Some);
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

/// `record` with its message's key in `fields`. Without a key it keeps what it has there.
pub fn with_key(record: &str, fields: &[String], key: Option<&[u8]>) -> Result<String> {
    let key = key.map(std::str::from_utf8).transpose();
    let key = key.map_err(|_| Error::bad_record("its key is not UTF-8, so `key_into` cannot make text of it"))?;
    let object = key.filter(|key| key.trim_start().starts_with('{'));
    let object = object.and_then(|key| payload::record(key.as_bytes(), usize::MAX).ok());
    let cells = match key {
        Some(key) => key_cells(fields, key, object.as_deref())?,
        None => vec![Cell::Null; fields.len()],
    };
    let members = json::members(record).ok_or_else(|| Error::bad_record("`key_into` needs a JSON object"))?;
    let of_key = || fields.iter().map(String::as_str).zip(&cells);
    let kept = members.iter().map(|(name, own)| {
        let given = of_key().find(|(field, _)| key.is_some() && *name == *field);
        (&**name, given.map_or(own, |(_, cell)| cell))
    });
    let added = of_key().filter(|(field, _)| members.iter().all(|(name, _)| *name != *field));
    Ok(payload::object(kept.chain(added)))
}

/// One for each of `fields`. `object` is the key again, if that is a JSON object.
fn key_cells<'k>(fields: &[String], key: &'k str, object: Option<&'k str>) -> Result<Vec<Cell<'k>>> {
    let members = object.and_then(json::members).unwrap_or_default();
    let member = |field: &String| members.iter().find(|(name, _)| *name == field.as_str()).map(|it| it.1.clone());
    let cells: Vec<Cell<'k>> = fields.iter().filter_map(member).collect();
    if cells.is_empty() && fields.len() == 1 {
        return Ok(vec![Cell::text(key)]);
    }
    if cells.len() == fields.len() && members.len() == fields.len() {
        return Ok(cells);
    }
    if members.is_empty() {
        return Err(Error::bad_record("its key is no JSON object of the fields that `key_into` lists"));
    }
    // By a part of its key, a tombstone would remove other rows too.
    let names: Vec<&str> = members.iter().map(|(name, _)| &**name).collect();
    Err(Error::bad_record("its key has other fields than `key_into` names")
        .with_help(format!("set key_into = {names:?}")))
}
