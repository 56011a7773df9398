//! Turns a record into what its schema is held against.
//!
//! JSON is taken as it is. Untyped text is the number or boolean that it spells, where the schema speaks of one. A table
//! cannot leave a field out, so an empty cell or a NULL counts as missing, unless the schema has a place for it.

use std::borrow::Cow;

use tidepoll_record::{Batch, Cell, FieldType, json};
use tidepoll_value::{Number, read};

use super::instance::{Instance, Member};
use super::wanted::{BOOL, EMPTY, FRACTION, NULL, NUMBER, Outline, Place, TEXT, WHOLE, Wanted};

pub struct Converter<'a> {
    batch: &'a Batch,
    root: Place<'a>,
    record_type: FieldType,
    /// Of a table.
    columns: Vec<(&'a str, &'a FieldType, Place<'a>)>,
    /// What is wrong with the names of the columns.
    pub respelled: Vec<Fault>,
}

pub struct Converted<'a> {
    pub instance: Instance<'a>,
    pub faults: Vec<Fault>,
}

/// One that the library would not see.
pub struct Fault {
    /// Dotted.
    pub path: String,
    pub what: String,
}

impl Fault {
    /// Of the value that is being converted.
    fn here(what: &str) -> Self {
        Self { path: String::new(), what: what.to_owned() }
    }
}

impl<'a> Converter<'a> {
    pub fn new(outline: &'a Outline, batch: &'a Batch) -> Self {
        let (root, mut columns) = (outline.root(), Vec::new());
        if let Some(schema) = batch.schema() {
            for (column, name) in schema.names().iter().enumerate() {
                columns.push((name.as_str(), schema.field_type(column), root.property(name)));
            }
        }
        let has = |meant: &str| columns.iter().any(|(name, ..)| *name == meant);
        let respelled = columns.iter().filter_map(|(name, ..)| respelled(name, &root, has)).collect();
        Self { batch, root, record_type: batch.record_type(), columns, respelled }
    }

    pub fn record(&self, index: usize) -> Converted<'a> {
        let (record, mut faults) = (self.batch.record(index), Vec::new());
        if let Some(document) = record.document() {
            let cell = json::cell(document.trim_ascii()).unwrap_or(Cell::Null);
            let instance = value(cell, &self.record_type, &self.root, &mut faults).unwrap_or(Instance::Null);
            return Converted { instance, faults };
        }
        let mut members = Vec::with_capacity(self.columns.len());
        for (column, (name, field_type, place)) in self.columns.iter().enumerate() {
            let found = inside(name, &mut faults, |faults| value(record.cell(column), field_type, place, faults));
            members.extend(found.map(|found| (Cow::Borrowed(*name), found)));
        }
        Converted { instance: Instance::Object(members), faults }
    }
}

/// For a field that would go unchecked because the schema has its name in another case. `has` knows the fields beside it.
fn respelled(name: &str, place: &Place<'_>, has: impl Fn(&str) -> bool) -> Option<Fault> {
    let meant = place.other_spelling(name).filter(|meant| !has(meant))?;
    Some(Fault { path: name.to_owned(), what: format!("is spelled {meant} in the schema") })
}

/// `None` if it counts as missing.
fn value<'a>(cell: Cell<'a>, own: &FieldType, place: &Place<'_>, faults: &mut Vec<Fault>) -> Option<Instance<'a>> {
    let (wanted, is_untyped) = (place.wanted, *own == FieldType::Untyped);
    // A workbook's cell has whatever type the spreadsheet guessed, so a postcode may well be a number.
    let is_meant_as_text = |kind: u8| is_untyped && wanted.has(TEXT) && !wanted.has(kind);
    match cell {
        cell if *own == FieldType::Json => Some(as_it_is(cell)),
        Cell::Null if is_untyped => empty(wanted),
        Cell::Null => wanted.has(NULL).then_some(Instance::Null),
        Cell::Text(text) if is_untyped => untyped(text, wanted, faults),
        Cell::Number(digits) if is_meant_as_text(NUMBER) => Some(Instance::Text(digits.into())),
        Cell::Bool(truth) if is_meant_as_text(BOOL) => Some(Instance::Text(truth.to_string().into())),
        Cell::Number(digits @ ("0" | "1"))
            if (is_untyped || own.is_truth()) && wanted.has(BOOL) && !wanted.has(NUMBER) =>
        {
            Some(Instance::Bool(digits == "1"))
        }
        Cell::Json(nested) => Some(container(nested, own, place, faults)),
        cell => Some(as_it_is(cell)),
    }
}

