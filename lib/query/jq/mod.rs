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
mod local_time;
mod operators;
mod patterns;
mod prepared;
mod program;
#[cfg(test)]
mod tests;
mod text;
mod typing;
mod uuid;
mod value;

use std::sync::Arc;

use chrono_tz::Tz;
pub use prepared::{Output, Prepared, Runner};
use program::Program;
use tidepoll_base::error::Result;
use tidepoll_record::Batch;
use tidepoll_value::Text;
pub use typing::{Given, OutputColumn, OutputType};
pub use value::Value;

/// Compiled once; cheap to clone, and usable from any thread.
#[derive(Clone)]
pub struct Jq {
    program: Arc<Program>,
    zone: Tz,
}

impl Jq {
    /// `key` names the setting in errors. `variables` are named without their `$`. Only an expression with `$meta`
    /// is about a record, and so has `uuid`.
    pub fn compile(key: &str, expression: &str, variables: &[&str]) -> Result<Self> {
        let program = Program::new(key, expression, variables).map_err(|error| error.under(key))?;
        Ok(Self { program: Arc::new(program), zone: Tz::UTC })
    }

    /// Sets the zone of local times, which is otherwise UTC. Every expression of a job gets the job's.
    #[must_use]
    pub fn in_zone(self, zone: Tz) -> Self {
        Self { zone, ..self }
    }

    /// Whether it needs `Runner::identify` for each record.
    pub fn calls_uuid(&self) -> bool {
        self.program.uuid_places > 0
    }

    /// What is known of all that any of `expressions` gives for the records of `input`. `variable` is named with its `$`,
    /// and is an object with the members that are `given`.
    pub fn output_type<'a>(
        expressions: impl Iterator<Item = &'a Self>,
        input: &Batch,
        variable: &str,
        given: Vec<(&str, Given)>,
    ) -> OutputType {
        let terms: Vec<_> = expressions.flat_map(|jq| program::parse(&jq.program.expression)).collect();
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

    /// As `run`, without the detour through text.
    pub fn each_output(&self, input: Value, variables: &[Value], take: impl FnMut(Value) -> Result<()>) -> Result<()> {
        self.program.evaluating(false, self.zone, || self.program.run(&input, variables, take))
    }

    /// For the batches that have the schema and the record type of `batch`. `members` says that every result is an
    /// object, of which only those members are needed.
    pub fn prepare(&self, batch: &Batch, members: Option<Vec<Text>>) -> Prepared {
        Prepared::new(Arc::clone(&self.program), self.zone, batch, members)
    }
}
