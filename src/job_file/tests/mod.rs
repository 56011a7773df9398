use std::fs;
use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Schedule, text};

use super::load;
use super::parse::{self, JobFile};
use crate::job_file::JobConfig;

const ENDS: &str = "[source]\ntype = \"tick\"\n\n[sink]\ntype = \"stdout\"\n";

fn parse(text: &str) -> Result<JobConfig> {
    let environment = |name: &str| match name {
        "SECRET" => Some("hunter2${X}\"secret".to_owned()),
        "WORKERS" => Some("8".to_owned()),
        "EMPTY" => Some(String::new()),
        _ => None,
    };
    parse::job(&JobFile { path: "/jobs/orders.toml".into(), text: text.into(), environment }, &Default::default())
}

fn refusal(top: &str) -> String {
    parse(&format!("{top}\n{ENDS}")).unwrap_err().to_string()
}

#[test]
fn a_bare_job_has_the_documented_defaults() {
    let job = parse(ENDS).unwrap();
    assert_eq!((job.name.as_str(), job.concurrency, job.max_record_bytes), ("orders", 1, 16 << 20));
    assert!(matches!(job.schedule, Schedule::Every(period) if period == Duration::from_secs(10)));
    assert_eq!((job.retry.attempts, job.retry.backoff), (3, Duration::from_millis(200)));
}

