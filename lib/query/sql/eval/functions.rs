//! The functions of text, numbers and times, in one table.

use std::cmp::Ordering;

use chrono::{Datelike, Timelike};
use tidepoll_base::error::{Error, Result};
use tidepoll_value::time::{DAY, SECOND};
use tidepoll_value::{Decimal, Number, Rounding, TextType};

use super::value::{Owned, Value};

/// The longest text that a function may make.
const MAX_TEXT_BYTES: usize = 16 << 20;

type Args<'a> = &'a [Value<'a>];

#[derive(Debug)]
pub struct Function {
    pub names: &'static [&'static str],
    pub least_args: usize,
    pub most_args: usize,
    pub gives: Gives,
    /// If not, any NULL argument makes the result NULL.
    takes_null: bool,
    run: fn(Args<'_>) -> Result<Owned>,
}

/// What kind of value a function's result is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gives {
    /// It is untyped if the first argument is.
    Text,
    Truth,
    /// A whole number.
    Count,
    Float,
    /// An integer, a decimal or a float, as the first argument is.
    Alike,
    /// As `Alike`, but whole unless a second argument keeps decimals.
    Rounded,
    /// Exact where it can be, and else a float.
    Power,
    Number,
    /// One of its arguments.
    Argument,
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
    }
}

impl Function {
    pub fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.names.contains(&name))
    }

    pub fn call(&self, args: Args<'_>) -> Result<Owned> {
        if !self.takes_null && args.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let is_untyped = self.gives == Gives::Text && args[0].text_type() == Some(TextType::Untyped);
        Ok((self.run)(args)?.read_as(is_untyped.then_some(TextType::Untyped)))
    }
}

const fn of(
    names: &'static [&'static str],
    least_args: usize,
    most_args: usize,
    gives: Gives,
    run: fn(Args<'_>) -> Result<Owned>,
) -> Function {
    Function { names, least_args, most_args, gives, takes_null: false, run }
}

const fn taking_null(function: Function) -> Function {
    Function { takes_null: true, ..function }
}

const MANY: usize = usize::MAX;