fn container<'a>(nested: &'a str, own: &FieldType, place: &Place<'_>, faults: &mut Vec<Fault>) -> Instance<'a> {
    if let Some(members) = json::each_member(nested) {
        let members = members.filter_map(|(name, cell)| {
            if *own.field(&name) != FieldType::Json {
                faults.extend(respelled(&name, place, |meant| json::member(nested, meant).is_some()));
            }
            let found = inside(&name, faults, |faults| value(cell, own.field(&name), &place.property(&name), faults));
            Some((name, found?))
        });
        return object(members.collect());
    }
    let item_type = own.item();
    let items = json::each_item(nested).into_iter().flatten().enumerate().map(|(position, cell)| {
        inside(&position, faults, |faults| value(cell, &item_type, &place.item(position), faults))
    });
    Instance::List(items.map(|item| item.unwrap_or(Instance::Null)).collect())
}

/// Puts `step` before the paths that `convert` adds to `faults`.
fn inside<T>(step: &impl ToString, faults: &mut Vec<Fault>, convert: impl FnOnce(&mut Vec<Fault>) -> T) -> T {
    let before = faults.len();
    let converted = convert(faults);
    for Fault { path, .. } in &mut faults[before..] {
        *path = if path.is_empty() { step.to_string() } else { format!("{}.{path}", step.to_string()) };
    }
    converted
}

fn untyped<'a>(text: Cow<'a, str>, wanted: Wanted, faults: &mut Vec<Fault>) -> Option<Instance<'a>> {
    if text.trim_start().is_empty() {
        return empty(wanted);
    }
    if wanted.has(NUMBER) {
        if read::is_plain_decimal(&text, None) {
            return Some(Instance::Number(text));
        }
        // Where text would do as well, `007` is a code.
        if let Some(number) = Number::parse(&text).filter(|_| !wanted.has(TEXT) || !text.starts_with('0')) {
            if wanted.has(WHOLE) && !wanted.has(FRACTION | TEXT) && is_shortened(&text) {
                faults.push(Fault::here("may have lost digits, as a spreadsheet shortens long numbers"));
            }
            return Some(Instance::Number(number.to_string().into()));
        }
    }
    if wanted.has(BOOL)
        && let Ok(truth) = read::boolean(text.trim())
    {
        return Some(Instance::Bool(truth));
    }
    if wanted.needs_number() {
        faults.push(Fault::here("is not a number"));
    }
    Some(Instance::Text(text))
}

/// As `1.23457E+15` is, which a `cast` to `int` refuses too.
fn is_shortened(number: &str) -> bool {
    number.contains("E+") && read::int(number.trim(), None, &mut String::new()).is_err()
}

fn empty(wanted: Wanted) -> Option<Instance<'static>> {
    match () {
        () if wanted.has(EMPTY) => Some(Instance::Text("".into())),
        () if wanted.has(NULL) => Some(Instance::Null),
        _ => None,
    }
}

fn as_it_is(cell: Cell<'_>) -> Instance<'_> {
    match cell {
        Cell::Null => Instance::Null,
        Cell::Bool(truth) => Instance::Bool(truth),
        Cell::Number(digits) => Instance::Number(digits.into()),
        Cell::Text(text) => Instance::Text(text),
        Cell::Json(nested) => match json::each_member(nested) {
            Some(members) => object(members.map(|(name, cell)| (name, as_it_is(cell))).collect()),
            None => Instance::List(json::each_item(nested).into_iter().flatten().map(as_it_is).collect()),
        },
    }
}

/// Of a name that comes twice the last counts, as for every other transform. The library counts members, and would take
/// the second for another one that is required.
fn object(mut members: Vec<Member<'_>>) -> Instance<'_> {
    const FEW: usize = 24;
    let repeats = |at: usize| members[..at].iter().any(|(name, _)| *name == members[at].0);
    if members.len() > FEW || (1..members.len()).any(repeats) {
        members.reverse();
        members.sort_by(|one, other| one.0.cmp(&other.0));
        members.dedup_by(|later, earlier| later.0 == earlier.0);
    }
    Instance::Object(members)
}
