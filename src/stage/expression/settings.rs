//! The keys of `filter` and `map`.

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    /// jq over the record. `$meta` has `job`, `id`, `origin`, `header`, `above`, `line`, `deleted` and `reply`.
    pub expr: String,
}

impl Expression {
    /// As a word of its own outside any text, and not as a field such as `.now`.
    pub fn calls_now(&self) -> bool {
        let is_in_name = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '.' | '$');
        self.expr.split('"').step_by(2).any(|code| code.split(|letter| !is_in_name(letter)).any(|word| word == "now"))
    }
}

/// Each `.name` that starts a path, and is not assigned to.
pub fn fields_read(expression: &str) -> impl Iterator<Item = &str> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    expression.match_indices('.').filter_map(move |(at, _)| {
        let (before, after) = (&expression[..at], &expression[at + 1..]);
        let (name, rest) = after.split_at(after.find(|letter| !is_in_name(letter)).unwrap_or(after.len()));
        let starts_path = !before.ends_with(|letter| is_in_name(letter) || matches!(letter, ']' | ')' | '?' | '"'));
        let is_assigned = rest.trim_start().strip_prefix('=').is_some_and(|rest| !rest.starts_with('='));
        (starts_path && !name.is_empty() && !is_assigned).then_some(name)
    })
}
