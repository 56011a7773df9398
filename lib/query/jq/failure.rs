//! What a message says of an expression that failed. It reaches logs and alerts, so it quotes nothing of the record.

use serde::de::IgnoredAny;
use tidepoll_base::error::Error;

use super::value::Value;

const MAX_MESSAGE_BYTES: usize = 1000;
const KEYED_FUNCTION: &str = "hmac_sha256";

/// If so, no message quotes the expression either.
pub fn may_hold_key(expression: &str) -> bool {
    expression.contains(KEYED_FUNCTION)
}

/// For an error that names what is not defined. A key that lacks its quotes is taken for such a name.
pub fn without_key(error: Error, expression: &str) -> Error {
    let name = error.message().split('`').nth(1).unwrap_or_default();
    let mut keys = expression.split(KEYED_FUNCTION).skip(1).filter_map(|rest| rest.split(')').next());
    if !keys.any(|key| key.contains(name)) {
        return error;
    }
    Error::invalid(format!("the key of `{KEYED_FUNCTION}` names something that is not defined"))
        .with_help("put the key in quotes")
}

pub fn bad_record(failure: Option<jaq_core::Error<Value>>, expression: &str) -> Error {
    let Some(failure) = failure else { return Error::bad_record("the expression was broken off") };
    let said = failure.clone().into_val();
    // What `error(…)` says is its author's choice. It fails with a whole value, as few of jaq's own calls do.
    let is_own = expression.contains("error") && failure == jaq_core::Error::new(said.clone());
    let quotable = if may_hold_key(expression) { "" } else { expression };
    let mut message = if is_own { said.to_plain() } else { without_values(&said.to_plain(), quotable) };
    if message.len() > MAX_MESSAGE_BYTES {
        message.replace_range(message.floor_char_boundary(MAX_MESSAGE_BYTES).., "…");
    }
    // An author names the field at fault as the subject, as in `error("sku is too short")`.
    let subjects = message.split([':', ';', '(']).filter_map(|clause| clause.split_whitespace().next());
    Error::bad_record(&message).with_fields(subjects.filter(|_| is_own))
}

/// Puts its kind in the place of each JSON value in `message`, unless `expression` spells it too.
fn without_values(message: &str, expression: &str) -> String {
    let (mut shown, mut rest) = (String::new(), message);
    while let Some(first) = rest.chars().next().filter(|_| shown.len() <= MAX_MESSAGE_BYTES) {
        let kind = match first {
            '"' => Some("a string"),
            '[' => Some("an array"),
            '{' => Some("an object"),
            '-' | '0'..='9' if !shown.ends_with(char::is_alphanumeric) => Some("a number"),
            _ => None,
        };
        let value = kind.zip(kind.and_then(|_| json_bytes(rest)));
        let (taken, after) = rest.split_at(value.map_or(first.len_utf8(), |(_, bytes)| bytes));
        shown.push_str(match value {
            Some((kind, _)) if !expression.contains(taken.trim_matches('"')) => kind,
            _ => taken,
        });
        rest = after;
    }
    shown
}

/// The length of the JSON value that `text` starts with.
fn json_bytes(text: &str) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}
