//! Keeps a table from going on with values that were written before their mask, or with keys under another mask.

use tidepoll_base::error::{Error, Result};
use tidepoll_database::table::TableName;
use tidepoll_database::write::destination::Destination;

use super::follow::Follower;
use super::upkeep::Followed;

fn is_same_name(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

/// The id of each of `masks` that makes a part of `key`.
fn of_key(masks: &[(String, u64)], key: &[String]) -> Vec<u64> {
    key.iter()
        .flat_map(|name| masks.iter().filter(move |(field, _)| is_same_name(field, name)))
        .map(|(_, id)| *id)
        .collect()
}

/// The column that holds `field`, which may lie inside it.
fn column_of(found: &Destination, field: &str) -> Option<usize> {
    found.find(field).or_else(|_| found.find(field.split('.').next().unwrap_or(field))).ok()
}

fn unmasked(table: &TableName, quoted: &str) -> Error {
    Error::needs_person(format!(
        "column {quoted} of table {table} has values from before its mask, and its old rows would keep them"
    ))
}

fn other_keys(table: &TableName) -> Error {
    Error::needs_person(format!("the mask of the key has changed, so each row of table {table} would come twice"))
}

/// For a mirror whose source announces its columns.
impl Follower<'_> {
    pub(super) fn key_masks(&self, key: &[String]) -> Vec<u64> {
        of_key(&self.upkeep.context.masks, key)
    }

    pub(super) fn masked_fields(&self) -> Vec<String> {
        self.upkeep.context.masks.iter().map(|(field, _)| field.to_lowercase()).collect()
    }

    /// For a table that has rows.
    pub(super) fn check_new_masks(&self, found: &Destination, stored: &Followed, key: &[String]) -> Result<()> {
        let outlasts_loads = self.plan.keeps_old_rows() || (!self.upkeep.source_compares() && !key.is_empty());
        if !outlasts_loads || (stored.layout.is_none() && !stored.is_inherited) {
            return Ok(());
        }
        let mut new_masks = self.masked_fields().into_iter().filter(|field| !stored.masked.contains(field));
        new_masks.try_for_each(|field| self.refuse_unmasked(found, &field, key))
    }

    /// `field` has got a mask, which no load would bring to earlier versions, or to rows that only the copy has.
    fn refuse_unmasked(&self, found: &Destination, field: &str, key: &[String]) -> Result<()> {
        let Some(at) = column_of(found, field) else { return Ok(()) };
        let (column, table) = (&found.columns[at], &found.table.sql);
        let (name, quoted) = (&column.declared.name, &column.quoted);
        let error = unmasked(&self.name, quoted);
        if key.iter().any(|part| is_same_name(part, name)) {
            return Err(self.blocked(error, found));
        }
        Err(error.with_help(format!(
            "to remove them, and have the column made anew with the masked values of the rows that the source gives, \
             run ALTER TABLE {table} DROP COLUMN {quoted}"
        )))
    }

    /// After the mask of a key has changed, no record would find its row.
    pub(super) async fn remove_other_keys(&mut self, found: &Destination) -> Result<()> {
        if !self.upkeep.source_compares() {
            return Err(self.blocked(other_keys(&self.name), found));
        }
        self.upkeep.request_load(&self.name, "the mask of its key has changed").await?;
        self.remove_rows(found).await
    }
}
