//! Puts the values of a prepared statement's parameters into its query. Each becomes one literal, so a text stays a text.

use std::fmt::Write;
use std::sync::LazyLock;

use chrono::{DateTime, NaiveTime, SecondsFormat, TimeDelta};
use pgwire::messages::extendedquery::Bind;
use regex::Regex;
use tidepoll_base::error::{Error, Result};

use super::tokens::{pattern, quoted, tokens};
use super::wire::check_length;

// PostgreSQL's numbers for its types.
const UNSPECIFIED: u32 = 0;
pub const BOOL: u32 = 16;
const NAME: u32 = 19;
pub const INT8: u32 = 20;
const INT2: u32 = 21;
pub const INT4: u32 = 23;
pub const TEXT: u32 = 25;
const JSON: u32 = 114;
const FLOAT4: u32 = 700;
const FLOAT8: u32 = 701;
const UNKNOWN: u32 = 705;
const CHAR: u32 = 1042;
const VARCHAR: u32 = 1043;
const DATE: u32 = 1082;
const TIME: u32 = 1083;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const INTERVAL: u32 = 1186;
const NUMERIC: u32 = 1700;
const UUID: u32 = 2950;

/// Binary dates and times count from the start of the year 2000.
const EPOCH_SECONDS: i64 = 946_684_800;
const MAX_PARAMETERS: usize = 4096;

static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?$"));

/// The `n` of `$n`.
fn number_of(token: &str) -> Option<usize> {
    token.strip_prefix('$')?.parse().ok()
}

/// The type of each parameter of `query`: those that the client has `declared`, and text for the rest.
pub fn types(query: &str, declared: &[u32]) -> Result<Vec<u32>> {
    let count = tokens(query).filter_map(|token| number_of(token.as_str())).max().unwrap_or(0).max(declared.len());
    if count > MAX_PARAMETERS {
        return Err(Error::invalid(format!("a statement may have {MAX_PARAMETERS} parameters")));
    }
    Ok((0..count).map(|at| declared.get(at).copied().filter(|oid| *oid != UNSPECIFIED).unwrap_or(TEXT)).collect())
}

/// Of a parameter or a column. A single format stands for all.
pub fn is_binary(formats: &[i16], at: usize) -> bool {
    formats.get(if formats.len() == 1 { 0 } else { at }) == Some(&1)
}

pub fn literals(bind: &Bind, types: &[u32]) -> Result<Vec<String>> {
    if bind.parameters.len() != types.len() {
        let (given, wanted) = (bind.parameters.len(), types.len());
        return Err(Error::invalid(format!("the statement has {wanted} parameters, but {given} values were given")));
    }
    let formats = &bind.parameter_format_codes;
    let mut literals = Vec::new();
    for (at, (value, oid)) in bind.parameters.iter().zip(types).enumerate() {
        let is_binary = is_binary(formats, at);
        let text = |bytes: &[u8]| if is_binary { spell(*oid, bytes) } else { String::from_utf8(bytes.to_vec()).ok() };
        let literal = value.as_deref().map_or(Some("NULL".to_owned()), |bytes| literal(*oid, &text(bytes)?));
        literals.push(literal.ok_or_else(|| {
            Error::invalid(format!("the value of ${}, of PostgreSQL's type {oid}, cannot be used", at + 1))
                .with_help("give a text, a finite number, a boolean, a date, a time, an interval, a UUID or NULL")
        })?);
    }
    Ok(literals)
}

/// The words that a value may follow. After any other, the query's parser would take a text for a name.
const BEFORE_VALUES: &str = "select stream distinct all where having on by and or not case when then else between like ilike \
                             to escape in for placing both leading trailing limit offset first next interval date time \
                             timestamp timestamptz zone";

/// Follows a query's tokens, to tell where a value may stand.
#[derive(Default)]
struct Position {
    takes_value: bool,
    /// Whether the next `FROM` names a job, as that of `SUBSTRING` does not; and the same outside each open parenthesis.
    awaits_job: bool,
    outer: Vec<bool>,
    /// After `$$`, a value could end the quoted text.
    has_dollar_quote: bool,
}

impl Position {
    fn pass(&mut self, token: &str, before: &str) {
        self.has_dollar_quote |= token.len() > 1 && token.starts_with('$') && token.ends_with('$');
        let word = token.to_lowercase();
        match word.as_str() {
            "select" => self.awaits_job = true,
            "(" => self.outer.push(std::mem::take(&mut self.awaits_job)),
            ")" => self.awaits_job = self.outer.pop().unwrap_or(true),
            _ => {}
        }
        let is_operator = word.len() == 1 && "(,=<>+-*/%|^~&".contains(word.as_str());
        let is_in_expression = word == "from" && (!self.awaits_job || before.eq_ignore_ascii_case("distinct"));
        self.takes_value = !self.has_dollar_quote
            && (is_operator || is_in_expression || BEFORE_VALUES.split_whitespace().any(|known| known == word));
    }
}