#[test]
fn a_mistake_is_shown_with_its_file_line_and_mend() {
    for (top, expected) in [
        ("\nshedule = '5s'", "line 2: unknown key `shedule` in the job\n  help: did you mean `schedule`?"),
        ("[retry]\natempts = 2", "line 2: unknown key `atempts` in `retry`\n  help: did you mean `attempts`?"),
        ("[retry]\nbackoff = 5", "line 2: `backoff`: \"5\" is not a duration"),
        ("on_error = 'deadletter'", "did you mean `dead-letter`?"),
        ("time_zone = 'Berlin'", "did you mean \"Europe/Berlin\"?"),
        ("concurrency = 0", "line 1: `concurrency` must be from 1"),
        ("concurrency = -1", "line 1: `concurrency`: expected a whole number"),
        ("name = 'a/b'", "cannot be a name"),
        ("expect = {}", "either `every` or `by`"),
        ("schedule = “5s”", "curly quotes"),
        ("schedule = '${UNSET}'", "line 1: the environment variable UNSET is not set"),
        ("[dead_letter]\ntype = 'stdout'", "line 1: [dead_letter] would never get a record"),
        ("[alert]\ntype = 'postgres'", "line 2: \"postgres\" is not a type of [[alert]]\n  help: did you mean `sql`?"),
        ("[alert]\ntype = 'stdout'\nschedule = '5s'", "move it above the first [table]"),
        ("[[transform]]\ntype = 'group'", "line 1: a [[transform]] of type \"group\" needs the key `by`"),
    ] {
        let message = refusal(top);
        assert!(message.starts_with("/jobs/orders.toml, line") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_mistake_never_shows_a_secret() {
    for top in [
        "schedule = '${SECRET}'",
        "on_error = '${SECRET}'",
        "name = '/${SECRET}'",
        "retry = 'hunter2'",
        "password = \"hunter2",
        "password = hunter2",
        "name = 'x${hunter2!}'",
    ] {
        assert!(!refusal(top).contains("hunter2"), "{}", refusal(top));
    }
}

#[test]
fn references_are_filled_in_after_parsing_and_only_once() {
    let key = |text: &str| parse(&format!("ordering_key = '{text}'\n{ENDS}")).unwrap().ordering_key.unwrap();
    assert_eq!(key("<${SECRET}>"), "<hunter2${X}\"secret>");
    assert_eq!(key("${UNSET:-{a}}${EMPTY:-${WORKERS}}${EMPTY}"), "{a}8");
    assert_eq!(key("$${UNSET} $meta $"), "${UNSET} $meta $");
    assert_eq!(parse(&format!("concurrency = '${{WORKERS}}'\n{ENDS}")).unwrap().concurrency, 8);
}

#[test]
fn an_error_from_building_finds_the_line_of_its_key() {
    let line = |text: &str, key: &str| parse(text).unwrap().origin.locate(&Error::setting(key, "no")).to_string();
    assert_eq!(line(ENDS, "sink.0.type"), "/jobs/orders.toml, line 5: no");
    assert_eq!(line(ENDS, "source.absent"), "/jobs/orders.toml, line 1: no");
    let two = format!("{}[[sink]]\ntype = 'stdout'", ENDS.replace("[sink]", "[[sink]]"));
    assert_eq!(line(&two, "sink.1.url"), "/jobs/orders.toml, line 6: no");
}

#[test]
fn comments_and_layout_do_not_change_the_digest() {
    let digest = |top: &str| parse(&format!("{top}\n{ENDS}")).unwrap().origin.digest;
    assert_eq!(digest("schedule = '5s'\nconcurrency = 2"), digest("# why\nconcurrency=2\n\nschedule = \"5s\""));
    assert_ne!(digest("schedule = '5s'"), digest("schedule = '6s'"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = format!("name = 'Bücher'\n{ENDS}");
    for ending in ["\n", "\r\n", "\r"] {
        let text = clean.replace('\n', ending);
        for marked in [text.clone(), format!("\u{feff}{text}")] {
            assert_eq!(text::decode(marked.as_bytes()), clean);
            for order in [u16::to_le_bytes, u16::to_be_bytes] {
                assert_eq!(text::decode(&marked.encode_utf16().flat_map(order).collect::<Vec<u8>>()), clean);
            }
        }
        assert_eq!(text::decode(&encoding_rs::WINDOWS_1252.encode(&text).0), clean);
    }
}

#[tokio::test]
async fn a_broken_file_leaves_the_others_loaded() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("key.txt", "id\r\n");
    write("a.toml", &format!("ordering_key = '${{file:key.txt}}'\n{ENDS}"));
    write("b.TOML", &format!("name = 'a'\n{ENDS}"));
    write("c.toml", "name = 'third'\nnot TOML");
    write(".#a.toml", "an editor's lock");
    let loaded = load(folder.path()).await.unwrap();
    assert_eq!(loaded.jobs.iter().map(|job| job.ordering_key.as_deref()).collect::<Vec<_>>(), [Some("id")]);
    assert_eq!(loaded.broken.iter().map(|file| file.name.as_str()).collect::<Vec<_>>(), ["a", "third"]);
}

#[test]
fn a_name_from_a_server_stays_a_name_wherever_it_is_filled_in() {
    use tidepoll_config::each::Each;
    use tidepoll_config::text::{Filler, Spot};

    let each = Each { found: [("table".into(), "../o'b \"x\"/{y}".into())].into(), ..Each::default() };
    let fill = |key, text| {
        let mut filler = Filler { environment: |_| None, each: &each, fillings: Vec::new(), open: Vec::new() };
        filler.fill(text, Spot { key, folder: "/".as_ref() }).map_err(|error| error.message().to_owned())
    };
    assert_eq!(fill("sink.0.path", "out/${each.table}").unwrap(), "out/%2E.%2Fo'b \"x\"%2F%7By%7D");
    assert_eq!(fill("sink.0.url", "/${each.table}").unwrap(), "/%2E%2E%2Fo%27b%20%22x%22%2F%7By%7D");
    assert_eq!(fill("sink.0.table", "${each.table}").unwrap(), "___o_b _x___y_");
    assert_eq!(fill("source.where", "t = '${each.table}'").unwrap(), "t = '../o''b \"x\"/{y}'");
    assert_eq!(fill("transform.0.expr", ".t = \"${each.table}\"").unwrap(), r#".t = "../o'b \"x\"/{y}""#);
    assert!(fill("source.where", "t = ${each.table}").unwrap_err().contains("as code"));
}

#[test]
fn a_transforms_hash_follows_its_values_and_neither_their_layout_nor_a_secret() {
    let hash = |keys: &str| parse(&format!("transform = [{{ {keys} }}]\n{ENDS}")).unwrap().transforms[0].values_hash;
    let dropping = hash("type = 'fields', drop = ['a'], cast = { b = 'int', c = 'int' }");
    assert_eq!(dropping, hash("cast = { c = \"int\", b = 'int' }, drop = 'a', type = 'fields'"));
    assert_ne!(dropping, hash("type = 'fields', drop = ['a'], cast = { b = 'int', c = 'text' }"));
    assert_ne!(hash("type = 'map', expr = '.a'"), hash("type = 'filter', expr = '.a'"));
    let lookup = "type = 'lookup', on = 'a', into = 'b', url = 'sqlite:a.db', query = 'select :key'";
    assert_eq!(hash(lookup), hash(&format!("{lookup}, password = '${{SECRET}}'")));
}
