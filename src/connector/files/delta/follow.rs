//! Makes a mirror's table follow what its source announces: other columns, other types, another key.
//!
//! What was announced is stored with the commit that follows it. So after a crash the same steps are worked out again.

use tidepoll_base::error::{Error, Result};
use tidepoll_delta::{Draft, declared_type};
use tidepoll_record::{Batch, DataType, SourceTable};

use super::plan::DeltaPlan;
use super::upkeep::{Announced, Kept};
use crate::connector::key_spelling::keeps_spelling;

impl Announced {
    pub fn of(batch: &Batch, source: &SourceTable) -> Self {
        let columns = batch.schema().filter(|schema| !schema.may_lack_fields()).into_iter().flat_map(|it| it.columns());
        Self {
            columns: columns.map(|(name, own)| (name, own.map(|own| own.data))).collect(),
            source_columns: source.columns.clone(),
            left_out: source.left_out.clone(),
        }
    }

    fn type_of(&self, name: &str) -> Option<&Option<DataType>> {
        self.columns.iter().find(|(own, _)| own == name).map(|(_, data)| data)
    }

    /// Each column whose type has changed since `before`, with the old type and the new.
    fn retyped<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = (&'a String, &'a DataType, &'a DataType)> {
        let both =
            self.columns.iter().filter_map(|(name, new)| Some((name, before.type_of(name)?.as_ref()?, new.as_ref()?)));
        both.filter(|(_, old, new)| old != new)
    }
}

/// What the table needs besides the changes to the draft.
pub enum Need {
    Nothing,
    Load(&'static str),
    /// As `Load`, into a table that has been emptied.
    FreshLoad(&'static str),
}

/// `batch` announces `now`. `compares` says that the copy holds no row which the source lacks, and that a load brings them all.
pub fn follow(
    plan: &DeltaPlan,
    kept: &Kept,
    draft: &mut Draft,
    batch: &Batch,
    now: &Announced,
    compares: bool,
) -> Result<Need> {
    let key = plan.key_for(batch);
    let is_field = |name: &&String| now.columns.iter().any(|(own, _)| tidepoll_delta::is_same_name(own, name));
    if let Some(name) = key.iter().find(|name| !now.columns.is_empty() && !is_field(name)) {
        return Err(Error::needs_person(format!("the key \"{name}\" is no field of the records"))
            .with_help("deliver that column, or set the sink's `key` to the fields that tell the rows apart"));
    }
    let Some(before) = kept.announced.as_ref().filter(|_| !kept.starts_afresh) else {
        let lacks_column =
            kept.has_rows && !kept.starts_afresh && now.columns.iter().any(|(name, _)| !draft.has_column(name));
        return Ok(if lacks_column { Need::Load("its columns have changed") } else { Need::Nothing });
    };
    let is_respelled = now.retyped(before).any(|(name, old, new)| key.contains(name) && !keeps_spelling(old, new));
    let is_converted = now.retyped(before).any(|(_, old, new)| !new.holds(old) && !old.holds(new));
    let need = match () {
        () if kept.key != key || is_respelled => Some("its key has changed"),
        () if is_converted => Some("a column's type has changed"),
        () => None,
    };
    if let Some(why) = need.filter(|_| compares) {
        return Ok(Need::FreshLoad(why));
    }
    check_new_key(plan, kept, draft, key)?;
    // A narrower type needs no change.
    for (name, ..) in now.retyped(before).filter(|(_, old, new)| !old.holds(new)) {
        if let Some(kind) = batch.field_type(name).and_then(declared_type) {
            draft.retype(name, kind)?;
        }
    }
    for name in withheld(before, now, compares) {
        draft.drop_column(name)?;
    }
    Ok(need
        .or(lacks_values(before, now, compares).then_some("its columns have changed"))
        .map_or(Need::Nothing, Need::Load))
}

/// The old rows could not be found by a key that they do not have, and would stay beside their new versions.
pub fn check_new_key(plan: &DeltaPlan, kept: &Kept, draft: &Draft, key: &[String]) -> Result<()> {
    match key.iter().find(|name| kept.has_rows && !kept.starts_afresh && kept.key != key && !draft.has_column(name)) {
        None => Ok(()),
        Some(name) => Err(Error::needs_person(format!(
            "the key is {}, but the rows of the Delta table {} have no column \"{name}\"",
            key.join(", "),
            plan.location()
        ))
        .with_help(
            "set the sink's `key` to columns that they have, or move the table's folder away to have it made anew",
        )),
    }
}

/// The columns that are no longer delivered. One that the source has dropped stays if the copy may hold rows that the source lacks.
fn withheld<'a>(before: &'a Announced, now: &'a Announced, compares: bool) -> Vec<&'a String> {
    if now.columns.is_empty() {
        // If a transform still makes such a field, the load brings it back.
        let was_delivered = |name: &&String| before.source_columns.contains(name) && !before.left_out.contains(name);
        return now.left_out.iter().filter(was_delivered).collect();
    }
    let is_dropped = |name: &String| before.source_columns.contains(name) && !now.source_columns.contains(name);
    let is_gone = |name: &&String| !now.columns.iter().any(|(own, _)| tidepoll_delta::is_same_name(own, name));
    before.columns.iter().map(|(name, _)| name).filter(is_gone).filter(|name| compares || !is_dropped(name)).collect()
}

/// Whether the table's rows lack values that nothing but a load would bring.
fn lacks_values(before: &Announced, now: &Announced, compares: bool) -> bool {
    if now.columns.is_empty() {
        return (before.source_columns != now.source_columns && !compares) || before.left_out != now.left_out;
    }
    // A comparison delivers every row again when its table gets a column.
    let comes_anyway =
        |name: &String| compares && now.source_columns.contains(name) && !before.source_columns.contains(name);
    now.columns.iter().any(|(name, _)| before.type_of(name).is_none() && !comes_anyway(name))
}
