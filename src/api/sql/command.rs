//! Tells a query from the statements that clients send around one: transactions, settings, and the cursor with which
//! `psql` reads a few rows at a time.

use std::sync::LazyLock;

use regex::Regex;

/// What a client is told at the start, and by `SHOW`.
pub const PARAMETERS: [(&str, &str); 8] = [
    ("server_version", "16.0"),
    ("server_encoding", "UTF8"),
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, MDY"),
    ("TimeZone", "UTC"),
    ("integer_datetimes", "on"),
    ("standard_conforming_strings", "on"),
    ("transaction_isolation", "read committed"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SqlCommand {
    Empty,
    Query(String),
    Begin,
    /// With its tag, `COMMIT` or `ROLLBACK`.
    EndTransaction(&'static str),
    /// `None` is the default.
    Set {
        name: String,
        value: Option<String>,
    },
    Show(String),
    Declare {
        cursor: String,
        query: String,
    },
    Fetch {
        cursor: String,
        rows: usize,
    },
    Close(String),
    /// With its tag. It has no effect here.
    Ignored(&'static str),
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?is){text}")).expect("the pattern is valid")
}

static QUOTED_OR_END: LazyLock<Regex> = LazyLock::new(|| pattern(r#"'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|;"#));
static LEADING_COMMENTS: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(\s|--[^\n]*|/\*.*?\*/)*"));
static SET: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^set\s+(?:session\s+|local\s+)?(\w+)(?:\s*=\s*|\s+to\s+)(.+)$"));
static DECLARE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^declare\s+(\S+)\s[a-z\s]*?cursor\s[a-z\s]*?for\s(.+)$"));
static FETCH: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^fetch\s+(?:forward\s+|next\s+)?(?:([0-9]+|all)\s+)?(?:from\s+|in\s+)?(\S+)$"));

/// The statements of a message, without the empty ones.
pub fn split(text: &str) -> Vec<SqlCommand> {
    let ends = QUOTED_OR_END.find_iter(text).filter(|found| found.as_str() == ";").map(|found| found.start());
    let mut start = 0;
    let statements = ends.chain([text.len()]).map(|end| &text[std::mem::replace(&mut start, end + 1)..end]);
    statements.map(parse).filter(|command| *command != SqlCommand::Empty).collect()
}

fn parse(statement: &str) -> SqlCommand {
    let text = statement[LEADING_COMMENTS.find(statement).map_or(0, |found| found.end())..].trim_end();
    let (verb, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    match verb.to_lowercase().as_str() {
        "" => SqlCommand::Empty,
        "begin" | "start" => SqlCommand::Begin,
        "commit" | "end" => SqlCommand::EndTransaction("COMMIT"),
        "rollback" | "abort" => SqlCommand::EndTransaction("ROLLBACK"),
        "set" if let Some((_, [setting, value])) = SET.captures(text).map(|found| found.extract()) => {
            let value = (!value.eq_ignore_ascii_case("default")).then(|| value.trim_matches(['\'', '"']).to_owned());
            SqlCommand::Set { name: name(setting), value }
        }
        "set" => SqlCommand::Ignored("SET"),
        "reset" => SqlCommand::Set { name: name(rest), value: None },
        "discard" => SqlCommand::Set { name: "all".into(), value: None },
        "deallocate" => SqlCommand::Ignored("DEALLOCATE"),
        "show" => SqlCommand::Show(name(rest).replace("transaction isolation level", "transaction_isolation")),
        "declare" if let Some((_, [cursor, query])) = DECLARE.captures(text).map(|found| found.extract()) => {
            SqlCommand::Declare { cursor: name(cursor), query: query.to_owned() }
        }
        "fetch" if let Some(found) = FETCH.captures(text) => {
            let rows = found.get(1).map_or(1, |count| count.as_str().parse().unwrap_or(usize::MAX));
            SqlCommand::Fetch { cursor: name(&found[2]), rows }
        }
        "close" => SqlCommand::Close(name(rest)),
        _ => SqlCommand::Query(statement.trim().to_owned()),
    }
}

fn name(text: &str) -> String {
    text.trim().trim_matches('"').to_lowercase()
}
