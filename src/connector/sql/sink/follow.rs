//! Makes a mirror's table follow what its source announces: renamed columns, another key, other types, fewer columns.
//!
//! The steps are worked out from the table as it is and the layout that it last followed, which is replaced only at the
//! end. So a crash between two steps leaves the others to the next try. Adding and widening columns is `definition`'s.

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::Database;
use tidepoll_database::table::TableName;
use tidepoll_database::write::alter::{NewType, Redefinition};
use tidepoll_database::write::declared::{DeclaredColumn, Fill};
use tidepoll_database::write::destination::Destination;
use tidepoll_database::write::inspect::inspect;
use tidepoll_record::{Batch, DataType, SourceTable};

use super::checkpoint::Checkpoint;
use super::definition::{self, DELETED_AT, Wanted};
use super::history::columns::{Period, VALID_FROM};
use super::layout::{Layout, Rename, is_same_type};
use super::plan::WritePlan;
use super::table::{check_history, refuse_own_source};
use super::type_change::{self, TypeChange};
use super::upkeep::{self, Followed, Upkeep};
use crate::connector::key_spelling::keeps_spelling;
use crate::connector::table_context::Refill;

pub struct Follower<'a> {
    pub database: &'a mut Database,
    pub plan: &'a WritePlan,
    pub upkeep: &'a Upkeep,
    pub name: TableName,
    /// If the key has changed, every row that the table should have is given again, and none besides.
    pub gets_all_rows: bool,
}

/// What an announcement asks of a table that exists.
struct Changes<'a> {
    /// With the names that its columns have now.
    before: Option<Layout>,
    now: &'a Layout,
    wanted: Vec<Wanted>,
    is_inherited: bool,
    /// The columns that may have been renamed, and stay beside the new ones because no load would bring their values back.
    spared: Vec<String>,
}

