//! `tables`: a source that stands for one source for each table that matches.
//!
//! What is wrong with one table makes that table's job refuse to poll, and stops no other.

mod choice;
mod inheritance;
mod memory;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result, nearest};
use tidepoll_config::Context;
use tidepoll_database::table::Listed;
use tidepoll_database::{Database, not_a_record};

use self::choice::{Choice, is_key_of, own_keys};
use self::inheritance::Share;
use self::memory::{Changes, Survey};
use super::settings::{Compare, PerTable, SqlSource};
use crate::connector::{FamilyPast, Member};

/// A member's `detail`.
#[derive(Default, Serialize, Deserialize)]
struct Detail {
    is_default: bool,
    share: Share,
    /// Why its job must not poll, and the way out.
    refusal: Option<(String, String)>,
}

fn member(table: &Listed, share: Share, refusal: Option<&Error>) -> Member {
    let refusal = refusal.map(|error| (error.message().to_owned(), error.help().unwrap_or_default().to_owned()));
    Member {
        name: table.dotted(),
        variables: [("table".to_owned(), table.name.clone()), ("schema".to_owned(), table.schema.clone())].into(),
        detail: serde_json::to_string(&Detail { is_default: table.is_default, share, refusal }).unwrap_or_default(),
    }
}

/// The mistakes that only the family can make. Every member reports them, the made-up one included.
pub fn check(family: &SqlSource) -> Result<()> {
    Choice::new(family, "")?;
    if family.table.is_some() || family.query.is_some() {
        return Err(Error::setting("tables", "give only one of table, query and tables"));
    } else if family.tables.as_ref().is_some_and(|globs| globs.0.is_empty()) {
        return Err(Error::setting("tables", "tables is empty").with_help("write tables = [\"*\"] for all of them"));
    }
    Ok(())
}

pub async fn members(family: &SqlSource, context: &Context, past: Option<&FamilyPast>) -> Result<Vec<Member>> {
    check(family)?;
    let choice = Choice::new(family, past.map_or("", |past| past.transforms.as_str()))?;
    let mut database = Database::new(super::source::target(family, context)?);
    let listed = database.tables().await.map_err(not_a_record)?;
    let Changes { unlisted, mut refusals, dropped } = match past {
        Some(past) => Survey::new(&mut database, &choice, past, &listed).changes().await?,
        None => Changes::default(),
    };
    let unmatched = choice.unmatched(&listed);
    refusals.extend(unmatched.iter().map(|table| (table.dotted(), missing(table, &listed))));
    let mut tables: Vec<&Listed> =
        listed.iter().filter(|table| choice.takes(table)).chain(&unlisted).chain(&unmatched).collect();
    tables.sort_by_cached_key(|table| table.dotted());

    // A slip in a name would deliver the rows or columns that its keys were to leave out. A table that is yet to come is
    // like none of the others.
    let is_known = |key: &str| listed.iter().chain(&unlisted).chain(&dropped).any(|table| is_key_of(key, table));
    for key in family.per_table.keys().filter(|key| !is_known(key)) {
        let is_near =
            |name: &String| strsim::damerau_levenshtein(&name.to_lowercase(), &key.to_lowercase()) <= 1 + key.len() / 8;
        let free = tables.iter().filter(|table| own_keys(family, table).is_none());
        for name in free.map(|table| table.dotted()).filter(is_near) {
            let error = Error::needs_person(format!(
                "`per_table` has keys for \"{key}\", but no table of this job has that name"
            ));
            let help = format!("did you mean \"{name}\"? If the table is gone, remove its keys");
            refusals.entry(name).or_insert(error.with_help(help));
        }
    }
    let unknown: Vec<&str> = family.per_table.keys().map(String::as_str).filter(|key| !is_known(key)).collect();
    for table in &tables {
        if let Some(error) = stray_transforms(family, table, &unknown) {
            refusals.entry(table.dotted()).or_insert(error);
        }
    }
    let mut shares = inheritance::shares(&listed, &tables, database.dialect().await?);
    let member =
        |table: &Listed| member(table, shares.remove(&table.id).unwrap_or_default(), refusals.get(&table.dotted()));
    Ok(tables.into_iter().map(member).collect())
}

