//! Blocks a job whose table has lost a column that a transform names.
//!
//! To jq a missing field is null. So after a rename, a filter would drop every row, a `map` would write nulls, and a field that
//! was dropped or masked would go out under its new name. A column that was never there is no such sign, since the tables of a
//! family share their transforms.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Schema};
use tidepoll_store::{Durability, Scope, Txn, keys};
use xxhash_rust::xxh3::xxh3_64;

#[derive(PartialEq, Serialize, Deserialize)]
struct Named {
    /// A hash of the text that names them.
    text: u64,
    columns: Vec<String>,
}

/// For the length of a pass.
#[derive(Default)]
pub struct NamedColumns {
    checked: Option<Arc<Schema>>,
}

impl NamedColumns {
    /// `text` is `JobSettings::naming_text`, and `state` the source's scope.
    pub async fn check(&mut self, batch: &Batch, text: &str, state: &Scope) -> Result<()> {
        let Some((schema, table)) = batch.schema().zip(batch.source_table()) else { return Ok(()) };
        // A queue may hold rows from before a column was added.
        if text.is_empty()
            || schema.may_lack_fields()
            || batch.is_deletes()
            || self.checked.as_ref().is_some_and(|last| Arc::ptr_eq(last, schema))
        {
            return Ok(());
        }
        let table = format!("{}.{}", table.schema.as_deref().unwrap_or_default(), table.name);
        let key = keys::named(keys::NAMED_COLUMNS, &table);
        let lower = text.to_lowercase();
        let columns = schema.names().iter().filter(|name| has_word(&lower, &name.to_lowercase())).cloned().collect();
        let (now, before) = (Named { text: xxh3_64(text.as_bytes()), columns }, state.load::<Named>(&key).await?);
        let earlier = before.iter().filter(|before| before.text == now.text).flat_map(|before| &before.columns);
        if let Some(gone) = earlier.into_iter().find(|name| !now.columns.contains(name)) {
            return Err(Error::needs_person(format!(
                "the source no longer has the column \"{gone}\", which a transform names"
            ))
            .with_help(
                "have the `filter`, `map` or `drop` name the column as it is called now, or leave it out. Nothing has \
                     been delivered without it, and the job goes on once one of them has changed",
            ));
        }
        if before.as_ref() != Some(&now) {
            let mut txn = Txn::default();
            txn.save(key, &now);
            state.commit(txn, Durability::Logged).await?;
        }
        self.checked = Some(Arc::clone(schema));
        Ok(())
    }
}

/// A key of an object, or a text that something is set to or compared with, names no column.
fn has_word(text: &str, word: &str) -> bool {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    text.match_indices(word).any(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + word.len()..]);
        let is_key = !before.ends_with('.') && after.trim_start().starts_with(':');
        let is_value = before.strip_suffix('"').is_some_and(|before| before.trim_end().ends_with('='));
        !(before.ends_with(is_in_name) || after.starts_with(is_in_name) || is_key || is_value)
    })
}
