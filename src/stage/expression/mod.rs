//! `filter` and `map`. A record for which the expression fails has no output at all.

mod rows;
pub mod settings;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_query::jq::{Given, Input, Jq, Value};
use tidepoll_record::{Batch, DataType, FieldType, Schema};
use tidepoll_value::Text;

use self::rows::Results;
use super::output::{self, Documents};
use super::{Meta, Stage, StageSettings, Transform, Transformed};

/// An expression that names this decides for itself what becomes of a delete.
const DELETED: &str = "$meta.deleted";

#[derive(Debug)]
pub struct FilterSettings(pub settings::Expression);

impl StageSettings for FilterSettings {
    fn naming_text(&self) -> Option<String> {
        Some(self.0.expr.clone())
    }

    fn may_vary(&self) -> bool {
        self.0.calls_now()
    }

    fn is_filter(&self) -> bool {
        true
    }

    fn routes_deletes(&self) -> bool {
        self.0.expr.contains(DELETED) && !self.0.expr.replace(DELETED, "").contains('.')
    }

    fn build(&self, _context: &Context) -> Result<Stage> {
        Ok(Stage::Stateless(Box::new(Filter(Expression::new(&self.0.expr)?))))
    }
}

#[derive(Debug)]
pub struct MapSettings(pub settings::Expression);

impl StageSettings for MapSettings {
    fn naming_text(&self) -> Option<String> {
        Some(self.0.expr.clone())
    }

    fn may_vary(&self) -> bool {
        self.0.calls_now()
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        let expression = Expression::new(&self.0.expr)?;
        let selects = !expression.judges_deletes && self.0.expr.contains("select");
        let unselective =
            selects.then(|| Expression::new(&format!("def select(f): .; {}", self.0.expr))).transpose()?;
        let max_record_bytes = context.max_record_bytes;
        let map = Map { expression, unselective, max_record_bytes, known: Arc::default() };
        Ok(Stage::Stateless(Box::new(map)))
    }
}

#[derive(Clone)]
struct Expression {
    jq: Jq,
    /// `$meta`, and above all its `id`, cost more than most expressions, so they are made only if used.
    uses_meta: bool,
    uses_id: bool,
    judges_deletes: bool,
    /// The fields that it seems to read.
    fields: Arc<[String]>,
    /// How many of those come before any pipe, and so are sure to be the record's.
    own_fields: usize,
}

impl Expression {
    fn new(text: &str) -> Result<Self> {
        let is_cheap = |after: &str| {
            [".job", ".origin", ".header", ".line", ".reply", ".deleted"].iter().any(|field| after.starts_with(field))
        };
        Ok(Self {
            jq: Jq::compile("expr", text, &["meta"])?,
            uses_meta: text.contains("$meta"),
            uses_id: !text.split("$meta").skip(1).all(is_cheap),
            judges_deletes: text.contains(DELETED),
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

    /// Gives a function that runs the expression on one record of `batch`. Of a table, it reads the columns that are
    /// `needed`.
    fn over<'a>(
        &'a self,
        batch: &'a Batch,
        meta: &'a dyn Meta,
        needed: impl Fn(usize, &Text) -> bool,
    ) -> impl Fn(usize, &mut dyn FnMut(Value) -> Result<()>) -> Result<()> + 'a {
        let input = Input::new(batch, needed);
        let (job, origin) = (Value::text(meta.job()), Value::text(meta.origin()));
        let header: Value = meta.header().iter().filter(|_| self.uses_meta).map(|line| Value::text(line)).collect();
        let about = move |index: usize| {
            let id = if self.uses_id { meta.id(index).into() } else { Value::Null };
            let line = meta.line(index).map_or(Value::Null, |line| (line as usize).into());
            let deleted = Value::from(batch.is_deletes());
            let members = [
                ("job", job.clone()),
                ("id", id),
                ("origin", origin.clone()),
                ("line", line),
                ("header", header.clone()),
                ("deleted", deleted),
            ];
            let reply = meta.reply(index).map(Value::parse).transpose()?.map(|reply| ("reply", reply));
            Result::<_>::Ok(Value::object(
                members.into_iter().chain(reply).map(|(name, value)| (Text::new(name), value)),
            ))
        };
        move |index, take| {
            let about = if self.uses_meta { about(index)? } else { Value::Null };
            self.jq.each_output_of(&input, batch.record(index), &[about], take)
        }
    }
}

struct Filter(Expression);

#[async_trait]
impl Transform for Filter {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        // A delete has only its key, so a test of any other field would drop it.
        if batch.is_deletes() && !self.0.judges_deletes {
            return Ok(output::unchanged(batch));
        }
        if let Err(error) = self.0.check_case(&batch) {
            return Ok(output::all_bad(&batch, &error));
        }
        let expression = self.0.clone();
        tidepoll_base::blocking::run(move || {
            let run = expression.over(&batch, meta.as_ref(), |_, name| expression.jq.may_read(name));
            let (mut kept, mut faults) = (Vec::new(), Vec::new());
            for index in 0..batch.len() {
                let mut keep = false;
                let outcome = run(index, &mut |answer| {
                    keep |= answer.is_true();
                    Ok(())
                });
                match outcome {
                    Ok(()) => kept.extend(keep.then_some(index)),
                    Err(error) => faults.push((index, error)),
                }
            }
            let output = if kept.len() == batch.len() { Arc::clone(&batch) } else { Arc::new(batch.select(&kept)) };
            Ok(output::transformed(output, batch.len(), kept, faults))
        })
        .await
    }
}

