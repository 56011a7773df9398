//! Runs compiled instructions on one record.

use std::rc::Rc;

use tidepoll_record::Record;
use tidepoll_value::TextType;

use super::code::{Code, Instruction, Layout, Operation};
use super::frame::{Frame, Slot};
use super::functions;
use super::operators::equals;
use crate::jq::program;
use crate::jq::value::{Value, set};

pub enum NoValue {
    Empty,
    /// jaq must decide.
    Unsure,
}

impl Code {
    /// For the records of the batch that `record` is in.
    pub fn frame<'a>(&'a self, record: Record<'a>) -> Frame<'a> {
        Frame::new(&self.inputs, record)
    }

    /// Fills `frame` with the values that `output` is made of.
    #[inline]
    pub fn run<'a>(&self, frame: &mut Frame<'a>, record: Record<'a>, variables: &[Value]) -> Result<(), NoValue> {
        frame.load(record).ok_or(NoValue::Unsure)?;
        frame.run(&self.instructions, variables)
    }
}

impl<'a> Frame<'a> {
    fn run(&mut self, instructions: &[Instruction], variables: &[Value]) -> Result<(), NoValue> {
        for instruction in instructions {
            match instruction {
                Instruction::Set(register, operation) => {
                    let result = match operation {
                        Operation::Call(function, places) => function(self, places),
                        other => self.compute(other, variables),
                    };
                    self.registers[*register] = result.ok_or(NoValue::Unsure)?;
                }
                Instruction::If(condition, then, otherwise) => {
                    self.run(if self.get(*condition).is_true() { then } else { otherwise }, variables)?;
                }
                Instruction::Stop => return Err(NoValue::Empty),
                Instruction::GiveUp => return Err(NoValue::Unsure),
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn compute(&mut self, operation: &Operation, variables: &[Value]) -> Option<Slot<'a>> {
        let value = match operation {
            Operation::Call(function, places) => return function(self, places),
            Operation::Join(parts) => return self.join(parts, TextType::Open),
            Operation::Replace(places, is_global, new) => return functions::replace(self, places, *is_global, new),
            Operation::IsAmong(wanted, all) => {
                let mut answers = all.iter().map(|other| equals(self, *other, *wanted));
                return answers.find(|answer| *answer != Some(false)).unwrap_or(Some(false)).map(Slot::Bool);
            }
            Operation::Variable(index) => variables.get(*index)?.clone(),
            Operation::Build(layout) => self.build(layout)?,
            Operation::Jaq(filter, input) => {
                let mut only = None;
                let take = |output| {
                    only = Some(output);
                    Ok(())
                };
                program::run("", filter, &self.value(self.get(*input))?, variables, 1, take).ok()?;
                only?
            }
        };
        Some(self.keep(value))
    }

    /// The branch that this record has taken.
    #[inline(always)]
    pub(super) fn chosen<'l>(&self, mut layout: &'l Layout) -> &'l Layout {
        while let Layout::Either(condition, both) = layout {
            layout = &both[usize::from(!self.get(*condition).is_true())];
        }
        layout
    }

    #[inline]
    pub fn is_true(&self, layout: &Layout) -> bool {
        if let Layout::One(place) = self.chosen(layout) { self.get(*place).is_true() } else { true }
    }

    /// As jaq would give it. `None` if it is nested too deep.
    pub fn build(&self, layout: &Layout) -> Option<Value> {
        match self.chosen(layout) {
            Layout::One(place) => self.value(self.get(*place)),
            Layout::Array(items) => items.iter().map(|item| self.build(item)).collect(),
            Layout::Object(object) => {
                let mut members = Vec::new();
                if let Some(base) = object.base {
                    let Value::Object(all) = self.value(self.get(base))? else { return None };
                    members = Rc::unwrap_or_clone(all);
                    members.retain(|(name, _)| !object.removed.contains(name));
                }
                for member in &object.members {
                    set(&mut members, member.name.clone(), self.build(&member.value)?);
                }
                Some(Value::Object(Rc::new(members)))
            }
            Layout::Either(..) | Layout::Unreachable => None,
        }
    }
}
