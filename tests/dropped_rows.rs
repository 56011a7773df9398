//! Filters and deletes: what a transform drops leaves a mirror, and no delete is swallowed on its way.

use serde_json::json;

use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";

fn shop() -> Database {
    let database = Database::postgres();
    database.sql("create table t (id int primary key, land text, mail text, version serial)");
    database.sql("insert into t values (1, 'DE', 'A@x'), (2, 'DE', 'B@x'), (3, 'FR', 'C@x'), (4, 'DE', 'D@x')");
    database
}

fn source(database: &Database, keys: &str) -> String {
    format!("[source]\ntype = 'sql'\nurl = '{}'\ntable = 't'\n{keys}", database.reader_url)
}

fn mirror(database: &Database, table: &str) -> String {
    format!("[[sink]]\ntype = 'sql'\nurl = '{}'\ntable = '{table}'\nmode = 'mirror'", database.url)
}

fn transform(kind: &str, expr: &str) -> String {
    format!("[[transform]]\ntype = '{kind}'\nexpr = '{expr}'")
}

fn move_to(database: &Database, id: u32, land: &str) {
    database.sql(&format!("update t set land = '{land}', version = default where id = {id}"));
}

#[test]
fn a_row_leaves_the_mirror_when_any_transform_drops_it() {
    let german = transform("filter", r#".land == "DE""#);
    let renamed = format!("{german}\n[[transform]]\ntype = 'fields'\nrename = {{ id = 'nr' }}");
    let needs_all_fields = format!("{german}\n{}", transform("map", ".mail |= ascii_downcase"));
    let selected = transform("map", r#"select(.land == "DE") | .id += 100"#);
    let query = "[[transform]]\ntype = 'sql'\nquery = \"SELECT STREAM * FROM input WHERE land = 'DE'\"";
    for (steps, key) in
        [(&*german, "id"), (&renamed, "nr"), (&needs_all_fields, "id"), (&selected, "id - 100"), (query, "id")]
    {
        let (site, from, to) = (Site::new(), shop(), Database::postgres());
        site.job(&[ONE_TRY, &source(&from, "watermark = 'version'"), steps, &mirror(&to, "t")]);
        let copied = || to.column(&format!("select {key} from t order by 1"));
        site.once();
        assert_eq!(copied(), ["1", "2", "4"], "{steps}");
        move_to(&from, 2, "FR");
        move_to(&from, 3, "DE");
        site.once();
        assert_eq!(copied(), ["1", "3", "4"], "{steps}");
    }
}

#[test]
fn a_row_moves_between_routed_mirrors_through_a_kill_at_each_step() {
    for step in COMMIT_STEPS {
        let (site, from, to) = (Site::new(), shop(), Database::postgres());
        let german = r#"transform = [{ type = 'filter', expr = '.land == "DE"' }]"#;
        let source = source(&from, "watermark = 'version'\ncompare = '1h'");
        site.job(&[&source, &mirror(&to, "german"), german, &mirror(&to, "rest"), "otherwise = true"]);
        site.once();
        move_to(&from, 1, "FR");
        move_to(&from, 3, "DE");
        from.sql("delete from t where id = 4");
        site.once_killed_at(step);
        site.once();
        let copied = |table| to.column(&format!("select id from {table} order by 1")).join(" ");
        assert_eq!([copied("german"), copied("rest")], ["2 3", "1"], "{step}");
    }
}

#[test]
fn the_last_version_in_a_queue_decides() {
    let (site, from, to) = (Site::new(), shop(), Database::postgres());
    site.named_job("in", &[&source(&from, "watermark = 'version'"), "[[sink]]\ntype = 'queue'\nqueue = 'rows'"]);
    let german = transform("filter", r#".land == "DE""#);
    site.named_job("out", &["[source]\ntype = 'queue'\nqueue = 'rows'", &german, &mirror(&to, "t")]);
    site.run(&["run", "--once", "in"]);
    move_to(&from, 1, "FR");
    move_to(&from, 3, "DE");
    site.once();
    assert_eq!(to.column("select id from t order by 1"), ["2", "3", "4"]);
}

#[test]
fn a_dropped_row_never_deletes_another_that_shares_the_sinks_key() {
    let (site, from, to) = (Site::new(), shop(), Database::postgres());
    let german = transform("filter", r#".land == "DE""#);
    from.sql("update t set mail = 'A@x' where id = 3");
    let job = [ONE_TRY, &source(&from, "watermark = 'version'"), &german, &mirror(&to, "t"), "key = 'mail'"];
    site.job(&job);
    site.try_run(&["run", "--once"]).exits(1).says("use mode = \"upsert\"");
    assert_eq!(to.column("select id from t order by 1"), ["1", "2"]);
    site.job(&[&job.join("\n").replace("mode = 'mirror'", "mode = 'upsert'")]);
    site.once();
    assert_eq!(to.column("select id from t order by 1"), ["1", "2", "4"]);
}

#[test]
fn a_mirror_is_refused_where_it_would_not_learn_of_a_dropped_row() {
    let (site, from) = (Site::new(), shop());
    let (german, follower) = (transform("filter", r#".land == "DE""#), mirror(&from, "copy"));
    site.job(&[&source(&from, "compare = '1h'"), &german, TO_FOLDER, "name = 'files'", &follower, "follows = 'files'"]);
    site.try_run(&["check"]).exits(2).says("the source's `where`");
}

#[test]
fn a_filter_that_names_meta_deleted_routes_deletes() {
    let (site, from) = (Site::new(), shop());
    let sink = |path: &str, keys: &str| format!("[[sink]]\ntype = 'file'\npath = '{path}'\n{keys}");
    let only = |expr: &str| format!("transform = [{{ type = 'filter', expr = '{expr}' }}]");
    let sinks = [
        sink("deletes", &only("$meta.deleted")),
        sink("first", &only(".id == 1 and ($meta.deleted | not)")),
        sink("rest", "otherwise = true"),
    ];
    site.job(&[&source(&from, "compare = '1h'"), &sinks.join("\n")]);
    site.once();
    from.sql("delete from t where id = 1");
    site.once();
    assert_eq!(site.records("deletes"), [json!({ "id": 1, "_deleted": true })]);
    assert_eq!((ids(&site.records("first")), ids(&site.records("rest"))), (vec![1], vec![2, 3, 4]));
}

#[test]
fn a_map_swallows_no_delete() {
    let (site, from) = (Site::new(), shop());
    let job = |expr| site.job(&[ONE_TRY, &source(&from, "compare = '1h'"), &transform("map", expr), TO_FOLDER]);
    job(r#"select(.land == "DE") | {id}"#);
    site.once();
    from.sql("delete from t where id = 1");
    site.once();
    assert_eq!(site.records("out")[3..], [json!({ "id": 1, "_deleted": true })]);

    from.sql("delete from t where id = 2");
    job("if .land then {id} else empty end");
    site.try_run(&["run", "--once"]).exits(1).says("gives nothing for a delete");
    job("if $meta.deleted then . else {id} end");
    site.once();
    assert_eq!(site.records("out").last(), Some(&json!({ "id": 2, "_deleted": true })));
}

#[test]
fn a_renamed_column_that_a_transform_names_blocks_until_the_transform_follows() {
    let drop = |name: &str| format!("[[transform]]\ntype = 'fields'\ndrop = ['{name}']");
    let filter = |name: &str| transform("filter", &format!(r#".{name} != "C@x""#));
    let mask = |name: &str| transform("map", &format!(r#".{name} = "***""#));
    for step in [&drop as &dyn Fn(&str) -> String, &filter, &mask] {
        let (site, from, to) = (Site::new(), shop(), Database::postgres());
        let job = |name| site.job(&[ONE_TRY, &source(&from, "compare = '1h'"), &step(name), &mirror(&to, "t")]);
        job("mail");
        site.once();
        let before = to.sql("select * from t order by id");
        from.sql("alter table t rename mail to email");
        site.try_run(&["run", "--once"]).exits(1).says("no longer has the column \"mail\"");
        assert_eq!(to.sql("select * from t order by id"), before);
        job("email");
        site.once();
        assert_eq!(to.value("select count(*) from t"), before.len().to_string());
        assert_eq!(to.value("select count(*) from t where t::text like '%C@x%'"), "0");
    }
}

#[test]
fn a_mirror_is_loaded_once_a_filter_that_passed_nothing_is_corrected() {
    let (site, from, to) = (Site::new(), shop(), Database::postgres());
    for land in ["de", "DE"] {
        let filter = transform("filter", &format!(r#".land == "{land}""#));
        site.job(&[&source(&from, "watermark = 'version'"), &filter, &mirror(&to, "t")]);
        site.once();
    }
    assert_eq!(to.column("select id from t order by 1"), ["1", "2", "4"]);
}

#[test]
fn a_delete_passes_a_dedupe_of_another_field_and_a_map_that_fails_on_it_says_so() {
    let (site, from) = (Site::new(), shop());
    let dedupe = "[[transform]]\ntype = 'dedupe'\nkey = 'mail'";
    let job = |expr| site.job(&[ONE_TRY, &source(&from, "compare = '1h'"), dedupe, &transform("map", expr), TO_FOLDER]);
    job(".mail |= ascii_downcase");
    site.once();
    from.sql("delete from t where id = 1");
    site.try_run(&["run", "--once"]).exits(1).says("fails on a delete").says("if $meta.deleted then . else");
    job("if $meta.deleted then . else .mail |= ascii_downcase end");
    site.once();
    assert_eq!(site.records("out")[4..], [json!({ "id": 1, "_deleted": true })]);
}

#[test]
fn a_word_that_only_looks_like_a_column_blocks_nothing() {
    let (site, from) = (Site::new(), shop());
    from.sql(r#"alter table t add "Nr" int, add note text"#);
    let map = transform("map", r#"{nr: .id, note: .land, is: (.mail == "note")} | select(.nr > 3)"#);
    site.job(&[ONE_TRY, &source(&from, "watermark = 'version'"), &map, TO_FOLDER]);
    site.once();
    from.sql("alter table t drop note");
    move_to(&from, 4, "FR");
    site.once();
    assert_eq!(site.records("out").last(), Some(&json!({ "nr": 4, "note": "FR", "is": false })));
}

#[test]
fn a_key_that_is_made_of_another_column_blocks_before_a_delete_can_miss() {
    let query = "[[transform]]\ntype = 'sql'\nquery = 'SELECT STREAM CONCAT(land, id) AS code, mail FROM input'";
    let made = transform("map", r#"{code: "\(.land)\(.id)", mail}"#);
    let (of_mail, both) = (transform("map", "{code: .mail}"), "['id', 'land']");
    for (step, columns) in [(&*made, both), (&of_mail, "'mail'"), (query, both)] {
        let (site, from, to) = (Site::new(), shop(), Database::postgres());
        let job = |keys: &str| site.job(&[ONE_TRY, &source(&from, keys), step, &mirror(&to, "t"), "key = 'code'"]);
        job("compare = '1h'");
        site.try_run(&["run", "--once"]).exits(1).says("would miss its row");
        job(&format!("compare = '1h'\nkey = {columns}"));
        site.once();
        from.sql("delete from t where id = 1");
        move_to(&from, 2, "FR");
        site.once();
        assert_eq!(to.value("select count(*) from t"), "3", "{step}");
    }
}

#[test]
fn such_a_key_blocks_on_either_side_of_a_queue_and_for_a_dropped_row() {
    let (made, queue) = (transform("map", r#".id = "\(.land)\(.id)""#), "type = 'queue'\nqueue = 'rows'");
    for (before, behind) in [(&*made, ""), ("", &*made)] {
        let (site, from, to) = (Site::new(), shop(), Database::postgres());
        site.named_job("in", &[ONE_TRY, &source(&from, "compare = '1h'"), before, "[[sink]]", queue]);
        site.named_job("out", &[ONE_TRY, "[source]", queue, behind, &mirror(&to, "t")]);
        site.try_run(&["run", "--once"]).exits(1).says("would miss its row");
    }
    let (site, from, to) = (Site::new(), shop(), Database::postgres());
    let known = transform("filter", r#".land != "XX""#);
    site.job(&[ONE_TRY, &source(&from, "watermark = 'version'"), &known, &made, &mirror(&to, "t")]);
    site.once();
    move_to(&from, 1, "XX");
    site.try_run(&["run", "--once"]).exits(1).says("made of other columns");
}

#[test]
fn a_sink_that_goes_by_part_of_the_key_blocks_before_a_delete_can_remove_a_changed_row() {
    let (site, from, to) = (Site::new(), shop(), Database::postgres());
    let job = |key: &str| {
        site.job(&[ONE_TRY, &source(&from, &format!("compare = '1h'\nkey = {key}")), &mirror(&to, "t"), "key = 'id'"]);
    };
    job("['id', 'land']");
    site.try_run(&["run", "--once"]).exits(1).says("only a part of the source's key");
    job("'id'");
    site.once();
    move_to(&from, 2, "FR");
    site.once();
    assert_eq!(to.column("select land from t order by id"), ["DE", "FR", "FR", "DE"]);
}
