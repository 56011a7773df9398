//! The functions that an expression can call: jaq's standard library, less what reaches outside the
//! expression, and plus those that depend on our value type.

use std::rc::Rc;

use jaq_core::load::parse::Def;
use jaq_core::load::{self};
use jaq_core::native::{self, Fun, bome, unary, v};
use jaq_core::ops::Cmp;
use jaq_core::{Cv, RunPtr, ValT, ValXs};
use tidepoll_value::{Number, Text, ValueError, read};

use super::compare::with_literals_typed;
use super::data::JqData;
use super::operators::{Failure, Outcome, bounds, position, slice};
use super::value::{Value, get};
use super::{local_time, patterns, text, uuid};

const LEFT_OUT: [&str; 3] = ["env", "halt", "halt_error"];

const DEFINITIONS: &str = r#"
def isboolean: type == "boolean";
def isnumber: type == "number";
def isstring: type == "string";
def isarray: type == "array";
def isobject: type == "object";
def del(f): delpaths([path(f)]);
"#;

/// These may use all of the standard library.
const LATER_DEFINITIONS: &str = r#"
def toboolean: if isboolean then . elif . == "true" then true elif . == "false" then false
  elif isnumber and (. == true or . == false) then . == true else error("cannot use this \(type) as a boolean") end;