pub static FUNCTIONS: &[Function] = &[
    of(&["UPPER"], 1, 1, Gives::Text, |args| text(args[0].text().to_uppercase())),
    of(&["LOWER"], 1, 1, Gives::Text, |args| text(args[0].text().to_lowercase())),
    of(&["INITCAP"], 1, 1, Gives::Text, capitalise),
    of(&["LENGTH", "CHAR_LENGTH", "CHARACTER_LENGTH"], 1, 1, Gives::Count, |args| {
        count(args[0].text().chars().count())
    }),
    of(&["OCTET_LENGTH"], 1, 1, Gives::Count, |args| count(args[0].text().len())),
    of(&["TRIM", "BTRIM"], 1, 2, Gives::Text, |args| text(args[0].text().trim_matches(&*trimmed(args)))),
    of(&["LTRIM"], 1, 2, Gives::Text, |args| text(args[0].text().trim_start_matches(&*trimmed(args)))),
    of(&["RTRIM"], 1, 2, Gives::Text, |args| text(args[0].text().trim_end_matches(&*trimmed(args)))),
    of(&["SUBSTRING", "SUBSTR"], 2, 3, Gives::Text, substring),
    of(&["LEFT"], 2, 2, Gives::Text, |args| end_of(args, true)),
    of(&["RIGHT"], 2, 2, Gives::Text, |args| end_of(args, false)),
    of(&["LPAD"], 2, 3, Gives::Text, |args| pad(args, true)),
    of(&["RPAD"], 2, 3, Gives::Text, |args| pad(args, false)),
    of(&["REPLACE"], 3, 3, Gives::Text, replace),
    of(&["REVERSE"], 1, 1, Gives::Text, |args| text(args[0].text().chars().rev().collect::<String>())),
    of(&["STRPOS", "INSTR"], 2, 2, Gives::Count, position),
    of(&["SPLIT_PART"], 3, 3, Gives::Text, split_part),
    of(&["STARTS_WITH"], 2, 2, Gives::Truth, |args| Ok(Value::Bool(args[0].text().starts_with(&*args[1].text())))),
    of(&["ENDS_WITH"], 2, 2, Gives::Truth, |args| Ok(Value::Bool(args[0].text().ends_with(&*args[1].text())))),
    of(&["||"], 2, 2, Gives::Text, |args| join(args, "")),
    taking_null(of(&["CONCAT"], 1, MANY, Gives::Text, |args| join(args, ""))),
    taking_null(of(&["CONCAT_WS"], 2, MANY, Gives::Text, |args| join(&args[1..], &args[0].text()))),
    of(&["LIKE"], 2, 3, Gives::Truth, like),
    of(&["ABS"], 1, 1, Gives::Alike, |args| numeric(args, |it| if it.as_f64() < 0.0 { it.negated() } else { it })),
    of(&["SIGN"], 1, 1, Gives::Count, |args| numeric(args, |it| Number::Int(it.compare(&Number::Int(0)) as isize))),
    of(&["ROUND"], 1, 2, Gives::Rounded, |args| rounded(args, Rounding::Nearest)),
    of(&["TRUNC", "TRUNCATE"], 1, 2, Gives::Rounded, |args| rounded(args, Rounding::ToZero)),
    of(&["FLOOR"], 1, 2, Gives::Rounded, |args| rounded(args, Rounding::Down)),
    of(&["CEIL", "CEILING"], 1, 2, Gives::Rounded, |args| rounded(args, Rounding::Up)),
    of(&["POWER", "POW"], 2, 2, Gives::Power, power),
    of(&["SQRT"], 1, 1, Gives::Float, |args| float(args, f64::sqrt)),
    of(&["EXP"], 1, 1, Gives::Float, |args| float(args, f64::exp)),
    of(&["LN"], 1, 1, Gives::Float, |args| float(args, f64::ln)),
    of(&["LOG10"], 1, 1, Gives::Float, |args| float(args, f64::log10)),
    of(&["LOG2"], 1, 1, Gives::Float, |args| float(args, f64::log2)),
    of(&["SIN"], 1, 1, Gives::Float, |args| float(args, f64::sin)),
    of(&["COS"], 1, 1, Gives::Float, |args| float(args, f64::cos)),
    of(&["TAN"], 1, 1, Gives::Float, |args| float(args, f64::tan)),
    taking_null(of(&["GREATEST"], 1, MANY, Gives::Argument, |args| extreme(args, Ordering::Greater))),
    taking_null(of(&["LEAST"], 1, MANY, Gives::Argument, |args| extreme(args, Ordering::Less))),
    of(&["DATE_PART"], 2, 2, Gives::Number, extract),
];

fn fits(bytes: usize) -> Result<()> {
    match bytes <= MAX_TEXT_BYTES {
        true => Ok(()),
        false => Err(Error::bad_record(format!("a text would be longer than {} MiB", MAX_TEXT_BYTES >> 20))),
    }
}

fn text(text: impl Into<String>) -> Result<Owned> {
    Ok(Value::Text(text.into().into()))
}

fn count(count: usize) -> Result<Owned> {
    Ok(Value::int(count as i64))
}

fn whole(value: &Value<'_>) -> Result<i64> {
    let whole = value.number()?.and_then(|number| number.as_isize());
    Ok((whole.ok_or_else(|| value.is_not("a whole number"))? as i64).clamp(i32::MIN.into(), i32::MAX.into()))
}

fn trimmed(args: Args<'_>) -> Vec<char> {
    args.get(1).map_or_else(|| vec![' '], |characters| characters.text().chars().collect())
}

fn capitalise(args: Args<'_>) -> Result<Owned> {
    let (mut out, mut is_in_word) = (String::new(), false);
    for character in args[0].text().chars() {
        match std::mem::replace(&mut is_in_word, character.is_alphanumeric()) {
            true => out.extend(character.to_lowercase()),
            false => out.extend(character.to_uppercase()),
        }
    }
    text(out)
}

/// The characters from `start` up to `end`, counted from 0.
fn characters(of: &str, start: i64, end: i64) -> String {
    of.chars().take(end.max(0) as usize).skip(start.max(0) as usize).collect()
}

