//! From a parsed expression to what jaq runs, and the run itself.

use std::sync::atomic::{AtomicBool, Ordering};

use chrono_tz::Tz;
use jaq_core::compile::Undefined;
use jaq_core::load::lex::StrPart;
use jaq_core::load::parse::{BinaryOp, Def, Pattern, Term};
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::ops::Cmp;
use jaq_core::path::Part;
use jaq_core::{Compiler, Ctx, Filter, Vars};
use tidepoll_base::error::{Error, Result};

use super::data::{Counted, JqData};
use super::value::Value;
use super::{budget, builtins, compare, failure, local_time, uuid};

/// jaq takes a changed expression only as a definition.
const MAIN: &str = "_main";
const MAX_OUTPUTS: usize = 1_000_000;

pub struct Program {
    key: String,
    pub expression: String,
    /// Named with their `$`.
    pub variables: Vec<String>,
    /// In how many places it calls `uuid`.
    pub uuid_places: usize,
    filter: Filter<JqData>,
    has_warned: AtomicBool,
}

impl Program {
    pub fn new(key: &str, expression: &str, variables: &[&str]) -> Result<Self> {
        let variables: Vec<String> = variables.iter().map(|name| format!("${name}")).collect();
        let mut term = parse(expression)?;
        let filter = compile(&term, &variables).map_err(|error| failure::without_key(error, expression))?;
        let (uuid_places, has_warned) = (uuid_places(&mut term), false.into());
        Ok(Self { key: key.into(), expression: expression.into(), variables, uuid_places, filter, has_warned })
    }

    pub fn run(&self, input: &Value, variables: &[Value], take: impl FnMut(Value) -> Result<()>) -> Result<()> {
        run(&self.expression, &self.filter, input, variables, MAX_OUTPUTS, take)
    }

    /// Sets the zone and how values compare while `evaluate` runs, and warns once of a comparison that can never be true.
    #[inline]
    pub fn evaluating(&self, has_types: bool, zone: Tz, evaluate: impl FnOnce() -> Result<()>) -> Result<()> {
        local_time::ZONE.set(zone);
        uuid::CALLS.set(0);
        compare::READS_LITERALS.set(has_types);
        compare::EQUATED_STRING_WITH_NUMBER.set(false);
        evaluate()?;
        if compare::EQUATED_STRING_WITH_NUMBER.get() {
            self.warn_once();
        }
        Ok(())
    }

    #[cold]
    fn warn_once(&self) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "`{}` tests whether a string equals the number that it spells. In jq they are never equal. Use \
                 `tonumber`, or `cast` the field first",
                self.key
            );
        }
    }
}

pub fn parse(expression: &str) -> Result<Term<&str>> {
    load::parse(expression, |parser| parser.term()).ok_or_else(|| {
        let errors = Loader::new([])
            .load(&Arena::default(), File { code: expression, path: () })
            .map(drop)
            .map_err(|errors| errors.first().and_then(|(_, error)| syntax_error(error, expression)));
        let cause = errors.err().flatten().unwrap_or_else(|| "modules cannot be loaded".into());
        Error::invalid(format!("this is not a jq expression: {cause}"))
    })
}

/// `variables` are named with their `$`.
pub fn compile(term: &Term<&str>, variables: &[String]) -> Result<Filter<JqData>> {
    let (arena, mut body) = (Arena::default(), term.clone());
    call_for_comparisons(&mut body);
    #[expect(clippy::map_identity, reason = "it shortens the lifetime to that of the expression")]
    let definitions = builtins::definitions().map(|definition| -> Def<&str> { definition });
    let loader = Loader::new(definitions.chain([Def { name: MAIN, args: Vec::new(), body }]).map(|mut definition| {
        call_for_conditions(&mut definition.body);
        definition
    }));
    let modules = loader.load(&arena, File { code: MAIN, path: () }).expect("a name is an expression");
    let has_record = variables.iter().any(|name| name == "$meta");
    let functions = builtins::functions().filter(|(name, ..)| has_record || *name != uuid::NAME);
    let functions = functions.map(|(name, arguments, run)| -> (&str, _, _) { (name, arguments, run) });
    let compiler = Compiler::default().with_funs(functions).with_global_vars(variables.iter().map(String::as_str));
    compiler.compile(modules).map_err(|errors| {
        let undefined = errors.iter().flat_map(|(_, undefined)| undefined).next();
        let (name, kind) = undefined.map_or(("", &Undefined::Mod), |(name, kind)| (*name, kind));
        undefined_error(name, kind, variables)
    })
}

/// Gives `take` each output, within the limits of `budget`. A failure is a `BadRecord`.
pub fn run(
    expression: &str,
    filter: &Filter<JqData>,
    input: &Value,
    variables: &[Value],
    most_outputs: usize,
    mut take: impl FnMut(Value) -> Result<()>,
) -> Result<()> {
    let (mut given, uuid_calls) = (0, uuid::CALLS.get());
    budget::within(|| {
        uuid::CALLS.set(uuid_calls);
        let context = Ctx::<JqData>::new(Counted(&filter.lut), Vars::new(variables.iter().cloned()));
        for output in filter.id.run((context, input.clone())).skip(given) {
            if given == most_outputs {
                return Err(Error::bad_record(format!("the expression gives more than {most_outputs} values at once")));
            }
            take(output.map_err(|exception| failure::bad_record(exception.get_err().ok(), expression))?)?;
            given += 1;
        }
        Ok(())
    })
}

