//! Compares a family's list of tables with the last, which the state keeps.
//!
//! A list alone cannot show two things: that a new table is a restricted one under another name, and that a table which
//! has left the list is still there, but hidden from the login. The new list is stored before any job starts from it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_database::Database;
use tidepoll_database::table::Listed;
use tidepoll_store::{Durability, Txn};

use super::choice::{Choice, Restriction, own_keys};
use crate::connector::FamilyPast;

const TABLES: &[u8] = b"tables";
/// Excluded tables beyond this many are not followed through a rename.
const MOST_EXCLUDED: usize = 10_000;
/// MySQL does not describe a table that is locked, and the list must not wait for it.
const DESCRIBE_WAIT: Duration = Duration::from_secs(3);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct StoredMembers {
    database: Option<String>,
    /// By `Listed::dotted`.
    tables: BTreeMap<String, Seen>,
}

/// A member, or a restricted table.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Seen {
    table: Listed,
    /// Of a restricted table, by which it is known where IDs do not tell.
    columns: Option<Vec<String>>,
    /// The restricted table that it seems to be.
    was: Option<Listed>,
    is_dropped: bool,
}

#[derive(Default)]
pub struct Changes {
    /// Members that the server no longer lists as such, though they are not known to be dropped.
    pub unlisted: Vec<Listed>,
    /// By a member's name: why it must deliver nothing.
    pub refusals: HashMap<String, Error>,
    /// Tables that are known to have been dropped or renamed.
    pub dropped: Vec<Listed>,
}

pub struct Survey<'a> {
    database: &'a mut Database,
    choice: &'a Choice<'a>,
    past: &'a FamilyPast,
    /// By `Listed::dotted`.
    listed: BTreeMap<String, &'a Listed>,
    has_met_lock: bool,
}

impl<'a> Survey<'a> {
    pub fn new(database: &'a mut Database, choice: &'a Choice<'a>, past: &'a FamilyPast, listed: &'a [Listed]) -> Self {
        let listed = listed.iter().map(|table| (table.dotted(), table)).collect();
        Self { database, choice, past, listed, has_met_lock: false }
    }

    pub async fn changes(mut self) -> Result<Changes> {
        let database = self.database.target().database_name();
        let stored = self.past.state.load::<StoredMembers>(TABLES).await?.filter(|stored| stored.database == database);
        let stored = stored.unwrap_or_default();
        let before = self.with_jobs(stored.tables.clone());
        let (mut now, mut changes) = (self.present(&before).await, Changes::default());
        for (name, seen) in &before {
            if !now.contains_key(name) {
                now.extend(self.absent(name, seen, &mut changes).await?.map(|seen| (name.clone(), seen)));
            }
        }
        for (name, seen) in &now {
            if let Some((was, restriction)) =
                seen.was.as_ref().and_then(|was| Some((was, self.choice.restriction(was)?)))
            {
                changes.refusals.insert(name.clone(), renamed(name, &was.dotted(), restriction));
            }
        }
        let now = StoredMembers { database, tables: now };
        if now != stored {
            let mut txn = Txn::default();
            txn.save(TABLES, &now);
            self.past.state.commit(txn, Durability::Synced).await?;
        }
        Ok(changes)
    }

    /// Adds the tables whose jobs have run, for a state that has no list yet.
    fn with_jobs(&self, mut tables: BTreeMap<String, Seen>) -> BTreeMap<String, Seen> {
        for (name, fingerprint) in &self.past.fingerprints {
            if !tables.contains_key(name) && fingerprint.starts_with(&format!("table {} ", name.to_lowercase())) {
                let listed = self.listed.get(name).map(|table| (*table).clone());
                let (is_listed, table) = (listed.is_some(), listed.unwrap_or_else(|| Listed::named(name)));
                let columns = own_keys(self.choice.family, &table).and_then(|own| own.columns.clone());
                let columns = columns.filter(|_| !is_listed).map(|names| names.0);
                tables.insert(name.clone(), Seen { table, columns, ..Seen::default() });
            }
        }
        tables
    }

    /// What is to be remembered of the tables that are listed.
    async fn present(&mut self, before: &BTreeMap<String, Seen>) -> BTreeMap<String, Seen> {
        let choice = self.choice;
        let restriction_of = |seen: &Seen| choice.restriction(seen.was.as_ref().unwrap_or(&seen.table));
        let restricted: Vec<(&Seen, Restriction)> =
            before.values().filter_map(|seen| Some((seen, restriction_of(seen)?))).collect();
        let (mut now, mut excluded) = (BTreeMap::new(), 0);
        for (name, table) in self.listed.clone() {
            let is_member = choice.takes(table);
            if !is_member && (choice.restriction(table).is_none() || excluded == MOST_EXCLUDED) {
                continue;
            }
            excluded += usize::from(!is_member);
            let known = before.get(&name);
            let same = known.filter(|known| !known.is_dropped && known.table.id == table.id);
            let mut seen = Seen { table: table.clone(), ..Seen::default() };
            seen.columns = same.and_then(|same| same.columns.clone());
            if is_member && !choice.is_deliberate(table) {
                seen.was = known.and_then(|known| known.was.clone()).filter(|was| choice.restriction(was).is_some());
                if seen.was.is_none() && same.is_none() {
                    seen.was = self.former_self(table, known, &restricted).await;
                }
            }
            let needs_columns =
                restriction_of(&seen).is_some_and(|it| it != Restriction::ExcludedByGlob || table.id.is_empty());
            if needs_columns && seen.columns.is_none() && !self.has_met_lock {
                seen.columns = self.columns(table).await;
            }
            now.insert(name, seen);
        }
        now
    }

