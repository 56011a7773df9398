//! Answers what clients ask of PostgreSQL itself when they connect, by spelling it as a query that tidepoll can run.
//!
//! A function such as `version()` becomes its value. A look into the catalog is answered only where a driver cannot connect
//! without it, since an empty list of tables would be untrue.

use std::collections::HashSet;
use std::fmt::Write;

use chrono::{SecondsFormat, Utc};
use tidepoll_base::error::{Error, Result};

use super::settings::SessionSettings;
use super::tokens::{quoted, tokens, unquoted};
use super::wire::check_length;

/// `has_cursor` says whether the session has a cursor of that name.
pub fn respell(query: &str, settings: &mut SessionSettings, has_cursor: &dyn Fn(&str) -> bool) -> Result<String> {
    let found: Vec<_> = tokens(query).collect();
    // Quoted texts keep their case.
    let words: Vec<String> = found
        .iter()
        .map(|it| if it.as_str().starts_with('\'') { it.as_str().to_owned() } else { it.as_str().to_lowercase() })
        .collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    if let Some(answer) = of_catalog(&words, has_cursor)? {
        return Ok(answer.to_owned());
    }
    let reads_records = words.contains(&"from");
    let (mut respelled, mut copied, mut names) = (String::new(), 0, HashSet::new());
    let (mut at, mut depth, mut is_in_columns) = (0, 0_usize, false);
    while at < words.len() {
        let before = at.checked_sub(1).map_or("", |before| words[before]);
        let name_at = if words[at..].starts_with(&["pg_catalog", "."]) { at + 2 } else { at };
        let call =
            if matches!(before, "." | "as") { None } else { value_of(&words[name_at..], reads_records, settings)? };
        let Some((value, length)) = call else {
            match words[at] {
                "(" => depth += 1,
                ")" => depth = depth.saturating_sub(1),
                "select" | "from" if depth == 0 => is_in_columns = words[at] == "select",
                _ => {}
            }
            at += 1;
            continue;
        };
        let end = name_at + length;
        let _ = write!(respelled, "{} {value} ", &query[copied..found[at].start()]);
        // PostgreSQL names such a column after its function.
        let is_whole_column =
            matches!(before, "select" | ",") && matches!(words.get(end), None | Some(&("," | "from")));
        if is_in_columns && depth == 0 && is_whole_column && names.insert(words[name_at]) {
            let _ = write!(respelled, "AS \"{}\" ", words[name_at]);
        }
        check_length(&respelled)?;
        (at, copied) = (end, found[end - 1].end());
    }
    Ok(respelled + &query[copied..])
}

/// The value of the function that `words` start with, and how many of them it takes. In a query of records, a bare word such as
/// `current_user` is a field, and the time stays unknown as it does in a transform.
fn value_of(words: &[&str], reads_records: bool, settings: &mut SessionSettings) -> Result<Option<(String, usize)>> {
    let or_null = |value: Option<&str>| value.map_or_else(|| "NULL".to_owned(), quoted);
    let text = |word: &str| unquoted(word, "'");
    Ok(match *words {
        ["current_setting", "(", name, ")", ..] if let Some(name) = text(name) => {
            Some((or_null(settings.get(&name)?), 4))
        }
        ["current_setting", "(", name, ",", may_lack, ")", ..] if let Some(name) = text(name) => {
            let value = settings.get(&name).or_else(|error| if may_lack == "false" { Err(error) } else { Ok(None) })?;
            Some((or_null(value), 6))
        }
        ["set_config", "(", name, ",", value, ",", _, ")", ..]
            if let Some((name, value)) = text(name).zip(text(value)) =>
        {
            settings.set(&name, Some(&value))?;
            Some((or_null(settings.get(&name)?), 8))
        }
        [name, "(", ")", ..] => constant(name, reads_records, settings).map(|value| (value, 3)),
        [name, ..] if !reads_records && (name.starts_with("current_") || matches!(name, "user" | "session_user")) => {
            constant(name, reads_records, settings).map(|value| (value, 1))
        }
        _ => None,
    })
}

fn constant(name: &str, reads_records: bool, settings: &SessionSettings) -> Option<String> {
    Some(match name {
        // Clients look for the word PostgreSQL, and a number after it.
        "version" => quoted(concat!("PostgreSQL 16.0 (tidepoll ", env!("CARGO_PKG_VERSION"), ")")),
        "current_schema" => quoted("public"),
        "current_database" | "current_catalog" => quoted(&settings.database),
        "current_user" | "current_role" | "session_user" | "user" => quoted(&settings.user),
        "pg_backend_pid" => std::process::id().to_string(),
        "pg_is_in_recovery" => "FALSE".to_owned(),
        "pg_advisory_unlock_all" => "NULL".to_owned(),
        "now" | "current_timestamp" if !reads_records => {
            format!("TIMESTAMP '{}'", Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true))
        }
        "current_date" if !reads_records => format!("DATE '{}'", Utc::now().date_naive()),
        _ => return None,
    })
}

/// The query that stands for one of the catalog. `None` if it reads none.
fn of_catalog(words: &[&str], has_cursor: &dyn Fn(&str) -> bool) -> Result<Option<&'static str>> {
    let Some(from) = words.iter().position(|word| *word == "from") else { return Ok(None) };
    let source = &words[from + 1..];
    let is_in_catalog = matches!(source, ["pg_catalog" | "information_schema", ".", ..]);
    Ok(Some(match if is_in_catalog { &source[2..] } else { source } {
        // SQLAlchemy asks whether this extension's type exists, and Grafana whether TimescaleDB does.
        ["pg_type", rest @ ..] if rest.contains(&"'hstore'") => "SELECT NULL AS oid, NULL AS typarray WHERE FALSE",
        ["pg_extension", "where", "extname", ..] => "SELECT NULL AS extversion WHERE FALSE",
        // psycopg asks before it closes a cursor that it could not declare.
        ["pg_cursors", "where", "name", "=", name] if unquoted(name, "'").is_some_and(|name| has_cursor(&name)) => {
            "SELECT 1"
        }
        ["pg_cursors", "where", "name", "=", _] => "SELECT 1 WHERE FALSE",
        _ if is_in_catalog => {
            return Err(Error::invalid("tidepoll has no catalog of tables, columns or types")
                .with_help("`tidepoll status` lists the jobs; name one after FROM"));
        }
        _ => return Ok(None),
    }))
}
