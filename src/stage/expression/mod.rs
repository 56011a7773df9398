//! `filter`, `map` and `delete`. A record for which the expression fails has no output at all.

mod delete;
mod rows;
pub mod settings;

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_query::jq::{Given, Jq, Output, Prepared, Runner, Value};
use tidepoll_record::{Batch, DataType, FieldType};
use tidepoll_value::Text;

use self::rows::Results;
use super::output::{self, Documents};
use super::per_type::PerType;
use super::transform::PureTransform;
use super::{Meta, Stage, StageCapabilities, StageSettings, Transformed};
use crate::connector::above;

/// An expression that names one of these decides for itself what becomes of a delete.
const TELLING_DELETES: [&str; 2] = ["$meta.deleted", "$meta.change"];

fn judges_deletes(expression: &str) -> bool {
    TELLING_DELETES.iter().any(|field| expression.contains(field))
}

fn capabilities_of(settings: &settings::Expression) -> StageCapabilities {
    StageCapabilities {
        naming_text: Some(settings.expr.clone()),
        judges_deletes: judges_deletes(&settings.expr),
        may_vary: settings.calls_now(),
        ..StageCapabilities::default()
    }
}

#[derive(Debug)]
pub struct FilterSettings(pub settings::Expression);

impl StageSettings for FilterSettings {
    fn capabilities(&self) -> StageCapabilities {
        let rest = TELLING_DELETES.iter().fold(self.0.expr.clone(), |rest, field| rest.replace(field, ""));
        let routes_deletes = judges_deletes(&self.0.expr) && !rest.contains('.');
        StageCapabilities { is_filter: true, routes_deletes, ..capabilities_of(&self.0) }
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        Ok(Stage::pure(Filter { expression: Expression::new(&self.0.expr, context)?, prepared: PerType::default() }))
    }
}

#[derive(Debug)]
pub struct MapSettings(pub settings::Expression);

impl StageSettings for MapSettings {
    fn capabilities(&self) -> StageCapabilities {
        capabilities_of(&self.0)
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        let expression = Expression::new(&self.0.expr, context)?;
        let selects = !expression.judges_deletes && self.0.expr.contains("select");
        let unselective =
            selects.then(|| Expression::new(&format!("def select(f): .; {}", self.0.expr), context)).transpose()?;
        let max_record_bytes = context.max_record_bytes;
        Ok(Stage::pure(Map { expression, unselective, max_record_bytes, prepared: PerType::default() }))
    }
}

#[derive(Debug)]
pub struct DeleteSettings(pub settings::Expression);

impl StageSettings for DeleteSettings {
    fn capabilities(&self) -> StageCapabilities {
        StageCapabilities { makes_deletes: true, judges_deletes: false, ..capabilities_of(&self.0) }
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        Ok(Stage::pure(Delete { expression: Expression::new(&self.0.expr, context)?, prepared: PerType::default() }))
    }
}

struct Expression {
    jq: Jq,
    /// `$meta`, and above all its `id`, cost more than most expressions, so they are made only if used.
    uses_meta: bool,
    uses_id: bool,
    /// Whether it may use a member of `$meta` that differs for each record.
    uses_own_meta: bool,
    judges_deletes: bool,
    /// The fields that it seems to read.
    fields: Vec<String>,
    /// How many of those come before any pipe, and so are sure to be the record's.
    own_fields: usize,
}

impl Expression {
    fn new(text: &str, context: &Context) -> Result<Self> {
        let is_cheap = |after: &str| {
            [".job", ".origin", ".header", ".above", ".parent", ".mail", ".line", ".reply", ".change", ".deleted"]
                .iter()
                .any(|field| after.starts_with(field))
        };
        let is_shared = |after: &str| {
            [".job", ".origin", ".header", ".above", ".parent", ".mail", ".deleted"]
                .iter()
                .any(|it| after.starts_with(it))
        };
        Ok(Self {
            uses_own_meta: !text.split("$meta").skip(1).all(is_shared),
            jq: Jq::compile("expr", text, &["meta"])?.in_zone(context.time_zone),
            uses_meta: text.contains("$meta"),
            uses_id: !text.split("$meta").skip(1).all(is_cheap),
            judges_deletes: judges_deletes(text),
            own_fields: settings::fields_read(text.split(['|', ';']).next().unwrap_or_default()).count(),
            fields: settings::fields_read(text).map(str::to_owned).collect(),
        })
    }