    /// The restricted table that `table` seems to be, or to be a copy of. `known` had its name before.
    async fn former_self(
        &mut self,
        table: &Listed,
        known: Option<&Seen>,
        restricted: &[(&Seen, Restriction)],
    ) -> Option<Listed> {
        let (is_new, mut columns) = (known.is_none_or(|known| known.is_dropped), None);
        for (old, restriction) in restricted.iter().filter(|(old, _)| old.table.dotted() != table.dotted()) {
            let by_glob = *restriction == Restriction::ExcludedByGlob;
            // To build a table under an excluded name, and then swap it in, is an ordinary way to load it.
            if known.is_some() && (by_glob || *restriction == Restriction::ExcludedByName) {
                continue;
            }
            let has_left = !self.listed.contains_key(&old.table.dotted());
            // After a restore, IDs are dealt out anew among the tables that stay.
            let has_its_id = !table.id.is_empty() && table.id == old.table.id && (is_new || has_left);
            let may_be_renamed = has_left && !old.is_dropped && (!by_glob || table.id.is_empty());
            let may_be_copy = !by_glob && is_named_after(&table.name, &old.table.name);
            let mut is_alike = false;
            if let Some(old_columns) = old.columns.as_ref().filter(|_| is_new && (may_be_renamed || may_be_copy)) {
                if columns.is_none() {
                    columns = self.columns(table).await;
                }
                is_alike = columns.as_ref().is_none_or(|columns| has_most_of(columns, old_columns));
            }
            if has_its_id || is_alike {
                return Some(old.was.clone().unwrap_or_else(|| old.table.clone()));
            }
        }
        None
    }

    /// What is still to be remembered of a table that is no longer listed as a member or as restricted.
    async fn absent(&mut self, name: &str, seen: &Seen, changes: &mut Changes) -> Result<Option<Seen>> {
        let (choice, listed) = (self.choice, self.listed.get(name).copied());
        let has_run = self.past.fingerprints.contains_key(name);
        let is_missed = has_run && !seen.is_dropped && choice.takes(&seen.table) && !choice.names(&seen.table);
        let is_read_by_another = || {
            listed.is_some_and(|table| table.is_partition)
                || self.listed.iter().any(|(other, table)| other.eq_ignore_ascii_case(name) && choice.takes(table))
        };
        if is_missed && !is_read_by_another() {
            let found = self.describe(&seen.table).await;
            if let Some(Err(error)) = &found {
                if error.class() == Class::Outage {
                    return Err(error.clone());
                }
                changes.refusals.insert(name.to_owned(), unreadable(name, error));
            }
            if !matches!(found, Some(Ok(None))) {
                changes.unlisted.push(listed.unwrap_or(&seen.table).clone());
                return Ok(Some(seen.clone()));
            }
        }
        if listed.is_some() {
            return Ok(None);
        }
        changes.dropped.push(seen.table.clone());
        let is_in_job_file = own_keys(choice.family, &seen.table).is_some()
            || choice.restriction(&seen.table).is_some_and(|it| it != Restriction::ExcludedByGlob);
        Ok((has_run || is_in_job_file).then(|| Seen { is_dropped: true, was: None, ..seen.clone() }))
    }

    /// The names of its columns, in lower case. `None` if the server does not say now.
    async fn columns(&mut self, table: &Listed) -> Option<Vec<String>> {
        self.describe(table).await?.ok()?
    }

    /// `None` if it is locked, and `Ok(None)` if there is no such table.
    async fn describe(&mut self, table: &Listed) -> Option<Result<Option<Vec<String>>>> {
        let found = tokio::time::timeout(DESCRIBE_WAIT, self.database.table_columns(&table.full_path())).await.ok();
        self.has_met_lock |= found.is_none();
        Some(found?.map(|columns| Some(columns?.iter().map(|column| column.name.to_lowercase()).collect())))
    }
}

/// As `users_old`, `users2` and `old_users` are after `users`.
fn is_named_after(name: &str, original: &str) -> bool {
    let (name, original) = (name.to_lowercase(), original.to_lowercase());
    name.strip_prefix(&original).is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
        || name.strip_suffix(&original).is_some_and(|rest| !rest.ends_with(char::is_alphabetic))
}

/// A table may lose a few columns along with its name.
fn has_most_of(columns: &[String], original: &[String]) -> bool {
    4 * original.iter().filter(|name| columns.contains(&name.to_lowercase())).count() >= 3 * original.len().max(1)
}

fn renamed(name: &str, old: &str, restriction: Restriction) -> Error {
    let (rule, fix) = match restriction {
        Restriction::PerTable => {
            ("`per_table` restricts", format!("give it those keys under [source.per_table.\"{name}\"]"))
        }
        Restriction::Transform => ("a transform names", format!("name \"{name}\" in that transform too")),
        Restriction::ExcludedByName | Restriction::ExcludedByGlob => {
            ("`exclude` leaves out", format!("add \"{name}\" to `exclude`"))
        }
    };
    Error::needs_person(format!(
        "table {name} seems to be a renamed or copied {old}, which {rule}, so nothing of it is delivered"
    ))
    .with_help(format!("{fix}; or, to deliver all of it, add \"{name}\" to `tables`"))
}

fn unreadable(name: &str, refusal: &Error) -> Error {
    Error::needs_person(format!(
        "table {name} can no longer be read, so its changes are not delivered: {}",
        refusal.message()
    ))
    .with_help(format!(
        "grant this user SELECT on it again; if it is gone or no longer wanted, add \"{name}\" to `exclude`"
    ))
}
