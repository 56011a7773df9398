//! The columns and the key that a source has announced, and what two announcements say of the changes between them.

use serde::{Deserialize, Serialize};
use tidepoll_record::{Batch, ColumnType, SourceTable};

use super::plan::WritePlan;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    /// The source's schema and table. Empty for a query.
    pub source: Vec<String>,
    pub key: Vec<String>,
    /// As the sink gets them. Empty behind a transform whose fields only its records show.
    pub columns: Vec<(String, Option<ColumnType>)>,
    /// All that the source has, delivered or not.
    pub source_columns: Vec<String>,
    /// Those that the source does not deliver.
    pub left_out: Vec<String>,
    /// As in `SourceTable`.
    pub compared_key: Vec<String>,
}

pub struct Rename {
    pub old: String,
    pub new: String,
    /// No column that has stayed comes after it. Dropping it and adding another of its type would look the same.
    pub is_last: bool,
}

pub fn is_same_type(a: &ColumnType, b: &ColumnType) -> bool {
    let spelling = |of: &ColumnType| of.native.as_ref().and_then(|native| native.spelling.clone());
    a.data == b.data && spelling(a) == spelling(b)
}

impl Layout {
    pub fn of(plan: &WritePlan, batch: &Batch, source: &SourceTable) -> Self {
        let has_all_fields = source.publisher.is_some() && !source.is_reshaped;
        let schema = batch.schema().filter(|schema| has_all_fields || !schema.may_lack_fields());
        let name = Some(&source.name).filter(|name| !name.is_empty());
        Self {
            source: source.schema.iter().chain(name).cloned().collect(),
            key: plan.primary_key(Some(source)).to_vec(),
            columns: schema.map(|schema| schema.columns().collect()).unwrap_or_default(),
            source_columns: source.columns.clone(),
            left_out: source.left_out.clone(),
            compared_key: source.compared_key.clone(),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.columns.iter().any(|(own, _)| own == name)
    }

    pub fn type_of(&self, name: &str) -> Option<&ColumnType> {
        self.columns.iter().find(|(own, _)| own == name)?.1.as_ref()
    }

    pub fn source_has(&self, name: &str) -> bool {
        self.source_columns.iter().any(|own| own == name)
    }

    /// The columns that have gone, each with the new one of the same type that stands in its place in `now`.
    pub fn renames(&self, now: &Self) -> Vec<Rename> {
        let mut renames = Vec::new();
        let new_runs = now.runs_apart_from(self);
        for (after, gone) in self.runs_apart_from(now) {
            let Some((_, new)) = new_runs.iter().find(|(same, _)| *same == after) else { continue };
            let is_last = self.columns.last().is_some_and(|last| gone.contains(&last));
            if gone.len() != new.len() && !(is_last && gone.len() < new.len()) {
                continue;
            }
            for ((old, old_type), (new, new_type)) in gone.into_iter().zip(new) {
                // One column may also have been taken out of `columns`, and another put in.
                let are_two = [self, now].iter().any(|layout| layout.source_has(old) && layout.source_has(new));
                let types = old_type.as_ref().zip(new_type.as_ref());
                if !are_two && types.is_some_and(|(old, new)| is_same_type(old, new)) {
                    renames.push(Rename { old: old.clone(), new: new.clone(), is_last });
                }
            }
        }
        renames
    }

    /// Each run of columns that `other` lacks, with the name of the shared column before it.
    fn runs_apart_from(&self, other: &Self) -> Vec<ColumnRun<'_>> {
        let mut runs = vec![(None, Vec::new())];
        for column in &self.columns {
            match runs.last_mut() {
                Some((_, run)) if !other.has(&column.0) => run.push(column),
                _ => runs.push((Some(column.0.as_str()), Vec::new())),
            }
        }
        runs
    }
}

type ColumnRun<'a> = (Option<&'a str>, Vec<&'a (String, Option<ColumnType>)>);
