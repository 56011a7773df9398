//! Tells whether a request still asks for the records that the state belongs to. The fingerprint cannot: it is
//! shown, so it leaves out the query, and all of the path that may be a secret.
//!
//! Only hashes are stored, since a part that is taken for an account may be a secret after all.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tidepoll_net::http::may_be_token;
use url::Url;

pub const ACCOUNT: &[u8] = b"account";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// These three match a name in lower case, with `_` between its words.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(token|secret|password|passwd|signature|credentials?|apikey|authorization)$|(^|_)(auth|pass|pwd|sig|jwt|hmac)$",
        r"|^((.*_)?(api|access|app|auth|client|consumer|license|private|secret|subscription|user)_?)?key$",
        r"|^(x_amz_|x_goog_|oauth_)|^(appid|expires|se|sp|spr|sr|st|sv)$",
    ))
});
static PAGE_SIZE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(^|_)(limit|size|count|top|first|take|rows|results|records|items|length|num|max|n|per|per_?page|page(size|len)|maxresults)$",
    )
});
/// What changes how records look or are sorted, and not which there are.
static SHAPE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(fields|select|expand|embed|sort|sort_?(by|order)|order|order_?by|direction|format|pretty|api_version)$")
});
/// A number or a UUID, perhaps after a prefix such as `act_`.
static ID: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?i)^([a-z]{1,8}[_-]?)?([0-9][0-9-]*|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})(\.[a-z]+)?$")
});
/// `name: "text"` or `name: 7` in a jq expression.
static LITERAL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(\w+)"?\s*:\s*\[?\s*("(?:[^"\\]|\\.)*"|-?[0-9][0-9.]*)"#));

/// Each part of a request that chooses records: its name in words, and a hash of its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    parts: BTreeSet<(String, u32)>,
}

impl Account {
    /// `url` has `_` in place of the watermark. `body` is the jq that gives the request's body.
    pub fn of(url: &Url, body: Option<&str>) -> Self {
        let mut account = Self::default();
        // The rest of the host is left out, so that a server can move.
        let labels = url.domain().unwrap_or("").split('.');
        for label in labels.filter(|label| ID.is_match(label) && label.bytes().filter(u8::is_ascii_digit).count() >= 4)
        {
            account.add("the number in the host of `url`".into(), label);
        }
        let segments: Vec<&str> = url.path().split('/').collect();
        for (index, pair) in segments.windows(2).enumerate() {
            if may_be_token(pair[1]) && names_an_account(&words(pair[0]), pair[1]) {
                account.add(format!("part {} of the path of `url`", index + 1), pair[1]);
            }
        }
        for (name, value) in url.query_pairs().filter(|(_, value)| value != "_") {
            if chooses_records(&words(&name), &value) && !(value.is_empty() && may_be_token(&name)) {
                account.add(format!("the parameter `{name}` of `url`"), &value);
            }
        }
        for (_, [name, value]) in LITERAL.captures_iter(body.unwrap_or("")).map(|found| found.extract()) {
            if chooses_records(&words(name), value.trim_matches('"')) {
                account.add(format!("`{name}` in `body`"), value);
            }
        }
        account
    }

    fn add(&mut self, part: String, value: &str) {
        let digest = Sha256::digest(value);
        self.parts.insert((part, u32::from_be_bytes([digest[0], digest[1], digest[2], digest[3]])));
    }

    /// The name of a part in which they differ.
    pub fn difference<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        self.parts.symmetric_difference(&other.parts).next().map(|(part, _)| part.as_str())
    }
}

/// The name of a parameter of `url` that holds a secret.
pub fn secret_parameter(url: &Url) -> Option<String> {
    url.query_pairs().map(|(name, _)| name.into_owned()).find(|name| SECRET_NAME.is_match(&words(name)))
}

/// `pageSize`, `page[size]` and `Page-Size` are all `page_size`.
fn words(name: &str) -> String {
    let mut words = String::new();
    for (before, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        if !letter.is_alphanumeric() || (before.is_lowercase() && letter.is_uppercase()) {
            words.push('_');
        }
        words.extend(letter.to_lowercase().filter(|letter| letter.is_alphanumeric()));
    }
    words.trim_matches('_').to_owned()
}

/// For a segment of the path that looks like a token. What follows `accounts` is an ID, and what follows `hooks` is not.
fn names_an_account(before: &str, segment: &str) -> bool {
    let singular = before.strip_suffix('s');
    let thing = singular.unwrap_or(before);
    let is_secret = SECRET_NAME.is_match(thing) || thing.ends_with("hook");
    !is_secret
        && (ID.is_match(segment) || singular.is_some_and(|thing| !matches!(thing, "service" | "feed" | "export")))
}

fn chooses_records(name: &str, value: &str) -> bool {
    let is_page_size = PAGE_SIZE_NAME.is_match(name) && value.parse::<u32>().is_ok();
    // Azure Functions take their key as `code`.
    let is_secret =
        SECRET_NAME.is_match(name) || (matches!(name, "code" | "k" | "t" | "session") && may_be_token(value));
    !(is_page_size || is_secret || SHAPE_NAME.is_match(name))
}

#[cfg(test)]
#[path = "tests/account.rs"]
mod tests;
