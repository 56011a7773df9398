//! The shape of a group: its `by` fields, and then its members in one array.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Cell, FieldType, Record, json};

use super::settings::Group;
use crate::stage::output::require_field;

pub struct Shape {
    by: Vec<String>,
    into: String,
    pub max_record_bytes: usize,
}

impl Shape {
    pub fn new(config: &Group, max_record_bytes: usize) -> Result<Self> {
        let into = config.into.clone().unwrap_or_else(|| "records".to_owned());
        if config.by.0.contains(&into) {
            let message = format!("\"{into}\" would name both a `by` field and the group's members");
            return Err(Error::setting("into", message).with_help("set `into` to another name"));
        }
        Ok(Self { by: config.by.0.clone(), into, max_record_bytes })
    }

    /// Why no record of `batch` can be a member, if none can.
    pub fn refusal(&self, batch: &Batch) -> Option<Error> {
        if batch.is_deletes() {
            return Some(Error::bad_record("a delete cannot be grouped"));
        }
        batch.schema().filter(|schema| !schema.may_lack_fields())?;
        self.by.iter().find_map(|name| require_field(batch, "by", name).err())
    }

    /// Appends a record's `by` fields as a JSON object, which is the same text for every member of its group.
    /// A missing field counts as null.
    pub fn write_key(&self, record: Record<'_>, out: &mut Vec<u8>) {
        out.push(b'{');
        for (place, name) in self.by.iter().enumerate() {
            out.extend((place > 0).then_some(b','));
            json::write_string(name, out);
            out.push(b':');
            json::write_cell(&record.field(name).unwrap_or(Cell::Null), out);
        }
        out.push(b'}');
    }

    /// `members` is their JSON, joined by commas.
    pub fn write_document(&self, key: &str, members: &str, out: &mut String) {
        let open = key.strip_suffix('}').unwrap_or(key);
        out.push_str(open);
        out.extend((open.len() > 1).then_some(','));
        json::push_string(&self.into, out);
        out.extend([":[", members, "]}"]);
    }

    /// The type of a group whose members are of the type `member`.
    pub fn record_type(&self, member: &FieldType) -> FieldType {
        let by = self.by.iter().map(|name| (name.clone(), type_at(member, name).clone()));
        let members = (self.into.clone(), FieldType::List(Arc::new(member.clone())));
        FieldType::object(by.chain([members]).collect(), None)
    }

    /// Never a dead letter, which could not hold the group's records and so would lose them.
    pub fn too_large(&self, origin: &str, line: Option<u64>) -> Error {
        let place = line.map_or_else(|| origin.to_owned(), |line| format!("{origin}, line {line}"));
        Error::needs_person(format!("a group is larger than max_record_size, {} bytes", self.max_record_bytes))
            .at(place)
            .public()
            .with_help("nothing is lost; raise max_record_size, and the job goes on from this group")
    }
}

/// As `Record::field` finds it: `a.b` is the field `b` inside `a`, unless a field has that very name.
fn type_at<'t>(record: &'t FieldType, name: &str) -> &'t FieldType {
    match (record, name.split_once('.')) {
        (FieldType::Object(object), Some((outer, inner))) if object.named(name).is_none() => {
            type_at(record.field(outer), inner)
        }
        _ => record.field(name),
    }
}

/// Makes `known`, the type of a set's members so far, cover those of `batch` too.
pub fn widen(known: &mut Option<FieldType>, batch: &Batch) {
    let more = batch.record_type();
    *known = Some(known.as_ref().map(|known| known.or(&more)).unwrap_or(more));
}