/// jaq's own `<` is the order of sorts, and cannot fail. Puts a call of ours in its place.
fn call_for_comparisons(term: &mut Term<&str>) {
    parts(term).into_iter().for_each(call_for_comparisons);
    if let Term::BinOp(left, BinaryOp::Cmp(operator), right) = term {
        let name = match operator {
            Cmp::Lt => "_less",
            Cmp::Le => "_at_most",
            Cmp::Gt => "_greater",
            Cmp::Ge => "_at_least",
            Cmp::Eq | Cmp::Ne => return,
        };
        *term = Term::Call(name, vec![std::mem::take(&mut **left), std::mem::take(&mut **right)]);
    }
}

/// jaq has one test for conditions and for `//`, but a database's 0 for `false` fails only the first. Has each condition
/// give a boolean.
fn call_for_conditions(term: &mut Term<&str>) {
    parts(term).into_iter().for_each(call_for_conditions);
    let conditions = match term {
        Term::IfThenElse(branches, _) => branches.iter_mut().map(|(condition, _)| condition).collect(),
        Term::BinOp(left, BinaryOp::And | BinaryOp::Or, right) => vec![&mut **left, &mut **right],
        _ => Vec::new(),
    };
    for condition in conditions {
        if !matches!(condition, Term::BinOp(_, BinaryOp::Cmp(_) | BinaryOp::And | BinaryOp::Or, _)) {
            let (value, test) = (std::mem::take(condition), Term::Call("_is_true", Vec::new()));
            *condition = Term::BinOp(value.into(), BinaryOp::Pipe(None), test.into());
        }
    }
}

fn uuid_places(term: &mut Term<&str>) -> usize {
    let is_call = matches!(term, Term::Call(uuid::NAME, _));
    usize::from(is_call) + parts(term).into_iter().map(uuid_places).sum::<usize>()
}

/// The terms that stand directly inside `term`.
pub fn parts<'t, 's>(term: &'t mut Term<&'s str>) -> Vec<&'t mut Term<&'s str>> {
    match term {
        Term::Id | Term::Recurse | Term::Num(_) | Term::Break(_) | Term::Var(_) | Term::Arr(None) => Vec::new(),
        Term::Str(_, pieces) => pieces
            .iter_mut()
            .filter_map(|piece| if let StrPart::Term(term) = piece { Some(term) } else { None })
            .collect(),
        Term::Arr(Some(inner)) | Term::Neg(inner) | Term::Label(_, inner) => vec![&mut **inner],
        Term::Obj(entries) => entries.iter_mut().flat_map(|(name, value)| [name].into_iter().chain(value)).collect(),
        Term::BinOp(left, BinaryOp::Pipe(Some(pattern)), right) => {
            [&mut **left, &mut **right].into_iter().chain(pattern_parts(pattern)).collect()
        }
        Term::BinOp(left, _, right) => vec![&mut **left, &mut **right],
        Term::Fold(_, items, pattern, steps) => {
            [&mut **items].into_iter().chain(steps).chain(pattern_parts(pattern)).collect()
        }
        Term::TryCatch(body, catch) => [&mut **body].into_iter().chain(catch.as_deref_mut()).collect(),
        Term::IfThenElse(branches, otherwise) => branches
            .iter_mut()
            .flat_map(|(condition, then)| [condition, then])
            .chain(otherwise.as_deref_mut())
            .collect(),
        Term::Def(definitions, body) => definitions.iter_mut().map(|it| &mut it.body).chain([&mut **body]).collect(),
        Term::Call(_, arguments) => arguments.iter_mut().collect(),
        Term::Path(start, path) => {
            let indexes = path.0.iter_mut().flat_map(|(part, _)| match part {
                Part::Index(index) => [Some(index), None],
                Part::Range(from, to) => [from.as_mut(), to.as_mut()],
            });
            [&mut **start].into_iter().chain(indexes.flatten()).collect()
        }
    }
}

fn pattern_parts<'t, 's>(pattern: &'t mut Pattern<&'s str>) -> Vec<&'t mut Term<&'s str>> {
    match pattern {
        Pattern::Var(_) => Vec::new(),
        Pattern::Arr(items) => items.iter_mut().flat_map(pattern_parts).collect(),
        Pattern::Obj(entries) => {
            entries.iter_mut().flat_map(|(name, inner)| [name].into_iter().chain(pattern_parts(inner))).collect()
        }
    }
}

fn syntax_error(error: &load::Error<&str>, expression: &str) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(_) => return Some("modules cannot be loaded".into()),
        load::Error::Lex(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
        load::Error::Parse(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
    };
    Some(match found {
        "" => format!("expected {expected} at its end"),
        _ if failure::may_hold_key(expression) => {
            let before = expression.get(..found.as_ptr().addr().wrapping_sub(expression.as_ptr().addr()));
            format!("expected {expected} at character {}", before.unwrap_or(expression).chars().count() + 1)
        }
        _ => format!("expected {expected} at `{}`", &found[..found.floor_char_boundary(30)]),
    })
}

fn undefined_error(name: &str, kind: &Undefined, variables: &[String]) -> Error {
    let help = match (name, kind) {
        ("env" | "$ENV", _) => "write ${NAME} in the job file to use an environment variable".to_owned(),
        ("input" | "inputs" | "halt" | "halt_error", _) => {
            "an expression sees one value, and can fail with error(\"…\")".into()
        }
        (uuid::NAME, Undefined::Filter(0)) => "it belongs to a record: set a field to it in a `map`".into(),
        ("payload", Undefined::Filter(0)) => {
            "the record is `.`, so write .x for DataWeave's payload.x, or .payload for a field of that name".into()
        }
        (_, Undefined::Var) if !variables.is_empty() => format!("it can use {}", variables.join(", ")),
        (_, Undefined::Filter(0)) => format!("write .{name} for a field, or \"{name}\" for text"),
        _ => "check its spelling, and the number of its arguments".into(),
    };
    Error::invalid(format!("`{name}` is not defined")).with_help(help)
}