impl Follower<'_> {
    /// `batch` has no rows. `has_landed` says whether the sink has ever committed.
    pub async fn follow(
        &mut self,
        checkpoint: Option<&mut Checkpoint>,
        batch: &Batch,
        source: &SourceTable,
        has_landed: bool,
    ) -> Result<()> {
        let (plan, upkeep, now) = (self.plan, self.upkeep, Layout::of(self.plan, batch, source));
        let found = self.look().await?;
        found.iter().try_for_each(|found| refuse_own_source(plan, Some(source), found))?;
        if let Some(found) = found.as_ref().filter(|_| plan.is_mirror()) {
            self.check_kind(found, &now).await?;
        }
        let stored = self.catch_up(checkpoint.as_deref(), found.as_ref(), has_landed).await?;
        let has_rows = upkeep.review(self.database, plan, &self.name, found.as_ref().map(|it| &it.table)).await?;
        let mut followed = Followed { table: stored.table.clone(), layout: Some(now.clone()), ..Followed::default() };
        followed.transform_values = Some(upkeep.context.transforms);
        (followed.key_masks, followed.masked) = (self.key_masks(&now.key), self.masked_fields());
        followed.may_be_shared = match &found {
            Some(found) if source.publisher.is_some() && stored.layout.is_none() => {
                upkeep::has_rows(self.database, &found.table).await?
            }
            found => found.is_some() && stored.may_be_shared,
        };
        let has_new_transforms =
            stored.transform_values.is_some() && stored.transform_values != followed.transform_values;
        // Also for a table that is empty or not there: the earlier transforms may have dropped every row.
        if plan.is_mirror() && has_new_transforms {
            upkeep.request_load(&self.name, "its transforms have changed").await?;
        }
        if let Some(mut found) = found.filter(|_| plan.is_mirror()) {
            if let Some(checkpoint) = checkpoint {
                let origin = Some(upkeep.context.origin_of(Some(source)));
                checkpoint.claim_copy(self.database, &found, plan, Some(source), origin).await?;
            }
            let is_of_this_source =
                |old: &Layout| old.source == now.source || old.source.is_empty() || now.source.is_empty();
            let before = stored.layout.clone().filter(is_of_this_source);
            let wanted = if now.columns.is_empty() { Vec::new() } else { definition::wanted(plan, batch, 0..0) };
            let mut changes =
                Changes { before, now: &now, wanted, is_inherited: stored.is_inherited, spared: Vec::new() };
            check_key(&now)?;
            if has_rows {
                self.check_new_masks(&found, &stored, &now.key)?;
            }
            if has_rows && stored.layout.is_some() && stored.key_masks != followed.key_masks {
                self.remove_other_keys(&found).await?;
            } else if has_rows && has_new_transforms {
                // Nothing tells which keys and fields they gave before, and no longer do.
                if now.columns.is_empty() && !now.key.is_empty() && upkeep.source_compares() {
                    self.remove_rows(&found).await?;
                }
            } else if has_rows && self.lacks_values(&found, &changes) {
                upkeep.request_load(&self.name, "its columns have changed").await?;
            }
            found = self.rename(found, &mut changes).await?;
            found = self.redefine(found, &changes).await?;
            let (mut withheld, dropped) = gone_columns(&found, &changes, &stored.dropped);
            // It may have been renamed by a transform, and hold the only values of the older rows.
            if changes.is_inherited && !withheld.is_empty() {
                match upkeep.can_load() && !plan.keeps_old_rows() {
                    true => upkeep.request_load(&self.name, "its columns have changed").await?,
                    false => withheld.clear(),
                }
            }
            // Another publisher, silent so far, may have filled it.
            if followed.may_be_shared {
                withheld.clear();
            }
            for column in withheld {
                self.run(&format!("ALTER TABLE {} DROP COLUMN {column}", found.table.sql), &found).await?;
            }
            followed.dropped = dropped;
            upkeep.show_dropped(plan, &followed, Some(&found.table)).await?;
        }
        if followed == stored { Ok(()) } else { upkeep.remember(&followed).await }
    }

    /// A mirror would remove the versions of a history, and a history cannot keep any in a mirror's table.
    pub(super) async fn check_kind(&mut self, found: &Destination, now: &Layout) -> Result<()> {
        if self.plan.is_history() {
            return check_history(self.database, self.plan, found).await;
        }
        let is_start = |name: &String| name.eq_ignore_ascii_case(VALID_FROM);
        let may_be_history = Period::of(found).is_some() && !now.key.iter().chain(&now.source_columns).any(is_start);
        if may_be_history
            && self
                .database
                .indexes(&found.table)
                .await?
                .iter()
                .any(|index| index.is_primary && index.columns.iter().any(is_start))
        {
            let message = format!("table {} is a history, whose versions a mirror would remove", self.name);
            return Err(self.blocked(Error::needs_person(message), found));
        }
        Ok(())
    }

    pub(super) async fn look(&mut self) -> Result<Option<Destination>> {
        let Ok(table) = self.database.find_table(&self.name).await? else { return Ok(None) };
        inspect(self.database, self.plan.writer, table, &[]).await.map(Some)
    }

    async fn look_again(&mut self) -> Result<Destination> {
        self.look().await?.ok_or_else(|| Error::outage(format!("table {} was dropped as it was altered", self.name)))
    }

    async fn run(&mut self, sql: &str, found: &Destination) -> Result<()> {
        match self.database.execute(sql).await {
            Ok(_) => tracing::info!("ran {sql}"),
            Err(error) if error.class() == Class::Outage => return Err(error),
            Err(error) => return Err(self.blocked(error.at(format!("{sql} has failed")), found)),
        }
        Ok(())
    }

    pub(super) fn blocked(&self, error: Error, found: &Destination) -> Error {
        error.with_class(Class::NeedsPerson).with_help(definition::set_aside(self.plan, found))
    }

    /// Asks for a load if the sink has missed records, or has last written to another table. Gives what is known of
    /// this one.
    async fn catch_up(
        &mut self,
        checkpoint: Option<&Checkpoint>,
        found: Option<&Destination>,
        has_landed: bool,
    ) -> Result<Followed> {
        let (upkeep, table) = (self.upkeep, self.name.to_string());
        let stored = match upkeep.followed().await? {
            Some(stored) => stored,
            None if has_landed => {
                upkeep.note_rows_now(&self.name).await?;
                Followed { table: table.clone(), is_inherited: true, ..Followed::default() }
            }
            None => Followed { table: table.clone(), ..Followed::default() },
        };
        let is_same = stored.table == table;
        if is_same && !(upkeep.context.refill != Refill::Never && upkeep.has_missed_records().await?) {
            return Ok(stored);
        }
        upkeep.request_load(&self.name, "it lacks what the job has delivered so far").await?;
        let is_ours = match (found, checkpoint) {
            (Some(found), Some(checkpoint)) => checkpoint.has_claimed(self.database, found, self.plan).await?,
            _ => false,
        };
        // An earlier copy of this job's has missed deletes too. In any other table, rows are not the job's to delete.
        if let Some(found) = found.filter(|_| is_ours && upkeep.source_compares()) {
            self.remove_rows(found).await?;
        }
        let followed = if is_same && is_ours { stored } else { Followed { table, ..Followed::default() } };
        upkeep.remember(&followed).await.map(|()| followed)
    }

    /// A load must have been asked for, or all rows be on their way.
    pub(super) async fn remove_rows(&mut self, found: &Destination) -> Result<()> {
        if self.upkeep.guards_rows(self.plan) {
            self.upkeep.note_filled_now(&self.name, false).await?;
        }
        if let Some(period) = Period::of(found).filter(|_| self.plan.is_history()) {
            let sql = period.close_all(self.database, self.plan.writer, found, &self.upkeep.context.state).await?;
            return self.run(&sql, found).await;
        }
        let (table, now) = (&found.table.sql, self.plan.writer.now());
        let sql = match (self.plan.marks_deletes, found.find(DELETED_AT)) {
            (true, Ok(at)) => format!("UPDATE {table} SET {0} = {now} WHERE {0} IS NULL", found.columns[at].quoted),
            (true, Err(_)) => return Ok(()),
            (false, _) => return self.delete_rows(found).await,
        };
        self.run(&sql, found).await
    }

    /// The load brings back nothing that the database deletes or clears in other tables along with these rows.
    async fn delete_rows(&mut self, found: &Destination) -> Result<()> {
        let (plan, upkeep, cause) = (self.plan, self.upkeep, format!("dependents of {}", self.name));
        if let Some(other) = plan.writer.dependent_table(self.database, &found.table).await?
            && upkeep::has_rows(self.database, &found.table).await?
            && !upkeep.context.is_overruled(&cause).await?
        {
            let message = format!(
                "table {} must be emptied for a load, which would also delete or change rows of table {other}",
                self.name
            );
            return Err(Error::needs_person(message).public().with_help(format!(
                "drop the foreign key or the inheritance between the two, or accept that with `tidepoll trigger {} \
                 --allow-deletes`; then reset the job that fills {other}, if one does",
                plan.job
            )));
        }
        self.run(&format!("DELETE FROM {}", found.table.sql), found).await?;
        upkeep.context.forget_block(&cause).await
    }

    /// Whether the rows that the table has may lack values, or have outdated ones, that nothing else would bring.
    fn lacks_values(&self, found: &Destination, changes: &Changes<'_>) -> bool {
        let (now, before) = (changes.now, changes.before.as_ref().filter(|before| !before.columns.is_empty()));
        if let Some(before) = changes.before.as_ref().filter(|_| now.columns.is_empty()) {
            let has_new_columns = before.source_columns != now.source_columns && !self.upkeep.source_compares();
            return has_new_columns || before.left_out != now.left_out;
        }
        let is_typed = now.columns.iter().all(|(_, column_type)| column_type.is_some());
        now.columns.iter().any(|(name, new)| match before.map(|before| (before, before.has(name))) {
            // A comparison delivers every row again when its table gets a column.
            Some((before, false)) => {
                !(self.upkeep.source_compares() && now.source_has(name) && !before.source_has(name))
            }
            _ if is_typed && found.find(name).is_err() => true,
            Some((before, true)) => {
                let types = before.type_of(name).zip(new.as_ref());
                types.is_some_and(|(old, new)| {
                    !is_same_type(old, new) && (old.data == new.data || !new.data.holds(&old.data))
                })
            }
            None => false,
        })
    }

    async fn rename(&mut self, mut found: Destination, changes: &mut Changes<'_>) -> Result<Destination> {
        let Some(before) = &mut changes.before else { return Ok(found) };
        for Rename { old, new, is_last } in before.renames(changes.now) {
            // If it is really a new column, the rows that the source gives again must be all that matter.
            let is_key = before.key.contains(&old) && changes.now.key.contains(&new);
            if is_last && !is_key && (self.plan.keeps_old_rows() || self.upkeep.context.refill == Refill::Never) {
                changes.spared.push(old);
                continue;
            }
            let has_new = found.columns.iter().any(|column| column.declared.name == new);
            match (found.find(&old).ok(), found.find(&new).ok()) {
                (Some(at), Some(other)) if at != other => continue,
                // It only differs in case from a column that stays.
                (Some(at), None) if definition::places(&found, &changes.wanted).contains(&Some(at)) => continue,
                (Some(at), _) if !has_new => {
                    let (from, to) = (&found.columns[at].quoted, self.plan.writer.dialect().quote(&new));
                    self.run(&format!("ALTER TABLE {} RENAME COLUMN {from} TO {to}", found.table.sql), &found).await?;
                    found = self.look_again().await?;
                }
                _ => {}
            }
            let names = before.columns.iter_mut().map(|(name, _)| name).chain(&mut before.key);
            names.filter(|name| **name == old).for_each(|name| name.clone_from(&new));
        }
        Ok(found)
    }

    /// Follows the key and the types.
    async fn redefine(&mut self, mut found: Destination, changes: &Changes<'_>) -> Result<Destination> {
        let (plan, now) = (self.plan, changes.now);
        // The primary key of a history ends in this, which is no part of the source's.
        let start = plan.is_history().then(|| VALID_FROM.to_owned());
        let mut indexes = self.database.indexes(&found.table).await?;
        for index in indexes.iter_mut().filter(|_| plan.is_history()) {
            index.columns.retain(|name| !name.eq_ignore_ascii_case(VALID_FROM));
        }
        let primary = indexes.iter().find(|index| index.is_primary).map(|it| it.columns.clone()).unwrap_or_default();
        let is_indexed =
            now.key.is_empty() || indexes.iter().any(|index| index.is_unique && are_alike(&index.columns, &now.key));
        let former = match &changes.before {
            Some(before) if before.key != now.key || !is_indexed => Some(&before.key),
            None if changes.is_inherited && !is_indexed => Some(&primary),
            _ => None,
        };
        // A primary key that someone else has chosen stays.
        let moves_key = former.is_some_and(|former| are_alike(former, &primary) || primary.is_empty())
            && !are_alike(&primary, &now.key);
        if former.is_some() && !moves_key && !is_indexed {
            let message =
                format!("the key is now {}, which table {} has no unique index on", now.key.join(", "), self.name);
            return Err(self.blocked(Error::needs_person(message), &found));
        }
        if moves_key
            && plan.is_history()
            && !self.gets_all_rows
            && upkeep::has_rows(self.database, &found.table).await?
        {
            let message = format!("the key is now {}, by which a row could have two open versions", now.key.join(", "));
            return Err(self.blocked(Error::needs_person(message), &found));
        } else if moves_key {
            for name in now.key.iter().filter(|name| found.find(name).is_err()).collect::<Vec<_>>() {
                let Some(column) = changes.wanted.iter().find(|column| column.name == *name && column.source.is_some())
                else {
                    let message = format!(
                        "the key is now {}, but table {} has no column \"{name}\"",
                        now.key.join(", "),
                        self.name
                    );
                    return Err(self.blocked(Error::needs_person(message), &found));
                };
                self.run(&definition::add(plan, &found, column)?, &found).await?;
            }
            found = self.look_again().await?;
        }

        let declared = |names: &[String]| -> Result<Vec<&DeclaredColumn>> {
            let start = start.iter().filter(|_| !names.is_empty());
            names.iter().chain(start).map(|name| Ok(&found.columns[found.find(name)?].declared)).collect()
        };
        let new_key = moves_key.then(|| declared(&now.key)).transpose()?;
        let mut change = Redefinition { types: Vec::new(), old_key: declared(&primary)?, new_key };
        let is_respelled = self.plan_types(&found, changes, &mut change)?;
        let has_new_key = former.is_some() || is_respelled;
        let sql = match change.is_empty() {
            true => None,
            false => Some(plan.writer.redefine(self.database, &found, &change).await?.ok_or_else(|| {
                let message =
                    format!("table {} needs another key or type, but cannot be altered as it is defined", self.name);
                self.blocked(Error::needs_person(message), &found)
            })?),
        };
        if has_new_key || !change.types.is_empty() {
            let why = if has_new_key { "its key has changed" } else { "a column's type has changed" };
            self.upkeep.request_load(&self.name, why).await?;
        }
        // A row whose new key has changed meanwhile would otherwise stay for good, beside its new version.
        // Rows that are only marked stay in the new key's way, so they are marked once it is known to fit.
        let removes_rows = has_new_key && self.gets_all_rows && !now.key.is_empty();
        if removes_rows && !plan.keeps_old_rows() {
            self.remove_rows(&found).await?;
        }
        if let Some(sql) = &sql {
            self.run(sql, &found).await?;
        }
        if removes_rows && plan.keeps_old_rows() {
            self.remove_rows(&found).await?;
        }
        if sql.is_none() {
            return Ok(found);
        }
        self.look_again().await
    }

    /// Adds the new types to `change`. Gives whether the values of the key may be spelled otherwise from now on.
    fn plan_types<'d>(
        &self,
        found: &'d Destination,
        changes: &Changes<'_>,
        change: &mut Redefinition<'d>,
    ) -> Result<bool> {
        let (writer, mut is_respelled) = (self.plan.writer, false);
        // The load then brings back every value that a column had.
        let holds_only_the_source = self.gets_all_rows && !self.plan.keeps_old_rows();
        for (wanted, at) in changes.wanted.iter().zip(definition::places(found, &changes.wanted)) {
            let (Some(source), Some(at)) = (&wanted.source, at) else { continue };
            let column = &found.columns[at].declared;
            if column.fill == Fill::Computed {
                continue;
            }
            let is_key = changes.now.key.iter().any(|name| name.to_lowercase() == wanted.name.to_lowercase());
            let old = changes.before.as_ref().and_then(|before| before.type_of(&wanted.name));
            let types = old.zip(changes.now.type_of(&wanted.name)).filter(|(old, new)| !is_same_type(old, new));
            let is_new_spelling = is_key && types.is_some_and(|(old, new)| !keeps_spelling(&old.data, &new.data));
            is_respelled |= is_new_spelling;
            let spelling = writer.declare(source, is_key).spelling;
            let is_untyped = column.column_type.data == DataType::Any;
            if is_new_spelling && is_untyped && !self.gets_all_rows {
                let message = format!("the key \"{}\" has another type now, so rows could come twice", wanted.name);
                return Err(self.blocked(Error::needs_person(message), found));
            }
            let is_padded =
                |spelling: &str| ["char(", "character("].iter().any(|start| spelling.to_lowercase().starts_with(start));
            let may_clear = types.is_some() && holds_only_the_source;
            let needed = match may_clear {
                true => type_change::to_match(writer, column, source, is_key),
                false => type_change::to_hold_both(writer, column, source, is_key),
            };
            let joins_key =
                change.new_key.is_some() && is_key && !change.old_key.iter().any(|key| key.name == column.name);
            let (spelling, clears) = match needed {
                TypeChange::Loses(spelling) if may_clear => (spelling, true),
                TypeChange::Loses(_) => return Err(definition::other_type(self.plan, found, column, &spelling)),
                TypeChange::Converts(spelling) => (spelling, false),
                TypeChange::Widens(spelling) if joins_key => (spelling, false),
                TypeChange::Widens(spelling) => match writer.change_type(&found.table, column, &spelling) {
                    None if types.is_some() => (spelling, false),
                    _ => continue,
                },
                TypeChange::None if column.spelling.eq_ignore_ascii_case(&spelling) => continue,
                TypeChange::None if is_untyped && may_clear => (spelling, true),
                TypeChange::None
                    if types.is_some() && !is_untyped && is_padded(&column.spelling) && !is_padded(&spelling) =>
                {
                    (writer.declare(&DataType::TEXT.into(), is_key).spelling, false)
                }
                // Not every type can be a key's. A shorter one is safe only if the table is emptied.
                TypeChange::None if joins_key && holds_only_the_source => (spelling, true),
                TypeChange::None if joins_key && writer.declare(source, false).spelling != spelling => {
                    (spelling, false)
                }
                TypeChange::None => continue,
            };
            is_respelled |= is_key && clears;
            change.types.push(NewType { column, spelling, clears });
        }
        Ok(is_respelled)
    }
}