fn substring(args: Args<'_>) -> Result<Owned> {
    let (start, length) = (whole(&args[1])? - 1, args.get(2).map(whole).transpose()?);
    text(characters(&args[0].text(), start, length.map_or(i64::MAX, |length| start + length)))
}

fn end_of(args: Args<'_>, is_left: bool) -> Result<Owned> {
    let (of, wanted) = (args[0].text(), whole(&args[1])?);
    let length = of.chars().count() as i64;
    let kept = if wanted < 0 { length + wanted } else { wanted };
    text(if is_left { characters(&of, 0, kept) } else { characters(&of, length - kept, length) })
}

fn pad(args: Args<'_>, is_left: bool) -> Result<Owned> {
    let (length, fill) = (whole(&args[1])?.max(0), args.get(2).map_or(" ".into(), Value::text));
    fits(length as usize)?;
    let kept = characters(&args[0].text(), 0, length);
    let padding: String = fill.chars().cycle().take(length as usize - kept.chars().count()).collect();
    text(if is_left { padding + &kept } else { kept + &padding })
}

fn replace(args: Args<'_>) -> Result<Owned> {
    let (of, old, new) = (args[0].text(), args[1].text(), args[2].text());
    if old.is_empty() {
        return text(of);
    }
    fits(of.len() + of.matches(&*old).count() * new.len().saturating_sub(old.len()))?;
    text(of.replace(&*old, &new))
}

fn position(args: Args<'_>) -> Result<Owned> {
    let of = args[0].text();
    count(of.find(&*args[1].text()).map_or(0, |at| of[..at].chars().count() + 1))
}

fn split_part(args: Args<'_>) -> Result<Owned> {
    let (of, separator, place) = (args[0].text(), args[1].text(), whole(&args[2])?);
    let part = match place {
        _ if separator.is_empty() => (place.abs() == 1).then_some(&*of),
        1.. => of.split(&*separator).nth(place as usize - 1),
        0 => return Err(Error::bad_record("SPLIT_PART counts from 1")),
        _ => of.rsplit(&*separator).nth(place.unsigned_abs() as usize - 1),
    };
    text(part.unwrap_or(""))
}

fn join(args: Args<'_>, separator: &str) -> Result<Owned> {
    let parts: Vec<_> = args.iter().filter(|arg| !arg.is_null()).map(Value::text).collect();
    fits(parts.iter().map(|part| part.len() + separator.len()).sum())?;
    text(parts.join(separator))
}

fn like(args: Args<'_>) -> Result<Owned> {
    let (subject, pattern) = (args[0].text(), args[1].text());
    let escape = args.get(2).and_then(|escape| escape.text().chars().next());
    let (mut subject, mut pattern) = (subject.chars(), pattern.chars());
    // Where to go on if the last `%` has to take one more character.
    let mut retry = None;
    loop {
        let is_match = match pattern.next() {
            Some(next) if Some(next) == escape => subject.next() == pattern.next().or(escape),
            Some('%') => {
                retry = Some((subject.clone(), pattern.clone()));
                true
            }
            Some('_') => subject.next().is_some(),
            Some(next) => subject.next() == Some(next),
            None if subject.as_str().is_empty() => return Ok(Value::Bool(true)),
            None => false,
        };
        if !is_match {
            let Some((rest, after)) = &mut retry else { return Ok(Value::Bool(false)) };
            if rest.next().is_none() {
                return Ok(Value::Bool(false));
            }
            (subject, pattern) = (rest.clone(), after.clone());
        }
    }
}

fn numeric(args: Args<'_>, apply: impl FnOnce(Number) -> Number) -> Result<Owned> {
    args[0].number()?.map_or(Ok(Value::Null), |number| Value::calculated(apply(number)))
}

fn float(args: Args<'_>, apply: fn(f64) -> f64) -> Result<Owned> {
    numeric(args, |number| Number::Float(apply(number.as_f64())))
}