    /// To jq, a column in another letter case is a missing field, and so null in every row.
    fn check_case(&self, batch: &Batch) -> Result<()> {
        let Some(schema) = batch.schema().filter(|_| !batch.is_deletes()) else { return Ok(()) };
        for field in self.fields.iter().take(self.own_fields).filter(|field| schema.position(field).is_none()) {
            let is_meant = |name: &&String| name.eq_ignore_ascii_case(field) && !self.fields.contains(name);
            if let Some(name) = schema.names().iter().find(is_meant) {
                return Err(Error::bad_record(format!(
                    "the expression reads .{field}, but the column is called {name:?}"
                ))
                .with_help(format!("write .{name}, or (.{field} // .{name}) if it may be spelled either way")));
            }
        }
        Ok(())
    }

    /// `prepared` is this expression, for the records of `batch`.
    fn over<'a>(&'a self, prepared: &'a Prepared, batch: &'a Batch, meta: &'a dyn Meta) -> Evaluation<'a> {
        let shared = || {
            let header = meta.header().iter().map(|line| Value::text(line)).collect();
            let members = [
                ("job", Value::text(meta.job())),
                ("id", Value::Null),
                ("origin", Value::text(meta.origin())),
                ("line", Value::Null),
                ("header", header),
                ("deleted", batch.is_deletes().into()),
            ];
            Value::object(members.map(|(name, value)| (Text::new(name), value)))
        };
        let variables = [if self.uses_meta { shared() } else { Value::Null }];
        Evaluation { runner: prepared.runner(batch), meta, expression: self, above: None, mail: None, variables }
    }
}

/// An expression at work on one batch.
struct Evaluation<'a> {
    runner: Runner<'a>,
    meta: &'a dyn Meta,
    expression: &'a Expression,
    /// What `$meta.above` was last made of. Most records have that of the one before.
    above: Option<&'a Arc<str>>,
    /// The same for `$meta.mail`.
    mail: Option<&'a Arc<str>>,
    /// `$meta` for the latest record, or null if it is not used.
    variables: [Value; 1],
}

impl<'a> Evaluation<'a> {
    #[inline]
    fn each_output(&mut self, index: usize, take: impl FnMut(Output<'_, 'a>) -> Result<()>) -> Result<()> {
        if self.variables[0].is_true() {
            self.describe(index)?;
        }
        if self.expression.jq.calls_uuid() {
            self.runner.identify(self.meta.identity(index));
        }
        self.runner.each_output(index, &self.variables, take)
    }

    /// Whether any output is neither `false` nor `null`.
    #[inline]
    fn is_true(&mut self, index: usize) -> Result<bool> {
        let mut is_true = false;
        self.each_output(index, |answer| {
            is_true |= answer.is_true();
            Ok(())
        })?;
        Ok(is_true)
    }

    /// Sets the members of `$meta` that differ between records.
    fn describe(&mut self, index: usize) -> Result<()> {
        let [about] = &mut self.variables;
        if self.expression.uses_id {
            about.set_member("id", Some(self.meta.id(index).into()));
        }
        if self.expression.uses_own_meta {
            about.set_member("line", Some(self.meta.line(index).map_or(Value::Null, |line| (line as usize).into())));
            about.set_member("change", self.meta.change(index).and_then(|change| change.kind.word()).map(Value::text));
            about.set_member("reply", self.meta.reply(index).map(Value::parse).transpose()?);
        }
        let meta: &'a dyn Meta = self.meta;
        let above = meta.above(index);
        if above.map(|json| json.as_bytes().as_ptr()) != self.above.map(|json| json.as_bytes().as_ptr()) {
            let (own, parent) = above::split(above.map(|json| &**json));
            about.set_member("above", own.map(Value::parse).transpose()?);
            about.set_member("parent", parent.map(Value::parse).transpose()?);
            self.above = above;
        }
        let mail = meta.mail(index);
        if mail.map(|json| json.as_bytes().as_ptr()) != self.mail.map(|json| json.as_bytes().as_ptr()) {
            about.set_member("mail", mail.map(|json| Value::parse(json)).transpose()?);
            self.mail = mail;
        }
        Ok(())
    }
}

struct Filter {
    expression: Expression,
    prepared: PerType<Prepared>,
}

impl PureTransform for Filter {
    fn run(&self, batch: &Arc<Batch>, meta: &dyn Meta) -> Result<Transformed> {
        // A delete has only its key, so a test of any other field would drop it.
        if batch.is_deletes() && !self.expression.judges_deletes {
            return Ok(output::unchanged(Arc::clone(batch)));
        }
        if let Err(error) = self.expression.check_case(batch) {
            return Ok(output::all_bad(batch, &error));
        }
        let prepared = self.prepared.get(batch, || self.expression.jq.prepare(batch, None));
        let mut evaluation = self.expression.over(&prepared, batch, meta);
        let (mut kept, mut faults) = (Vec::with_capacity(batch.len()), Vec::new());
        for index in 0..batch.len() {
            match evaluation.is_true(index) {
                Ok(keep) => kept.extend(keep.then_some(index)),
                Err(error) => faults.push((index, error)),
            }
        }
        Ok(output::selected(batch, kept, faults))
    }
}

