//! `tables`: a source that stands for one source for each table that matches.

use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};

use super::settings::{Compare, PerTable, SqlSource};
use crate::config::{Context, Names};
use crate::connector::Member;
use crate::database::table::Listed;
use crate::database::{Database, not_a_record};
use crate::error::{Error, Result};

/// Checkpoints, and a state that is kept in the database.
const OWN_PREFIX: &str = "tidepoll_";

/// A glob with a dot is for `schema.table`, and any other for the tables of the default schema.
struct Globs(Vec<GlobMatcher>);

impl Globs {
    fn new(key: &str, globs: Option<&Names>) -> Result<Self> {
        let build = |glob: &String| match GlobBuilder::new(glob).case_insensitive(true).build() {
            Ok(glob) => Ok(glob.compile_matcher()),
            Err(error) => Err(Error::setting(key, format!("\"{glob}\" is not a glob: {}", error.kind()))),
        };
        globs.iter().flat_map(|globs| &globs.0).map(build).collect::<Result<_>>().map(Self)
    }

    fn has(&self, table: &Listed) -> bool {
        self.0.iter().any(|glob| match glob.glob().glob().contains('.') {
            true => glob.is_match(format!("{}.{}", table.schema, table.name)),
            false => table.is_default && glob.is_match(&table.name),
        })
    }
}

fn member(table: &Listed) -> Member {
    let quoted: Vec<String> = table.path().iter().map(|part| format!("\"{}\"", part.replace('"', "\"\""))).collect();
    Member {
        name: table.path().join("."),
        variables: [("table".to_owned(), table.name.clone()), ("schema".to_owned(), table.schema.clone())].into(),
        detail: quoted.join("."),
    }
}

/// Whether `name`, a key of `per_table`, means this member.
fn is_named(member: &Member, name: &str) -> bool {
    let in_full = format!("{}.{}", member.variables["schema"], member.variables["table"]);
    [&member.name, &in_full].iter().any(|own| own.to_lowercase() == name.to_lowercase())
}

/// The mistakes that only the family can make. Every member reports them, the made-up one included.
pub fn check(family: &SqlSource) -> Result<()> {
    Globs::new("tables", family.tables.as_ref())?;
    Globs::new("exclude", family.exclude.as_ref())?;
    if family.table.is_some() || family.query.is_some() {
        return Err(Error::setting("tables", "give only one of table, query and tables"));
    } else if family.tables.as_ref().is_some_and(|globs| globs.0.is_empty()) {
        return Err(Error::setting("tables", "tables is empty").with_help("write tables = [\"*\"] for all of them"));
    }
    Ok(())
}

pub async fn members(family: &SqlSource, context: &Context) -> Result<Vec<Member>> {
    check(family)?;
    let (wanted, unwanted) =
        (Globs::new("tables", family.tables.as_ref())?, Globs::new("exclude", family.exclude.as_ref())?);
    let mut database = Database::new(super::source::target(family, context)?);
    let listed = database.tables().await.map_err(not_a_record);
    database.rest();
    let is_member = |table: &&Listed| {
        table.is_table
            && !table.name.to_lowercase().starts_with(OWN_PREFIX)
            && wanted.has(table)
            && !unwanted.has(table)
    };
    let mut members: Vec<Member> = listed?.iter().filter(is_member).map(member).collect();
    members.sort_by(|a, b| a.name.cmp(&b.name));
    // A slip in a name would deliver the rows or columns that its keys were to leave out. A table that is only gone, or
    // yet to come, is like none of the others.
    for name in family.per_table.keys().filter(|name| !members.iter().any(|member| is_named(member, name))) {
        let free = members.iter().filter(|member| !family.per_table.keys().any(|name| is_named(member, name)));
        if let Some(meant) =
            free.map(|member| &member.name).find(|own| strsim::damerau_levenshtein(own, name) <= 1 + name.len() / 8)
        {
            return Err(Error::setting(
                &format!("per_table.{name}"),
                format!("no table of this job is named \"{name}\""),
            )
            .with_help(format!("did you mean \"{meant}\"? If the table is gone, remove its keys")));
        }
    }
    Ok(members)
}

pub fn sample() -> Member {
    member(&Listed { schema: "schema".into(), name: "table".into(), is_default: true, is_table: true })
}

pub fn settings_of(family: &SqlSource, member: &Member) -> SqlSource {
    let own = family.per_table.iter().find(|(name, _)| is_named(member, name));
    let PerTable { watermark, key, columns, condition, lookback, compare } =
        own.map(|(_, own)| own.clone()).unwrap_or_default();
    let (shared, compare) = (family.clone(), compare.or(family.compare.clone()).unwrap_or(Compare::Wanted(true)));
    let is_off_for_one = own.is_some() && matches!(compare, Compare::Wanted(false));
    SqlSource {
        family: Some(Arc::new(family.clone())),
        table: Some(member.detail.clone()),
        tables: None,
        exclude: None,
        per_table: Default::default(),
        may_lack_watermark: watermark.is_none(),
        watermark: watermark.or(shared.watermark),
        key: key.or(shared.key),
        columns: columns.or(shared.columns),
        condition: condition.or(shared.condition),
        lookback: lookback.or(shared.lookback),
        max_deletes: shared.max_deletes.filter(|_| !is_off_for_one),
        compare: Some(compare),
        ..shared
    }
}
