//! Tells a query from the statements that clients send around one: transactions, settings, and the cursors with which
//! they read a few rows at a time.

use std::sync::LazyLock;

use regex::Regex;

use super::tokens::{pattern, tokens, unquoted};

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
        /// `WITH HOLD`: it outlives its transaction.
        is_held: bool,
    },
    Fetch {
        cursor: String,
        step: Step,
    },
    Move {
        cursor: String,
        step: Step,
    },
    /// `None` is `ALL`, as for `Deallocate`.
    Close(Option<String>),
    Deallocate(Option<String>),
    DiscardAll,
    /// With its tag. It has no effect here.
    Ignored(&'static str),
}

/// Which rows `FETCH` or `MOVE` names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// That many of the next rows.
    Forward(usize),
    /// One row, counted from the cursor's place.
    Relative(usize),
    /// One row, counted from the start.
    Absolute(usize),
    /// Any that only a cursor which keeps its rows could find.
    Backward,
}

const NAME: &str = r#"("(?:[^"]|"")+"|[^\s"]+)"#;

static SET: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^set\s+(?:session\s+|local\s+)?([\w.]+)(?:\s*=\s*|\s+to\s+)(.+)$"));
static DECLARE: LazyLock<Regex> =
    LazyLock::new(|| pattern(&format!(r"^declare\s+{NAME}\s[a-z\s]*?cursor\s([a-z\s]*?)for\b(.+)$")));
static FETCH: LazyLock<Regex> = LazyLock::new(|| {
    let direction = "next|prior|first|last|absolute|relative|forward|backward";
    pattern(&format!(r"^\w+\s+(?:({direction})\s+)?(?:([-+]?[0-9]+|all)\s+)?(?:from\s+|in\s+)?{NAME}$"))
});

impl SqlCommand {
    /// The query that it runs, if any.
    pub fn query_mut(&mut self) -> Option<&mut String> {
        match self {
            Self::Query(query) | Self::Declare { query, .. } => Some(query),
            _ => None,
        }
    }
}

/// The statements of a message, without the empty ones.
pub fn split(text: &str) -> Vec<SqlCommand> {
    let ends = tokens(text).filter(|token| token.as_str() == ";").map(|token| token.start());
    let mut start = 0;
    let statements = ends.chain([text.len()]).map(|end| &text[std::mem::replace(&mut start, end + 1)..end]);
    statements.map(parse).filter(|command| *command != SqlCommand::Empty).collect()
}

fn parse(statement: &str) -> SqlCommand {
    let Some((first, last)) = tokens(statement).next().zip(tokens(statement).last()) else { return SqlCommand::Empty };
    let (text, rest) = (&statement[first.start()..last.end()], statement[first.end()..last.end()].trim());
    let words = || rest.split_whitespace().map(str::to_lowercase);
    match first.as_str().to_lowercase().as_str() {
        "begin" | "start" => SqlCommand::Begin,
        "commit" | "end" => SqlCommand::EndTransaction("COMMIT"),
        "rollback" if words().any(|word| word == "to") => SqlCommand::Ignored("ROLLBACK"),
        "rollback" | "abort" => SqlCommand::EndTransaction("ROLLBACK"),
        "savepoint" => SqlCommand::Ignored("SAVEPOINT"),
        "release" => SqlCommand::Ignored("RELEASE"),
        "unlisten" => SqlCommand::Ignored("UNLISTEN"),
        "set" if let Some((_, [setting, value])) = SET.captures(text).map(|found| found.extract()) => {
            let plain = || unquoted(value, "'").or_else(|| unquoted(value, "\"")).unwrap_or_else(|| value.to_owned());
            SqlCommand::Set { name: name(setting), value: (!value.eq_ignore_ascii_case("default")).then(plain) }
        }
        "set" => SqlCommand::Ignored("SET"),
        "reset" => SqlCommand::Set { name: name(rest), value: None },
        "discard" if rest.eq_ignore_ascii_case("all") => SqlCommand::DiscardAll,
        "discard" => SqlCommand::Ignored("DISCARD"),
        "deallocate" => SqlCommand::Deallocate(name_or_all(rest.rsplit(char::is_whitespace).next().unwrap_or(rest))),
        "show" => SqlCommand::Show(match words().collect::<Vec<_>>().join(" ").as_str() {
            "transaction isolation level" => "transaction_isolation".into(),
            "time zone" => "timezone".into(),
            "session authorization" => "session_authorization".into(),
            _ => name(rest),
        }),
        "declare" if let Some((_, [cursor, options, query])) = DECLARE.captures(text).map(|found| found.extract()) => {
            let is_held = options.split_whitespace().any(|word| word.eq_ignore_ascii_case("with"));
            SqlCommand::Declare { cursor: name(cursor), query: query.to_owned(), is_held }
        }
        verb @ ("fetch" | "move") if let Some(found) = FETCH.captures(text) => {
            let part = |group: usize| found.get(group).map(|part| part.as_str().to_lowercase());
            let (cursor, step) = (name(&found[3]), step(part(1).as_deref(), part(2).as_deref()));
            if verb == "move" { SqlCommand::Move { cursor, step } } else { SqlCommand::Fetch { cursor, step } }
        }
        "close" => SqlCommand::Close(name_or_all(rest)),
        _ => SqlCommand::Query(statement.trim().to_owned()),
    }
}

fn step(direction: Option<&str>, count: Option<&str>) -> Step {
    let rows = count.map_or(1, |count| count.parse().unwrap_or(usize::MAX));
    match direction {
        _ if count.is_some_and(|count| count.starts_with('-')) => Step::Backward,
        None | Some("next" | "forward") => Step::Forward(rows),
        Some("relative") => Step::Relative(rows),
        Some("absolute" | "first") => Step::Absolute(rows),
        Some(_) => Step::Backward,
    }
}

fn name(text: &str) -> String {
    unquoted(text, "\"").unwrap_or_else(|| text.to_lowercase())
}

fn name_or_all(text: &str) -> Option<String> {
    (!text.eq_ignore_ascii_case("all")).then(|| name(text))
}
