//! docs/errors.md quotes what the binary says, and names its exit statuses and job states.

use std::fs;
use std::path::Path;

use regex::Regex;

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn page() -> String {
    fs::read_to_string(Path::new(ROOT).join("docs/errors.md")).unwrap()
}

/// The first cell of each row, in the tables whose first column has this heading.
fn column(page: &str, heading: &str) -> Vec<String> {
    let tables: Vec<_> = page.split(&format!("\n| {heading} |")).skip(1).collect();
    let rows = tables.iter().flat_map(|table| table.lines().skip(2).take_while(|line| line.starts_with('|')));
    let unquoted = |cell: &str| {
        let double = cell.strip_prefix("`` ").and_then(|cell| cell.strip_suffix(" ``"));
        double.unwrap_or(cell.trim_matches('`')).to_owned()
    };
    rows.map(|row| unquoted(row.split('|').nth(1).unwrap().trim())).collect()
}

/// What `run --once` prints for each of a newcomer's mistakes.
fn provoked() -> String {
    let api = Receiver::start();
    api.answer(|request| Reply::status(request.target[1..].parse().unwrap()));
    let plain = format!("{FROM_FOLDER}{TO_FOLDER}");
    let map = |expr: &str| format!("{plain}[[transform]]\ntype = 'map'\nexpr = '{expr}'");
    let cast = |cast: &str| format!("{plain}[[transform]]\ntype = 'fields'\ncast = {{ {cast} }}");
    let post = |url: String| format!("{FROM_FOLDER}[[sink]]\ntype = 'http'\nurl = '{url}'");
    let row = "id,a,day,sum\n1,x,01/03/2026,\"1,250\"\n";
    let cases = [
        (2, format!("{plain}formt = 'csv'"), row),
        (2, format!("schedule = 5s\n{plain}"), row),
        (2, format!("schedule = '5'\n{plain}"), row),
        (2, format!("{plain}file_name = '${{NOT_SET}}'"), row),
        (2, format!("[source]\ntype = 'file'\n{TO_FOLDER}"), row),
        (2, map("{a: .a"), row),
        (2, map("payload.a"), row),
        (1, plain.replace("\"in\"", "'elsewhere'"), row),
        (1, plain.clone(), "id,a\n1,2\n1,2,3\n"),
        (1, plain.clone(), "id,a\n1,\"2\n"),
        (1, plain.clone(), "1,2\n3,4\n"),
        (1, map("{b: .A}"), row),
        (1, map("{b: (.a > 2)}"), row),
        (1, map(".items[]"), row),
        (1, cast("a = 'int'"), row),
        (1, cast("day = 'date'"), row),
        (1, cast("sum = 'decimal'"), row),
        (1, cast("b = 'int'"), row),
        (1, post(format!("http://127.0.0.1:{}/", free_port())), row),
    ];
    let refusals = [400, 401, 404, 503].map(|status| (1, post(format!("{}/{status}", api.url)), row));
    let mut said = String::new();
    for (status, job, input) in cases.into_iter().chain(refusals) {
        let site = Site::new();
        site.job(&["retry = { attempts = 1 }", &job]);
        site.put("in/a.csv", input);
        said += &site.try_run(&["run", "--once"]).exits(status).stderr;
    }
    said
}

/// The product's source files, with their strings as they are printed.
fn sources() -> Vec<String> {
    let continued = Regex::new(r"\\\n\s*").unwrap();
    let entries = ["src", "lib"].into_iter().flat_map(|folder| {
        let tree = walkdir::WalkDir::new(Path::new(ROOT).join(folder)).into_iter();
        tree.filter_entry(|entry| entry.file_name() != "tests" && entry.file_name() != "servers").flatten()
    });
    let files = entries.filter(|entry| entry.path().extension().is_some_and(|end| end == "rs"));
    let code = |text: String| text.lines().filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n");
    files
        .map(|file| continued.replace_all(&code(fs::read_to_string(file.path()).unwrap()), "").replace("\\\"", "\""))
        .collect()
}

#[test]
fn each_quoted_message_is_one_that_tidepoll_gives() {
    let (page, said, sources) = (page(), provoked(), sources());
    let mut messages = column(&page, "Message");
    assert!(messages.len() > 30);
    messages.retain(|message| {
        let pattern = Regex::new(&message.split('…').map(regex::escape).collect::<Vec<_>>().join(".*")).unwrap();
        !pattern.is_match(&said) && !sources.iter().any(|source| pattern.is_match(source))
    });
    assert!(messages.is_empty(), "{messages:#?}");
    let sample = page.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(said.contains(&sample.replace("\"orders\"", "\"job\"").replace("march.csv", "a.csv")), "{said}");
}

#[test]
fn the_page_has_every_job_state() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    let metrics = site.daemon().get("/metrics").body;
    let mut states: Vec<_> = metrics.split("state=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    let mut listed = column(&page(), "State");
    states.sort_unstable();
    listed.sort();
    assert_eq!(listed, states);
}

#[test]
fn one_run_tells_of_its_trouble_once_and_says_whether_it_needs_a_person() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", "id,a\n1,2\n1,2,3\n");
    let said = site.try_run(&["run", "--once"]).exits(1).says("job \"job\" is blocked: a.csv").stderr;
    assert_eq!((said.matches("3 fields").count(), said.matches("polled").count()), (1, 0), "{said}");

    let down = format!("[[sink]]\ntype = 'http'\nurl = 'http://127.0.0.1:{}/'", free_port());
    let site = Site::new();
    site.job(&["retry = { attempts = 1 }", FROM_FOLDER, &down]);
    site.put("in/a.csv", csv([1]));
    site.try_run(&["run", "--once"]).exits(1).says("job \"job\" stopped: ");
}
