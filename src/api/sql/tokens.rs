//! Cuts a statement into tokens, so that nothing inside a quoted text or a comment is taken for a part of it.

use std::sync::LazyLock;

use regex::{Match, Regex};

pub fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?is){text}")).expect("the pattern is valid")
}

/// A quote that is never closed reaches to the end, as it does for the query's own parser.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"'(?:[^']|'')*'?|"(?:[^"]|"")*"?|`[^`]*`?|--[^\n]*|/\*.*?(?:\*/|$)|\$[0-9]+|\$\w*\$|\w+|\S"#)
});

/// Without spaces and comments.
pub fn tokens(text: &str) -> impl Iterator<Item = Match<'_>> {
    TOKEN.find_iter(text).filter(|token| !token.as_str().starts_with("--") && !token.as_str().starts_with("/*"))
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// What stands between `quote`s, if the token has them.
pub fn unquoted(token: &str, quote: &str) -> Option<String> {
    Some(token.strip_prefix(quote)?.strip_suffix(quote)?.replace(&quote.repeat(2), quote))
}
