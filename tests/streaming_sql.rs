//! The `sql` and `dedupe` transforms in a job: crashes, late rows, resets, and the examples of the manual.

use serde_json::{Value, json};

use crate::support::*;

const MINUTES: &str = "SELECT STREAM COUNT(*) AS n FROM input GROUP BY FLOOR(ROWTIME TO MINUTE)";
const DEDUPE: &str = "[[transform]]\ntype = \"dedupe\"\nkey = \"id\"";
/// Each commit of the stage, and then of the sink.
const STEPS: [&str; 6] =
    ["before-prepare", "after-prepare", "after-apply", "after-intent", "after-publish", "after-apply:2"];

fn sql(query: &str, keys: &str) -> String {
    format!("[[transform]]\ntype = \"sql\"\nquery = \"\"\"{query}\"\"\"\n{keys}")
}

fn times(seconds: &[u32]) -> String {
    let line = |second: &u32| format!("2026-03-02T10:{:02}:{:02}\n", second / 60, second % 60);
    format!("at\n{}", seconds.iter().map(line).collect::<String>())
}

fn counts(site: &Site) -> Vec<u64> {
    site.records("out").iter().map(|record| record["n"].as_u64().unwrap()).collect()
}

fn status(site: &Site) -> Value {
    let all: Value = serde_json::from_str(&site.run(&["status", "--json"]).stdout).unwrap();
    all.get(0).or(all.pointer("/jobs/0")).unwrap_or(&all).clone()
}

#[test]
fn the_examples_of_the_manual_give_their_rows() {
    let page = include_str!("../docs/streaming-sql.md");
    let blocks = |kind: &'static str| page.split(kind).skip(1).map(|rest| rest.split("```").next().unwrap());
    let bids = blocks("```csv\n").next().unwrap();
    assert_eq!(bids, include_str!("../config/data/bids/morning.csv"));
    let examples: Vec<_> =
        blocks("```sql\n").filter(|block| block.contains("FROM input") || block.contains("TABLE input")).collect();
    assert!(examples.len() >= 5);
    for example in examples {
        let site = Site::new();
        site.job(&[FROM_FOLDER, &sql(example, "event_time = \"at\"\nlateness = \"5s\""), TO_FOLDER]);
        site.put("in/bids.csv", bids);
        let wanted: String = example.split_inclusive('\n').filter_map(|line| line.strip_prefix("-- ")).collect();
        assert!(site.run(&["preview", "job"]).stdout.starts_with(&wanted), "{example}");
        site.once();
        assert_eq!(site.text("out"), wanted);
    }
}

#[test]
fn a_window_spans_files_and_comes_out_once_whatever_step_is_killed() {
    for step in STEPS {
        let site = Site::new();
        site.job(&[FROM_FOLDER, &sql(MINUTES, "event_time = \"at\""), TO_FOLDER]);
        site.put("in/a.csv", times(&[0, 10]));
        site.once();
        site.put("in/b.csv", times(&[59, 60, 120]));
        site.once_killed_at(step);
        site.once();
        assert_eq!(counts(&site), [3, 1], "{step}");
        let status = status(&site);
        assert_eq!((&status["frontier"], &status["open_windows"]), (&json!("2026-03-02T10:02:00Z"), &json!(1)));
    }
}

