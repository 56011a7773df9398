//! jq expressions, without access to the environment or to files.
//!
//! jaq compiles and runs them, over a value type of our own: jaq's compares and adds decimals as
//! floats, and reorders an object's fields when one is deleted.

mod budget;
mod builtins;
mod data;
mod direct;
mod number;
mod operators;
mod patterns;
#[cfg(test)]
mod tests;
mod text;
mod value;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jaq_core::compile::Undefined;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, Vars};

use data::{Counted, JqData};
use direct::{NoValue, Node};
pub use number::{Fixed, Number};
pub use text::Text;
pub use value::Value;

use crate::error::{Error, Result};

const MAX_OUTPUTS: usize = 1_000_000;

/// Compiled once; cheap to clone, and usable from any thread.
#[derive(Clone)]
pub struct Jq(Arc<Program>);

struct Program {
    key: String,
    filter: jaq_core::Filter<JqData>,
    direct: Option<Node>,
    has_warned: AtomicBool,
}

impl Jq {
    /// `key` names the setting in errors. `variables` are named without their `$`.
    pub fn compile(key: &str, expression: &str, variables: &[&str]) -> Result<Self> {
        let variables: Vec<String> = variables.iter().map(|name| format!("${name}")).collect();
        let arena = Arena::default();
        #[expect(clippy::map_identity, reason = "it shortens the lifetime to that of the expression")]
        let definitions = builtins::definitions().map(|definition| -> load::parse::Def<&str> { definition });
        let modules = Loader::new(definitions).load(&arena, File { code: expression, path: () }).map_err(|errors| {
            let cause = errors.first().and_then(|(_, error)| syntax_error(error));
            Error::setting(key, format!("this is not a jq expression: {}", cause.unwrap_or_default()))
        })?;
        let functions = builtins::functions().map(|(name, arguments, run)| -> (&str, _, _) { (name, arguments, run) });
        let compiler = Compiler::default().with_funs(functions).with_global_vars(variables.iter().map(String::as_str));
        let filter = compiler.compile(modules).map_err(|errors| {
            let undefined = errors.iter().flat_map(|(_, undefined)| undefined).next();
            let (name, kind) = undefined.map_or(("", &Undefined::Mod), |(name, kind)| (*name, kind));
            undefined_error(name, kind, &variables).under(key)
        })?;
        let direct = load::parse(expression, |parser| parser.term()).and_then(|term| Node::new(&term, &variables));
        Ok(Self(Arc::new(Program { key: key.to_owned(), filter, direct, has_warned: AtomicBool::new(false) })))
    }

    /// JSON in, each output as JSON on one line. `variables` are JSON too. A failure is a `BadRecord`.
    pub fn run(&self, input: &str, variables: &[&str]) -> Result<Vec<String>> {
        let variables = variables.iter().map(|json| Value::parse(json)).collect::<Result<Vec<_>>>()?;
        let mut outputs = Vec::new();
        self.each_output(Value::parse(input)?, &variables, |output| {
            outputs.push(output.to_json()?);
            Ok(())
        })?;
        Ok(outputs)
    }

    /// False if the expression is known to give the same without the input's field `name`.
    pub fn may_read(&self, name: &Text) -> bool {
        self.0.direct.as_ref().is_none_or(|direct| direct.reads(name))
    }

    /// As `run`, without the detour through text.
    pub fn each_output(
        &self,
        input: Value,
        variables: &[Value],
        mut take: impl FnMut(Value) -> Result<()>,
    ) -> Result<()> {
        let Program { key, filter, direct, has_warned } = &*self.0;
        operators::COMPARED_TEXT_WITH_NUMBER.set(false);
        match direct.as_ref().map_or(Err(NoValue::Unsure), |direct| direct.evaluate(&input, variables)) {
            Ok(output) => take(output)?,
            Err(NoValue::Empty) => {}
            Err(NoValue::Unsure) => {
                let mut given = 0;
                budget::within(|| {
                    let context = Ctx::<JqData>::new(Counted(&filter.lut), Vars::new(variables.iter().cloned()));
                    for output in filter.id.run((context, input.clone())).skip(given) {
                        if given == MAX_OUTPUTS {
                            return Err(Error::bad_record(format!(
                                "`{key}` gives more than {MAX_OUTPUTS} values at once"
                            )));
                        }
                        take(output.map_err(|exception| failure(exception.get_err().ok()))?)?;
                        given += 1;
                    }
                    Ok(())
                })?;
            }
        }
        if operators::COMPARED_TEXT_WITH_NUMBER.get() && !has_warned.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "`{key}` compares a number held as text with a number. In jq they are never equal, and any text is \
                 the greater. Use `tonumber`, or `cast` the field first"
            );
        }
        Ok(())
    }
}

fn failure(error: Option<jaq_core::Error<Value>>) -> Error {
    const MAX_MESSAGE_BYTES: usize = 1000;
    let mut message = error.map_or_else(|| "the expression was broken off".into(), |error| error.into_val().to_plain());
    if message.len() > MAX_MESSAGE_BYTES {
        message.replace_range(message.floor_char_boundary(MAX_MESSAGE_BYTES).., "…");
    }
    Error::bad_record(message)
}

fn syntax_error(error: &load::Error<&str>) -> Option<String> {
    let (expected, found) = match error {
        load::Error::Io(_) => return Some("modules cannot be loaded".into()),
        load::Error::Lex(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
        load::Error::Parse(errors) => errors.first().map(|(expected, found)| (expected.as_str(), *found))?,
    };
    Some(match found {
        "" => format!("expected {expected} at its end"),
        _ => format!("expected {expected} at `{}`", &found[..found.floor_char_boundary(30)]),
    })
}

fn undefined_error(name: &str, kind: &Undefined, variables: &[String]) -> Error {
    let help = match (name, kind) {
        ("env" | "$ENV", _) => "write ${NAME} in the job file to use an environment variable".to_owned(),
        ("input" | "inputs" | "halt" | "halt_error", _) => {
            "an expression sees one value, and can fail with error(\"…\")".into()
        }
        (_, Undefined::Var) if !variables.is_empty() => format!("it can use {}", variables.join(", ")),
        (_, Undefined::Filter(0)) => format!("write .{name} for a field, or \"{name}\" for text"),
        _ => "check its spelling, and the number of its arguments".into(),
    };
    Error::invalid(format!("`{name}` is not defined")).with_help(help)
}
