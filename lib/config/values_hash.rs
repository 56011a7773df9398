//! A hash of a table's values in a job file. It is stored, so it depends on neither the file's layout nor the release.

use toml::de::{DeTable, DeValue};
use xxhash_rust::xxh3::Xxh3;

/// Of a table with this `type`, less the keys that are `left_out`.
pub fn of(kind: &str, table: &DeTable<'_>, left_out: &[&str]) -> u64 {
    let mut hasher = Xxh3::new();
    add_text(b't', kind, &mut hasher);
    add_table(table, left_out, &mut hasher);
    hasher.digest()
}

fn add_text(tag: u8, text: &str, hasher: &mut Xxh3) {
    hasher.update(&[tag]);
    hasher.update(&(text.len() as u64).to_be_bytes());
    hasher.update(text.as_bytes());
}

fn add_table(table: &DeTable<'_>, left_out: &[&str], hasher: &mut Xxh3) {
    let mut entries: Vec<(&str, &DeValue<'_>)> =
        table.iter().map(|(key, value)| (&**key.get_ref(), value.get_ref())).collect();
    entries.sort_by_key(|(key, _)| *key);
    for (key, value) in entries.into_iter().filter(|(key, _)| !left_out.contains(key)) {
        add_text(b'k', key, hasher);
        add_value(value, hasher);
    }
    hasher.update(b"}");
}

fn add_value(value: &DeValue<'_>, hasher: &mut Xxh3) {
    match value {
        DeValue::String(text) => add_text(b'v', text, hasher),
        DeValue::Integer(number) => add_text(b'v', &number.to_string(), hasher),
        DeValue::Float(number) => add_text(b'v', number.as_str(), hasher),
        DeValue::Boolean(truth) => add_text(b'v', &truth.to_string(), hasher),
        DeValue::Datetime(time) => add_text(b'v', &time.to_string(), hasher),
        // A list of one name means the same as that name, so a list is only its items.
        DeValue::Array(items) => items.iter().for_each(|item| add_value(item.get_ref(), hasher)),
        DeValue::Table(table) => add_table(table, &[], hasher),
    }
}
