//! The lines that a jq expression gives for a header, a footer or a control file.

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
    jq: Jq,
}

impl JqLines {
    pub fn new(key: &'static str, expression: &str, zone: Tz) -> Result<Self> {
        Ok(Self { key, jq: Jq::compile(key, expression, &[])?.in_zone(zone) })
    }

    /// As `new`, but it fails if a value is longer than it is padded to.
    pub fn of_fixed_width(key: &'static str, expression: &str, zone: Tz) -> Result<Self> {
        // A mistake is reported for the expression as the job has it.
        Self::new(key, expression, zone).and_then(|_| Self::new(key, &format!("{STRICT_PADDING}{expression}"), zone))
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
