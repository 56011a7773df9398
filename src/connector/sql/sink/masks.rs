//! Keeps a table from going on with values that were written before their mask, or with keys under another mask.

use tidepoll_base::error::{Error, Result};
use tidepoll_database::Database;
use tidepoll_database::table::TableName;
use tidepoll_database::write::destination::Destination;
use tidepoll_database::write::inspect::inspect;
use tidepoll_store::{Durability, Txn, keys};

use super::follow::Follower;
use super::plan::WritePlan;
use super::upkeep::{Followed, Upkeep, has_rows};
use crate::connector::sql::settings::WriteMode;
use crate::connector::table_context::Refill;

/// Followed by a table's name: the masks that its rows were last written with, as in `TableContext`.
const MASKS: &[u8] = b"masks/";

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
    .public()
}

fn other_keys(table: &TableName) -> Error {
    Error::needs_person(format!("the mask of the key has changed, so each row of table {table} would come twice"))
        .public()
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

/// For every other table whose rows are found by a key. Those may be anyone's, so the job removes no value itself.
impl Upkeep {
    /// Notes the job's masks, or gives the error that blocks the sink. `has_landed` says whether it has ever committed.
    pub async fn review_masks(
        &self,
        database: &mut Database,
        plan: &WritePlan,
        name: &TableName,
        has_landed: bool,
    ) -> Result<Option<Error>> {
        let (context, key, cause) = (&self.context, keys::named(MASKS, &name.to_string()), format!("masks {name}"));
        let before: Vec<(String, u64)> = context.state.load(&key).await?.unwrap_or_default();
        if matches!(plan.mode, WriteMode::Insert | WriteMode::Replace) || self.has_follower(plan).await? {
            return Ok(None);
        } else if before == context.masks {
            return context.forget_block(&cause).await.map(|()| None);
        }
        if has_landed && let Ok(table) = database.find_table(name).await? {
            let found = inspect(database, plan.writer, table, &[]).await?;
            if let Some((error, statement)) = self.find_old_values(database, plan, name, &found, &before).await?
                && !context.is_overruled(&cause).await?
            {
                let then = match self.can_load() && plan.takes_loads() {
                    true => "; the rows that the source still has are then loaded",
                    false => "; a reset then gives what the source still has again",
                };
                return Ok(Some(error.with_help(format!(
                    "to remove the old values, run {statement}{then}\n  help: to go on although they stay, run `tidepoll \
                     trigger {} --allow-deletes`",
                    plan.job
                ))));
            } else if plan.takes_loads() {
                self.request_load(name, "its masks have changed").await?;
            }
        }
        let mut txn = Txn::default();
        txn.save(key, &context.masks);
        context.state.commit(txn, Durability::Synced).await?;
        context.forget_block(&cause).await.map(|()| None)
    }

    /// Whether the table follows announcements, and has its masks checked with those.
    async fn has_follower(&self, plan: &WritePlan) -> Result<bool> {
        Ok(plan.is_mirror()
            && (self.context.refill != Refill::Never
                || self.followed().await?.is_some()
                || !self.all_published().await?.is_empty()))
    }

    /// What is wrong with the rows that were written with the masks `before`, and the statement that ends it.
    async fn find_old_values(
        &self,
        database: &mut Database,
        plan: &WritePlan,
        name: &TableName,
        found: &Destination,
        before: &[(String, u64)],
    ) -> Result<Option<(Error, String)>> {
        let (masks, table, mut key) = (&self.context.masks, &found.table.sql, plan.key_for(None).to_vec());
        if key.is_empty() {
            let indexes = database.indexes(&found.table).await?;
            key = indexes.iter().filter(|index| index.is_primary).flat_map(|index| index.columns.clone()).collect();
        }
        let delete_all = format!("DELETE FROM {table}");
        if of_key(before, &key) != of_key(masks, &key) && has_rows(database, &found.table).await? {
            return Ok(Some((other_keys(name), delete_all)));
        }
        let new_masks = masks.iter().filter(|(field, _)| !before.iter().any(|(old, _)| is_same_name(old, field)));
        let places: Vec<usize> = new_masks.filter_map(|(field, _)| column_of(found, field)).collect();
        let (mut first, mut settings, mut can_clear) = (None, Vec::new(), true);
        for at in places {
            let (quoted, declared) = (&found.columns[at].quoted, &found.columns[at].declared);
            let (is_required, spelling) = (declared.column_type.is_required, declared.spelling.to_lowercase());
            let takes_blank = is_required && (spelling.contains("char") || spelling.ends_with("text"));
            let (has_value, nothing) = if takes_blank { ("<> ''", "''") } else { ("IS NOT NULL", "NULL") };
            let setting = format!("{quoted} = {nothing}");
            let sql = format!("SELECT 1 FROM {table} WHERE {quoted} {has_value} LIMIT 1");
            if !settings.contains(&setting) && database.text(&sql).await?.is_some() {
                first = first.or(Some(quoted));
                can_clear &= takes_blank || !is_required;
                settings.push(setting);
            }
        }
        let statement = if can_clear { format!("UPDATE {table} SET {}", settings.join(", ")) } else { delete_all };
        Ok(first.map(|quoted| (unmasked(name, quoted), statement)))
    }
}
