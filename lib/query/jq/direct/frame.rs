//! The values that an expression has computed for one record. Its buffers are used again for the next record.

use std::borrow::Cow;
use std::ops::Range;

use tidepoll_record::{Cell, FieldType, Kind, Record, json};
use tidepoll_value::{Decimal, Number, Text, TextType, TypedStr};

use crate::jq::value::Value;

/// Where a value is found.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Column(usize),
    Register(usize),
}

/// The register that is always null.
pub const NULL: Place = Place::Register(0);

/// One value, which owns nothing.
#[derive(Clone, Copy)]
pub enum Slot<'a> {
    Null,
    Bool(bool),
    /// A valid JSON number, as it is written.
    Digits(&'a str),
    /// As `Number::of_truth`.
    Truth(bool),
    /// The digits and the scale of a `Decimal`.
    Exact(i64, u32),
    Text(&'a str, TextType),
    /// Text from this start to this end of `Frame::made`.
    Made(usize, usize, TextType),
    /// An array or an object.
    Json(&'a str, &'a FieldType),
    /// Any other number, array or object, at this index of `Frame::held`.
    Held(usize),
}

pub enum Constant {
    Bool(bool),
    Number(String),
    Text(Text),
}

/// What a frame holds before the first instruction.
#[derive(Default)]
pub struct Inputs {
    pub register_count: usize,
    /// Each with its register.
    pub constants: Vec<(usize, Constant)>,
    /// Of a table.
    pub columns: Vec<(TextType, FieldType)>,
    /// The register of a record that is a document, and its type.
    pub document: Option<(usize, FieldType)>,
    /// The register, name and type of each member of the document that is read. One scan finds them all.
    pub fields: Vec<(usize, Text, FieldType)>,
}

pub struct Frame<'a> {
    inputs: &'a Inputs,
    record: Record<'a>,
    pub(super) registers: Vec<Slot<'a>>,
    pub(super) made: String,
    pub(super) held: Vec<Value>,
    /// The names met so far in the objects that are being written.
    pub(super) names: Vec<Cow<'a, str>>,
}

impl<'a> Slot<'a> {
    #[inline]
    pub fn is_true(self) -> bool {
        !matches!(self, Self::Null | Self::Bool(false) | Self::Truth(false))
    }

    /// `None` if it has too many digits for a slot.
    #[inline]
    pub fn of_decimal(decimal: Decimal) -> Option<Self> {
        Some(Self::Exact(decimal.digits.try_into().ok().filter(|_| decimal.scale <= 18)?, decimal.scale))
    }

    fn of_boolean_column(digits: &'a str) -> Self {
        if matches!(digits, "0" | "1") { Self::Truth(digits == "1") } else { Self::Digits(digits) }
    }

    fn of_constant(constant: &'a Constant) -> Self {
        match constant {
            Constant::Bool(value) => Self::Bool(*value),
            Constant::Number(digits) => Decimal::of_short(digits.as_bytes())
                .filter(|decimal| decimal.into_number().to_string() == *digits)
                .and_then(Self::of_decimal)
                .unwrap_or(Self::Digits(digits)),
            Constant::Text(text) => Self::Text(text.as_str(), TextType::Open),
        }
    }
}

#[inline]
pub fn exact_number(digits: i64, scale: u32) -> Number {
    Decimal { digits: digits.into(), scale }.into_number()
}

impl<'a> Frame<'a> {
    pub(super) fn new(inputs: &'a Inputs, record: Record<'a>) -> Self {
        let mut registers = vec![Slot::Null; inputs.register_count];
        for (register, constant) in &inputs.constants {
            registers[*register] = Slot::of_constant(constant);
        }
        Self { inputs, record, registers, made: String::new(), held: Vec::new(), names: Vec::new() }
    }

    /// Moves on to `record`. `None` for a document that is no object.
    #[inline]
    pub(super) fn load(&mut self, record: Record<'a>) -> Option<()> {
        self.record = record;
        self.made.clear();
        self.held.clear();
        match &self.inputs.document {
            Some((register, record_type)) => self.load_document(*register, record_type),
            None => Some(()),
        }
    }

