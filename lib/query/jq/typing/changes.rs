//! Follows an assignment or a deletion to the place that it changes.

use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::{Opt, Part};
use tidepoll_record::{DataType, FieldType};
use tidepoll_value::Text;

use super::follow::{Code, Follower, Names, Outputs, some};
use super::shape::{Member, Members, Shape};
use crate::jq::value::Value;

/// What an assignment does to the value at its path.
#[derive(Clone, Copy)]
pub struct Change<'f> {
    pub apply: &'f dyn Fn(&Shape) -> Outputs,
    /// Unlike an assignment, `del` makes no object on the way.
    pub is_delete: bool,
}

impl Follower {
    pub fn assign<'t>(
        &self,
        path: &'t Code<'t>,
        input: &Shape,
        names: &Names<'t>,
        apply: &dyn Fn(&Shape) -> Outputs,
    ) -> Outputs {
        self.change(path, input, names, Change { apply, is_delete: false })
    }

    /// `input` with the change made at `path`.
    pub fn change<'t>(&self, path: &'t Code<'t>, input: &Shape, names: &Names<'t>, change: Change<'_>) -> Outputs {
        self.within_limits(|| match path {
            Term::Id => (change.apply)(input),
            Term::Path(start, steps) => {
                // An index is worked out from the input, and not from the value that it is applied to.
                let name = |(part, _): &'t (Part<Code<'t>>, Opt)| match part {
                    Part::Index(index) => match self.follow(index, input, names) {
                        Outputs { shape: Shape::Constant(Value::Text(name)), gives_any: true } => Some(Some(name)),
                        _ => None,
                    },
                    Part::Range(None, None) => Some(None),
                    Part::Range(..) => None,
                };
                let steps: Vec<_> = steps.0.iter().map(name).collect();
                let apply = |shape: &Shape| self.change_inside(shape, &steps, change);
                self.change(start, input, names, Change { apply: &apply, ..change })
            }
            Term::BinOp(first, BinaryOp::Comma, second) => {
                self.change(first, input, names, change).then(|changed| self.change(second, changed, names, change))
            }
            Term::BinOp(outer, BinaryOp::Pipe(None), inner) => {
                let apply = |shape: &Shape| self.change(inner, shape, names, change);
                self.change(outer, input, names, Change { apply: &apply, ..change })
            }
            Term::Call("select", condition) if condition.len() == 1 && names.find("select", 1).is_none() => {
                some(input.clone()).or((change.apply)(input))
            }
            _ => self.lost(),
        })
    }

    /// A step is a member's name, or `Some(None)` for `.[]`, or `None` if it is not known.
    fn change_inside(&self, input: &Shape, steps: &[Option<Option<Text>>], change: Change<'_>) -> Outputs {
        let Some((step, rest)) = steps.split_first() else { return (change.apply)(input) };
        let apply = |shape: &Shape| self.within_limits(|| self.change_inside(shape, rest, change));
        let name = match (step, input) {
            (_, Shape::Constant(Value::Null)) if change.is_delete => return some(Shape::NULL),
            (_, Shape::Typed(own, _)) if own.data() == Some(&DataType::Json) => return some(own.clone()),
            (Some(Some(name)), Shape::Object(_) | Shape::Constant(Value::Null)) => name,
            (Some(Some(name)), Shape::Typed(FieldType::Json | FieldType::Untyped, _)) => name,
            (Some(None), _) => return self.change_all(input, Change { apply: &apply, ..change }),
            _ => return some(self.lost().shape),
        };
        let mut members = input.members();
        let old = members.find(name);
        if old.is_none() && change.is_delete {
            return some(members);
        }
        let was_missing = old.as_ref().is_some_and(|old| old.may_be_missing);
        match apply(&members.get(name)) {
            Outputs { shape: Shape::Nothing, .. } => members.known.retain(|member| member.name != *name),
            Outputs { shape, gives_any } => {
                let may_be_missing = !gives_any || (change.is_delete && was_missing);
                members.is_loose |= was_missing;
                members.replace(Member { name: name.clone(), shape, may_be_missing });
            }
        }
        some(members)
    }

    /// `input` with the change made to each of its items or members.
    pub fn change_all(&self, input: &Shape, change: Change<'_>) -> Outputs {
        match input {
            Shape::List(item) => some(Shape::list(some(Shape::clone(item)).then(change.apply).shape)),
            Shape::Object(old) => {
                let changed = |member: &Member| {
                    let Outputs { shape, gives_any } = (change.apply)(&member.shape);
                    Member { name: member.name.clone(), shape, may_be_missing: member.may_be_missing || !gives_any }
                };
                let others = old.others.clone().map(|others| (change.apply)(&others.into()).shape.to_type());
                some(Members { known: old.known.iter().map(changed).collect(), others, is_loose: old.is_loose })
            }
            _ => some(self.lost().shape),
        }
    }
}