/// Without `literals`, it stands in values that let the query show its columns.
pub fn fill(query: &str, literals: Option<&[String]>) -> Result<String> {
    let (mut filled, mut copied, mut before, mut position) = (String::new(), 0, "", Position::default());
    for token in tokens(query) {
        if let Some(number) = number_of(token.as_str()) {
            if !position.takes_value {
                return Err(Error::invalid(format!("${number} stands where the query takes no value")).with_help(
                    "a parameter cannot name a job or a column, or follow $$; write the name in the query",
                ));
            }
            let is_count = before.eq_ignore_ascii_case("limit") || before.eq_ignore_ascii_case("offset");
            let literal = match literals {
                None if is_count => Some("1"),
                None => Some("NULL"),
                Some(literals) => number.checked_sub(1).and_then(|at| literals.get(at)).map(String::as_str),
            };
            let literal = literal.ok_or_else(|| Error::invalid(format!("there is no parameter ${number}")))?;
            let _ = write!(filled, "{} {literal} ", &query[copied..token.start()]);
            check_length(&filled)?;
            copied = token.end();
        }
        position.pass(token.as_str(), before);
        before = token.as_str();
    }
    Ok(filled + &query[copied..])
}

fn literal(oid: u32, text: &str) -> Option<String> {
    match oid {
        BOOL => match text.trim().to_lowercase().as_str() {
            "t" | "true" | "1" | "y" | "yes" | "on" => Some("TRUE".to_owned()),
            "f" | "false" | "0" | "n" | "no" | "off" => Some("FALSE".to_owned()),
            _ => None,
        },
        INT2 | INT4 | INT8 | FLOAT4 | FLOAT8 | NUMERIC => {
            NUMBER.is_match(text.trim()).then(|| format!("({})", text.trim()))
        }
        DATE => Some(format!("DATE {}", quoted(text))),
        TIMESTAMP | TIMESTAMPTZ => Some(format!("TIMESTAMP {}", quoted(text))),
        INTERVAL => Some(format!("(INTERVAL {})", quoted(text))),
        // psycopg leaves out the hyphens, which a record's value has.
        UUID => {
            let hex = format!("{:032x}", u128::from_str_radix(&text.replace(['-', '{', '}'], ""), 16).ok()?);
            Some(quoted(&[&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")))
        }
        _ => Some(quoted(text)),
    }
}

/// A binary value as its text.
fn spell(oid: u32, bytes: &[u8]) -> Option<String> {
    let epoch = DateTime::from_timestamp(EPOCH_SECONDS, 0)?;
    let int4 = |bytes: &[u8]| bytes.try_into().ok().map(i32::from_be_bytes);
    let int8 = |bytes: &[u8]| bytes.try_into().ok().map(i64::from_be_bytes);
    Some(match oid {
        TEXT | VARCHAR | CHAR | NAME | JSON | UNKNOWN => String::from_utf8(bytes.to_vec()).ok()?,
        BOOL => (*bytes.first()? != 0).to_string(),
        INT2 => i16::from_be_bytes(bytes.try_into().ok()?).to_string(),
        INT4 => int4(bytes)?.to_string(),
        INT8 => int8(bytes)?.to_string(),
        FLOAT4 => format!("{:?}", f32::from_be_bytes(bytes.try_into().ok()?)),
        FLOAT8 => format!("{:?}", f64::from_be_bytes(bytes.try_into().ok()?)),
        NUMERIC => numeric(bytes)?,
        DATE => epoch.checked_add_signed(TimeDelta::try_days(int4(bytes)?.into())?)?.date_naive().to_string(),
        TIME => NaiveTime::MIN.overflowing_add_signed(TimeDelta::microseconds(int8(bytes)?)).0.to_string(),
        TIMESTAMP | TIMESTAMPTZ => epoch
            .checked_add_signed(TimeDelta::microseconds(int8(bytes)?))?
            .to_rfc3339_opts(SecondsFormat::AutoSi, true),
        INTERVAL => {
            let (micros, days, months) = (int8(bytes.get(..8)?)?, int4(bytes.get(8..12)?)?, int4(bytes.get(12..)?)?);
            format!("{months} months {days} days {} seconds", micros as f64 / 1e6)
        }
        UUID => format!("{:032x}", u128::from_be_bytes(bytes.try_into().ok()?)),
        _ => return None,
    })
}

/// Four numbers of two bytes (the count of digits, the power of the first, the sign and the scale), then digits to the base 10,000.
fn numeric(bytes: &[u8]) -> Option<String> {
    let words: Vec<i16> = bytes.as_chunks().0.iter().map(|word| i16::from_be_bytes(*word)).collect();
    let [_, power, sign @ (0 | 0x4000), scale @ 0..=1000, ref digits @ ..] = words[..] else { return None };
    let digit =
        |of_power: i32| usize::try_from(i32::from(power) - of_power).ok().and_then(|at| digits.get(at)).unwrap_or(&0);
    let spelled = |powers: std::ops::RangeInclusive<i32>| {
        powers.rev().fold(String::new(), |text, of_power| text + &format!("{:04}", digit(of_power)))
    };
    let (whole, fraction) = (spelled(0..=i32::from(power)), spelled(-(i32::from(scale) + 3) / 4..=-1));
    let whole = Some(whole.trim_start_matches('0')).filter(|whole| !whole.is_empty()).unwrap_or("0");
    let (sign, point) = (if sign == 0 { "" } else { "-" }, if scale == 0 { "" } else { "." });
    Some(format!("{sign}{whole}{point}{}", fraction.get(..usize::from(scale.cast_unsigned()))?))
}
