//! Picks, casts and renames fields. No value is overwritten by another, and on a table, all but a
//! cast only changes the map of its columns.

pub mod cast;
mod mask;
mod mask_rule;
pub mod settings;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_query::missing;
use tidepoll_record::{Batch, Cell, FieldType, Kind, ObjectType, Record, Schema, SourceTable, TableEditor, json};

use self::cast::Cast;
use self::mask::MaskSettings;
use super::output::{self, Documents};
use super::per_type::PerType;
use super::transform::PureTransform;
use super::{Meta, Stage, StageCapabilities, StageSettings, Transformed};

impl StageSettings for settings::Fields {
    fn capabilities(&self) -> StageCapabilities {
        let naming_text = (!self.drop.0.is_empty()).then(|| self.drop.0.join(" "));
        let renames = self.rename.clone().into_iter().collect();
        StageCapabilities { naming_text, renames, ..StageCapabilities::default() }
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        let rules = rules(self, context.max_record_bytes)?;
        if !self.mask.is_empty() {
            MaskSettings::new(self)?;
            return Err(Error::setting("mask", "a mask cannot stand here"));
        } else if rules.select.is_none() && rules.drop.is_empty() && rules.cast.is_empty() && rules.rename.is_empty() {
            return Err(Error::setting("type", "this transform does nothing")
                .with_help("set `select`, `drop`, `cast`, `mask` or `rename`"));
        }
        Ok(Stage::pure(Fields { rules, plans: PerType::default() }))
    }

    /// A mask runs before all that can fail on another field, so that such a dead letter is masked. Settings with a mistake
    /// stay whole, for `build` to report.
    fn parts(&self) -> Option<Vec<Arc<dyn StageSettings>>> {
        if self.mask.is_empty() {
            return None;
        }
        let mask = rules(self, 0).and_then(|_| MaskSettings::new(self)).ok()?;
        let mut rest = Self { mask: BTreeMap::new(), ..self.clone() };
        rest.cast.retain(|name, _| !mask.has(name));
        let mut parts: Vec<Arc<dyn StageSettings>> = Vec::new();
        if !rest.drop.0.is_empty() {
            let (cast, rename) = (BTreeMap::new(), BTreeMap::new());
            parts.push(Arc::new(Self { cast, rename, is_before_mask: true, ..rest.clone() }));
            rest.drop.0.clear();
        }
        parts.push(Arc::new(mask));
        if rest.select.is_some() || !rest.cast.is_empty() || !rest.rename.is_empty() {
            parts.push(Arc::new(rest));
        }
        Some(parts)
    }
}

fn rules(config: &settings::Fields, max_record_bytes: usize) -> Result<Rules> {
    let cast = |(name, kind): (&String, &String)| match Cast::new(kind, config.decimal_mark) {
        Ok(cast) => Ok((name.clone(), cast)),
        Err(error) => Err(error.under(name).under("cast")),
    };
    let rules = Rules {
        select: config.select.clone().map(|names| names.0),
        drop: config.drop.0.clone(),
        cast: config.cast.iter().map(cast).collect::<Result<_>>()?,
        rename: config.rename.clone(),
        is_before_mask: config.is_before_mask,
        max_record_bytes,
    };
    rules.check().map(|()| rules)
}

struct Rules {
    select: Option<Vec<String>>,
    drop: Vec<String>,
    cast: BTreeMap<String, Cast>,
    rename: BTreeMap<String, String>,
    is_before_mask: bool,
    max_record_bytes: usize,
}

/// What the rules come to for tables of one schema.
struct FieldsPlan {
    input: Arc<Schema>,
    output: Arc<Schema>,
    columns: Vec<usize>,
    /// Each with its place in `columns`.
    casts: Vec<(usize, Cast)>,
}

struct Fields {
    rules: Rules,
    plans: PerType<Result<Option<FieldsPlan>>>,
}

impl Rules {
    fn check(&self) -> Result<()> {
        match &self.select {
            Some(_) if !self.drop.is_empty() => return Err(Error::setting("drop", "use `select` or `drop`, not both")),
            Some(names) if names.is_empty() => return Err(Error::setting("select", "the list is empty")),
            _ => {}
        }
        let named = self.cast.keys().map(|name| ("cast", name)).chain(self.rename.keys().map(|name| ("rename", name)));
        for (key, name) in named {
            if self.drop.contains(name) || self.select.as_ref().is_some_and(|select| !select.contains(name)) {
                return Err(Error::setting(key, format!("the field {name:?} is already gone by then"))
                    .with_help("`select` or `drop` comes first, then `cast`, then `rename`; all use the old names"));
            }
        }
        if let Some(name) = first_repeated(self.select.iter().flatten().map(String::as_str)) {
            return Err(Error::setting("select", format!("{name:?} is listed twice")));
        }
        match first_repeated(self.rename.values().map(String::as_str)) {
            Some(name) => Err(Error::setting("rename", format!("two fields would be named {name:?}"))),
            None => Ok(()),
        }
    }