#[test]
fn a_large_file_gives_the_same_rows_with_any_number_of_workers_and_after_a_kill() {
    const ROWS: u32 = 24_000;
    let line = |n: u32| format!("2026-03-02T10:{:02}:{:02},k{},{}.5\n", n / 600, n / 10 % 60, n % 200, n % 7);
    let file = format!("at,k,v\n{}", (0..ROWS).map(line).collect::<String>());
    let tumbling = "SELECT STREAM k, COUNT(*) AS n, MAX(v) AS high FROM input GROUP BY k, FLOOR(ROWTIME TO MINUTE)";
    let sliding =
        "SELECT STREAM k, COUNT(*) OVER (PARTITION BY k RANGE INTERVAL '30' SECOND PRECEDING) AS n FROM input";
    for (query, rows, total) in [(tumbling, 8000, ROWS), (sliding, ROWS, 2 * ROWS - 200)] {
        let outputs = [("1", None), ("2", Some("after-apply")), ("16", None)].map(|(workers, kill)| {
            let site = Site::new().with_env("TIDEPOLL_WORKERS", workers);
            site.job(&[FROM_FOLDER, &sql(query, "event_time = \"at\"\nidle = \"0s\""), TO_FOLDER]);
            site.put("in/a.csv", &file);
            if let Some(step) = kill {
                site.once_killed_at(step);
            }
            site.once();
            let counts = counts(&site);
            assert_eq!((counts.len(), counts.iter().sum::<u64>()), (rows as usize, total.into()));
            site.text("out")
        });
        assert!(outputs.iter().all(|output| *output == outputs[0]), "{query}");
    }
}

#[test]
fn a_late_row_is_a_dead_letter_that_blocks_and_parks_nothing() {
    let site = Site::new();
    let letters = "[dead_letter]\ntype = \"file\"\npath = \"late\"";
    site.job(&["ordering_key = \"k\"", FROM_FOLDER, &sql(MINUTES, "event_time = \"at\""), TO_FOLDER, letters]);
    site.put("in/a.csv", times(&[0, 60, 30, 61, 120]).replace('\n', ",k\n"));
    site.once();
    assert_eq!(counts(&site), [1, 2]);
    let letters = site.records("late");
    assert_eq!((letters.len(), &letters[0]["line"]), (1, &json!(4)));
}

#[test]
fn idle_leaves_the_window_of_a_mistyped_date_open_and_closes_that_after_a_real_gap() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, &sql(MINUTES, "event_time = \"at\"\nidle = \"0s\"\nmax_jump = \"1h\""), TO_FOLDER]);
    site.put("in/a.csv", times(&[0, 1]) + "2026-03-02T20:00:02\n2026-03-02T10:00:03\n");
    site.once();
    assert_eq!((counts(&site), &status(&site)["open_windows"]), (vec![3], &json!(1)));
    site.put("in/b.csv", times(&[60, 61]) + "2026-03-02T15:00:00\n");
    site.once();
    assert_eq!((counts(&site), site.dead_letters("job").len()), (vec![3, 2, 1], 0));
}

#[test]
fn status_counts_each_hopping_window_that_is_open() {
    let site = Site::new();
    let query = "SELECT COUNT(*) AS n FROM TABLE(HOP(TABLE input, DESCRIPTOR(at), INTERVAL '1' MINUTE, \
        INTERVAL '1' HOUR)) GROUP BY window_start, window_end";
    site.job(&[FROM_FOLDER, &sql(query, "event_time = \"at\""), TO_FOLDER]);
    site.put("in/a.csv", times(&[0, 1, 60, 180]));
    site.once();
    assert_eq!((counts(&site), &status(&site)["open_windows"]), (vec![2, 3, 3], &json!(60)));
}

#[test]
fn idle_closes_no_window_while_its_file_is_blocked() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, &sql(MINUTES, "event_time = \"at\"\nidle = \"0s\""), TO_FOLDER]);
    site.put("in/a.csv", times(&[0, 1]) + "never\n");
    site.try_run(&["run", "--once"]).exits(1).says("line 4");
    assert!(counts(&site).is_empty());
    site.put("in/a.csv", times(&[0, 1, 2]));
    site.once();
    site.put("in/b.csv", times(&[3, 60]));
    site.once();
    assert_eq!((counts(&site), site.dead_letters("job").len()), (vec![3, 1], 1));
}

