//! Behind `dedupe`, a fixed file, `whole`, dead letters, `trace` and `redeliver` mean what they do without it.

use serde_json::json;

use crate::support::*;

const DEDUPE: &str = "[[transform]]\ntype = 'dedupe'\nkey = 'id'";
const OWN_DEDUPE: &str = "transform = [{ type = 'dedupe', key = 'id' }]";
const KEEP_GOING: &str = "on_error = 'dead-letter'\nretry = { attempts = 1 }";

/// It refuses a `qty` above 99.
fn table() -> (Database, String) {
    let database = Database::postgres();
    database.sql("create table t (id int, qty int constraint fits check (qty < 100))");
    let sink = format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = 't'", database.url);
    (database, sink)
}

fn rows(database: &Database) -> String {
    database.column("select id || '=' || qty from t order by id, qty").join(" ")
}

fn replay(site: &Site) {
    site.run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(site.dead_letters("job").len(), 0);
}

#[test]
fn a_file_that_a_sink_blocks_is_kept_and_can_be_fixed() {
    let (site, (database, sink)) = (Site::new(), table());
    site.job(&[FROM_FOLDER, "after = 'delete'", DEDUPE, &sink]);
    site.put("in/a.csv", "id,qty\n1,1\n2,200\n1,3\n");
    site.try_run(&["run", "--once"]).exits(1).says("a.csv, line 3");
    assert_eq!(site.files("in").len(), 1);
    site.put("in/a.csv", "id,qty\r\n1,1\r\n2,2\r\n1,3\r\n");
    site.once();
    assert_eq!((&*rows(&database), site.files("in").len()), ("1=1 2=2", 0));
}

#[test]
fn the_first_good_record_of_a_key_lands_and_a_replay_adds_no_second() {
    for (shared, own) in [(DEDUPE, ""), ("", OWN_DEDUPE)] {
        let (site, (database, sink)) = (Site::new(), table());
        site.job(&[KEEP_GOING, FROM_FOLDER, shared, &sink, own]);
        site.put("in/a.csv", "id,qty\n1,100\n1,101\n1,1\n1,2\n2,200\n3,300\n3,300\n");
        site.once();
        site.put("in/b.csv", "id,qty\n1,3\n2,2\n");
        site.once();
        assert_eq!((&*rows(&database), site.dead_letters("job").len()), ("1=1 2=2", 5));

        database.sql("alter table t drop constraint fits");
        replay(&site);
        site.put("in/c.csv", "id,qty\n3,3\n");
        site.once();
        assert_eq!(rows(&database), "1=1 2=2 3=300");
    }
}

#[test]
fn a_record_that_reached_one_sink_counts_and_is_still_replayed_for_the_other() {
    let (site, (database, sink)) = (Site::new(), table());
    site.job(&[KEEP_GOING, FROM_FOLDER, DEDUPE, &sink, TO_FOLDER]);
    site.put("in/a.csv", "id,qty\n1,100\n1,1\n");
    site.once();
    database.sql("alter table t drop constraint fits");
    replay(&site);
    assert_eq!((&*rows(&database), site.ids()), ("1=100", vec![1]));
}

#[test]
fn many_bad_records_of_one_key_all_become_dead_letters() {
    let (site, (database, sink)) = (Site::new(), table());
    site.job(&[KEEP_GOING, FROM_FOLDER, DEDUPE, &sink]);
    site.put("in/a.csv", (100..150).fold("id,qty\n".to_owned(), |text, qty| text + &format!("1,{qty}\n")));
    site.once();
    assert_eq!((&*rows(&database), site.dead_letters("job").len()), ("", 50));
}

#[test]
fn trace_and_redeliver_see_through_it() {
    let site = Site::new();
    site.job(&["trace = 'id'", FROM_FOLDER, DEDUPE, TO_FOLDER, "name = 'archive'"]);
    site.put("in/a.csv", csv([7, 8, 7]));
    site.once();
    let traces = json_lines(&site.run(&["trace", "7", "--json"]).stdout);
    let shown: Vec<_> = traces.iter().map(|trace| json!([trace["outcome"], trace["sinks"]])).collect();
    assert_eq!(shown, [json!(["delivered", ["archive"]]), json!(["filtered", []])]);
    site.run(&["redeliver", "job", "a.csv"]);
    assert_eq!(site.ids(), [7, 8, 7, 8]);
}

