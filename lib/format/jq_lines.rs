//! The lines that a jq expression gives for a header, a footer or a control file.

use std::sync::Arc;

use chrono_tz::Tz;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_query::jq::{Jq, Value};
use tidepoll_record::{Cell, json};

/// For all the lines of one expression together.
pub const MAX_LINES_BYTES: usize = 16 * 1024;

/// `lpad` and `rpad` otherwise leave a value that is too long as it is, which would move all that follows it in the line.
const STRICT_PADDING: &str = r#"
def _fitting($width): if length > $width then error("a value of \(length) characters does not fit in \($width)") end;
def _lpad($width; $fill): lpad($width; $fill);
def _rpad($width; $fill): rpad($width; $fill);
def lpad($width; $fill): _lpad($width; $fill) | _fitting($width);
def rpad($width; $fill): _rpad($width; $fill) | _fitting($width);
"#;

#[derive(Clone)]
pub struct JqLines {
    key: &'static str,
    expression: Arc<str>,
    jq: Jq,
}

impl JqLines {
    pub fn new(key: &'static str, expression: &str, zone: Tz) -> Result<Self> {
        Ok(Self { key, expression: expression.into(), jq: Jq::compile(key, expression, &[])?.in_zone(zone) })
    }

    /// As `new`, but it fails if a value is longer than it is padded to.
    pub fn of_fixed_width(key: &'static str, expression: &str, zone: Tz) -> Result<Self> {
        // A mistake is reported for the expression as the job has it.
        Self::new(key, expression, zone).and_then(|_| Self::new(key, &format!("{STRICT_PADDING}{expression}"), zone))
    }

    /// Refuses an expression that reads a field which its input lacks, since the line would have `null` or a gap there.
    /// `sample` is such an input. A name counts as read if giving it a value changes the lines.
    pub fn seeing(self, sample: &serde_json::Value) -> Result<Self> {
        let lines_with = |name: Option<&str>| {
            let mut input = sample.clone();
            if let Some(name) = name {
                input[name] = "7".into();
            }
            let as_json = |json: &str, out: &mut Vec<u8>| {
                out.extend_from_slice(json.as_bytes());
                Ok(())
            };
            self.run(&input.to_string(), b"\n", as_json).ok()
        };
        let is_read = |name: &&str| {
            let [plain, with_it, with_other] = [None, Some(*name), Some(" ")].map(lines_with);
            // The lines may also change with the time, or hold all of the input.
            with_it != plain && with_other == plain
        };
        let unknown = names_after(&self.expression, ".").filter(|name| sample.get(name).is_none()).find(is_read);
        if let Some(name) = unknown {
            let known = Vec::from_iter(sample.as_object().into_iter().flatten().map(|(name, _)| format!(".{name}")));
            return Err(Error::setting(self.key, format!("`{}` has no .{name}", self.key))
                .with_help(format!("it sees {}", known.join(", "))));
        }
        Ok(self)
    }

    /// Each result is a line: text and numbers as they are spelled, and a list or an object as `nested` writes its JSON.
    /// No single record is to blame for a failure, so it needs a person.
    pub fn run(
        &self,
        input: &str,
        line_end: &[u8],
        nested: impl Fn(&str, &mut Vec<u8>) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let mut lines = Vec::new();
        let add = |result: Value| {
            match json::cell(&result.to_json()?) {
                Some(Cell::Text(text)) => {
                    for line in text.strip_suffix('\n').unwrap_or(&text).split('\n') {
                        lines.extend_from_slice(line.strip_suffix('\r').unwrap_or(line).as_bytes());
                        lines.extend_from_slice(line_end);
                    }
                }
                Some(Cell::Number(digits)) => lines.extend([digits.as_bytes(), line_end].concat()),
                Some(Cell::Json(value)) => nested(value, &mut lines)?,
                _ => return Err(Error::bad_record("it gives null, true or false, and not text")),
            }
            if lines.len() > MAX_LINES_BYTES {
                return Err(Error::bad_record(format!("it gives more than {} KiB", MAX_LINES_BYTES / 1024)));
            }
            Ok(())
        };
        let outcome = Value::parse(input).and_then(|input| self.jq.each_output(input, &[], add));
        outcome
            .map(|()| lines)
            .map_err(|error| error.at(format!("`{}` fails", self.key)).with_class(Class::NeedsPerson))
    }
}

/// The names that follow `start` where that begins a path in a jq expression.
pub fn names_after<'a>(expression: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    let is_in_name = |sign: char| sign.is_ascii_alphanumeric() || sign == '_';
    expression
        .match_indices(start)
        .filter(move |(at, _)| !expression[..*at].ends_with(is_in_name))
        .filter_map(move |(at, _)| expression[at + start.len()..].split(|sign| !is_in_name(sign)).next())
        .filter(|name| !name.is_empty())
}
