//! From a parsed expression to instructions, for one type of record.
//!
//! Every part that jaq would evaluate gets its instructions, even if its value is not used, since it may fail.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Pattern, Term};
use jaq_core::ops::Math;
use jaq_core::path::Part;
use tidepoll_record::Batch;
use tidepoll_value::{Number, Text};

use super::code::{Code, Instruction, Layout, Object, Operation};
use super::emit::Emitter;
use super::frame::{Constant, NULL};
use super::{functions, operators};
use crate::jq::patterns::Piece;
use crate::jq::{program, uuid};

/// Bounds the registers and the parts of a layout. A short expression can double either with each step.
const MOST_PARTS: usize = 20_000;

type Syntax<'s> = Term<&'s str>;

/// What a part of the expression can see.
#[derive(Clone)]
struct Scope<'s> {
    /// Named with their `$`, as are the `locals`.
    variables: &'s [String],
    locals: Vec<(&'s str, Layout)>,
    /// Whether the whole expression has no output if this part has none.
    may_stop: bool,
}

/// `None` if only jaq can run it. With `members`, the output is the array of those members of each result.
pub fn compile<'s>(
    term: &Syntax<'s>,
    variables: &'s [String],
    batch: &Batch,
    members: Option<&[Text]>,
) -> Option<Code> {
    let (mut emitter, record) = Emitter::new(batch);
    let mut output = Scope { variables, locals: Vec::new(), may_stop: true }.term(&mut emitter, term, &record)?;
    if let Some(names) = members {
        output = Layout::Array(names.iter().map(|name| emitter.field(&output, name)).collect::<Option<_>>()?);
    }
    Some(emitter.finish(output))
}

impl<'s> Scope<'s> {
    fn term(&self, code: &mut Emitter, term: &Syntax<'s>, input: &Layout) -> Option<Layout> {
        let start = code.instructions.len();
        let layout = self.directly(code, term, input).or_else(|| {
            code.instructions.truncate(start);
            self.through_jaq(code, term, input)
        })?;
        (code.register_count().max(layout.size()) <= MOST_PARTS).then_some(layout)
    }

    /// For a part that must have a value. What follows if it has none is for jaq to say.
    fn operand(&self, code: &mut Emitter, term: &Syntax<'s>, input: &Layout) -> Option<Layout> {
        Self { may_stop: false, ..self.clone() }.term(code, term, input)
    }

    fn operands(&self, code: &mut Emitter, terms: &[&Syntax<'s>], input: &Layout) -> Option<Vec<Layout>> {
        terms.iter().map(|term| self.operand(code, term, input)).collect()
    }

    /// Only for a part that usually has one output, and whose input is less than a record. Else nothing is gained.
    fn through_jaq(&self, code: &mut Emitter, term: &Syntax<'s>, input: &Layout) -> Option<Layout> {
        let input = match (term, input) {
            (Term::Call("now", _), _) => NULL,
            (_, Layout::Object(_) | Layout::Either(..)) => return None,
            (Term::Call(..) | Term::Arr(_) | Term::Str(..) | Term::Fold("reduce", ..), _) => code.place(input),
            _ => return None,
        };
        // It fails if the part uses one of the `locals`.
        let filter = program::compile(term, self.variables).ok()?;
        Some(code.compute(Operation::Jaq(Box::new(filter), input)))
    }

    fn directly(&self, code: &mut Emitter, term: &Syntax<'s>, input: &Layout) -> Option<Layout> {
        Some(match term {
            Term::Id => input.clone(),
            Term::Num(digits) => code.constant(Constant::Number(Number::parse(digits)?.to_string())),
            Term::Neg(inner) => match **inner {
                Term::Num(digits) => code.constant(Constant::Number(Number::parse(digits)?.negated().to_string())),
                _ => {
                    let number = self.operand(code, inner, input)?;
                    code.call(operators::negate, &[&number])
                }
            },
            Term::Var(name) => match self.locals.iter().rfind(|(known, _)| known == name) {
                Some((_, value)) => value.clone(),
                None => code.compute(Operation::Variable(self.variables.iter().position(|known| known == name)?)),
            },
            Term::Str(..) if let Some(text) = literal(term) => code.constant(Constant::Text(text)),
            Term::Str(None, parts) => self.interpolate(code, parts, input)?,
            Term::Arr(None) => Layout::Array([].into()),
            // As in `[splits(",")]`, one item often has several outputs.
            Term::Arr(Some(items)) if items_of(items).len() == 1 && matches!(input, Layout::One(_)) => return None,
            Term::Arr(Some(items)) => Layout::Array(self.operands(code, &items_of(items), input)?.into()),
            Term::Obj(entries) => {
                let mut object = Object::default();
                for (key, value) in entries {
                    let (name, value) = match (key, value) {
                        (Term::Var(name), None) => (Text::new(&name[1..]), self.operand(code, key, input)?),
                        (_, None) => (literal(key)?, code.field(input, &literal(key)?)?),
                        (_, Some(value)) => (literal(key)?, self.operand(code, value, input)?),
                    };
                    object.set(&name, value);
                }
                object.into()
            }
            Term::Path(start, path) => {
                let start = self.term(code, start, input)?;
                path.0.iter().try_fold(start, |whole, (part, _)| self.step(code, &whole, part, input))?
            }
            // Any error is left to jaq, which then catches it.
            Term::TryCatch(body, _) => self.term(code, body, input)?,
            Term::IfThenElse(branches, otherwise) => self.choose(code, branches, otherwise.as_deref(), input)?,
            Term::BinOp(left, operator, right) => self.binary(code, left, operator, right, input)?,
            Term::Call(name, arguments) => self.call(code, name, arguments, input)?,
            _ => return None,
        })
    }

    fn interpolate(
        &self,
        code: &mut Emitter,
        parts: &[StrPart<&'s str, Syntax<'s>>],
        input: &Layout,
    ) -> Option<Layout> {
        let mut values = Vec::new();
        for part in parts {
            values.push(match part {
                StrPart::Str(text) => code.constant(Constant::Text(Text::new(text))),
                StrPart::Char(character) => code.constant(Constant::Text(Text::new(&character.to_string()))),
                StrPart::Term(term) => self.operand(code, term, input)?,
            });
        }
        if let [only] = &values[..] {
            return Some(code.call(functions::to_string, &[only]));
        }
        let places = values.iter().map(|value| code.place(value)).collect();
        Some(code.compute(Operation::Join(places)))
    }

    /// One part of a path. `input` is that of the whole path.
    fn step(&self, code: &mut Emitter, whole: &Layout, part: &Part<Syntax<'s>>, input: &Layout) -> Option<Layout> {
        match part {
            Part::Index(key) if let Some(name) = literal(key) => code.field(whole, &name),
            Part::Index(key) => {
                let key = self.operand(code, key, input)?;
                Some(code.call(operators::index, &[whole, &key]))
            }
            Part::Range(None, None) => None,
            Part::Range(from, to) => {
                let mut bound = |bound: &Option<Syntax<'s>>| {
                    bound.as_ref().map_or(Some(Layout::One(NULL)), |term| self.operand(code, term, input))
                };
                let (from, to) = (bound(from)?, bound(to)?);
                Some(code.call(operators::range, &[whole, &from, &to]))
            }
        }
    }

