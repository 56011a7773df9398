//! The most common of jq's functions, on slots.

use tidepoll_record::json;
use tidepoll_value::{Decimal, TextType};

use super::code::Function;
use super::frame::{Frame, Place, Slot};
use crate::jq::operators::Outcome;
use crate::jq::patterns::Piece;
use crate::jq::value::Value;
use crate::jq::{builtins, patterns, text, uuid};

/// The function of this name that takes so many arguments, each of them one value.
pub fn named(name: &str, argument_count: usize) -> Option<Function> {
    Some(match (name, argument_count) {
        ("not", 0) => |frame, places| Some(Slot::Bool(!frame.get(places[0]).is_true())),
        ("length", 0) => length,
        ("tonumber", 0) => to_number,
        ("tostring", 0) => to_string,
        ("ascii_downcase", 0) => |frame, places| change_case(frame, places, str::make_ascii_lowercase),
        ("ascii_upcase", 0) => |frame, places| change_case(frame, places, str::make_ascii_uppercase),
        ("trim", 0) => |frame, places| trim(frame, places, str::trim),
        ("ltrim", 0) => |frame, places| trim(frame, places, str::trim_start),
        ("rtrim", 0) => |frame, places| trim(frame, places, str::trim_end),
        ("ltrimstr", 1) => |frame, places| strip(frame, places, |text, start| text.strip_prefix(start)),
        ("rtrimstr", 1) => |frame, places| strip(frame, places, |text, end| text.strip_suffix(end)),
        ("startswith", 1) => {
            |frame, places| texts(frame, places).map(|(text, start)| Slot::Bool(text.starts_with(start)))
        }
        ("endswith", 1) => |frame, places| texts(frame, places).map(|(text, end)| Slot::Bool(text.ends_with(end))),
        ("contains", 1) => contains,
        ("test", 1 | 2) => test,
        ("split", 1) => |frame, places| {
            texts(frame, places)?;
            on_values(frame, places, |text, separator| text / separator)
        },
        ("join", 1) => |frame, places| on_values(frame, places, builtins::join),
        ("lpad", 2) => |frame, places| pad(frame, places, text::lpad),
        ("rpad", 2) => |frame, places| pad(frame, places, text::rpad),
        ("upcase", 0) => |frame, places| on_values(frame, places, |it, _| text::change_case(it, str::to_uppercase)),
        ("downcase", 0) => |frame, places| on_values(frame, places, |it, _| text::change_case(it, str::to_lowercase)),
        ("sha256", 0) => |frame, places| on_values(frame, places, |it, _| text::sha256(it)),
        ("hmac_sha256", 1) => |frame, places| on_values(frame, places, text::hmac_sha256),
        _ => return None,
    })
}

pub fn next_uuid<'a>(frame: &mut Frame<'a>, _: &[Place; 3]) -> Option<Slot<'a>> {
    Some(frame.keep(uuid::next()))
}

fn pad<'a>(frame: &mut Frame<'a>, places: &[Place; 3], pad: fn(Value, Value, Value) -> Outcome) -> Option<Slot<'a>> {
    let [input, width, fill] = places.map(|place| frame.value(frame.get(place)));
    Some(frame.keep(pad(input?, width?, fill?).ok()?))
}

/// The input and the argument, if both are text.
#[inline]
fn texts<'f>(frame: &'f Frame<'_>, places: &[Place; 3]) -> Option<(&'f str, &'f str)> {
    Some((frame.text(frame.get(places[0]))?.0, frame.text(frame.get(places[1]))?.0))
}

/// Calls the function that jaq would call, with the input and the argument.
fn on_values<'a>(
    frame: &mut Frame<'a>,
    places: &[Place; 3],
    function: fn(Value, Value) -> Outcome,
) -> Option<Slot<'a>> {
    let result = function(frame.value(frame.get(places[0]))?, frame.value(frame.get(places[1]))?).ok()?;
    Some(frame.keep(result))
}