#[derive(Clone)]
struct Map {
    expression: Expression,
    /// The same with every `select` passing, for a delete of which `expression` gives nothing.
    unselective: Option<Expression>,
    max_record_bytes: usize,
    /// For the last batch of rows, and the last of deletes. To work them out takes longer than a small batch does.
    known: Arc<Mutex<[Option<Known>; 2]>>,
}

struct Known {
    input: (Option<Arc<Schema>>, FieldType),
    results: Arc<Results>,
}

impl Map {
    fn expressions(&self, batch: &Batch) -> impl Iterator<Item = &Expression> {
        [&self.expression].into_iter().chain(self.unselective.as_ref().filter(|_| batch.is_deletes()))
    }

    fn results(&self, batch: &Batch) -> Arc<Results> {
        let (input, known) = ((batch.schema().cloned(), batch.record_type()), &mut *self.known.lock());
        let known = &mut known[usize::from(batch.is_deletes())];
        known.take_if(|known| known.input != input);
        let work_out = || {
            let text = || Given::Typed(DataType::TEXT.into());
            let meta = vec![
                ("job", text()),
                ("id", text()),
                ("origin", text()),
                ("line", Given::Typed(DataType::BIGINT.into())),
                ("header", Given::Typed(FieldType::Json)),
                ("deleted", Given::Constant(batch.is_deletes().into())),
            ];
            let output = Jq::output_type(self.expressions(batch).map(|it| &it.jq), batch, "$meta", meta);
            Known { input, results: Arc::new(Results::new(output, batch)) }
        };
        Arc::clone(&known.get_or_insert_with(work_out).results)
    }

    fn run(&self, batch: &Batch, meta: &dyn Meta) -> Result<Transformed> {
        let (results, max_record_bytes) = (self.results(batch), self.max_record_bytes);
        let is_copied = |column| matches!(&*results, Results::Rows(rows) if rows.copies(column));
        let needed = |jq: &Jq, column, name: &Text| {
            if is_copied(column) { jq.may_compute_with(name) } else { jq.may_read(name) }
        };
        let runs: Vec<_> = self
            .expressions(batch)
            .map(|it| it.over(batch, meta, |column, name| needed(&it.jq, column, name)))
            .collect();
        let may_give_nothing = !batch.is_deletes() || self.expression.judges_deletes;
        let each_result = |index: usize, take: &mut dyn FnMut(Value) -> Result<()>| {
            let mut is_done = may_give_nothing;
            for run in &runs {
                run(index, &mut |value| {
                    is_done = true;
                    take(value)
                })
                .map_err(|error| if may_give_nothing { error } else { fails_on_delete(error) })?;
                if is_done {
                    return Ok(());
                }
            }
            Err(swallows_delete())
        };
        match &*results {
            Results::Rows(table) => {
                Ok(output::rows_from_each(batch, meta, Arc::clone(&table.schema), |index, rows| {
                    each_result(index, &mut |value| {
                        output::push_row(rows, max_record_bytes, |rows| table.push(batch.record(index), &value, rows))
                    })
                }))
            }
            Results::Documents(record_type) => {
                Documents::from_each(batch, meta, record_type.clone(), max_record_bytes, |index, documents| {
                    each_result(index, &mut |value| documents.push(|out| value.write_json(out)))
                })
            }
        }
    }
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

#[async_trait]
impl Transform for Map {
    async fn apply(&mut self, batch: Arc<Batch>, meta: Arc<dyn Meta>) -> Result<Transformed> {
        if let Err(error) = self.expression.check_case(&batch) {
            return Ok(output::all_bad(&batch, &error));
        }
        let map = self.clone();
        tidepoll_base::blocking::run(move || map.run(&batch, meta.as_ref())).await
    }
}