struct Delete {
    expression: Expression,
    prepared: PerType<Prepared>,
}

impl PureTransform for Delete {
    fn run(&self, batch: &Arc<Batch>, meta: &dyn Meta) -> Result<Transformed> {
        if batch.is_deletes() || batch.len() == 0 {
            return Ok(output::unchanged(Arc::clone(batch)));
        }
        if let Err(error) = self.expression.check_case(batch) {
            return Ok(output::all_bad(batch, &error));
        }
        let prepared = self.prepared.get(batch, || self.expression.jq.prepare(batch, None));
        let mut evaluation = self.expression.over(&prepared, batch, meta);
        Ok(delete::first_run(batch, meta, |index| evaluation.is_true(index)))
    }
}

struct Map {
    expression: Expression,
    /// The same with every `select` passing, for a delete of which `expression` gives nothing.
    unselective: Option<Expression>,
    max_record_bytes: usize,
    /// With one `Prepared` for each of `expressions`.
    prepared: PerType<(Results, Vec<Prepared>)>,
}

impl Map {
    fn expressions(&self, batch: &Batch) -> impl Iterator<Item = &Expression> {
        [&self.expression].into_iter().chain(self.unselective.as_ref().filter(|_| batch.is_deletes()))
    }

    fn prepare(&self, batch: &Batch) -> (Results, Vec<Prepared>) {
        let text = || Given::Typed(DataType::TEXT.into());
        let meta = vec![
            ("job", text()),
            ("id", text()),
            ("origin", text()),
            ("change", text()),
            ("line", Given::Typed(DataType::BIGINT.into())),
            ("header", Given::Typed(FieldType::Json)),
            ("deleted", Given::Constant(batch.is_deletes().into())),
        ];
        let output = Jq::output_type(self.expressions(batch).map(|it| &it.jq), batch, "$meta", meta);
        let results = Results::new(output, batch);
        let members = if let Results::Rows(rows) = &results { Some(&rows.computed) } else { None };
        let prepared = self.expressions(batch).map(|it| it.jq.prepare(batch, members.cloned())).collect();
        (results, prepared)
    }
}

impl PureTransform for Map {
    fn run(&self, batch: &Arc<Batch>, meta: &dyn Meta) -> Result<Transformed> {
        if let Err(error) = self.expression.check_case(batch) {
            return Ok(output::all_bad(batch, &error));
        }
        let (prepared, max_record_bytes) = (self.prepared.get(batch, || self.prepare(batch)), self.max_record_bytes);
        let (results, prepared) = &*prepared;
        let mut evaluations: Vec<_> =
            self.expressions(batch).zip(prepared).map(|(it, prepared)| it.over(prepared, batch, meta)).collect();
        let may_give_nothing = !batch.is_deletes() || self.expression.judges_deletes;
        match results {
            Results::Rows(table) => {
                Ok(output::rows_from_each(batch, meta, Arc::clone(&table.schema), |index, rows| {
                    each_result(&mut evaluations, index, may_give_nothing, |result| {
                        output::push_row(rows, max_record_bytes, |rows| table.push(batch.record(index), result, rows))
                    })
                }))
            }
            Results::Documents(record_type) => {
                Documents::from_each(batch, meta, record_type.clone(), max_record_bytes, |index, documents| {
                    each_result(&mut evaluations, index, may_give_nothing, |mut result| {
                        documents.push(|out| result.write_json(out))
                    })
                })
            }
        }
    }
}

/// Of the first of `evaluations`. For a record that must have a result, of the first that gives any.
#[inline]
fn each_result<'a>(
    evaluations: &mut [Evaluation<'a>],
    index: usize,
    may_give_nothing: bool,
    mut take: impl FnMut(Output<'_, 'a>) -> Result<()>,
) -> Result<()> {
    let mut is_done = may_give_nothing;
    for evaluation in evaluations {
        let outcome = evaluation.each_output(index, |result| {
            is_done = true;
            take(result)
        });
        outcome.map_err(|error| if may_give_nothing { error } else { fails_on_delete(error) })?;
        if is_done {
            return Ok(());
        }
    }
    Err(swallows_delete())
}

const HELP_WITH_DELETES: &str = "a delete has only the key's fields. Say what becomes of it, as in \
                                 `if $meta.deleted then . else … end`; `empty` in place of the dot drops it";

fn swallows_delete() -> Error {
    Error::bad_record("the `map` gives nothing for a delete, so the sinks would keep its row")
        .with_help(HELP_WITH_DELETES)
}

fn fails_on_delete(error: Error) -> Error {
    error.at("the `map` fails on a delete").with_help(HELP_WITH_DELETES)
}