#[test]
fn a_mirror_keeps_the_row_whose_duplicate_is_dropped() {
    let (site, from, to) = (Site::new(), Database::postgres(), Database::postgres());
    from.sql("create table t (id int primary key, qty int, n serial); insert into t values (1, 1)");
    let source = format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\nwatermark = 'n'", from.reader_url);
    let mirror = format!("[[sink]]\ntype = 'sql'\nurl = '{}'\nmode = 'mirror'", to.url);
    site.job(&[&source, DEDUPE, "[[transform]]\ntype = 'filter'\nexpr = '.qty > 0'", &mirror]);
    site.once();
    from.sql("update t set qty = 2, n = default");
    site.once();
    assert_eq!(rows(&to), "1=1");
}

fn rows_of(database: &Database, watermark: &str) -> String {
    format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 's'\nwatermark = '{watermark}'", database.reader_url)
}

#[test]
fn a_row_that_changes_while_one_sink_is_down_reaches_each_sink_once() {
    for (shared, own) in [(DEDUPE, ""), ("", OWN_DEDUPE)] {
        let (site, from, receiver) = (Site::new(), Database::postgres(), Receiver::start());
        from.sql("create table s (id int primary key, n serial); insert into s values (1)");
        site.job(&[KEEP_GOING, &rows_of(&from, "n"), shared, TO_FOLDER, own, &receiver.sink(), own]);
        receiver.answer(|_| Reply::status(503));
        site.try_run(&["run", "--once"]).exits(1);
        from.sql("update s set n = default");
        receiver.answer(|_| Reply::status(200));
        site.once();
        assert_eq!((site.ids(), ids(&receiver.records())), (vec![1], vec![1]));
        site.run(&["redeliver", "job", "1"]);
        assert_eq!(site.ids(), [1, 1]);
    }
}

#[test]
fn a_poll_of_a_whole_table_ends_although_every_record_of_a_key_fails() {
    let (site, (database, sink)) = (Site::new(), table());
    database.sql("create table s (id int, qty int primary key); insert into s values (1, 100), (1, 101)");
    site.job(&[KEEP_GOING, &rows_of(&database, "none"), DEDUPE, &sink]);
    site.once();
    assert_eq!(site.dead_letters("job").len(), 2);
}

#[test]
fn a_correction_gets_past_an_earlier_dedupe_that_has_counted_it() {
    let (site, (database, sink)) = (Site::new(), table());
    site.job(&[KEEP_GOING, FROM_FOLDER, "[[transform]]\ntype = 'dedupe'\nkey = 'qty'", DEDUPE, &sink]);
    site.put("in/a.csv", "id,qty\n1,100\n1,1\n");
    site.once();
    assert_eq!(rows(&database), "1=1");
}

#[test]
fn a_dead_letter_that_is_read_again_still_leaves_room_for_its_correction() {
    let (site, (database, sink), receiver) = (Site::new(), table(), Receiver::start());
    site.job(&[KEEP_GOING, FROM_FOLDER, &sink, OWN_DEDUPE, &receiver.sink()]);
    site.put("in/a.csv", "id,qty\n1,100\n");
    receiver.answer(|_| Reply::status(503));
    site.try_run(&["run", "--once"]).exits(1);
    receiver.answer(|_| Reply::status(200));
    site.once();
    site.put("in/b.csv", "id,qty\n1,1\n");
    site.once();
    assert_eq!((&*rows(&database), site.dead_letters("job").len()), ("1=1", 1));
}

#[test]
fn a_record_is_not_dropped_for_a_key_of_which_a_field_is_missing() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'dedupe'\nkey = ['shop', 'ID']", TO_FOLDER]);
    site.put("in/a.jsonl", "{\"shop\":1,\"id\":1}\n{\"shop\":1,\"id\":2}\n");
    site.try_run(&["run", "--once"]).exits(1).says("line 2").says("no field \"ID\"");
}

#[test]
fn a_reset_forgets_the_keys_once_where_several_sinks_read_a_table() {
    for (shared, own) in [(DEDUPE, ""), ("", OWN_DEDUPE)] {
        let (site, from, receiver) = (Site::new(), Database::postgres(), Receiver::start());
        from.sql("create table s (id int, n serial primary key); insert into s values (1), (1)");
        site.job(&[&rows_of(&from, "n"), shared, TO_FOLDER, own, &receiver.sink(), own]);
        site.once();
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.once();
        assert_eq!((site.ids(), ids(&receiver.records())), (vec![1, 1], vec![1, 1]));

        let mut daemon = site.daemon();
        site.run(&["watermark", "reset", "job", "--to", "start"]);
        site.run(&["trigger", "job"]);
        wait_until("the row to come again", || site.ids().len() == 3 && receiver.records().len() == 3);
        daemon.stop().exits(0);
        from.sql("insert into s values (1), (2)");
        site.once();
        assert_eq!((site.ids(), ids(&receiver.records())), (vec![1, 1, 1, 2], vec![1, 1, 1, 2]));
    }
}
