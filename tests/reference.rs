//! Makes `docs/jobs.md` from the job file's schema, which holds the doc comments of the settings. With
//! `TIDEPOLL_WRITE_DOCS=1` the test writes the page; otherwise it fails if the page is out of date.

use std::fmt::Write;
use std::path::Path;

use serde_json::Value;

use crate::links::anchor;
use crate::support::*;

const INTRODUCTION: &str = "\
# Job keys

Every key of a job file: those of [the job](#the-job), and of its [source](#sources), [transforms](#transforms) and
[sinks](#sinks). [Job files](job-files.md) explains how to write one, and the [Glossary](glossary.md) has the words.

A dotted key is in a nested table: a source's `csv.delimiter` is `delimiter` under `[source.csv]`. `NAME` stands for a name
of your choice. This page is generated from `tidepoll schema`.
";

/// A key and its meaning.
type Row = (String, String);

fn alternatives(schema: &Value) -> Vec<&Value> {
    let inner = ["oneOf", "anyOf"].into_iter().filter_map(|word| schema[word].as_array()).flatten();
    std::iter::once(schema).chain(inner.flat_map(alternatives)).collect()
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The values that a key takes, with their meanings if each has one. A description that names several stands for the
/// list, since a key may take only some of its type's values.
fn choices(schema: &Value) -> String {
    let mut values = Vec::new();
    for option in alternatives(schema) {
        let meaning = Some(description(option)).filter(|text| !text.is_empty()).map(|text| format!(": {text}"));
        values.extend(option["const"].as_str().map(|value| (value, meaning)));
        values
            .extend(option["enum"].as_array().into_iter().flatten().filter_map(|value| Some((value.as_str()?, None))));
    }
    let named = values.iter().filter(|(value, _)| description(schema).contains(&format!("`{value}`"))).count();
    if values.iter().all(|(_, meaning)| meaning.is_some()) {
        values.iter().map(|(value, meaning)| format!("<br>`{value}`{}", meaning.as_deref().unwrap_or(""))).collect()
    } else if named > 1 {
        String::new()
    } else {
        format!(" One of `{}`.", values.iter().map(|(value, _)| *value).collect::<Vec<_>>().join("`, `"))
    }
}

fn rows(table: &Value, prefix: &str) -> Vec<Row> {
    let mut rows = Vec::new();
    for option in alternatives(table) {
        let kind = option["properties"]["type"]["const"].as_str().filter(|_| !prefix.is_empty());
        rows.extend(kind.map(|kind| (format!("{prefix}type = \"{kind}\""), description(option))));
        for (key, schema) in option["properties"].as_object().into_iter().flatten().filter(|(key, _)| *key != "type") {
            let is_required = option["required"].as_array().is_some_and(|keys| keys.contains(&key.as_str().into()));
            assert!(!description(schema).is_empty(), "`{prefix}{key}` needs a doc comment");
            let meaning = [&*description(schema), if is_required { " Required." } else { "" }, &choices(schema)];
            rows.push((format!("{prefix}{key}"), meaning.concat().replace('|', "\\|")));
            rows.extend(self::rows(schema, &format!("{prefix}{key}.")));
            if schema["additionalProperties"].is_object() {
                rows.extend(self::rows(&schema["additionalProperties"], &format!("{prefix}{key}.NAME.")));
            }
        }
    }
    rows
}

#[derive(Default)]
struct Page {
    text: String,
    /// The nested tables that have been shown, each with the heading that it stands under.
    shown: Vec<(Vec<Row>, String)>,
    /// The keys of each kind of volume, with their anchor.
    own_keys: Vec<(Vec<Row>, String)>,
}

impl Page {
    /// A nested table that was shown before becomes a link to there.
    fn section(&mut self, level: &str, heading: &str, about: &str, rows: &[Row]) {
        write!(self.text, "\n{level} {heading}\n").unwrap();
        if !about.is_empty() {
            write!(self.text, "\n{about}\n").unwrap();
        }
        if !rows.is_empty() {
            self.text += "\n| Key | Meaning |\n|---|---|\n";
        }
        for run in rows.chunk_by(|a, b| a.0.split('.').next() == b.0.split('.').next()) {
            let ((key, meaning), nested) = run.split_first().unwrap();
            if let Some((_, place)) = self.shown.iter().find(|(rows, _)| rows == nested) {
                let anchor = anchor(place);
                writeln!(self.text, "| `{key}` | {meaning} Its keys are under [{place}](#{anchor}). |").unwrap();
                continue;
            }
            run.iter().for_each(|(key, meaning)| writeln!(self.text, "| `{key}` | {meaning} |").unwrap());
            self.shown.extend((!nested.is_empty()).then(|| (nested.to_vec(), heading.to_owned())));
        }
    }
}

fn type_names(kinds: &[Value]) -> Vec<String> {
    kinds.iter().map(|kind| format!("`{}`", kind["title"].as_str().unwrap())).collect()
}

fn page(schema: &Value) -> String {
    let mut page = Page { text: INTRODUCTION.into(), ..Page::default() };
    page.section("##", "The job", "", &rows(schema, ""));
    for (table, heading) in [("source", "Source"), ("transform", "Transform"), ("sink", "Sink")] {
        let kinds = schema["$defs"][table]["oneOf"].as_array().unwrap();
        let keys = |kind: &Value| rows(kind, "");
        let shared: Vec<_> =
            keys(&kinds[0]).into_iter().filter(|row| kinds.iter().all(|kind| keys(kind).contains(row))).collect();
        let groups: Vec<_> = kinds.chunk_by(|a, b| description(a) == description(b)).collect();
        let link = |alike: &&[Value]| {
            let names = type_names(alike).join(", ");
            format!("[{names}](#{})", anchor(&format!("{heading} {names}")))
        };
        let types = groups.iter().map(link).collect::<Vec<_>>().join(", ");
        let about = format!("`type` is one of {types}. Every {table} also takes:");
        page.section("##", &format!("{heading}s"), &about, &shared);
        for alike in groups {
            let names = type_names(alike);
            let is_common = |row: &Row| alike.iter().all(|kind| keys(kind).contains(row));
            let common: Vec<_> =
                keys(&alike[0]).into_iter().filter(|row| is_common(row) && !shared.contains(row)).collect();
            page.section("###", &format!("{heading} {}", names.join(", ")), &description(&alike[0]), &common);
            for (kind, name) in alike.iter().zip(&names) {
                let own: Vec<_> = keys(kind).into_iter().filter(|row| !is_common(row)).collect();
                match page.own_keys.iter().find(|(rows, _)| *rows == own) {
                    _ if own.is_empty() => {}
                    Some((_, anchor)) => {
                        writeln!(page.text, "\nThe {name} {table} also takes the [keys for {name}](#{anchor}) above.")
                            .unwrap()
                    }
                    None => {
                        page.section("####", &format!("Keys for {name}"), "", &own);
                        page.own_keys.push((own, format!("keys-for-{}", name.replace('`', ""))));
                    }
                }
            }
        }
    }
    page.text
}

#[test]
fn the_job_reference_is_what_the_schema_gives() {
    let made = page(&serde_json::from_str(&Site::new().run(&["schema"]).stdout).unwrap());
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/jobs.md");
    if std::env::var_os("TIDEPOLL_WRITE_DOCS").is_some() {
        std::fs::write(&file, &made).unwrap();
    }
    let is_current = std::fs::read_to_string(file).unwrap() == made;
    assert!(is_current, "write docs/jobs.md again: TIDEPOLL_WRITE_DOCS=1 scripts/test --test binary reference");
}
