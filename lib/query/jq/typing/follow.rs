//! Follows an expression's terms with shapes in place of values.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::{Opt, Part};
use jaq_core::{Filter, ValT};
use tidepoll_record::{DataType, FieldType};
use tidepoll_value::Text;

use super::functions;
use super::shape::{Members, Shape};
use crate::jq::data::JqData;
use crate::jq::value::Value;

/// Past either, the rest of an expression is not followed.
const MAX_STEPS: u32 = 200_000;
const MAX_DEPTH: u32 = 60;

pub type Code<'t> = Term<&'t str>;

/// What a term gives.
#[derive(Clone)]
pub struct Outputs {
    /// Of each of them.
    pub shape: Shape,
    /// Unless it fails, it gives at least one.
    pub gives_any: bool,
}

pub const NONE: Outputs = Outputs { shape: Shape::Nothing, gives_any: false };

pub fn some(shape: impl Into<Shape>) -> Outputs {
    Outputs { shape: shape.into(), gives_any: true }
}

impl Outputs {
    pub fn or(self, other: Self) -> Self {
        Self { shape: self.shape.or(&other.shape), gives_any: self.gives_any && other.gives_any }
    }

    /// Gives nothing unless `is_reached`.
    pub fn only_if(self, is_reached: bool) -> Self {
        Self { gives_any: self.gives_any && is_reached, ..self }
    }

    pub fn then(self, next: impl FnOnce(&Shape) -> Self) -> Self {
        if matches!(self.shape, Shape::Nothing) { self } else { next(&self.shape).only_if(self.gives_any) }
    }
}

/// The variables and functions that the expression has defined, the latest first.
#[derive(Clone, Default)]
pub struct Names<'t>(Option<Rc<(&'t str, usize, Meaning<'t>, Names<'t>)>>);

pub enum Meaning<'t> {
    Value(Shape),
    /// With the names that its body can see.
    Function(&'t [&'t str], &'t Code<'t>, Names<'t>),
    /// A function within its own body.
    Recursion,
}

impl<'t> Names<'t> {
    pub fn with(&self, name: &'t str, arguments: usize, meaning: Meaning<'t>) -> Self {
        Self(Some(Rc::new((name, arguments, meaning, self.clone()))))
    }

    pub fn with_value(&self, name: &'t str, shape: Shape) -> Self {
        self.with(name, 0, Meaning::Value(shape))
    }

    fn with_function(&self, Def { name, args, body }: &'t Def<&'t str>) -> Self {
        self.with(name, args.len(), Meaning::Function(args, body, self.with(name, args.len(), Meaning::Recursion)))
    }

    pub fn find(&self, name: &str, arguments: usize) -> Option<&Meaning<'t>> {
        let mut all = std::iter::successors(self.0.as_deref(), |(.., earlier)| earlier.0.as_deref());
        all.find(|known| known.0 == name && known.1 == arguments).map(|known| &known.2)
    }
}

pub struct Follower {
    /// For a value that cannot be followed.
    unknown: FieldType,
    steps: Cell<u32>,
    depth: Cell<u32>,
    /// Calls that are run on constants, by the address of their term.
    pub compiled: RefCell<HashMap<usize, Option<Filter<JqData>>>>,
}

impl Follower {
    pub fn new(unknown: FieldType) -> Self {
        Self { unknown, steps: Cell::new(0), depth: Cell::new(0), compiled: RefCell::default() }
    }

    pub fn lost(&self) -> Outputs {
        some(self.unknown.clone()).only_if(false)
    }