    fn load_document(&mut self, register: usize, record_type: &'a FieldType) -> Option<()> {
        let (document, fields) = (self.record.document()?.trim_ascii(), &self.inputs.fields);
        let members = json::each_member(document)?;
        self.registers[register] = Slot::Json(document, record_type);
        if fields.is_empty() {
            return Some(());
        }
        for (register, ..) in fields {
            self.registers[*register] = Slot::Null;
        }
        for (name, cell) in members {
            if let Some((register, _, own)) = fields.iter().find(|(_, wanted, _)| wanted.as_str() == name) {
                self.registers[*register] = self.slot_of_cell(cell, own);
            }
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn get(&self, place: Place) -> Slot<'a> {
        match place {
            Place::Register(register) => self.registers[register],
            Place::Column(column) => match self.record.kind_and_text(column) {
                (Kind::Text, text) => Slot::Text(text, self.inputs.columns[column].0),
                (Kind::Number, digits) if self.inputs.columns[column].0 != TextType::Truth => Slot::Digits(digits),
                (Kind::Number, digits) => Slot::of_boolean_column(digits),
                (Kind::Null, _) => Slot::Null,
                (Kind::Bool, text) => Slot::Bool(text == "true"),
                (Kind::Json, nested) => Slot::Json(nested, &self.inputs.columns[column].1),
            },
        }
    }

    #[inline]
    pub(super) fn slot_of_cell(&mut self, cell: Cell<'a>, own: &'a FieldType) -> Slot<'a> {
        match cell {
            Cell::Null => Slot::Null,
            Cell::Bool(value) => Slot::Bool(value),
            Cell::Number(digits) if own.is_truth() => Slot::of_boolean_column(digits),
            Cell::Number(digits) => Slot::Digits(digits),
            Cell::Text(Cow::Borrowed(text)) => Slot::Text(text, own.text_type()),
            Cell::Text(Cow::Owned(text)) => self.keep_text(&text, own.text_type()),
            Cell::Json(nested) => Slot::Json(nested, own),
        }
    }

    pub(super) fn keep_text(&mut self, text: &str, text_type: TextType) -> Slot<'a> {
        let start = self.made.len();
        self.made.push_str(text);
        Slot::Made(start, self.made.len(), text_type)
    }

    pub(super) fn keep(&mut self, value: Value) -> Slot<'a> {
        match value {
            Value::Null => Slot::Null,
            Value::Bool(value) => Slot::Bool(value),
            Value::Number(Number::Int(int)) => Slot::Exact(int as i64, 0),
            Value::Number(number) if let Some(truth) = number.truth() => Slot::Truth(truth),
            Value::Text(text) => self.keep_text(text.as_str(), text.text_type()),
            other => {
                self.held.push(other);
                Slot::Held(self.held.len() - 1)
            }
        }
    }

    /// As jaq has it. `None` if it is nested too deep.
    pub(super) fn value(&self, slot: Slot<'a>) -> Option<Value> {
        Some(match slot {
            Slot::Null => Value::Null,
            Slot::Bool(value) => Value::Bool(value),
            Slot::Digits(digits) => Value::Number(Number::from_json(digits)),
            Slot::Truth(truth) => Value::Number(Number::of_truth(truth)),
            Slot::Exact(digits, scale) => Value::Number(exact_number(digits, scale)),
            Slot::Text(text, text_type) => Value::Text(Text::of(text, text_type)),
            Slot::Made(start, end, text_type) => Value::Text(Text::of(&self.made[start..end], text_type)),
            Slot::Json(nested, own) => Value::from_cell(&Cell::Json(nested), own, 0).ok()?,
            Slot::Held(index) => self.held[index].clone(),
        })
    }

    /// `None` unless it is text.
    #[inline(always)]
    pub(super) fn text(&self, slot: Slot<'a>) -> Option<TypedStr<'_>> {
        match slot {
            Slot::Text(text, text_type) => Some(TypedStr(text, text_type)),
            Slot::Made(start, end, text_type) => Some(TypedStr(&self.made[start..end], text_type)),
            _ => None,
        }
    }

    /// The bytes `range` of a text. As in `operators::part_of`, a part of untyped text is untyped too.
    #[inline]
    pub(super) fn part(whole: Slot<'a>, range: Range<usize>) -> Option<Slot<'a>> {
        let of_part = |own| if own == TextType::Untyped { own } else { TextType::Open };
        match whole {
            Slot::Text(text, own) => Some(Slot::Text(&text[range], of_part(own))),
            Slot::Made(start, _, own) => Some(Slot::Made(start + range.start, start + range.end, of_part(own))),
            _ => None,
        }
    }

    /// One text of all `parts`: text as it is, and anything else as JSON.
    #[inline]
    pub(super) fn join(&mut self, parts: &[Place], text_type: TextType) -> Option<Slot<'a>> {
        let start = self.made.len();
        for part in parts {
            match self.get(*part) {
                Slot::Text(text, _) | Slot::Digits(text) => self.made.push_str(text),
                Slot::Made(start, end, _) => self.made.extend_from_within(start..end),
                Slot::Exact(digits, scale) => exact_number(digits, scale).push_to(&mut self.made),
                other => {
                    let plain = self.value(other)?.to_plain();
                    self.made.push_str(&plain);
                }
            }
        }
        Some(Slot::Made(start, self.made.len(), text_type))
    }
}