    /// Gives a field that differs only in case from one that the rules name, and lack, the rules' spelling.
    fn respell<T>(&self, fields: &mut [(Cow<'_, str>, T)]) {
        let named = || self.select.iter().flatten().chain(&self.drop).chain(self.cast.keys()).chain(self.rename.keys());
        for wanted in named() {
            let is_alike = |name: &str| name.eq_ignore_ascii_case(wanted) && named().all(|other| other != name);
            if fields.iter().all(|(name, _)| name != wanted)
                && let Some((name, _)) = fields.iter_mut().find(|(name, _)| is_alike(name))
            {
                *name = wanted.clone().into();
            }
        }
    }

    fn new_name<'a>(&'a self, name: &'a str) -> &'a str {
        self.rename.get(name).map_or(name, String::as_str)
    }

    fn check_new_names<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        match self.rename.values().find(|new| names.clone().filter(|name| name == new).count() > 1) {
            Some(name) => Err(Error::bad_record(format!("`rename` would give the record two fields named {name:?}"))
                .with_help("drop or rename the other one too")),
            None => Ok(()),
        }
    }

    /// `None` if a selected field lies inside a column, so that the rows must be read as documents.
    fn plan(&self, schema: &Arc<Schema>, is_for_deletes: bool) -> Result<Option<FieldsPlan>> {
        let mut fields: Vec<_> = schema.names().iter().map(|name| (name.into(), ())).collect();
        self.respell(&mut fields);
        let input = Schema::new(fields.into_iter().map(|(name, ())| name.into_owned()).collect());
        let selected = self.select.iter().flatten().map(|name| ("select", name));
        let named = selected.chain(self.cast.keys().map(|name| ("cast", name)));
        let mut is_nested = false;
        for (key, name) in named.chain(self.rename.keys().map(|name| ("rename", name))) {
            match name.split_once('.') {
                _ if input.position(name).is_some() => {}
                Some((outer, _)) if self.select.is_some() && input.position(outer).is_some() => is_nested = true,
                // A delete holds only its key.
                _ if is_for_deletes || schema.may_lack_fields() => {}
                _ => return Err(missing::no_such_field(key, name, input.names())),
            }
        }
        if is_nested {
            return Ok(None);
        }
        let columns: Vec<usize> = match &self.select {
            Some(names) => names.iter().filter_map(|name| input.position(name)).collect(),
            None => (0..input.names().len()).filter(|column| !self.drop.contains(&input.names()[*column])).collect(),
        };
        let kept = || columns.iter().map(|column| (*column, input.names()[*column].as_str()));
        self.check_new_names(kept().map(|(_, name)| self.new_name(name)))?;
        let typed = |(column, name): (usize, &str)| {
            let field_type = self.cast.get(name).map_or_else(|| schema.field_type(column).clone(), Cast::field_type);
            (self.new_name(name).to_owned(), field_type)
        };
        Ok(Some(FieldsPlan {
            input: Arc::clone(schema),
            output: schema.derive(kept().map(typed), schema.source_table().map(|table| self.with_new_key(table))),
            casts: kept()
                .enumerate()
                .filter_map(|(place, (_, name))| Some((place, self.cast.get(name)?.clone())))
                .collect(),
            columns,
        }))
    }

    fn with_new_key(&self, table: &SourceTable) -> Arc<SourceTable> {
        let mut key: Vec<_> = table.key.iter().map(|name| (name.into(), ())).collect();
        self.respell(&mut key);
        let key = key.iter().map(|(name, ())| self.new_name(name).to_owned()).collect();
        Arc::new(SourceTable { key, ..table.clone() })
    }

    /// The type of what `document` makes of records of type `input`.
    fn document_type(&self, input: &FieldType) -> FieldType {
        let ObjectType { fields, others } = input.to_object();
        let mut fields: Vec<(Cow<'_, str>, _)> = fields.into_iter().map(|(name, own)| (name.into(), own)).collect();
        self.respell(&mut fields);
        for name in self.select.iter().flatten().chain(self.cast.keys()).chain(self.rename.keys()) {
            if fields.iter().all(|(known, _)| known != name) {
                fields.push((name.into(), name.split('.').fold(input, FieldType::field).clone()));
            }
        }
        let is_selected = |name: &str| self.select.as_ref().is_none_or(|select| select.iter().any(|it| it == name));
        fields.retain(|(name, _)| is_selected(name) && !self.drop.iter().any(|dropped| dropped == name));
        // A field that is renamed to the name of another makes a bad record if both are there.
        fields.sort_by_key(|(name, _)| !self.rename.contains_key(&**name));
        let typed = |(name, own): (Cow<'_, str>, FieldType)| {
            (self.new_name(&name).to_owned(), self.cast.get(&*name).map_or(own, Cast::field_type))
        };
        let mut names = HashSet::new();
        let fields = fields.into_iter().map(typed).filter(|(name, _)| names.insert(name.clone()));
        FieldType::object(fields.collect(), others.filter(|_| self.select.is_none()))
    }

    /// A document may lack any field, and then goes on without it.
    fn document(&self, record: Record<'_>, documents: &mut Documents) -> Result<()> {
        let mut members = match record.fields() {
            Some(members) => members,
            None if self.is_before_mask => {
                return documents.push(|out| {
                    out.extend_from_slice(record.to_json().as_bytes());
                    Ok(())
                });
            }
            None => return Err(missing::not_an_object("fields")),
        };
        self.respell(&mut members);
        if let Some(select) = &self.select {
            let find = |name: &String| match members.iter().rfind(|(known, _)| known == name) {
                Some((_, cell)) => Some(cell.clone()),
                None => name.contains('.').then(|| record.field(name)).flatten(),
            };
            members = select.iter().filter_map(|name| Some((name.as_str().into(), find(name)?))).collect();
        }
        members.retain(|(name, _)| !self.drop.iter().any(|dropped| dropped == name));
        self.check_new_names(members.iter().map(|(name, _)| self.new_name(name)))?;
        documents.push(|out| {
            let mut scratch = String::new();
            out.push(b'{');
            for (index, (name, cell)) in members.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                json::write_string(self.new_name(name), out);
                out.push(b':');
                json::write_cell(&cast(self.cast.get(&**name), name, cell.clone(), &mut scratch)?, out);
            }
            out.push(b'}');
            Ok(())
        })
    }
}

fn first_repeated<'a>(mut names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name))
}