def in(container): . as $key | container | has($key);
def inside(container): . as $part | container | contains($part);
def index($part): indices($part) | first;
def rindex($part): indices($part) | last;
def transpose: . as $rows | [range(map(length) | max // 0) as $column | $rows | map(.[$column])];
def flatten($depth): if $depth < 0 then error("flatten depth must not be negative")
  else [.[] | if isarray and $depth > 0 then flatten($depth - 1)[] end] end;
def pick(f): . as $whole | reduce path(f) as $path (null; setpath($path; $whole | getpath($path)));
def leaf_paths: paths(scalars);
def trimstr($part): ltrimstr($part) | rtrimstr($part);
def IN(values): . as $wanted | any(values; . == $wanted);
def IN(candidates; values): any(candidates; IN(values));
def INDEX(rows; key): reduce rows as $row ({}; .[$row | key | tostring] = $row);
def INDEX(key): INDEX(.[]; key);
def test($re; $flags): _test($re; $flags);
def test($re): if $re | isarray then test($re[0]; $re[1]) else test($re; null) end;
def match($re; $flags): _matches($re; $flags)[];
def match($re): if $re | isarray then match($re[0]; $re[1]) else match($re; null) end;
def _named: [.captures[] | select(.name) | {key: .name, value: .string}] | from_entries;
def capture($re; $flags): match($re; $flags) | _named;
def capture($re): match($re) | _named;
def scan($re; $flags): match($re; "g" + $flags) | if .captures == [] then .string else [.captures[].string] end;
def scan($re): scan($re; null);
def split($re; $flags): _gaps(_matches($re; "g" + $flags));
def splits($re; $flags): split($re; $flags)[];
def splits($re): splits($re; null);
def sub($re; new; $flags): _matches($re; $flags) as $matches | _gaps($matches) as $gaps
  | [$matches[] | [_named | new]] as $news | if $news == [] then . else
  range($news | map(length) | max) as $choice
  | [$gaps[0], (range($news | length) as $at | "" + $news[$at][$choice], $gaps[$at + 1])] | join("") end;
def sub($re; new): sub($re; new; null);
def gsub($re; new; $flags): sub($re; new; "g" + $flags);
def gsub($re; new): sub($re; new; "g");
def with_entries(f): to_entries | map(f) | from_entries;
def _filled(f): . as $all | if isarray | not then . else map(select([f | _is_empty_cell] | any | not)) | if . == [] then $all end end;
def _min_by(f): min_by(f);
def _max_by(f): max_by(f);
def _sort: sort;
def min_by(f): _filled(f) | _min_by(f);
def max_by(f): _filled(f) | _max_by(f);
def min: _with_literals_typed | min_by(.);
def max: _with_literals_typed | max_by(.);
def sort: _with_literals_typed | _sort;
def localtime: . + _zone_offset | gmtime;
def strflocaltime($format): if isarray then mktime | . - _clock_offset end
  | _zone_format($format) as $filled | . + _zone_offset | strftime($filled);
def @json: tojson;
def @csv: map(if isstring then "\"" + (split("\"") | join("\"\"")) + "\"" end) | join(",");
def @tsv: map(if isstring then reduce (["\\", "\\\\"], ["\t", "\\t"], ["\n", "\\n"], ["\r", "\\r"]) as [$from, $to]
  (.; split($from) | join($to)) end) | join("\t");
"#;

/// A definition can call only those before it, and hides any function of its name.
pub fn definitions() -> impl Iterator<Item = Def<&'static str>> {
    let parse = |text| load::parse(text, |parser| parser.defs()).expect("the built-in definitions are valid");
    let ours = parse(DEFINITIONS);
    let mut hidden: Vec<&str> = own_functions().iter().map(|(name, ..)| *name).chain(LEFT_OUT).collect();
    hidden.extend(ours.iter().map(|definition| definition.name));
    let standard = jaq_core::defs().chain(jaq_std::defs()).filter(move |definition| !hidden.contains(&definition.name));
    ours.into_iter().chain(standard).chain(parse(LATER_DEFINITIONS))
}

pub fn functions() -> impl Iterator<Item = Fun<JqData>> {
    let standard = jaq_core::funs().chain(jaq_std::funs()).filter(|(name, ..)| !LEFT_OUT.contains(name));
    own_functions().into_iter().map(native::run::<JqData>).chain(standard)
}

fn own_functions() -> Vec<native::Filter<RunPtr<JqData>>> {
    vec![
        ("null", v(0), |_| bome(Ok(Value::Null))),
        ("true", v(0), |_| bome(Ok(true.into()))),
        ("false", v(0), |_| bome(Ok(false.into()))),
        ("nan", v(0), |_| bome(Ok(f64::NAN.into()))),
        ("infinite", v(0), |_| bome(Ok(f64::INFINITY.into()))),
        ("isnan", v(0), |call| bome(Ok((call.1 == f64::NAN.into()).into()))),
        ("type", v(0), |call| bome(Ok(Value::text(call.1.kind())))),
        ("length", v(0), |call| bome(length(call.1))),
        ("tonumber", v(0), |call| bome(to_number(call.1))),
        ("_amount", v(1), |call| unary(call, to_amount)),
        ("tojson", v(0), |call| bome(call.1.to_json().map(Value::from).map_err(Failure::str))),
        ("fromjson", v(0), |call| bome(text(&call.1).and_then(|json| Value::parse(json).map_err(Failure::str)))),
        ("has", v(1), |call| unary(call, has)),
        ("contains", v(1), |call| unary(call, |whole, part| Ok(contains(&whole, &part).into()))),
        ("indices", v(1), |call| unary(call, indices)),
        ("join", v(1), |call| unary(call, join)),
        ("delpaths", v(1), |call| unary(call, delete_paths)),
        ("from_entries", v(0), |call| bome(from_entries(call.1))),
        ("lpad", v(2), |call| binary(call, text::lpad)),
        ("rpad", v(2), |call| binary(call, text::rpad)),
        ("upcase", v(0), |call| bome(text::change_case(call.1, str::to_uppercase))),
        ("downcase", v(0), |call| bome(text::change_case(call.1, str::to_lowercase))),
        ("sha256", v(0), |call| bome(text::sha256(call.1))),
        ("hmac_sha256", v(1), |call| unary(call, text::hmac_sha256)),
        (uuid::NAME, v(0), |_| bome(Ok(uuid::next()))),
        ("_zone_offset", v(0), |call| bome(local_time::offset(&call.1))),
        ("_clock_offset", v(0), |call| bome(local_time::offset_of_clock(&call.1))),
        ("_zone_format", v(1), |call| unary(call, local_time::fill_format)),
        ("_less", v(2), |call| compare(call, Cmp::Lt)),
        ("_at_most", v(2), |call| compare(call, Cmp::Le)),
        ("_greater", v(2), |call| compare(call, Cmp::Gt)),
        ("_at_least", v(2), |call| compare(call, Cmp::Ge)),
        ("_is_true", v(0), |call| bome(Ok(call.1.is_true().into()))),
        ("_is_empty_cell", v(0), |call| bome(Ok(call.1.is_empty_cell().into()))),
        ("_with_literals_typed", v(0), |call| bome(items(&call.1).map(with_literals_typed))),
        ("_gaps", v(1), |call| unary(call, patterns::gaps)),
        ("_test", v(2), |mut call| {
            let (flags, pattern) = (call.0.pop_var(), call.0.pop_var());
            bome(patterns::search(&call.1, &pattern, &flags, false))
        }),
        ("_matches", v(2), |mut call| {
            let (flags, pattern) = (call.0.pop_var(), call.0.pop_var());
            bome(patterns::search(&call.1, &pattern, &flags, true))
        }),
    ]
}

fn binary(mut call: Cv<'_, JqData>, function: fn(Value, Value, Value) -> Outcome) -> ValXs<'_, Value> {
    let (second, first) = (call.0.pop_var(), call.0.pop_var());
    bome(function(call.1, first, second))
}

fn compare(mut call: Cv<'_, JqData>, operator: Cmp) -> ValXs<'_, Value> {
    let (right, left) = (call.0.pop_var(), call.0.pop_var());
    let explained = |error: ValueError| {
        Failure::str([error.message.as_str()].into_iter().chain(error.help).collect::<Vec<_>>().join(": "))
    };
    bome(left.compares(operator, &right).map(Value::from).map_err(explained))
}

fn text(value: &Value) -> Outcome<&str> {
    if let Value::Text(text) = value { Ok(text.as_str()) } else { Err(Failure::typ(value.clone(), "string")) }
}

fn items(value: &Value) -> Outcome<&[Value]> {
    if let Value::Array(items) = value { Ok(items) } else { Err(Failure::typ(value.clone(), "array")) }
}

pub fn length(value: Value) -> Outcome {
    match &value {
        Value::Null => Ok(0_usize.into()),
        Value::Bool(_) => Err(Failure::str(format_args!("{value} has no length"))),
        Value::Number(number) if number.as_f64() < 0.0 => -value,
        Value::Number(_) => Ok(value),
        Value::Text(text) => Ok(text.as_str().chars().count().into()),
        Value::Array(items) => Ok(items.len().into()),
        Value::Object(members) => Ok(members.len().into()),
    }
}

pub fn to_number(value: Value) -> Outcome {
    match &value {
        Value::Number(_) => Ok(value),
        Value::Text(text) => {
            Number::parse(text.as_str()).map(Value::Number).ok_or_else(|| Failure::typ(value, "number"))
        }
        _ => Err(Failure::typ(value, "number")),
    }
}

/// As `to_number`, and also for what only `totals` would read, with this decimal mark.
fn to_amount(value: Value, mark: Value) -> Outcome {
    let (mark, filled) = (text(&mark)?.chars().next(), text(&value).ok().filter(|text| !text.trim().is_empty()));
    match filled.and_then(|text| read::amount(text, mark).ok()) {
        Some(amount) => Ok(Value::Number(amount.into_number())),
        None => to_number(value),
    }
}

pub fn has(container: Value, key: Value) -> Outcome {
    match (&container, &key) {
        (Value::Object(members), Value::Text(name)) => Ok(get(members, name).is_some().into()),
        (Value::Array(items), Value::Number(index)) => Ok((0.0..items.len() as f64).contains(&index.as_f64()).into()),
        (Value::Null, _) => Ok(false.into()),
        _ => Err(Failure::index(container, key)),
    }
}

fn from_entries(entries: Value) -> Outcome {
    let member = |entry: Outcome| {
        let entry = entry?;
        let Value::Object(fields) = &entry else { return Err(Failure::typ(entry, "object")) };
        let field = |name: &&str| get(fields, &Text::new(name));
        let name = ["key", "k", "name", "Name", "K", "Key"].iter().filter_map(field).find(|name| name.is_present());
        let name = name.ok_or_else(|| Failure::typ(entry.clone(), "an entry, which needs a key"))?;
        let value = ["value", "v", "Value"].iter().find_map(field).cloned().unwrap_or_default();
        Ok((Text::new(&name.to_plain()), value))
    };
    Ok(Value::object(entries.values().map(member).collect::<Outcome<Vec<_>>>()?))
}

pub fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Text(whole), Value::Text(part)) => whole.as_str().contains(part.as_str()),
        (Value::Array(whole), Value::Array(parts)) => {
            parts.iter().all(|part| whole.iter().any(|item| contains(item, part)))
        }
        (Value::Object(whole), Value::Object(parts)) => {
            parts.iter().all(|(name, part)| get(whole, name).is_some_and(|value| contains(value, part)))
        }
        _ => whole == part,
    }
}

