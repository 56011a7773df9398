//! An expression that is ready for the records of one type. Each record is evaluated directly if it can be, and else by
//! jaq, with the same result.

use std::sync::Arc;

use chrono_tz::Tz;
use tidepoll_base::error::Result;
use tidepoll_record::{Batch, TableBuilder};
use tidepoll_value::Text;

use super::direct::{self, Code, Frame, Layout, NoValue};
use super::input::Input;
use super::program::{self, Program};
use super::uuid;
use super::value::Value;

/// Usable from several threads at once.
pub struct Prepared {
    program: Arc<Program>,
    zone: Tz,
    pub(super) code: Option<Code>,
    members: Vec<Text>,
}

/// Runs an expression on the records of one batch.
pub struct Runner<'a> {
    prepared: &'a Prepared,
    batch: &'a Batch,
    input: Input,
    direct: Option<(&'a Code, Frame<'a>)>,
}

/// One result of an expression.
pub struct Output<'r, 'a>(Held<'r, 'a>);

enum Held<'r, 'a> {
    InFrame(&'r mut Frame<'a>, &'a Layout),
    /// With the names of `Prepared::members`.
    AsValue(Value, &'a [Text]),
}

impl Prepared {
    pub(super) fn new(program: Arc<Program>, zone: Tz, batch: &Batch, members: Option<Vec<Text>>) -> Self {
        // Direct evaluation may call in another order than jaq, which would swap two values of `uuid`.
        let term = program::parse(&program.expression).ok().filter(|_| program.uuid_places <= 1);
        let code = term.and_then(|term| direct::compile(&term, &program.variables, batch, members.as_deref()));
        Self { program, zone, code, members: members.unwrap_or_default() }
    }

    /// `batch` must have the schema and the record type of the one that the expression was prepared for.
    pub fn runner<'a>(&'a self, batch: &'a Batch) -> Runner<'a> {
        let direct = self.code.as_ref().map(|code| (code, code.frame(batch.record(0))));
        Runner { prepared: self, batch, input: Input::new(batch), direct }
    }
}

impl<'a> Runner<'a> {
    /// Says what `uuid` is made of in the next call of `each_output`.
    pub fn identify(&self, identity: u128) {
        uuid::IDENTITY.set(identity);
    }

    /// Gives `take` each result for the record at `index`. A failure is a `BadRecord`.
    #[inline]
    pub fn each_output(
        &mut self,
        index: usize,
        variables: &[Value],
        mut take: impl FnMut(Output<'_, 'a>) -> Result<()>,
    ) -> Result<()> {
        let (Prepared { program, zone, members, .. }, record) = (self.prepared, self.batch.record(index));
        program.evaluating(self.input.has_types, *zone, || {
            if let Some((code, frame)) = &mut self.direct {
                let code: &'a Code = code;
                match code.run(frame, record, variables) {
                    Ok(()) => return take(Output(Held::InFrame(frame, &code.output))),
                    Err(NoValue::Empty) => return Ok(()),
                    Err(NoValue::Unsure) => uuid::CALLS.set(0),
                }
            }
            program.run(&self.input.value_of(record)?, variables, |value| take(Output(Held::AsValue(value, members))))
        })
    }
}

impl Output<'_, '_> {
    /// For an expression that was prepared without `members`, as is `write_json`.
    #[inline]
    pub fn is_true(&self) -> bool {
        match &self.0 {
            Held::InFrame(frame, layout) => frame.is_true(layout),
            Held::AsValue(value, _) => value.is_true(),
        }
    }

    /// Appends JSON on one line. After an error, part of it may have been appended.
    #[inline]
    pub fn write_json(&mut self, out: &mut Vec<u8>) -> Result<()> {
        match &mut self.0 {
            Held::InFrame(frame, layout) => frame.write_json(layout, out),
            Held::AsValue(value, _) => value.write_json(out),
        }
    }

    /// Adds a member to the row that is being built: the one at `index` of the `members` that were prepared.
    #[inline]
    pub fn push_member(&mut self, index: usize, rows: &mut TableBuilder) -> Result<()> {
        match &mut self.0 {
            Held::InFrame(frame, Layout::Array(members)) => frame.push_cell(&members[index], rows),
            Held::InFrame(..) => unreachable!("the expression was prepared without members"),
            Held::AsValue(value, names) => value.member(&names[index]).push_cell(rows),
        }
    }

    /// The value, with the type of each text, and whether it was evaluated directly.
    #[cfg(test)]
    pub(super) fn inspect(&self) -> (Option<Value>, bool) {
        match &self.0 {
            Held::InFrame(frame, layout) => (frame.build(layout), true),
            Held::AsValue(value, _) => (Some(value.clone()), false),
        }
    }
}