fn cast<'a>(cast: Option<&Cast>, name: &str, cell: Cell<'a>, scratch: &'a mut String) -> Result<Cell<'a>> {
    let Some(cast) = cast else { return Ok(cell) };
    if let Some(kind) = cell.as_text().and_then(|text| cast.keeps(text))
        && let Cell::Text(Cow::Borrowed(text)) | Cell::Number(text) = cell
    {
        return Ok(Cell::of(kind, text));
    }
    cast.apply(&cell, scratch).map_err(|error| {
        error
            .at_public(format_args!("the field {name:?}"))
            .with_public_cause("its value cannot be cast")
            .with_fields([name])
    })
}

impl FieldsPlan {
    /// `None` unless `batch` is a table.
    fn apply(&self, batch: &Batch) -> Option<Transformed> {
        if self.casts.is_empty() {
            return Some(output::unchanged(batch.project(Arc::clone(&self.output), &self.columns)?.into()));
        }
        let (mut table, mut scratch) = (TableEditor::new(batch, &self.columns)?, String::new());
        let (mut kept, mut faults) = (Vec::with_capacity(batch.len()), Vec::new());
        for row in 0..batch.len() {
            match self.cast_row(batch.record(row), row, &mut table, &mut scratch) {
                Ok(()) => kept.push(row),
                Err(error) => faults.push((row, error)),
            }
        }
        Some(output::selected(&table.finish(Arc::clone(&self.output)).into(), kept, faults))
    }

    #[inline]
    fn cast_row(
        &self,
        record: Record<'_>,
        row: usize,
        table: &mut TableEditor<'_>,
        scratch: &mut String,
    ) -> Result<()> {
        for (place, wanted) in &self.casts {
            let column = self.columns[*place];
            let (kind, text) = record.kind_and_text(column);
            match wanted.keeps(text).filter(|_| kind != Kind::Null) {
                Some(kind) => table.set_kind(row, *place, kind),
                None => {
                    let name = &self.input.names()[column];
                    table.set(row, *place, &cast(Some(wanted), name, Cell::of(kind, text), scratch)?);
                }
            }
        }
        Ok(())
    }
}

impl Fields {
    /// `Ok(None)` if the records must be read as documents.
    fn plan(&self, batch: &Batch) -> Arc<Result<Option<FieldsPlan>>> {
        self.plans.get(batch, || batch.schema().map_or(Ok(None), |schema| self.rules.plan(schema, batch.is_deletes())))
    }
}

impl PureTransform for Fields {
    fn is_instant(&self, batch: &Batch) -> bool {
        self.rules.cast.is_empty() && matches!(*self.plan(batch), Ok(Some(_)))
    }

    fn run(&self, batch: &Arc<Batch>, meta: &dyn Meta) -> Result<Transformed> {
        match &*self.plan(batch) {
            Ok(Some(plan)) if let Some(made) = plan.apply(batch) => return Ok(made),
            Ok(_) => {}
            Err(error) => return Ok(output::all_bad(batch, error)),
        }
        let rules = &self.rules;
        let each = |index, documents: &mut Documents| rules.document(batch.record(index), documents);
        let record_type = rules.document_type(&batch.record_type());
        let mut made = Documents::from_each(batch, meta, record_type, rules.max_record_bytes, each)?;
        if let Some(table) = batch.source_table() {
            made.batch = Arc::new(Arc::unwrap_or_clone(made.batch).with_source_table(Some(rules.with_new_key(table))));
        }
        Ok(made)
    }
}
