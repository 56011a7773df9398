//! The keys of one table, which may come from several structs. serde's `flatten` would let unknown keys through.

use std::path::Path;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tidepoll_base::error::Result;

use super::document::{Document, Table};
use super::each::Each;
use super::schema;
use super::shared::Files;

pub trait Keys: Sized + 'static {
    fn schema() -> Value;

    /// Reads all that is left of `table`. `taken` are the keys that were taken out, for the help on an unknown one.
    fn read<'t>(document: &Document<'t>, table: Table<'t>, taken: &[&str]) -> Result<Self>;
}

impl<T: DeserializeOwned + JsonSchema + 'static> Keys for T {
    fn schema() -> Value {
        schema::of::<T>()
    }

    fn read<'t>(document: &Document<'t>, table: Table<'t>, taken: &[&str]) -> Result<Self> {
        document.rest(table, taken)
    }
}

/// A group of keys that several kinds of table share, and the table's own keys. A job file writes them side by side.
#[derive(Clone, Debug)]
pub struct With<Group, Own>(pub Group, pub Own);

impl<Group: Keys, Own: Keys> Keys for With<Group, Own> {
    fn schema() -> Value {
        let (mut own, group) = (Own::schema(), Group::schema());
        for (key, meaning) in group["properties"].as_object().into_iter().flatten() {
            own["properties"][key] = meaning.clone();
        }
        let required = [&own, &group].into_iter().filter_map(|schema| schema["required"].as_array());
        let required: Vec<Value> = required.flatten().cloned().collect();
        if !required.is_empty() {
            own["required"] = required.into();
        }
        own
    }

    fn read<'t>(document: &Document<'t>, mut table: Table<'t>, taken: &[&str]) -> Result<Self> {
        let schema = Group::schema();
        let keys = schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys());
        let keys: Vec<&str> = keys.map(String::as_str).collect();
        let entries = keys.iter().filter_map(|key| table.entries.remove_entry(*key)).collect();
        let group = Table { title: table.title.clone(), span: table.span.clone(), entries };
        // A misspelled key of the group is left in the table, and says more than that the right one is missing.
        let own = Own::read(document, table, &[&keys, taken].concat())?;
        Ok(Self(Group::read(document, group, &[])?, own))
    }
}

/// Reads a table that stands by itself and has no variables.
pub fn from_text<T: Keys>(text: &str) -> Result<T> {
    let files = Files::new(Path::new("/job.toml"), text);
    let each = Each::default();
    let (document, table) = Document::job(&files, |_| None, &each, &|_| Ok(()))?;
    T::read(&document, table, &[])
}
