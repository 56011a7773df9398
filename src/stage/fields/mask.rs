//! Replaces the values of some fields, so that nothing after it can show them.
//!
//! A record that it cannot mask blocks the job, and makes no dead letter, which would hold the values. So does one that lacks a
//! field, which may be there under another name.

use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_query::missing;
use tidepoll_record::{Batch, Cell, FieldType, Schema, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::mask_rule::{Lookup, MOST_NESTED_LISTS, Rule, below, is_same_name};
use super::settings;
use crate::stage::output::{self, Documents};
use crate::stage::per_type::PerType;
use crate::stage::{MaskedField, Masking, Meta, PureTransform, Stage, StageCapabilities, StageSettings, Transformed};

/// The `mask` of a `fields` transform, with the casts of the same fields.
#[derive(Clone, Debug)]
pub struct MaskSettings {
    rules: Vec<Rule>,
}

impl MaskSettings {
    pub fn new(config: &settings::Fields) -> Result<Self> {
        let mut rules: Vec<Rule> = Vec::new();
        for (written, method) in &config.mask {
            let rule = Rule::new(written, *method, config)?;
            if rules.iter().any(|other| is_same_name(&other.name, &rule.name)) {
                return Err(Error::setting("mask", format!("{:?} is listed twice", rule.name)));
            }
            rules.push(rule);
        }
        Ok(Self { rules })
    }

    pub fn has(&self, name: &str) -> bool {
        self.rules.iter().any(|rule| is_same_name(&rule.name, name))
    }
}

impl StageSettings for MaskSettings {
    fn capabilities(&self) -> StageCapabilities {
        let field = |rule: &Rule| MaskedField { name: rule.name.clone(), id: rule.id, merges: rule.merges() };
        let optional: Vec<&str> = self.rules.iter().filter(|rule| rule.is_optional).map(|rule| &*rule.name).collect();
        StageCapabilities {
            masks: self.rules.iter().map(field).collect(),
            naming_text: (!optional.is_empty()).then(|| optional.join(" ")),
            ..StageCapabilities::default()
        }
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        let id_of = |rule: &Rule| xxh3_64_with_seed(rule.name.to_lowercase().as_bytes(), rule.id);
        let masking = Masking {
            id: self.rules.iter().map(id_of).fold(0, u64::wrapping_add),
            fields: self.rules.iter().map(|rule| rule.name.clone()).collect(),
        };
        let (rules, max_record_bytes) = (self.rules.clone(), context.max_record_bytes);
        let fields_of_deletes = context.fields_of_deletes.clone();
        Ok(Stage::pure(Mask { rules, masking, fields_of_deletes, max_record_bytes, plans: PerType::default() }))
    }
}

/// What becomes of a table's column. Rules are given by their place.
enum Treatment {
    Whole(usize),
    /// Each with the path inside the column. Without any, the column is copied.
    Inside(Vec<(usize, String)>),
}

struct MaskPlan {
    output: Arc<Schema>,
    columns: Vec<Treatment>,
    /// Why no row may pass.
    refusal: Option<Error>,
    /// Why only bare deletes may.
    lack: Option<Error>,
}

struct Mask {
    rules: Vec<Rule>,
    masking: Masking,
    /// As in `Context`.
    fields_of_deletes: Vec<String>,
    max_record_bytes: usize,
    plans: PerType<MaskPlan>,
}

impl Mask {
    fn check_key(&self, batch: &Batch) -> Result<()> {
        let key = batch.source_table().map(|table| table.key.as_slice()).unwrap_or_default();
        let is_in_key = |rule: &&Rule| key.iter().any(|name| is_same_name(name, &rule.name));
        let Some(rule) = self.rules.iter().filter(is_in_key).find(|rule| rule.merges()) else { return Ok(()) };
        Err(Error::needs_person(format!("{:?} is part of the key, and its mask would merge different keys", rule.name))
            .with_help("mask it with \"hash\", which keeps them apart, or give the source another `key`"))
    }

    /// Whether record `index` is a delete that may lack a masked field, since none of its others can be that field.
    fn is_bare_delete(&self, batch: &Batch, index: usize) -> bool {
        if !batch.keeps_fields() {
            return batch.is_deletes();
        }
        let key = batch.source_table().map(|table| table.key.as_slice()).unwrap_or_default();
        match batch.record(index).fields().unwrap_or_default().as_slice() {
            // A sole value is the key.
            [(_, cell)] if !matches!(cell, Cell::Json(_)) => true,
            fields => fields.iter().all(|(name, cell)| self.is_accounted_for(name, cell, key, 0)),
        }
    }

    /// Whether the field at `path` holds only values that are empty, masked, or named by the job as something else.
    fn is_accounted_for(&self, path: &str, cell: &Cell<'_>, key: &[String], depth: usize) -> bool {
        match cell {
            _ if self.rules.iter().any(|rule| is_same_name(&rule.name, path)) => true,
            Cell::Json(_) if depth == MOST_NESTED_LISTS => false,
            Cell::Json(list) if list.starts_with('[') => json::each_item(list)
                .into_iter()
                .flatten()
                .all(|item| self.is_accounted_for(path, &item, key, depth + 1)),
            Cell::Json(object) if let Some(members) = json::members(object) => members
                .iter()
                .all(|(name, member)| self.is_accounted_for(&format!("{path}.{name}"), member, key, depth + 1)),
            _ => {
                cell.as_text().is_none_or(str::is_empty)
                    || key.iter().chain(&self.fields_of_deletes).any(|name| is_same_name(name, path))
            }
        }
    }

    fn treatment(&self, name: &str) -> Treatment {
        let inside = |(at, rule): (usize, &Rule)| Some((at, below(name, &rule.name)?.to_owned()));
        match self.rules.iter().position(|rule| is_same_name(name, &rule.name)) {
            Some(at) => Treatment::Whole(at),
            None => Treatment::Inside(self.rules.iter().enumerate().filter_map(inside).collect()),
        }
    }

    fn masked_type(&self, name: &str, own: FieldType) -> FieldType {
        match self.treatment(name) {
            Treatment::Whole(at) => self.rules[at].masked_type(&own),
            Treatment::Inside(paths) if paths.is_empty() || own.column().is_some() => own,
            Treatment::Inside(_) => own.rearranged(),
        }
    }

    fn plan(&self, schema: &Schema) -> MaskPlan {
        let names = || schema.names().iter().map(String::as_str);
        let is_there = |rule: &Rule| names().any(|it| is_same_name(it, &rule.name) || below(it, &rule.name).is_some());
        let may_lack = |rule: &Rule| rule.is_optional || (rule.is_selected && schema.may_lack_fields());
        let lacking = self.rules.iter().find(|rule| !may_lack(rule) && !is_there(rule));
        let typed = |(name, own): (String, FieldType)| {
            let masked = self.masked_type(&name, own);
            (name, masked)
        };
        let output = schema.derive(schema.fields().map(typed), schema.source_table().cloned());
        let (lack, refusal) = (lacking.map(|rule| rule.not_found(names())), self.repeated_column(schema));
        MaskPlan { output, columns: names().map(|name| self.treatment(name)).collect(), refusal, lack }
    }

    /// Of a header that has a name twice, the second is read as `name_2`.
    fn repeated_column(&self, schema: &Schema) -> Option<Error> {
        if schema.may_lack_fields() || schema.source_table().is_some_and(|table| !table.is_only_key) {
            return None;
        }
        let rule_for = |name: &str| self.rules.iter().find(|rule| is_same_name(name, &rule.name));
        schema.names().iter().filter(|name| rule_for(name).is_none()).find_map(|name| {
            let (stem, _) = name.rsplit_once('_').filter(|(_, number)| number.parse::<u8>().is_ok_and(|it| it > 1))?;
            rule_for(stem).filter(|rule| !rule.is_selected)?;
            let error =
                Error::needs_person(format!("{name:?} is not masked, and may be a second column named {stem:?}"));
            Some(error.with_help("mask or drop it too. To let it through, list the fields to keep in `select`"))
        })
    }

    /// Where record `index` is. A row's key is named unless it is masked.
    fn place(&self, batch: &Batch, index: usize, meta: &dyn Meta) -> String {
        let shown = |name: &String| {
            self.rules
                .iter()
                .all(|rule| !is_same_name(name, &rule.name) && below(name, &rule.name).is_none())
                .then_some(())?;
            Some(batch.record(index).field(name)?.as_text()?.to_owned())
        };
        let key = batch.source_table().and_then(|table| table.key.iter().map(shown).collect::<Option<Vec<_>>>());
        match (meta.line(index), key.filter(|key| !key.is_empty())) {
            (Some(line), _) => format!("{}, line {line}", meta.origin()),
            (None, Some(key)) => format!("{}, key {}", meta.origin(), key.join(",")),
            (None, None) => meta.origin().to_owned(),
        }
    }

    /// `json` with each of `paths` masked.
    fn mask_paths<'p>(
        &self,
        paths: impl Iterator<Item = (usize, &'p str)>,
        json: &str,
        is_delete: bool,
    ) -> Result<String> {
        let mut json = json.to_owned();
        for (at, path) in paths {
            let mut out = Vec::with_capacity(json.len());
            self.rules[at].mask_inside(path, &Cell::Json(&json), Lookup { is_delete, lists: 0 }, &mut out)?;
            json = String::from_utf8_lossy(&out).into_owned();
        }
        Ok(json)
    }

    fn rows(&self, plan: &MaskPlan, batch: &Batch, meta: &dyn Meta) -> Transformed {
        output::rows_from_each(batch, meta, Arc::clone(&plan.output), |index, rows| {
            let (record, is_delete) = (batch.record(index), self.is_bare_delete(batch, index));
            for (column, treatment) in plan.columns.iter().enumerate() {
                match treatment {
                    Treatment::Whole(at) => rows.push(&self.rules[*at].mask(&record.cell(column))?),
                    Treatment::Inside(paths) => match paths.first().map(|first| (first, record.cell(column))) {
                        None => rows.push_from(record, column),
                        Some((_, Cell::Json(json))) => {
                            let paths = paths.iter().map(|(at, path)| (*at, path.as_str()));
                            rows.push(&Cell::Json(&self.mask_paths(paths, json, is_delete)?));
                        }
                        // It passes only if it is empty.
                        Some(((at, path), cell)) => {
                            self.rules[*at].mask_inside(
                                path,
                                &cell,
                                Lookup { is_delete, lists: 0 },
                                &mut Vec::new(),
                            )?;
                            rows.push_from(record, column);
                        }
                    },
                }
            }
            rows.end_record();
            Ok(())
        })
    }

    fn documents(&self, batch: &Batch, meta: &dyn Meta) -> Result<Transformed> {
        let input = batch.record_type();
        let known = input.to_object().fields.into_iter().map(|(name, _)| name);
        let names = known.chain(self.rules.iter().map(|rule| rule.name.clone()).filter(|name| !name.contains('.')));
        let record_type = names.fold(input.clone(), |record_type, name| {
            let (own, masked) = (input.field(&name), self.masked_type(&name, input.field(&name).clone()));
            if *own == masked { record_type } else { record_type.with_field(&name, masked) }
        });
        Documents::from_each(batch, meta, record_type, self.max_record_bytes, |index, documents| {
            let object = batch.record(index).document().filter(|json| json.trim_ascii_start().starts_with('{'));
            let paths = self.rules.iter().map(|rule| rule.name.as_str()).enumerate();
            let is_delete = self.is_bare_delete(batch, index);
            let masked = self.mask_paths(paths, object.ok_or_else(|| missing::not_an_object("mask"))?, is_delete)?;
            documents.push(|out| {
                out.extend_from_slice(masked.as_bytes());
                Ok(())
            })
        })
    }
}

impl PureTransform for Mask {
    fn as_mask(&self) -> Option<&Masking> {
        Some(&self.masking)
    }

    fn run(&self, batch: &Arc<Batch>, meta: &dyn Meta) -> Result<Transformed> {
        self.check_key(batch)?;
        let made = match batch.schema() {
            Some(schema) => {
                let plan = self.plans.get(batch, || self.plan(schema));
                let lack =
                    plan.lack.as_ref().filter(|_| (0..batch.len()).any(|index| !self.is_bare_delete(batch, index)));
                if let Some(error) = lack.or(plan.refusal.as_ref().filter(|_| batch.len() > 0)) {
                    return Err(error.clone().at_public(meta.origin()));
                }
                self.rows(&plan, batch, meta)
            }
            None => self.documents(batch, meta)?,
        };
        let Some((index, error)) = made.faults.first() else { return Ok(made) };
        let error = error.clone().at(self.place(batch, *index, meta));
        let line = meta.line(*index).map(|line| format!(", line {line}")).unwrap_or_default();
        let error = error.with_public_place(format!("{}{line}", meta.origin()));
        if error.class() != Class::BadRecord {
            return Err(error);
        }
        let help =
            format!("{}. A dead letter would not be masked, so none is made", error.help().unwrap_or("fix the record"));
        Err(error.with_class(Class::NeedsPerson).with_help(help))
    }
}
