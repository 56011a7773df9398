//! The keys of `filter`, `map` and `delete`.

use schemars::JsonSchema;
use serde::Deserialize;

/// `filter` keeps the records for which `expr` is true, `map` replaces each record with its results, and `delete` turns
/// the records for which it is true into deletes. See [Transforms](transforms.md#filter-and-map).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    /// A jq expression over the record. `$meta` has `job`, `id`, `origin`, `header`, `above`, `line`, `mail`, `parent`,
    /// `deleted`, `change` and `reply`.
    pub expr: String,
}

impl Expression {
    /// As a word of its own outside any text, and not as a field such as `.now`.
    pub fn calls_now(&self) -> bool {
        let is_in_name = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '.' | '$');
        self.expr.split('"').step_by(2).any(|code| code.split(|letter| !is_in_name(letter)).any(|word| word == "now"))
    }
}

/// The fields that `expression` seems to read, in its order.
pub fn fields_read(expression: &str) -> impl Iterator<Item = &str> {
    let mut fields: Vec<(usize, &str)> = paths(expression).chain(shorthands(expression)).collect();
    fields.sort_unstable();
    fields.into_iter().map(|(_, name)| name)
}

fn is_in_field_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The name at the start of `text`, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    text.split_at(text.find(|letter| !is_in_field_name(letter)).unwrap_or(text.len()))
}

/// Each `.name` that starts a path, and is not assigned to, with its place.
fn paths(expression: &str) -> impl Iterator<Item = (usize, &str)> {
    expression.match_indices('.').filter_map(move |(at, _)| {
        let (before, (name, rest)) = (&expression[..at], split_name(&expression[at + 1..]));
        let starts_path =
            !before.ends_with(|letter| is_in_field_name(letter) || matches!(letter, ']' | ')' | '?' | '"'));
        let is_assigned = rest.trim_start().strip_prefix('=').is_some_and(|rest| !rest.starts_with('='));
        (starts_path && !name.is_empty() && !is_assigned).then_some((at, name))
    })
}

/// Each name that stands alone in an object, as in `{id, price}`, with its place.
fn shorthands(expression: &str) -> Vec<(usize, &str)> {
    let (mut found, mut brackets, mut is_in_text) = (Vec::new(), Vec::new(), false);
    let mut letters = expression.char_indices();
    while let Some((at, letter)) = letters.next() {
        match letter {
            '"' => is_in_text = !is_in_text,
            '\\' => _ = letters.next(),
            _ if is_in_text => {}
            '{' | '[' | '(' => brackets.push(letter),
            '}' | ']' | ')' => _ = brackets.pop(),
            _ => {}
        }
        if !is_in_text && matches!(letter, '{' | ',') && brackets.last() == Some(&'{') {
            let (name, rest) = split_name(expression[at + 1..].trim_start());
            found.extend((!name.is_empty() && rest.trim_start().starts_with([',', '}'])).then_some((at, name)));
        }
    }
    found
}