    fn choose(
        &self,
        code: &mut Emitter,
        branches: &[(Syntax<'s>, Syntax<'s>)],
        otherwise: Option<&Syntax<'s>>,
        input: &Layout,
    ) -> Option<Layout> {
        let Some(((condition, then), rest)) = branches.split_first() else {
            return self.term(code, otherwise.unwrap_or(&Term::Id), input);
        };
        let condition = self.operand(code, condition, input)?;
        code.branch(&condition, |code, is_true| {
            if is_true { self.term(code, then, input) } else { self.choose(code, rest, otherwise, input) }
        })
    }

    fn binary(
        &self,
        code: &mut Emitter,
        left: &Syntax<'s>,
        operator: &BinaryOp<&'s str>,
        right: &Syntax<'s>,
        input: &Layout,
    ) -> Option<Layout> {
        let update = |code: &mut Emitter, change: &mut dyn FnMut(&mut Emitter, &Layout) -> Option<Layout>| {
            code.update(input, &path_of(left)?, operators::object_or_null, change)
        };
        match operator {
            BinaryOp::Pipe(None) => {
                let left = self.term(code, left, input)?;
                self.term(code, right, &left)
            }
            // A part that goes through jaq would miss a local that hides a variable.
            BinaryOp::Pipe(Some(Pattern::Var(name))) if self.variables.iter().all(|known| known != name) => {
                let mut inner = self.clone();
                inner.locals.push((name, self.term(code, left, input)?));
                inner.term(code, right, input)
            }
            BinaryOp::Pipe(Some(_)) | BinaryOp::Comma => None,
            BinaryOp::Alt => {
                let left = self.operand(code, left, input)?;
                let is_present = code.presence(&left);
                code.branch(
                    &is_present,
                    |code, is_true| if is_true { Some(left.clone()) } else { self.term(code, right, input) },
                )
            }
            BinaryOp::And | BinaryOp::Or => {
                let (left, decides) = (self.operand(code, left, input)?, matches!(operator, BinaryOp::Or));
                code.branch(&left, |code, is_true| {
                    if is_true == decides {
                        return Some(code.constant(Constant::Bool(decides)));
                    }
                    let right = self.operand(code, right, input)?;
                    Some(code.call(operators::truth, &[&right]))
                })
            }
            BinaryOp::Math(operator) => {
                let both = self.operands(code, &[left, right], input)?;
                calculate(code, &both[0], *operator, &both[1])
            }
            BinaryOp::Cmp(operator) => {
                let both = self.operands(code, &[left, right], input)?;
                Some(code.call(operators::of_comparison(*operator), &[&both[0], &both[1]]))
            }
            BinaryOp::Assign => {
                let new = self.operand(code, right, input)?;
                code.assign(input, &path_of(left)?, &new)
            }
            BinaryOp::Update => update(code, &mut |code, old| self.operand(code, right, old)),
            BinaryOp::UpdateMath(operator) => {
                let other = self.operand(code, right, input)?;
                update(code, &mut |code, old| calculate(code, old, *operator, &other))
            }
            BinaryOp::UpdateAlt => {
                let other = self.operand(code, right, input)?;
                update(code, &mut |code, old| {
                    let is_present = code.presence(old);
                    code.branch(&is_present, |_, is_true| Some(if is_true { old } else { &other }.clone()))
                })
            }
        }
    }