/// Why `table` must wait: transforms that may be meant for it, such as a mask, would not run.
fn stray_transforms(family: &SqlSource, table: &Listed, unknown: &[&str]) -> Option<Error> {
    let first = family.per_table.keys().find(|key| is_key_of(key, table));
    let mut keys = family.per_table.iter().filter(|(_, own)| own.transform.is_some()).map(|(key, _)| key);
    keys.find_map(|key| match first {
        Some(first) if key != first && is_key_of(key, table) => Some(
            Error::needs_person(format!("`per_table` has both \"{first}\" and \"{key}\" for this table"))
                .with_help("put all its keys under one of them"),
        ),
        _ if !unknown.contains(&key.as_str()) => None,
        _ => Some(
            Error::needs_person(format!("`per_table` has transforms for \"{key}\", but no table has that name"))
                .with_help("they may be meant for this one, so it is not delivered; correct the name, or remove them"),
        ),
    })
}

fn missing(table: &Listed, listed: &[Listed]) -> Error {
    let (name, known) = (table.dotted(), listed.iter().map(Listed::dotted).collect::<Vec<_>>());
    let guess =
        nearest(&name, known.iter().map(String::as_str)).first().map(|near| format!("did you mean \"{near}\"? "));
    Error::needs_person(format!("`tables` names \"{name}\", but there is no such table or view that this user can see"))
        .with_help(format!("{}Correct or remove the name, or grant this user SELECT on it", guess.unwrap_or_default()))
}

pub fn sample() -> Member {
    member(&Listed { schema: "schema".into(), ..Listed::named("table") }, Share::All, None)
}

fn table_of(member: &Member) -> (Listed, Detail) {
    let detail: Detail = serde_json::from_str(&member.detail).unwrap_or_default();
    let [schema, name] = ["schema", "table"].map(|variable| member.variables[variable].clone());
    (Listed { schema, name, is_default: detail.is_default, ..Listed::default() }, detail)
}

pub fn key_of(family: &SqlSource, member: &Member) -> Option<String> {
    let (table, _) = table_of(member);
    family.per_table.keys().find(|key| is_key_of(key, &table)).cloned()
}

pub fn settings_of(family: &SqlSource, member: &Member) -> SqlSource {
    let (table, Detail { share, refusal, .. }) = table_of(member);
    let quoted: Vec<String> = table.path().iter().map(|part| format!("\"{}\"", part.replace('"', "\"\""))).collect();
    let own = own_keys(family, &table);
    let PerTable { watermark, key, columns, condition, lookback, compare, .. } = own.cloned().unwrap_or_default();
    let (shared, compare) = (family.clone(), compare.or(family.compare.clone()).unwrap_or(Compare::Wanted(true)));
    let is_off_for_one = own.is_some() && matches!(compare, Compare::Wanted(false));
    let condition = match (condition.or(shared.condition), &share) {
        // The user's condition may end in a comment.
        (Some(users), Share::Where(ours)) => Some(format!("({users}\n) AND {ours}")),
        (None, Share::Where(ours)) => Some(ours.clone()),
        (users, _) => users,
    };
    SqlSource {
        family: Some(Arc::new(family.clone())),
        refusal: refusal.map(|(message, help)| Error::needs_person(message).with_help(help)),
        leaves_out_children: matches!(share, Share::Own),
        table: Some(quoted.join(".")),
        tables: None,
        exclude: None,
        per_table: Default::default(),
        may_lack_watermark: watermark.is_none(),
        watermark: watermark.or(shared.watermark),
        key: key.or(shared.key),
        columns: columns.or(shared.columns),
        condition,
        lookback: lookback.or(shared.lookback),
        max_deletes: shared.max_deletes.filter(|_| !is_off_for_one),
        compare: Some(compare),
        ..shared
    }
}