fn are_alike(a: &[String], b: &[String]) -> bool {
    a.len() == b.len() && a.iter().all(|name| b.iter().any(|other| name.to_lowercase() == other.to_lowercase()))
}

fn check_key(now: &Layout) -> Result<()> {
    let is_field = |key: &&String| now.columns.iter().any(|(name, _)| name.to_lowercase() == key.to_lowercase());
    match now.key.iter().find(|key| !now.columns.is_empty() && !is_field(key)) {
        None => Ok(()),
        Some(key) => Err(Error::needs_person(format!("the key \"{key}\" is no field of the records"))
            .with_help("deliver that column, or set the sink's `key` to the fields that tell the rows apart")),
    }
}

/// The columns that are no longer delivered: in quotes those that the job now withholds, and by name those that the source
/// has dropped. `dropped` are the latter so far.
fn gone_columns(found: &Destination, changes: &Changes<'_>, dropped: &[String]) -> (Vec<String>, Vec<String>) {
    let (now, mut withheld, mut kept) = (changes.now, Vec::new(), Vec::new());
    let taken = definition::places(found, &changes.wanted);
    for (at, column) in found.columns.iter().enumerate() {
        let name = &column.declared.name;
        if taken.contains(&Some(at)) || column.declared.fill == Fill::Computed {
            continue;
        }
        let is_its = |field: &&String| found.find(field).is_ok_and(|its| its == at);
        // Where the fields are not known, a column of that name is taken for the source's. If a transform still makes such
        // a field, the load brings it back.
        if now.columns.is_empty() {
            let was_delivered = |field: &String| {
                changes
                    .before
                    .as_ref()
                    .is_some_and(|before| before.source_has(field) && !before.left_out.contains(field))
            };
            if now.left_out.iter().filter(is_its).any(was_delivered) && !now.key.iter().any(|key| is_its(&key)) {
                withheld.push(column.quoted.clone());
            }
            continue;
        }
        let was = changes.before.iter().flat_map(|before| &before.columns).map(|(field, _)| field).find(is_its);
        match (was, &changes.before) {
            (Some(field), _) if changes.spared.contains(field) => kept.push(name.clone()),
            (Some(field), Some(before))
                if before.source_has(field) && !now.source_has(field) && !now.source.is_empty() =>
            {
                kept.push(name.clone());
            }
            (Some(_), _) => withheld.push(column.quoted.clone()),
            _ if changes.is_inherited && now.source_has(name) && column.declared.fill == Fill::Nothing => {
                withheld.push(column.quoted.clone());
            }
            _ if dropped.contains(name) => kept.push(name.clone()),
            _ => {}
        }
    }
    (withheld, kept)
}