fn power(args: Args<'_>) -> Result<Owned> {
    let Some(power) = args[1].number()? else { return Ok(Value::Null) };
    numeric(args, |base| {
        let exactly = || {
            let (base, power) = (base.decimal()?, u32::try_from(power.as_isize()?).ok()?);
            let scale = base.scale.checked_mul(power).filter(|scale| *scale <= 38)?;
            Some(Decimal { digits: base.digits.checked_pow(power)?, scale }.into_number())
        };
        exactly().unwrap_or_else(|| Number::Float(base.as_f64().powf(power.as_f64())))
    })
}

fn rounded(args: Args<'_>, rounding: Rounding) -> Result<Owned> {
    let places = args.get(1).map(whole).transpose()?.unwrap_or(0).clamp(-38, 38) as i32;
    let Some(number) = args[0].number()? else { return Ok(Value::Null) };
    let rounded = number.spelled_decimal().and_then(|it| it.round(places.min(it.scale.cast_signed()), rounding));
    Ok(Value::Number(rounded.ok_or_else(|| args[0].is_not("a number of up to 38 digits"))?.into_number()))
}

fn extreme(args: Args<'_>, wanted: Ordering) -> Result<Owned> {
    let numbers = args.iter().any(|arg| matches!(arg, Value::Number(_)));
    let mut best = Value::Null;
    for arg in args {
        let arg = if numbers { arg.number()?.map_or(Value::Null, Value::Number) } else { arg.borrowed() };
        if arg.is_empty_cell() && !best.is_null() {
            continue;
        }
        if best.is_null() || (best.is_empty_cell() && !arg.is_null()) || arg.compare(&best)? == Some(wanted) {
            best = arg;
        }
    }
    Ok(best.into_owned())
}

pub const DATE_PARTS: [&str; 14] = [
    "YEAR",
    "QUARTER",
    "MONTH",
    "WEEK",
    "DAY",
    "DOW",
    "ISODOW",
    "DOY",
    "HOUR",
    "MINUTE",
    "SECOND",
    "MILLISECOND",
    "MICROSECOND",
    "EPOCH",
];

fn extract(args: Args<'_>) -> Result<Owned> {
    let seconds = |micros: i64| match micros % SECOND {
        0 => Value::int(micros / SECOND),
        _ => Value::Number(Decimal { digits: micros.into(), scale: 6 }.into_number()),
    };
    let part = args[0].text().to_ascii_uppercase();
    let part = part.trim_end_matches('S');
    if let Value::Interval(interval) = args[1] {
        return Ok(match part {
            "EPOCH" if interval.months == 0 => seconds(interval.micros),
            "YEAR" => Value::int((interval.months / 12).into()),
            "MONTH" => Value::int((interval.months % 12).into()),
            "DAY" => Value::int(interval.micros / DAY),
            "HOUR" => Value::int(interval.micros % DAY / (3600 * SECOND)),
            "MINUTE" => Value::int(interval.micros / (60 * SECOND) % 60),
            "SECOND" => seconds(interval.micros % (60 * SECOND)),
            _ => return Err(args[0].is_not("a part of this interval")),
        });
    }
    let Some(time) = args[1].time()? else { return Ok(Value::Null) };
    let (civil, in_minute) = (time.civil(), time.micros.rem_euclid(60 * SECOND));
    Ok(Value::int(match part {
        "YEAR" => civil.year().into(),
        "QUARTER" => (civil.month0() / 3 + 1).into(),
        "MONTH" => civil.month().into(),
        "WEEK" => civil.iso_week().week().into(),
        "DAY" => civil.day().into(),
        "DOW" => civil.weekday().num_days_from_sunday().into(),
        "ISODOW" => civil.weekday().number_from_monday().into(),
        "DOY" => civil.ordinal().into(),
        "HOUR" => civil.hour().into(),
        "MINUTE" => civil.minute().into(),
        "SECOND" => civil.second().into(),
        "MILLISECOND" => in_minute / 1000,
        "MICROSECOND" => in_minute,
        "EPOCH" => return Ok(seconds(time.micros)),
        _ => return Err(args[0].is_not("a part of a time")),
    }))
}
