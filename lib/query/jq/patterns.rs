//! Regular expressions. jaq's own know only ASCII, and leave out the groups that did not match.

use std::cell::{LazyCell, RefCell};
use std::rc::Rc;

use regex::{Regex, RegexBuilder};
use tidepoll_value::Text;

use super::budget;
use super::operators::{Failure, Outcome};
use super::value::Value;

/// To compile one takes far longer than to match it, so each thread keeps the latest.
const KEPT_PATTERNS: usize = 32;
/// `replace` is outside jaq's budget of memory, so it has this bound.
const MAX_REPLACED_BYTES: usize = 16 << 20;

thread_local! {
    static COMPILED: RefCell<Vec<(String, String, Rc<Regex>)>> = const { RefCell::new(Vec::new()) };
}

fn compile(pattern: &str, flags: &str) -> Outcome<Rc<Regex>> {
    COMPILED.with_borrow_mut(|kept| {
        if let Some((.., regex)) = kept.iter().find(|known| known.0 == pattern && known.1 == flags) {
            return Ok(Rc::clone(regex));
        }
        if let Some(flag) = flags.chars().find(|flag| !"gimnpsx".contains(*flag)) {
            return Err(Failure::str(format_args!("{flag:?} is not a flag of a regular expression")));
        }
        let mut builder = RegexBuilder::new(pattern);
        builder.case_insensitive(flags.contains('i')).ignore_whitespace(flags.contains('x'));
        builder.multi_line(flags.contains('m')).dot_matches_new_line(flags.contains(['s', 'p']));
        let regex = Rc::new(builder.build().map_err(|error| Failure::str(format_args!("invalid regex: {error}")))?);
        kept.truncate(KEPT_PATTERNS - 1);
        kept.insert(0, (pattern.to_owned(), flags.to_owned(), Rc::clone(&regex)));
        Ok(regex)
    })
}

pub fn test(input: &str, pattern: &str, flags: &str) -> Outcome<bool> {
    let regex = compile(pattern, flags)?;
    Ok(if flags.contains('n') { regex.find_iter(input).any(|found| !found.is_empty()) } else { regex.is_match(input) })
}

/// A part of what takes the place of a match.
pub enum Piece {
    Text(String),
    /// What the group of this name has matched.
    Group(Text),
}

/// Appends what `sub` gives, or with `is_global` what `gsub` gives. False, with nothing appended, if nothing matches.
pub fn replace(
    input: &str,
    pattern: &str,
    flags: &str,
    is_global: bool,
    new: &[Piece],
    out: &mut String,
) -> Outcome<bool> {
    let (regex, takes_empty) = (compile(pattern, flags)?, !flags.contains('n'));
    let most = if is_global || flags.contains('g') { usize::MAX } else { 1 };
    let mut copied = None;
    for found in regex.find_iter(input).filter(|found| takes_empty || !found.is_empty()).take(most) {
        out.push_str(&input[copied.replace(found.end()).unwrap_or(0)..found.start()]);
        // To find the groups takes longer than to find the match.
        let groups = LazyCell::new(|| regex.captures_at(input, found.start()));
        for piece in new {
            out.push_str(match piece {
                Piece::Text(text) => text,
                Piece::Group(name) => {
                    groups.as_ref().and_then(|all| all.name(name.as_str())).map_or("null", |it| it.as_str())
                }
            });
        }
        if out.len() > MAX_REPLACED_BYTES {
            return Err(Failure::str("the replaced text would be too long"));
        }
    }
    out.extend(copied.map(|end| &input[end..]));
    Ok(copied.is_some())
}

/// `test`, or with `all` the list of what `match` gives.
pub fn search(input: &Value, pattern: &Value, flags: &Value, all: bool) -> Outcome {
    fn text(value: &Value) -> Outcome<&str> {
        if let Value::Text(text) = value { Ok(text.as_str()) } else { Err(Failure::typ(value.clone(), "string")) }
    }
    let (input, flags) = (text(input)?, if matches!(flags, Value::Null) { "" } else { text(flags)? });
    if !all {
        return test(input, text(pattern)?, flags).map(Value::from);
    }
    let (regex, takes_empty) = (compile(text(pattern)?, flags)?, !flags.contains('n'));
    let object =
        |members: Vec<(&str, Value)>| Value::object(members.into_iter().map(|(name, value)| (Text::new(name), value)));
    let (mut matches, mut counted_bytes, mut offset) = (Vec::new(), 0, 0);
    let found = regex.captures_iter(input).filter(|groups| takes_empty || !groups[0].is_empty());
    for groups in found.take(if flags.contains('g') { usize::MAX } else { 1 }) {
        budget::step();
        let start = groups.get_match().start();
        offset += input[counted_bytes..start].chars().count();
        counted_bytes = start;
        let place = |group: Option<regex::Match<'_>>| match group {
            Some(group) => vec![
                ("offset", (offset + input[start..group.start()].chars().count()).into()),
                ("length", group.as_str().chars().count().into()),
                ("string", Value::text(group.as_str())),
            ],
            None => vec![("offset", (-1_isize).into()), ("string", Value::Null), ("length", 0_usize.into())],
        };
        let captures = groups.iter().zip(regex.capture_names()).skip(1).map(|(group, name)| {
            object([place(group), vec![("name", name.map_or(Value::Null, Value::text))]].concat())
        });
        matches.push(object([place(groups.get(0)), vec![("captures", captures.collect())]].concat()));
    }
    Ok(matches.into_iter().collect())
}

/// The text before, between and after the `matches` that `search` gave for it.
pub fn gaps(input: Value, matches: Value) -> Outcome {
    use jaq_core::ValT as _;
    let (text, mut at, mut gaps) = (input.to_plain(), 0, Vec::new());
    let mut rest = text.chars();
    for found in matches.values() {
        let found = found?;
        let number = |name: &str| -> Outcome<usize> {
            let value = found.clone().index(&Value::text(name))?;
            jaq_std::ValT::as_isize(&value)
                .and_then(|it| it.try_into().ok())
                .ok_or_else(|| Failure::typ(value, "integer"))
        };
        let (offset, length) = (number("offset")?, number("length")?);
        gaps.push(Value::from(rest.by_ref().take(offset.saturating_sub(at)).collect::<String>()));
        rest.by_ref().take(length).for_each(drop);
        at = offset + length;
    }
    gaps.push(Value::text(rest.as_str()));
    Ok(gaps.into_iter().collect())
}