fn length<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    match frame.text(frame.get(places[0])) {
        Some(text) => Some(Slot::Exact(text.0.chars().count() as i64, 0)),
        None => on_values(frame, places, |value, _| builtins::length(value)),
    }
}

fn to_number<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    match frame.get(places[0]) {
        number @ (Slot::Digits(_) | Slot::Exact(..)) => Some(number),
        Slot::Text(text, _) if let Some(short) = Decimal::of_short(text.as_bytes()) => {
            if short.scale == 0 {
                Slot::of_decimal(short)
            } else {
                Some(Slot::Digits(text))
            }
        }
        _ => on_values(frame, places, |value, _| builtins::to_number(value)),
    }
}

pub fn to_string<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    match frame.get(places[0]) {
        Slot::Text(text, _) | Slot::Digits(text) => Some(Slot::Text(text, TextType::String)),
        _ => frame.join(&places[..1], TextType::String),
    }
}

#[inline]
fn change_case<'a>(frame: &mut Frame<'a>, places: &[Place; 3], change: impl Fn(&mut str)) -> Option<Slot<'a>> {
    frame.text(frame.get(places[0]))?;
    let start = frame.made.len();
    let copy = frame.join(&places[..1], TextType::Open);
    change(&mut frame.made[start..]);
    copy
}

/// The bytes of `whole` that `part` takes up.
#[inline]
fn range_in(whole: &str, part: &str) -> std::ops::Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

#[inline]
fn trim<'a>(frame: &Frame<'a>, places: &[Place; 3], cut: impl Fn(&str) -> &str) -> Option<Slot<'a>> {
    let whole = frame.get(places[0]);
    let text = frame.text(whole)?.0;
    Frame::part(whole, range_in(text, cut(text)))
}

#[inline]
fn strip<'a>(
    frame: &Frame<'a>,
    places: &[Place; 3],
    cut: impl for<'t> Fn(&'t str, &str) -> Option<&'t str>,
) -> Option<Slot<'a>> {
    let (whole, (text, affix)) = (frame.get(places[0]), texts(frame, places)?);
    cut(text, affix).map_or(Some(whole), |rest| Frame::part(whole, range_in(text, rest)))
}

fn contains<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    match texts(frame, places) {
        Some((text, part)) => Some(Slot::Bool(text.contains(part))),
        None => on_values(frame, places, |whole, part| Ok(builtins::contains(&whole, &part).into())),
    }
}

/// The input, the pattern and the flags.
fn search<'f>(frame: &'f Frame<'_>, places: &[Place; 3]) -> Option<(&'f str, &'f str, &'f str)> {
    let (text, pattern) = texts(frame, places)?;
    match frame.get(places[2]) {
        Slot::Null => Some((text, pattern, "")),
        flags => Some((text, pattern, frame.text(flags)?.0)),
    }
}

fn test<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    let (text, pattern, flags) = search(frame, places)?;
    patterns::test(text, pattern, flags).ok().map(Slot::Bool)
}

pub fn replace<'a>(frame: &mut Frame<'a>, places: &[Place; 3], is_global: bool, new: &[Piece]) -> Option<Slot<'a>> {
    let (text, pattern, flags) = search(frame, places)?;
    let mut replaced = String::with_capacity(2 * text.len().min(1024));
    Some(match patterns::replace(text, pattern, flags, is_global, new, &mut replaced).ok()? {
        true => frame.keep_text(&replaced, TextType::Open),
        false => frame.get(places[0]),
    })
}

/// `has`, with a name.
pub fn has<'a>(frame: &mut Frame<'a>, places: &[Place; 3]) -> Option<Slot<'a>> {
    match (frame.get(places[0]), frame.get(places[1])) {
        (Slot::Json(nested, _), Slot::Text(name, _)) => {
            Some(Slot::Bool(json::each_member(nested)?.any(|(known, _)| known == name)))
        }
        _ => on_values(frame, places, builtins::has),
    }
}