fn indices(whole: Value, part: Value) -> Outcome {
    fn starts<T: PartialEq>(whole: &[T], part: &[T]) -> Value {
        (0..whole.len()).filter(|at| !part.is_empty() && whole[*at..].starts_with(part)).map(Value::from).collect()
    }
    let characters = |value: &Value| text(value).map(|text| text.chars().collect::<Vec<_>>());
    match (&whole, &part) {
        (Value::Null, _) => Ok(Value::Null),
        (Value::Array(whole), Value::Array(part)) => Ok(starts(whole, part)),
        (Value::Array(whole), _) => Ok(starts(whole, &[part])),
        _ => Ok(starts(&characters(&whole)?, &characters(&part)?)),
    }
}

pub fn join(parts: Value, separator: Value) -> Outcome {
    let plain = |part: Value| if matches!(part, Value::Null) { String::new() } else { part.to_plain() };
    let parts = parts.values().map(|part| part.map(plain)).collect::<Outcome<Vec<_>>>()?;
    Ok(parts.join(text(&separator)?).into())
}

/// The last path goes first, so that no deletion moves what another points to.
fn delete_paths(mut value: Value, paths: Value) -> Outcome {
    let mut paths = items(&paths)?.iter().map(items).collect::<Outcome<Vec<_>>>()?;
    paths.sort_unstable();
    paths.dedup();
    paths.iter().rev().try_for_each(|path| delete(&mut value, path))?;
    Ok(value)
}

fn delete(value: &mut Value, path: &[Value]) -> Outcome<()> {
    let Some((step, rest)) = path.split_first() else {
        *value = Value::Null;
        return Ok(());
    };
    match (&mut *value, step) {
        (Value::Null, _) => {}
        (Value::Object(members), Value::Text(name)) => match members.iter().position(|(known, _)| known == name) {
            Some(at) if rest.is_empty() => drop(Rc::make_mut(members).remove(at)),
            Some(at) => delete(&mut Rc::make_mut(members)[at].1, rest)?,
            None => {}
        },
        (Value::Array(items), Value::Number(index)) => {
            match position(index, items.len()).filter(|at| *at < items.len()) {
                Some(at) if rest.is_empty() => drop(Rc::make_mut(items).remove(at)),
                Some(at) => delete(&mut Rc::make_mut(items)[at], rest)?,
                None => {}
            }
        }
        (Value::Array(items), Value::Object(range)) if rest.is_empty() => {
            let range = slice(bounds(range), items.len())?;
            Rc::make_mut(items).drain(range);
        }
        _ => return Err(Failure::index(value.clone(), step.clone())),
    }
    Ok(())
}
