//! Works out the type of what an expression gives from the type of its input, without any record.
//!
//! It follows the expression with shapes in place of values. What it says must hold for every record. Where it cannot
//! follow, it says only whether text is untyped.

mod calls;
mod changes;
mod follow;
mod functions;
mod shape;

use jaq_core::load::parse::Term;
use tidepoll_record::{Batch, FieldType};
use tidepoll_value::Text;

use self::follow::{Follower, Names};
use self::shape::{Members, Shape};
use super::value::Value;

/// A member of a variable that is an object.
pub enum Given {
    Constant(Value),
    Typed(FieldType),
}

pub enum OutputType {
    /// Every output is an object with these fields, in this order.
    Rows(Vec<OutputColumn>),
    Documents(FieldType),
}

pub struct OutputColumn {
    pub name: String,
    pub field_type: FieldType,
    /// The column of the input that it is a copy of.
    pub source: Option<usize>,
}

/// For the outputs of all of `terms`, on the records of `input`. `variable` is named with its `$`.
pub fn of(terms: &[Term<&str>], input: &Batch, variable: &str, given: Vec<(&str, Given)>) -> OutputType {
    let mut members = Members { others: Some(FieldType::Json), ..Members::default() };
    for (name, member) in given {
        let shape = match member {
            Given::Constant(value) => Shape::Constant(value),
            Given::Typed(field_type) => field_type.into(),
        };
        members.set(Text::new(name), shape);
    }
    let record_type = input.record_type();
    let record = input.schema().map_or_else(|| record_type.clone().into(), |schema| Shape::of_row(schema));
    let (follower, names) =
        (Follower::new(record_type.rearranged()), Names::default().with_value(variable, members.into()));
    match terms.iter().fold(Shape::Nothing, |all, term| all.or(&follower.follow(term, &record, &names).shape)) {
        Shape::Object(members) if members.is_exact() && !members.known.is_empty() => {
            let column = |member: &shape::Member| OutputColumn {
                name: member.name.as_str().to_owned(),
                field_type: member.shape.to_type(),
                source: if let Shape::Typed(_, source) = member.shape { source } else { None },
            };
            OutputType::Rows(members.known.iter().map(column).collect())
        }
        other => OutputType::Documents(other.to_type()),
    }
}