    pub fn follow<'t>(&self, term: &'t Code<'t>, input: &Shape, names: &Names<'t>) -> Outputs {
        self.within_limits(|| self.term(term, input, names))
    }

    pub fn within_limits(&self, work: impl FnOnce() -> Outputs) -> Outputs {
        if self.steps.get() >= MAX_STEPS || self.depth.get() >= MAX_DEPTH {
            return self.lost();
        }
        self.steps.update(|steps| steps + 1);
        self.depth.update(|depth| depth + 1);
        let outputs = work();
        self.depth.update(|depth| depth - 1);
        outputs
    }

    fn term<'t>(&self, term: &'t Code<'t>, input: &Shape, names: &Names<'t>) -> Outputs {
        let follow = |term| self.follow(term, input, names);
        match term {
            Term::Id => some(input.clone()),
            Term::Num(digits) => Value::from_num(digits).map_or(NONE, |number| some(Shape::Constant(number))),
            Term::Neg(inner) => follow(inner).then(|shape| match shape {
                Shape::Constant(value) => (-value.clone()).map_or(NONE, |value| some(Shape::Constant(value))),
                _ => self.calculate(&Shape::Constant(0_isize.into()), Math::Sub, shape),
            }),
            Term::Str(format, pieces) => {
                let (mut text, mut gives_any) = (format.is_none().then(String::new), true);
                for piece in pieces {
                    let constant = match piece {
                        StrPart::Str(part) => Some((*part).to_owned()),
                        StrPart::Char(character) => Some(character.to_string()),
                        StrPart::Term(inner) => {
                            let inner = follow(inner);
                            gives_any &= inner.gives_any;
                            if let Shape::Constant(Value::Text(part)) = inner.shape {
                                Some(part.as_str().into())
                            } else {
                                None
                            }
                        }
                    };
                    text = text.zip(constant).map(|(text, more)| text + &more);
                }
                some(text.map_or(DataType::TEXT.into(), |text| Shape::Constant(text.into()))).only_if(gives_any)
            }
            Term::Arr(items) => some(Shape::list(items.as_deref().map_or(Shape::Nothing, |items| follow(items).shape))),
            Term::Obj(entries) => self.object(entries, input, names),
            Term::BinOp(left, operator, right) => self.binary(left, operator, right, input, names),
            Term::IfThenElse(branches, otherwise) => {
                let mut all = some(Shape::Nothing);
                for (condition, then) in branches {
                    let condition = follow(condition);
                    all = all.only_if(condition.gives_any);
                    match condition.shape.truth() {
                        Some(true) => return all.or(follow(then)),
                        Some(false) => {}
                        None => all = all.or(follow(then)),
                    }
                }
                all.or(otherwise.as_deref().map_or_else(|| some(input.clone()), follow))
            }
            Term::TryCatch(body, None) => follow(body).only_if(false),
            Term::TryCatch(body, Some(catch)) => {
                follow(body).or(self.follow(catch, &self.unknown.clone().into(), names))
            }
            Term::Def(definitions, body) => {
                self.follow(body, input, &definitions.iter().fold(names.clone(), |names, it| names.with_function(it)))
            }
            Term::Var(name) => match names.find(name, 0) {
                Some(Meaning::Value(shape)) => some(shape.clone()),
                _ => self.lost(),
            },
            Term::Path(start, path) => path.0.iter().fold(follow(start), |before, (part, opt)| {
                let step = |shape: &Shape| match part {
                    Part::Index(index) => follow(index).then(|index| match index {
                        Shape::Constant(Value::Text(name)) => some(shape.member(name)),
                        Shape::Object(_) => self.lost(),
                        _ => some(shape.item().or(&Shape::NULL)),
                    }),
                    Part::Range(None, None) => some(shape.item()).only_if(false),
                    Part::Range(from, to) => {
                        let sliced = match (shape, shape.to_type()) {
                            (Shape::List(_), _) => shape.clone(),
                            (_, own) if own.data().is_some_and(DataType::is_spelled_as_text) => own.made_text().into(),
                            (_, own) => own.rearranged().into(),
                        };
                        some(sliced).only_if(from.iter().chain(to).all(|bound| follow(bound).gives_any))
                    }
                };
                before.then(step).only_if(matches!(opt, Opt::Essential))
            }),
            Term::Call(name, arguments) => self.call(term, name, arguments, input, names),
            Term::Recurse | Term::Label(..) | Term::Break(_) | Term::Fold(..) => self.lost(),
        }
    }

    fn object<'t>(&self, entries: &'t [(Code<'t>, Option<Code<'t>>)], input: &Shape, names: &Names<'t>) -> Outputs {
        let (mut members, mut gives_any) = (Members::default(), true);
        for (key, value) in entries {
            let name = match (key, value) {
                (Term::Var(variable), None) => some(Shape::Constant(Value::text(&variable[1..]))),
                _ => self.follow(key, input, names),
            };
            let value = match (key, value, &name.shape) {
                (_, Some(value), _) | (value @ Term::Var(_), None, _) => self.follow(value, input, names),
                (_, None, Shape::Constant(Value::Text(name))) => some(input.member(name)),
                _ => self.lost(),
            };
            gives_any &= name.gives_any && value.gives_any;
            match name.shape {
                Shape::Constant(Value::Text(name)) => members.set(name, value.shape),
                _ => members.merge(&Members { others: Some(value.shape.to_type()), ..Members::default() }),
            }
        }
        some(members).only_if(gives_any)
    }

    fn calculate(&self, left: &Shape, operator: Math, right: &Shape) -> Outputs {
        some(functions::calculate(left, operator, right).unwrap_or_else(|| self.lost().shape))
    }

    fn binary<'t>(
        &self,
        left: &'t Code<'t>,
        operator: &'t BinaryOp<&'t str>,
        right: &'t Code<'t>,
        input: &Shape,
        names: &Names<'t>,
    ) -> Outputs {
        let follow = |term| self.follow(term, input, names);
        let both = |combine: &dyn Fn(&Shape, &Shape) -> Outputs| {
            follow(left).then(|left| follow(right).then(|right| combine(left, right)))
        };
        let assign = |apply: &dyn Fn(&Shape) -> Outputs| self.assign(left, input, names, apply);
        match operator {
            BinaryOp::Pipe(None) => follow(left).then(|shape| self.follow(right, shape, names)),
            BinaryOp::Pipe(Some(pattern)) => {
                follow(left).then(|shape| self.follow(right, input, &self.bind(pattern, shape, names)))
            }
            BinaryOp::Comma => {
                let (left, right) = (follow(left), follow(right));
                Outputs { gives_any: left.gives_any || right.gives_any, ..left.or(right) }
            }
            BinaryOp::Alt => alternative(follow(left), follow(right)),
            BinaryOp::And | BinaryOp::Or => follow(left).then(|left| {
                let decisive = matches!(operator, BinaryOp::Or);
                let right = follow(right);
                match (left.truth(), right.shape.truth()) {
                    (Some(left), _) if left == decisive => some(Shape::Constant(decisive.into())),
                    (Some(_), Some(truth)) => some(Shape::Constant(truth.into())).only_if(right.gives_any),
                    _ => some(DataType::Bool).only_if(right.gives_any),
                }
            }),
            BinaryOp::Cmp(operator) => both(&|left, right| match (left, right) {
                (Shape::Constant(left @ Value::Text(_)), Shape::Constant(right @ Value::Text(_))) => {
                    left.compares(*operator, right).map_or(NONE, |truth| some(Shape::Constant(truth.into())))
                }
                _ => some(DataType::Bool),
            }),
            BinaryOp::Math(operator) => both(&|left, right| self.calculate(left, *operator, right)),
            BinaryOp::Assign => follow(right).then(|new| assign(&|_| some(new.clone()))),
            BinaryOp::Update => assign(&|old| self.follow(right, old, names)),
            BinaryOp::UpdateMath(operator) => {
                follow(right).then(|new| assign(&|old| self.calculate(old, *operator, new)))
            }
            BinaryOp::UpdateAlt => {
                follow(right).then(|new| assign(&|old| alternative(some(old.clone()), some(new.clone()))))
            }
        }
    }

    fn bind<'t>(&self, pattern: &'t Pattern<&'t str>, shape: &Shape, names: &Names<'t>) -> Names<'t> {
        match pattern {
            Pattern::Var(name) => names.with_value(name, shape.clone()),
            Pattern::Arr(items) => {
                items.iter().fold(names.clone(), |names, item| self.bind(item, &shape.item().or(&Shape::NULL), &names))
            }
            Pattern::Obj(entries) => entries.iter().fold(names.clone(), |bound, (key, inner)| {
                let member = match key {
                    Term::Str(None, pieces) if let [StrPart::Str(name)] = pieces[..] => shape.member(&Text::new(name)),
                    _ => self.lost().shape,
                };
                self.bind(inner, &member, &bound)
            }),
        }
    }
}

/// For `left // right`.
fn alternative(left: Outputs, right: Outputs) -> Outputs {
    match left.shape.truth() {
        Some(false) => right,
        Some(true) if left.gives_any => left,
        _ => Outputs { gives_any: right.gives_any, ..left.or(right) },
    }
}
