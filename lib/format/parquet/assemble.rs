//! Puts lists, maps and structs back together as JSON, from the levels of their columns.

use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;
use tidepoll_base::error::Result;
use tidepoll_record::json::push_string;
use tidepoll_record::{Cells, Kind, MAX_DEPTH};

use super::leaf::{Levels, unreadable};
use crate::limits::too_deep;

/// A field, at any depth.
pub struct Field {
    /// Below this definition level it is null.
    defined_at: i16,
    /// Its columns, among all those of the file.
    pub leaves: Range<usize>,
    shape: Shape,
}

enum Shape {
    Value,
    Struct(Vec<(String, Field)>),
    /// A map's item is a key and a value, and a list's only a value.
    Items {
        repetition: i16,
        key: Option<Box<Field>>,
        value: Box<Field>,
    },
}

/// Where a field is, as the schema is walked.
#[derive(Clone, Copy, Default)]
pub struct Depth {
    definition: i16,
    repetition: i16,
    nesting: usize,
}

impl Field {
    /// Its columns start at `leaf`.
    pub fn new(of: &Type, mut depth: Depth, leaf: usize) -> Result<Self> {
        let info = of.get_basic_info();
        match info.has_repetition().then(|| info.repetition()) {
            Some(Repetition::REPEATED) => return Self::items(None, of, true, depth, leaf),
            Some(Repetition::OPTIONAL) => depth.definition += 1,
            _ => {}
        }
        Self::present(of, depth, leaf)
    }

    /// As `new`, once its repetition has been counted.
    fn present(of: &Type, mut depth: Depth, leaf: usize) -> Result<Self> {
        if of.is_primitive() {
            return Ok(Self { defined_at: depth.definition, leaves: leaf..leaf + 1, shape: Shape::Value });
        }
        depth.nesting += 1;
        if depth.nesting >= MAX_DEPTH / 2 {
            return Err(too_deep());
        }
        let is_repeated = |child: &Type| {
            child.get_basic_info().has_repetition() && child.get_basic_info().repetition() == Repetition::REPEATED
        };
        if let [child] = of.get_fields()
            && is_repeated(child)
        {
            let inner = if child.is_primitive() { &[][..] } else { child.get_fields() };
            // In the lists of older writers, the repeated field is itself the item.
            let is_wrapper = child.name() != "array" && child.name() != format!("{}_tuple", of.name());
            match (of.get_basic_info().converted_type(), inner) {
                (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [key, value]) => {
                    return Self::items(Some(key), value, false, depth, leaf);
                }
                (ConvertedType::LIST, [item]) if is_wrapper => return Self::items(None, item, false, depth, leaf),
                (ConvertedType::LIST, _) => return Self::items(None, child, true, depth, leaf),
                _ => {}
            }
        }
        let (mut members, mut end) = (Vec::new(), leaf);
        for child in of.get_fields() {
            let member = Self::new(child, depth, end)?;
            end = member.leaves.end;
            members.push((child.name().to_owned(), member));
        }
        if members.is_empty() {
            return Err(unreadable(format_args!("the group {:?} has no fields", of.name())));
        }
        Ok(Self { defined_at: depth.definition, leaves: leaf..end, shape: Shape::Struct(members) })
    }

    /// `is_repeated` says that `value` is the repeated field itself, and not inside it.
    fn items(key: Option<&Type>, value: &Type, is_repeated: bool, depth: Depth, leaf: usize) -> Result<Self> {
        let inner = Depth { definition: depth.definition + 1, repetition: depth.repetition + 1, ..depth };
        let key = key.map(|key| Self::new(key, inner, leaf).map(Box::new)).transpose()?;
        let first = key.as_ref().map_or(leaf, |key| key.leaves.end);
        let value =
            Box::new(if is_repeated { Self::present(value, inner, first) } else { Self::new(value, inner, first) }?);
        let leaves = leaf..value.leaves.end;
        Ok(Self {
            defined_at: depth.definition,
            leaves,
            shape: Shape::Items { repetition: inner.repetition, key, value },
        })
    }

    /// The definition level of its values, if it is one column.
    pub fn as_flat(&self) -> Option<i16> {
        matches!(self.shape, Shape::Value).then_some(self.defined_at)
    }

    /// Appends its next value as JSON. `None` if the columns disagree, or `out` has passed `max_bytes`.
    pub fn write(
        &self,
        columns: &mut [NestedColumn],
        values: &Cells,
        out: &mut String,
        max_bytes: usize,
    ) -> Option<()> {
        let first = &columns[self.leaves.start];
        let definitions = &first.levels.definitions;
        let definition = if definitions.is_empty() { 0 } else { *definitions.get(first.level)? };
        let is_empty = definition == self.defined_at && matches!(self.shape, Shape::Items { .. });
        if definition < self.defined_at || is_empty {
            columns[self.leaves.clone()].iter_mut().for_each(|column| column.level += 1);
            out.push_str(match &self.shape {
                Shape::Items { key: None, .. } if is_empty => "[]",
                _ if is_empty => "{}",
                _ => "null",
            });
            return Some(());
        }
        match &self.shape {
            Shape::Value => {
                let column = &mut columns[self.leaves.start];
                let index = column.values.next()?;
                column.level += 1;
                match values.kinds[index] {
                    Kind::Text => push_string(values.text(index), out),
                    Kind::Null => out.push_str("null"),
                    _ => out.push_str(values.text(index)),
                }
            }
            Shape::Struct(members) => {
                for (index, (name, member)) in members.iter().enumerate() {
                    out.push(if index == 0 { '{' } else { ',' });
                    push_string(name, out);
                    out.push(':');
                    member.write(columns, values, out, max_bytes)?;
                }
                out.push('}');
            }
            Shape::Items { repetition, key, value } => {
                out.push(if key.is_some() { '{' } else { '[' });
                loop {
                    if let Some(key) = key {
                        let start = out.len();
                        key.write(columns, values, out, max_bytes)?;
                        if !out[start..].starts_with('"') {
                            let name = out.split_off(start);
                            push_string(&name, out);
                        }
                        out.push(':');
                    }
                    value.write(columns, values, out, max_bytes).filter(|()| out.len() <= max_bytes)?;
                    let first = &columns[self.leaves.start];
                    if first.levels.repetitions.get(first.level) != Some(repetition) {
                        break;
                    }
                    out.push(',');
                }
                out.push(if key.is_some() { '}' } else { ']' });
            }
        }
        (out.len() <= max_bytes).then_some(())
    }
}

/// A run of one column, and how far it has been used.
#[derive(Default)]
pub struct NestedColumn {
    pub levels: Levels,
    pub level: usize,
    /// The indexes of the values that are left.
    pub values: Range<usize>,
}
