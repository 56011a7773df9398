//! Follows the call of a function: one that the expression defines, or one of jq's.

use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Term};
use jaq_core::path::{Opt, Part};
use tidepoll_record::DataType;
use tidepoll_value::Text;

use super::changes::Change;
use super::follow::{Code, Follower, Meaning, NONE, Names, Outputs, some};
use super::functions;
use super::shape::{Member, Members, Shape};
use crate::jq::program;
use crate::jq::value::Value;

/// What these give depends on more than their input.
const NOT_CONSTANT: [&str; 4] = ["now", "uuid", "localtime", "strflocaltime"];

impl Follower {
    pub fn call<'t>(
        &self,
        term: &'t Code<'t>,
        name: &str,
        arguments: &'t [Code<'t>],
        input: &Shape,
        names: &Names<'t>,
    ) -> Outputs {
        let follow = |term| self.follow(term, input, names);
        match (names.find(name, arguments.len()), name, arguments) {
            (Some(Meaning::Function(parameters, body, seen)), ..) => {
                let (mut seen, mut gives_any) = (seen.clone(), true);
                for (parameter, argument) in parameters.iter().zip(arguments) {
                    if parameter.starts_with('$') {
                        let value = follow(argument);
                        gives_any &= value.gives_any;
                        seen = seen.with_value(parameter, value.shape);
                    } else {
                        seen = seen.with(parameter, 0, Meaning::Function(&[], argument, names.clone()));
                    }
                }
                self.follow(body, input, &seen).only_if(gives_any)
            }
            (Some(_), ..) => self.lost(),
            (_, "empty", []) => NONE,
            (_, "error", [] | [_]) => some(Shape::Nothing).only_if(arguments.iter().all(|it| follow(it).gives_any)),
            (_, "null", []) => some(Shape::NULL),
            (_, "true" | "false", []) => some(Shape::Constant((name == "true").into())),
            (_, "not", []) if let Some(truth) = input.truth() => some(Shape::Constant((!truth).into())),
            (_, "select", [condition]) => follow(condition).then(|condition| match condition.truth() {
                Some(false) => NONE,
                truth => some(input.clone()).only_if(truth.is_some()),
            }),
            (_, "values" | "objects" | "strings" | "numbers" | "scalars", []) => some(input.clone()).only_if(false),
            (_, "first" | "last", [items]) | (_, "limit", [_, items]) => follow(items).only_if(false),
            (_, "map", [each]) => {
                some(Shape::list(some(input.item()).then(|item| self.follow(each, item, names)).shape))
            }
            (_, "map_values", [each]) => {
                self.change_all(input, Change { apply: &|old| self.follow(each, old, names), is_delete: false })
            }
            (_, "del", [path]) => match self.change(path, input, names, Change { apply: &|_| NONE, is_delete: true }) {
                Outputs { gives_any: true, shape } => some(shape),
                _ => self.lost(),
            },
            (_, "pick", [paths]) => picked(paths, input).map_or_else(|| self.lost(), some),
            (_, "with_entries", [each]) => self.with_entries(each, input, names).map_or_else(|| self.lost(), some),
            _ => self.of_constant(term, input, names).map(some).unwrap_or_else(|| {
                let gives_any = arguments.iter().all(|argument| follow(argument).gives_any);
                functions::result(name, arguments.len(), input)
                    .map_or_else(|| self.lost(), |it| some(it).only_if(gives_any))
            }),
        }
    }

    /// Runs a call on a constant text, such as a field's name in `with_entries`.
    fn of_constant<'t>(&self, call: &'t Code<'t>, input: &Shape, names: &Names<'t>) -> Option<Shape> {
        fn stands_alone(term: &mut Term<&str>, names: &Names<'_>) -> bool {
            !matches!(&*term, Term::Call(name, arguments) if NOT_CONSTANT.contains(name) || names.find(name, arguments.len()).is_some())
                && program::parts(term).into_iter().all(|part| stands_alone(part, names))
        }
        let Shape::Constant(text @ Value::Text(_)) = input else { return None };
        let mut compiled = self.compiled.borrow_mut();
        // One that names a variable from outside does not compile.
        let compile = || stands_alone(&mut call.clone(), names).then(|| program::compile(call, &[]).ok()).flatten();
        let filter = compiled.entry(std::ptr::from_ref(call).addr()).or_insert_with(compile).as_ref()?;
        let mut outputs = Vec::new();
        program::run("", filter, text, &[], 1, |output| {
            outputs.push(output);
            Ok(())
        })
        .ok()?;
        outputs.pop().filter(|value| matches!(value, Value::Text(_) | Value::Bool(_))).map(Shape::Constant)
    }

    fn with_entries<'t>(&self, each: &'t Code<'t>, input: &Shape, names: &Names<'t>) -> Option<Members> {
        let Shape::Object(old) = input else { return None };
        let [key, value] = ["key", "value"].map(Text::new);
        let mut new = Members { is_loose: old.is_loose, ..Members::default() };
        let named = old
            .known
            .iter()
            .map(|it| (Shape::Constant(Value::Text(it.name.clone())), it.shape.clone(), it.may_be_missing));
        let others = old.others.iter().map(|others| (DataType::TEXT.into(), others.clone().into(), true));
        for (name, shape, may_be_missing) in others.chain(named) {
            let mut entry = Members::default();
            entry.set(key.clone(), name);
            entry.set(value.clone(), shape);
            let made = self.follow(each, &entry.into(), names);
            let entry = match &made.shape {
                Shape::Nothing => continue,
                Shape::Object(entry) if entry.is_exact() => entry,
                _ => return None,
            };
            let (shape, may_be_missing) = (entry.find(&value)?.shape, may_be_missing || !made.gives_any);
            match entry.find(&key)?.shape {
                // A member that the input names is none of its others.
                Shape::Constant(Value::Text(name)) if new.known.iter().all(|it| it.name != name) => {
                    new.replace(Member { name, shape, may_be_missing });
                }
                Shape::Constant(Value::Text(name)) => new.add(Member { name, shape, may_be_missing }),
                _ => new.merge(&Members { others: Some(shape.to_type()), ..Members::default() }),
            }
        }
        Some(new)
    }
}

/// For `pick(.a, .b)`. `None` for any other paths.
fn picked(paths: &Term<&str>, input: &Shape) -> Option<Members> {
    match paths {
        Term::BinOp(first, BinaryOp::Comma, second) => {
            let mut members = picked(first, input)?;
            members.merge(&picked(second, input)?);
            Some(members)
        }
        Term::Path(start, path) if matches!(**start, Term::Id) => {
            let [(Part::Index(Term::Str(None, pieces)), Opt::Essential)] = &path.0[..] else { return None };
            let [StrPart::Str(name)] = pieces[..] else { return None };
            let (name, mut members) = (Text::new(name), Members::default());
            members.set(name.clone(), input.member(&name));
            Some(members)
        }
        _ => None,
    }
}
