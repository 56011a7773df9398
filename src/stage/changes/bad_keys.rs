//! Finds the keys of the records on which an earlier transform has failed, so that those keys are not taken as gone.
//!
//! Such a record exists only as it was read, and the transforms may rename or respell its key. The good records show which of
//! the source's fields the key is a copy of. If they show none, the key cannot be read. Nor can one that is itself
//! at fault, such as a barcode that a spreadsheet has turned into 4.00638E+12.

use std::collections::HashSet;

use tidepoll_base::error::Error;
use tidepoll_record::{Batch, Cell, Record};
use tidepoll_value::{TextType, iso};

use super::key::{self, KeyFields, add_loosely};
use crate::connector::sets::SetPart;

/// How many good records of a batch are looked at.
const SAMPLES: usize = 64;

#[derive(Default)]
pub struct BadKeys {
    /// One for each field of the key.
    sources: Option<Vec<KeySource>>,
    has_looked: bool,
    /// As `Key::loose_hash`.
    pub known: HashSet<u64>,
    pub has_unknown: bool,
}

/// The field of the source that a field of the key is a copy of.
struct KeySource {
    name: String,
    /// Whether a text could become a value of the key's field.
    may_become_key: fn(&str) -> bool,
}

impl BadKeys {
    pub fn note(&mut self, part: &SetPart, fields: &KeyFields) {
        if !part.good.is_empty() && (!self.has_looked || !part.bad.is_empty()) {
            self.sources = fields.names.iter().map(|name| KeySource::of(name, part)).collect();
            self.has_looked = true;
        }
        for (input, reason) in &part.bad {
            let blamed: Vec<String> = reason.iter().flat_map(Error::fields).map(|field| key::folded(field)).collect();
            let is_blamed = |name: &String| blamed.contains(&key::folded(name));
            let is_sound = |sources: &&[KeySource]| {
                !fields.names.iter().chain(sources.iter().map(|source| &source.name)).any(is_blamed)
            };
            let sources = self.sources.as_deref().filter(is_sound);
            match sources.and_then(|sources| loose_hash(sources, part.read.record(*input))) {
                Some(hash) => _ = self.known.insert(hash),
                None => self.has_unknown = true,
            }
        }
    }
}

fn loose_hash(sources: &[KeySource], record: Record<'_>) -> Option<u64> {
    let (mut hash, mut is_blank) = (0, true);
    for source in sources {
        let cell = key::find(record, &source.name)?;
        let text = cell.as_text().unwrap_or("").trim();
        if !text.is_empty() && !(source.may_become_key)(text) {
            return None;
        }
        (hash, is_blank) = (add_loosely(hash, text), is_blank && text.is_empty());
    }
    (!is_blank).then_some(hash)
}

impl KeySource {
    fn of(name: &str, part: &SetPart) -> Option<Self> {
        let loosely =
            |record: Record<'_>, name: &str| Some(add_loosely(0, key::find(record, name)?.as_text().unwrap_or("")));
        let samples: Vec<(Record<'_>, u64)> = (part.good.iter().step_by(part.good.len().div_ceil(SAMPLES)))
            .filter_map(|&(input, output)| Some((part.read.record(input), loosely(part.batch.record(output), name)?)))
            .collect();
        let is_copied = |field: &str| samples.iter().all(|(read, made)| loosely(*read, field) == Some(*made));
        let fields = samples.first()?.0.fields()?;
        let source = if is_copied(name) {
            name.to_owned()
        } else {
            let mut copied = fields.into_iter().map(|(field, _)| field.into_owned()).filter(|field| is_copied(field));
            copied.next().filter(|_| copied.next().is_none())?
        };
        Some(Self { name: source, may_become_key: test_for(&part.batch, part.good[0].1, name) })
    }
}

/// By what the field `name` is in the record `index`.
fn test_for(batch: &Batch, index: usize, name: &str) -> fn(&str) -> bool {
    match key::find(batch.record(index), name) {
        Some(Cell::Number(digits)) if digits.parse::<i128>().is_ok() => |text| text.parse::<i128>().is_ok(),
        Some(Cell::Number(_)) => |text| text.parse::<f64>().is_ok_and(f64::is_finite),
        _ if batch.field_type(name).is_some_and(|own| own.text_type() == TextType::Time) => {
            |text| iso::parse_loosely(text).is_some()
        }
        _ => |_| true,
    }
}