#[test]
fn a_changed_or_removed_query_blocks_until_it_is_restored_or_the_job_is_reset() {
    let site = Site::new();
    let set = |query: &str| site.job(&[FROM_FOLDER, &sql(query, "event_time = \"at\""), TO_FOLDER]);
    set(MINUTES);
    site.put("in/a.csv", times(&[0, 1]));
    site.once();
    site.put("in/b.csv", times(&[60, 61, 62, 120]));
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("no longer has");
    set(&MINUTES.replace("COUNT(*)", "SUM(10)"));
    site.try_run(&["run", "--once"]).exits(1).says(MINUTES);
    set(&MINUTES.to_lowercase().replace(' ', "\n"));
    site.once();
    set(&MINUTES.replace("COUNT(*)", "SUM(10)"));
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(counts(&site), [2, 3, 20, 30]);
}

#[test]
fn a_late_commit_is_in_its_window_and_an_idle_table_closes_it() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id serial primary key, at timestamptz not null default now())");
    let source = format!(
        "[source]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"t\"\nwatermark = \"at\"\nlookback = \"200ms\"",
        database.url
    );
    site.job(&["schedule = \"100ms\"", &source, &sql(&MINUTES.replace("MINUTE", "SECOND"), ""), TO_FOLDER]);
    let _daemon = site.daemon();
    std::thread::scope(|threads| {
        threads.spawn(|| database.sql("begin; insert into t default values; select pg_sleep(3); commit"));
        for _ in 0..8 {
            database.sql("insert into t select nextval('t_id_seq') from pg_sleep(0.3)");
        }
    });
    let wanted = database.column("select count(*) from t group by date_trunc('second', at) order by min(at)");
    wait_until("every window", || counts(&site).iter().map(u64::to_string).eq(wanted.iter().cloned()));
    assert!(site.dead_letters("job").is_empty());
}

#[test]
fn windows_behind_windows_wait_for_the_rows_that_those_hold_back() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id serial primary key, at timestamptz not null)");
    database.sql("insert into t(at) select date_trunc('day', now()) - interval '10 days' + n * interval '1 day' from unnest(array[0, 0.01, 1, 2]) n");
    let source = format!("[source]\ntype = \"sql\"\nurl = \"{}\"\ntable = \"t\"\nwatermark = \"at\"", database.url);
    let minutes = "SELECT STREAM FLOOR(ROWTIME TO MINUTE) AS \"at\" FROM input GROUP BY FLOOR(ROWTIME TO MINUTE)";
    let days = sql(&MINUTES.replace("MINUTE", "DAY"), "");
    site.job(&[&source, &sql(minutes, "lateness = \"30d\""), &days, TO_FOLDER]);
    database.sql("insert into t(at) values (now() - interval '40 days')");
    site.once();
    site.job(&[&source, &sql(minutes, ""), &days, TO_FOLDER]);
    site.once();
    assert!(site.dead_letters("job").is_empty());
    assert_eq!(counts(&site), [1, 2, 1]);
}

#[test]
fn dedupe_passes_the_first_of_each_key_whatever_step_is_killed_and_a_reset_empties_it() {
    for step in COMMIT_STEPS {
        let site = Site::new();
        site.job(&[FROM_FOLDER, DEDUPE, TO_FOLDER]);
        site.put("in/a.csv", csv([1, 2, 1]));
        site.once();
        site.put("in/b.jsonl", "{\"id\":2}\n{\"id\":3}\n{\"id\":3}\n");
        site.once_killed_at(step);
        site.once();
        assert_eq!(site.ids(), [1, 2, 3], "{step}");
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.once();
        assert_eq!(site.ids(), [1, 2, 3, 1, 2, 3], "{step}");
    }
}

#[test]
fn dedupe_forgets_a_key_after_keep_for_and_refuses_a_record_without_one() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, DEDUPE, "keep_for = \"1ms\"", TO_FOLDER]);
    for name in ["in/a.csv", "in/b.csv"] {
        site.put(name, csv([1]));
        site.once();
    }
    assert_eq!(site.ids(), [1, 1]);
    site.put("in/c.jsonl", "{\"other\":1}\n");
    site.try_run(&["run", "--once"]).exits(1).says("no value in id");
}
