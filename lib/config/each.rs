//! The values of `${each.FIELD}` for one member of a family. What the user listed is filled in as it is. What a
//! server named, such as a table, is made safe for the key in which it stands.

use std::collections::BTreeMap;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tidepoll_base::error::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Each {
    /// What follows the family's name in the member's, such as `.acme`.
    pub suffix: String,
    /// A row of `each`.
    pub listed: BTreeMap<String, String>,
    /// From the source's server.
    pub found: BTreeMap<String, String>,
}

impl Each {
    /// `before` is the text of `key`'s value up to the variable.
    pub(super) fn value(&self, field: &str, key: &str, before: &str) -> Result<Option<String>> {
        match self.found.get(field) {
            Some(name) => made_safe(name, key, before).map(Some),
            None => Ok(field_of(&self.listed, field).cloned()),
        }
    }
}

/// People type a header in any case.
pub fn field_of<'a>(row: &'a BTreeMap<String, String>, field: &str) -> Option<&'a String> {
    row.get(field)
        .or_else(|| row.iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(field)).map(|(_, text)| text))
}

/// `name` as one step of a path, or of a job's name, with no template slot in it.
pub fn as_one_name(name: &str) -> String {
    let escape = |(at, letter): (usize, char)| match letter {
        _ if letter.is_control() || "/\\{}%*?[]".contains(letter) || (at == 0 && ".~-".contains(letter)) => {
            utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), NON_ALPHANUMERIC).to_string()
        }
        _ => letter.to_string(),
    };
    name.char_indices().map(escape).collect()
}

fn made_safe(name: &str, key: &str, before: &str) -> Result<String> {
    let is_plain = |letter: char| letter.is_alphanumeric() || letter == '_';
    let is_inside = |quote: char| before.replace(&format!("\\{quote}"), "").matches(quote).count() % 2 == 1;
    let words = |also: &str| name.replace(|letter| !is_plain(letter) && !also.contains(letter), "_");
    let in_quotes = match key.rsplit('.').next().unwrap_or(key) {
        "url" => return Ok(utf8_percent_encode(name, NON_ALPHANUMERIC).to_string().replace("%5F", "_")),
        _ if name.chars().all(is_plain) => return Ok(name.to_owned()),
        "table" => return Ok(words(" -")),
        "queue" => return Ok(words("-")),
        "query" | "where" => {
            let quote = ['\'', '"', '`'].into_iter().find(|quote| is_inside(*quote) && !name.contains('\\'));
            quote.map(|quote| name.replace(quote, &quote.to_string().repeat(2)))
        }
        "expr" | "body" | "ok" | "items" => {
            let json = serde_json::Value::from(name).to_string();
            is_inside('"').then(|| json[1..json.len() - 1].to_owned())
        }
        _ => return Ok(as_one_name(name)),
    };
    in_quotes.ok_or_else(|| {
        Error::invalid(format!("the name {name:?} would be read as code here"))
            .with_help("put the variable in quotes, or leave that table out with `exclude`")
    })
}
