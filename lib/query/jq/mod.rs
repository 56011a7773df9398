//! jq expressions, without access to the environment or to files.
//!
//! jaq compiles and runs them, over a value type of our own: jaq's compares and adds decimals as
//! floats, and reorders an object's fields when one is deleted.

mod budget;
mod builtins;
mod compare;
mod data;
mod direct;
mod failure;
mod input;
mod operators;
mod patterns;
mod program;
#[cfg(test)]
mod tests;
mod typing;
mod value;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use data::JqData;
use direct::{NoValue, Node};
pub use input::Input;
use tidepoll_base::error::Result;
use tidepoll_record::{Batch, Record};
use tidepoll_value::Text;
pub use typing::{Given, OutputColumn, OutputType};
pub use value::Value;

const MAX_OUTPUTS: usize = 1_000_000;

/// Compiled once; cheap to clone, and usable from any thread.
#[derive(Clone)]
pub struct Jq(Arc<Program>);

struct Program {
    key: String,
    expression: String,
    filter: jaq_core::Filter<JqData>,
    direct: Option<Node>,
    has_warned: AtomicBool,
}

impl Jq {
    /// `key` names the setting in errors. `variables` are named without their `$`.
    pub fn compile(key: &str, expression: &str, variables: &[&str]) -> Result<Self> {
        let variables: Vec<String> = variables.iter().map(|name| format!("${name}")).collect();
        let term = program::parse(expression).map_err(|error| error.under(key))?;
        let filter = program::compile(&term, &variables).map_err(|error| error.under(key))?;
        let (direct, has_warned) = (Node::new(&term, &variables), AtomicBool::new(false));
        Ok(Self(Arc::new(Program {
            key: key.to_owned(),
            expression: expression.to_owned(),
            filter,
            direct,
            has_warned,
        })))
    }

    /// What is known of all that any of `expressions` gives for the records of `input`. `variable` is named with its `$`,
    /// and is an object with the members that are `given`.
    pub fn output_type<'a>(
        expressions: impl Iterator<Item = &'a Self>,
        input: &Batch,
        variable: &str,
        given: Vec<(&str, Given)>,
    ) -> OutputType {
        let terms: Vec<_> = expressions.flat_map(|jq| program::parse(&jq.0.expression)).collect();
        typing::of(&terms, input, variable, given)
    }

    /// JSON in, each output as JSON on one line. `variables` are JSON too. A failure is a `BadRecord`.
    pub fn run(&self, input: &str, variables: &[&str]) -> Result<Vec<String>> {
        let variables = variables.iter().map(|json| Value::parse(json)).collect::<Result<Vec<_>>>()?;
        let mut outputs = Vec::new();
        self.each_output(Value::parse(input)?, &variables, |output| {
            outputs.push(output.to_json()?);
            Ok(())
        })?;
        Ok(outputs)
    }

    /// False if the expression is known to give the same without the input's field `name`.
    pub fn may_read(&self, name: &Text) -> bool {
        self.0.direct.as_ref().is_none_or(|direct| direct.reads(name))
    }

    /// As `may_read`, but false too if the field only becomes a member of the result, unchanged.
    pub fn may_compute_with(&self, name: &Text) -> bool {
        self.0.direct.as_ref().is_none_or(|direct| direct.computes_with(name))
    }

    /// As `run`, without the detour through text.
    pub fn each_output(&self, input: Value, variables: &[Value], take: impl FnMut(Value) -> Result<()>) -> Result<()> {
        self.evaluate(input, false, variables, take)
    }

    /// As `each_output`, for a record whose values have their types.
    #[inline]
    pub fn each_output_of(
        &self,
        input: &Input,
        record: Record<'_>,
        variables: &[Value],
        take: impl FnMut(Value) -> Result<()>,
    ) -> Result<()> {
        self.evaluate(input.value_of(record)?, input.has_types, variables, take)
    }

    fn evaluate(
        &self,
        input: Value,
        has_types: bool,
        variables: &[Value],
        mut take: impl FnMut(Value) -> Result<()>,
    ) -> Result<()> {
        let Program { key, expression, filter, direct, has_warned, .. } = &*self.0;
        compare::READS_LITERALS.set(has_types);
        compare::EQUATED_STRING_WITH_NUMBER.set(false);
        match direct.as_ref().map_or(Err(NoValue::Unsure), |direct| direct.evaluate(&input, variables)) {
            Ok(output) => take(output)?,
            Err(NoValue::Empty) => {}
            Err(NoValue::Unsure) => program::run(expression, filter, &input, variables, MAX_OUTPUTS, take)?,
        }
        if compare::EQUATED_STRING_WITH_NUMBER.get() && !has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "`{key}` tests whether a string equals the number that it spells. In jq they are never equal. Use \
                 `tonumber`, or `cast` the field first"
            );
        }
        Ok(())
    }
}
