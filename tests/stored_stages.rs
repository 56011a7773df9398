//! What transforms with state had stored in format 2 goes on exactly: open windows, groups, keys, and the records and dead
//! letters that waited behind a `dedupe`. The release of that format made `tests/fixtures/format-2-stages`. Never write it again.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::*;

fn upgraded(receiver: &Receiver) -> Site {
    upgraded_from(receiver, |state| state)
}

fn upgraded_from(receiver: &Receiver, change: impl Fn(String) -> String) -> Site {
    let site = Site::new().with_env("RECEIVER", &receiver.url);
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-2-stages");
    for job in ["shared", "own", "group", "tumbling", "hopping", "session", "sliding"] {
        // The keys in the fixture would otherwise expire after 90 days.
        let text = fs::read_to_string(fixture.join(format!("{job}.toml")))
            .unwrap()
            .replace("type = \"dedupe\"\n", "type = \"dedupe\"\nkeep_for = \"18000d\"\n")
            .replace("type = \"dedupe\",", "type = \"dedupe\", keep_for = \"18000d\",");
        site.put(format!("{job}.toml"), text);
        fs::create_dir(site.dir.join("in").join(job)).unwrap();
    }
    fs::create_dir_all(site.dir.join("out/own")).unwrap();
    site.run_with_input(&["state", "import"], &change(fs::read_to_string(fixture.join("state.jsonl")).unwrap()))
        .exits(0);
    site
}

fn names(receiver: &Receiver) -> Vec<String> {
    receiver.records().iter().map(|record| record["n"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn what_waited_behind_a_shared_dedupe_arrives_once_and_in_order() {
    let receiver = Receiver::start();
    let site = upgraded(&receiver);
    site.put("in/shared/b.csv", "id,n\n1,a\n2,held\n5,c\n");
    site.run(&["run", "--once", "shared"]);
    assert_eq!(names(&receiver), ["down", "c"]);
    assert_eq!(receiver.requests()[0].headers["idempotency-key"], "ded416b0-a5cc-8cc0-a8c4-6a4a33603381");
    site.run(&["dead-letters", "replay", "shared"]);
    site.run(&["run", "--once", "shared"]);
    assert_eq!(names(&receiver)[2..], ["refused", "parked", "held"]);

    // With nothing left behind the step, a file that the sink cannot take is no longer deleted.
    receiver.answer(|_| Reply::status(503));
    site.put("in/shared/c.csv", "id,n\n1,b\n1,held\n6,d\n");
    site.try_run(&["run", "--once", "shared"]).exits(1);
    assert_eq!(site.files("in/shared").len(), 1);
    receiver.answer(|_| Reply::status(200));
    site.run(&["run", "--once", "shared"]);
    assert_eq!(names(&receiver)[5..], ["d"]);
}

#[test]
fn what_waited_behind_a_sinks_own_dedupe_and_in_a_group_arrives_once() {
    let receiver = Receiver::start();
    let site = upgraded(&receiver);
    for name in ["b", "c"] {
        site.put(format!("in/own/{name}.csv"), format!("id,n\n1,a\n9,{name}\n"));
        site.run(&["run", "--once", "own"]);
    }
    assert_eq!(
        (names(&receiver), ids(&site.records("out/own"))),
        (["down", "b", "c"].map(str::to_owned).into(), vec![1, 9, 1, 9])
    );
    site.run(&["run", "--once", "group"]);
    assert_eq!(receiver.records()[3..], [json!({ "id": "3", "records": [{ "id": "3", "n": "down" }] })]);
}

#[test]
fn open_windows_go_on() {
    let site = upgraded(&Receiver::start());
    let rows = |job: &str| {
        site.put(format!("in/{job}/b.csv"), "at,k,v\n2026-03-02T10:00:50Z,a,4\n2026-03-02T10:05:00Z,a,1\n");
        fs::create_dir_all(site.dir.join("out").join(job)).unwrap();
        site.run(&["run", "--once", job]);
        site.text(format!("out/{job}")).lines().map(str::to_owned).collect::<Vec<_>>()
    };
    assert_eq!(
        rows("tumbling"),
        [
            r#"{"k":"a","n":3,"kinds":2,"total":9.5,"high":4,"first":"1.5"}"#,
            r#"{"k":"b","n":1,"kinds":1,"total":2,"high":2,"first":"2"}"#
        ]
    );
    assert_eq!(
        rows("hopping"),
        [
            r#"{"k":"a","window_end":"2026-03-02T10:01:00Z","n":3,"kinds":2,"total":9.5,"high":4,"first":"1.5"}"#,
            r#"{"k":"b","window_end":"2026-03-02T10:01:00Z","n":1,"kinds":1,"total":2,"high":2,"first":"2"}"#,
            r#"{"k":"a","window_end":"2026-03-02T10:01:30Z","n":2,"kinds":1,"total":8,"high":4,"first":"4"}"#
        ]
    );
    assert_eq!(
        rows("session"),
        [
            r#"{"k":"b","n":1,"kinds":1,"total":2,"high":2,"first":"2"}"#,
            r#"{"k":"a","n":3,"kinds":2,"total":9.5,"high":4,"first":"1.5"}"#
        ]
    );
    assert_eq!(
        rows("sliding"),
        [r#"{"k":"a","total":5.5,"low":1.5,"earlier":"1.5"}"#, r#"{"k":"a","total":9.5,"low":1.5,"earlier":"4"}"#]
    );
}

#[test]
fn the_rows_of_a_window_that_had_closed_come_out() {
    // `{"k":"x"}` and `{"k":"y"}`, which were due at 10:00:00.
    let key = "job/tumbling%FEsink/sql 1%FEsql/window/%80%06L%07%A6_(%00%05y%00%FF%FF%FF%FF%FF%FF%FF%FF";
    let entry = json!({ "entry": { "key": key, "value": "eyJrIjoieCJ9CnsiayI6InkifQo=" } });
    let site = upgraded_from(&Receiver::start(), |state| {
        state.replace(r#"{"end":156}"#, &format!("{entry}\n{{\"end\":157}}"))
    });
    fs::create_dir_all(site.dir.join("out/tumbling")).unwrap();
    site.run(&["run", "--once", "tumbling"]);
    assert_eq!(site.records("out/tumbling"), [json!({ "k": "x" }), json!({ "k": "y" })]);
}