    fn call(&self, code: &mut Emitter, name: &str, arguments: &[Syntax<'s>], input: &Layout) -> Option<Layout> {
        let end = |code: &mut Emitter, stops: bool| {
            code.instructions.push(if stops { Instruction::Stop } else { Instruction::GiveUp });
            Some(Layout::Unreachable)
        };
        match (name, arguments) {
            ("null", []) => Some(Layout::One(NULL)),
            ("true" | "false", []) => Some(code.constant(Constant::Bool(name == "true"))),
            (uuid::NAME, []) => Some(code.call(functions::next_uuid, &[])),
            ("empty", []) => end(code, self.may_stop),
            ("error", _) => end(code, false),
            ("select", [condition]) => {
                let condition = self.operand(code, condition, input)?;
                code.branch(
                    &condition,
                    |code, is_true| if is_true { Some(input.clone()) } else { end(code, self.may_stop) },
                )
            }
            ("has", [key]) => code.has_field(input, &literal(key)?),
            ("sub" | "gsub", [pattern, new, flags @ ..]) => {
                let (new, pattern) = (pieces_of(new)?, self.operand(code, pattern, input)?);
                let flags = flags.first().map_or(Some(Layout::One(NULL)), |flags| self.operand(code, flags, input))?;
                let places = [input, &pattern, &flags].map(|operand| code.place(operand));
                Some(code.compute(Operation::Replace(places, name == "gsub", new)))
            }
            ("del", [paths]) => {
                items_of(paths).into_iter().try_fold(input.clone(), |whole, path| code.delete(&whole, &path_of(path)?))
            }
            ("IN", [values]) if items_of(values).iter().all(|value| matches!(value, Term::Num(_) | Term::Str(..))) => {
                let values = self.operands(code, &items_of(values), input)?;
                let (wanted, places) = (code.place(input), values.iter().map(|value| code.place(value)).collect());
                Some(code.compute(Operation::IsAmong(wanted, places)))
            }
            _ => {
                let function = functions::named(name, arguments.len())?;
                let arguments = self.operands(code, &Vec::from_iter(arguments), input)?;
                Some(code.call(function, &Vec::from_iter([input].into_iter().chain(&arguments))))
            }
        }
    }
}

fn calculate(code: &mut Emitter, left: &Layout, operator: Math, right: &Layout) -> Option<Layout> {
    match (operator, right) {
        (Math::Add, Layout::Object(added)) if added.base.is_none() => {
            code.edit(left, operators::object_or_null, |_, object| {
                for member in &added.members {
                    object.set(&member.name, member.value.clone());
                }
                Some(())
            })
        }
        _ => Some(code.call(operators::of_math(operator), &[left, right])),
    }
}

/// The text of a string without interpolation.
fn literal(term: &Syntax<'_>) -> Option<Text> {
    let Term::Str(None, parts) = term else { return None };
    let mut text = String::new();
    for part in parts {
        match part {
            StrPart::Str(part) => text.push_str(part),
            StrPart::Char(character) => text.push(*character),
            StrPart::Term(_) => return None,
        }
    }
    Some(Text::new(&text))
}

/// Of a replacement such as `"\(.day).\(.month)."`.
fn pieces_of(term: &Syntax<'_>) -> Option<Vec<Piece>> {
    let Term::Str(None, parts) = term else { return None };
    let piece = |part: &StrPart<&str, Syntax<'_>>| match part {
        StrPart::Str(text) => Some(Piece::Text((*text).to_owned())),
        StrPart::Char(character) => Some(Piece::Text(character.to_string())),
        StrPart::Term(term) => <[Text; 1]>::try_from(path_of(term)?).ok().map(|[name]| Piece::Group(name)),
    };
    parts.iter().map(piece).collect()
}

/// The names in a path such as `.a.b`.
fn path_of(term: &Syntax<'_>) -> Option<Vec<Text>> {
    let Term::Path(start, path) = term else { return None };
    let name = |(part, _): &(Part<Syntax<'_>>, _)| if let Part::Index(key) = part { literal(key) } else { None };
    matches!(**start, Term::Id).then(|| path.0.iter().map(name).collect())?
}

/// The parts between its commas.
fn items_of<'t, 's>(term: &'t Syntax<'s>) -> Vec<&'t Syntax<'s>> {
    match term {
        Term::BinOp(left, BinaryOp::Comma, right) => [items_of(left), items_of(right)].concat(),
        _ => vec![term],
    }
}
