//! Inputs of many blocks give the same result with any number of workers.

use std::fmt::Debug;
use std::fmt::Write as _;
use std::io::Read as _;

use serde_json::{Value, json};

use crate::support::*;

const ROWS: i64 = 12_000;
const KEEP_GOING: &str = "on_error = \"dead-letter\"";
const CAST: &str = "[[transform]]\ntype = \"fields\"\ncast = { id = \"int\", n = \"int\" }";
const QUERY: &str = "[[transform]]\ntype = \"sql\"\nquery = \"SELECT STREAM * FROM input WHERE n <> 3\"";
const WITH_PLACE: &str = "[[transform]]\ntype = \"map\"\nexpr = '. + {line: $meta.line}'";

/// Runs `job` on a site with each number of workers, and gives what they all came to.
fn with_any_workers<T: PartialEq + Debug>(job: impl Fn(&Site) -> T) -> T {
    let [one, two, many] = ["1", "2", "16"].map(|count| job(&Site::new().with_env("TIDEPOLL_WORKERS", count)));
    assert!(one == two && one == many, "the result depends on the number of workers");
    one
}

/// Its `n` is not a number.
fn fails_cast(id: i64) -> bool {
    id % 2500 == 0
}

/// It cannot be read.
fn is_broken(id: i64) -> bool {
    id % 3700 == 0
}

/// Most line breaks are inside quotes, before text that looks like a row. So most guesses at the start of a row are wrong.
fn note(id: i64) -> String {
    format!("é \"{id}\"\n{id},7,looks like a row\n{id},8,{}", "x".repeat(id as usize % 300))
}

fn table(is_sound: bool) -> String {
    (1..=ROWS).fold("id,n,note\n".to_owned(), |mut text, id| {
        let n = if fails_cast(id) && !is_sound { "none".to_owned() } else { (id % 10).to_string() };
        let extra = if is_broken(id) && !is_sound { ",extra" } else { "" };
        writeln!(text, "{id},{n},\"{}\"{extra}", note(id).replace('"', "\"\"")).unwrap();
        text
    })
}

fn documents() -> String {
    let line = |id| match id {
        _ if is_broken(id) => format!("{{\"id\":{id},\n"),
        _ if fails_cast(id) => format!("{}\n", json!({"id": id, "n": "none"})),
        _ => format!("{}\n", json!({"id": id, "n": id % 10, "note": note(id)})),
    };
    (1..=ROWS).map(line).collect()
}

fn letters(site: &Site) -> Vec<Value> {
    let lasting = |it: &Value| json!([it["line"], it["origin"], it["error"], it["record"], it["raw"]]);
    site.dead_letters("job").iter().map(lasting).collect()
}

fn passing_ids() -> impl Iterator<Item = i64> {
    (1..=ROWS).filter(|&id| !fails_cast(id) && !is_broken(id) && id % 10 != 3)
}

#[test]
fn records_lines_and_dead_letters_do_not_depend_on_the_workers() {
    for (name, content, first_line, lines) in [("a.csv", table(false), 2, 3), ("a.jsonl", documents(), 1, 1)] {
        let (records, letters) = with_any_workers(|site| {
            site.job(&[KEEP_GOING, FROM_FOLDER, CAST, QUERY, WITH_PLACE, TO_FOLDER]);
            site.put(format!("in/{name}"), &content);
            site.once();
            (site.records("out"), letters(site))
        });
        let line = |id: i64| first_line + (id - 1) * lines;
        let record = |id| json!({"id": id, "n": id % 10, "note": note(id), "line": line(id)});
        assert!(records.into_iter().eq(passing_ids().map(record)), "{name}");
        let bad = (1..=ROWS).filter(|&id| fails_cast(id) || is_broken(id));
        assert_eq!(Vec::from_iter(letters.iter().map(|it| it[0].as_i64().unwrap())), Vec::from_iter(bad.map(line)));
    }
}

#[test]
fn a_job_blocks_at_its_first_bad_record_and_goes_on_from_there() {
    with_any_workers(|site| {
        site.job(&[FROM_FOLDER, CAST, QUERY, TO_FOLDER]);
        site.put("in/a.csv", table(false));
        site.try_run(&["run", "--once"]).exits(1).says("a.csv, line 7499");
        assert!(site.ids().into_iter().eq((1..2500).filter(|id| id % 10 != 3)));
        site.put("in/a.csv", table(true));
        site.once();
        assert!(site.ids().into_iter().eq((1..=ROWS).filter(|id| id % 10 != 3)));
        site.text("out")
    });
}

#[test]
fn each_sink_gets_the_same_from_its_own_transforms_through_kills() {
    let own = |kind: &str, expr: &str| format!("[[sink.transform]]\ntype = \"{kind}\"\nexpr = '{expr}'");
    let (even, twice) = (own("filter", ".id % 2 == 0"), own("map", "{id, note}, {id: -.id, note}"));
    let as_table = "[[sink]]\ntype = \"file\"\npath = \"table\"\nformat = \"csv\"\nmax_records = 9000";
    let content = table(false);
    let (ids, table, _) = with_any_workers(|site| {
        site.job(&[KEEP_GOING, FROM_FOLDER, CAST, QUERY, TO_FOLDER, &even, as_table, &twice]);
        site.put("in/a.csv", &content);
        site.once_killed_at("after-intent");
        site.once_killed_at("after-prepare");
        site.once();
        (site.ids(), site.text("table").replace("id,note\n", ""), letters(site))
    });
    assert!(ids.into_iter().eq(passing_ids().filter(|id| id % 2 == 0)));
    let rows = |id: i64| [id, -id].map(|shown| format!("{shown},\"{}\"\n", note(id).replace('"', "\"\"")));
    assert!(table == passing_ids().flat_map(rows).collect::<String>());
}

#[test]
fn a_map_that_multiplies_its_input_keeps_the_order() {
    let many = "[[transform]]\ntype = \"map\"\nexpr = '{id, note: ([range(if (.id | tonumber) > 9000 then 25 else 1 end) as $n | .note] | add)}'";
    let content = table(true);
    with_any_workers(|site| {
        site.job(&[FROM_FOLDER, many, "[[transform]]\ntype = \"fields\"\nselect = [\"id\"]", TO_FOLDER]);
        site.put("in/a.csv", &content);
        site.once();
        assert!(site.ids().into_iter().eq(1..=ROWS));
    });
}

#[test]
fn files_are_cut_and_compressed_alike() {
    let packed = "[[sink]]\ntype = \"file\"\npath = \"packed\"\nformat = \"json\"\ncompress = \"gzip\"";
    let content = table(true);
    let (cut, packed) = with_any_workers(|site| {
        site.job(&[FROM_FOLDER, TO_FOLDER, "max_size = \"2MiB\"", packed]);
        site.put("in/a.csv", &content);
        site.once();
        let read = |folder| Vec::from_iter(site.files(folder).iter().map(|file| std::fs::read(file).unwrap()));
        assert!(site.ids().into_iter().eq(1..=ROWS));
        (read("out"), read("packed"))
    });
    assert!(cut.len() == 2 && cut[0].len() <= 2 << 20 && cut[0].len() > (2 << 20) - 1000);
    let mut array = String::new();
    flate2::read::GzDecoder::new(&packed[0][..]).read_to_string(&mut array).unwrap();
    assert!(ids(&serde_json::from_str::<Vec<Value>>(&array).unwrap()).into_iter().eq(1..=ROWS));
}

#[test]
fn a_wrong_number_of_workers_is_refused() {
    let site = Site::new().with_env("TIDEPOLL_WORKERS", "0");
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(2).says("TIDEPOLL_WORKERS must be a number from 1 to 256");
}
