//! What every database must do alike.

use serde_json::json;
use tidepoll_base::error::Class;

use super::{Job, NONE};
use crate::connector::source::{ResetTo, Verdict};
use crate::connector::sql::fixture::{Fixture, on_each};
use crate::connector::sql::source::stored::UNCHANGED;

on_each!([postgres, mariadb, mysql, sqlite, odbc_postgres, odbc_sqlite] [
    a_poll_that_is_cut_short_goes_on_from_the_next_row,
    ties_and_their_changes_arrive_once,
    a_time_keeps_every_digit,
    awkward_names_and_text_keys_are_paged,
    rows_without_a_key_arrive_once_each,
    a_key_that_does_not_tell_rows_apart_is_reported,
    a_query_with_the_watermark_loses_no_tie,
    null_watermarks_come_first_and_a_list_orders_them,
    a_new_column_appears_and_repeats_nothing,
    without_a_watermark_every_poll_gives_every_row,
    an_outbox_deletes_what_succeeded_and_spares_what_changed,
    a_reset_is_exclusive_and_checks_its_value,
    a_row_is_explained_by_its_key,
    mistakes_name_what_was_meant,
    a_text_watermark_settles,
    wide_rows_come_whole,
    large_ties_come_whole_and_in_order,
    a_change_among_many_unsettled_rows_is_found,
]);

fn values(ids: std::ops::RangeInclusive<i64>, rest: &str) -> String {
    ids.map(|id| format!("({id}{rest})")).collect::<Vec<_>>().join(",")
}

async fn numbered(db: &Fixture, last: i64) {
    db.run(&format!("create table t(id integer primary key, v int); insert into t values {}", values(1..=last, ", 0")))
        .await;
}

async fn a_poll_that_is_cut_short_goes_on_from_the_next_row(db: &Fixture) {
    numbered(db, 20).await;
    for lookback in ["0s", "1h"] {
        let mut job =
            Job::new(db, &format!("watermark = 'id'\npage_size = 4\nstart_after = 2\nlookback = '{lookback}'"));
        assert_eq!(job.first(5).await, [3, 4, 5, 6, 7]);
        assert_eq!(job.watermark().await, "7");
        assert_eq!(job.first(3).await, [8, 9, 10]);
        assert_eq!(job.ids().await, Vec::from_iter(11..=20));
        assert_eq!((job.ids().await, job.watermark().await), (vec![], "20".into()));
    }
}

async fn ties_and_their_changes_arrive_once(db: &Fixture) {
    let rows = values(10..=29, ", '2020-03-01 10:00:00', 0");
    db.run(&format!("create table t(id integer primary key, at TIME, v int); insert into t values {rows}")).await;
    let mut job = Job::new(db, "watermark = 'at'\npage_size = 3\nlookback = '0s'");
    assert_eq!(job.ids().await, Vec::from_iter(10..=29));
    db.run("insert into t values (5, '2020-03-01 10:00:00', 0), (6, '2099-01-01 00:00:00', 0)").await;
    assert_eq!(job.ids().await, [5, 6]);
    for v in [1, 0] {
        db.run(&format!("update t set v = {v} where id = 20")).await;
        assert_eq!(job.ids().await, [20]);
    }
    db.run("insert into t values (7, '2020-03-02 10:00:00', 0)").await;
    assert_eq!(job.ids().await, [7]);
    assert!(job.watermark().await.starts_with("2020-03-02T10:00:00"));
    job.settle_to(2).await;
}

async fn a_time_keeps_every_digit(db: &Fixture) {
    let at = |id, fraction| format!("({id}, '2020-03-01 10:00:00.{fraction}')");
    let rows = [at(1, "856664"), at(2, "856665"), at(3, "856666"), at(4, "856667")].join(",");
    db.run(&format!("create table t(id integer primary key, at TIME); insert into t values {rows}")).await;
    let mut job = Job::new(db, "watermark = 'at'\npage_size = 1\nstart_after = '2020-03-01T10:00:00.856665'");
    assert_eq!(job.ids().await, [3, 4]);
    assert_eq!(job.watermark().await, "2020-03-01T10:00:00.856667");
}

async fn awkward_names_and_text_keys_are_paged(db: &Fixture) {
    db.run(
        r#"create table "Odd ""t"("order" int not null, "K é" varchar(20) not null, id int, "select" int, primary key("order", "K é"));
        insert into "Odd ""t" values (1, 'a''; --', 1, 7), (1, 'b\', 2, 7), (1, 'c?{🌊', 3, 7), (1, 'd', 4, 7), (2, 'a', 5, 7), (3, 'a', 6, 8)"#,
    )
    .await;
    let keys = "table = 'Odd \"t'\nwatermark = 'SELECT'\ncolumns = ['id', 'K é']\nwhere = 'id < 3 or id <> 4 -- why'\npage_size = 1";
    let mut job = Job::new(db, keys);
    let records = job.records().await;
    assert_eq!(records.iter().map(|record| record["id"].clone()).collect::<Vec<_>>(), [1, 2, 3, 5, 6]);
    assert_eq!(records[2], json!({"id": 3, "K é": "c?{🌊"}));
    assert_eq!(job.ids().await, NONE);
}

async fn rows_without_a_key_arrive_once_each(db: &Fixture) {
    db.run("create table t(id int); insert into t values (2), (1), (2), (2), (3)").await;
    let mut job = Job::new(db, "watermark = 'id'\npage_size = 2\nlookback = '0s'");
    assert_eq!(job.first(2).await, [1, 2]);
    assert_eq!(job.ids().await, [2, 2, 3]);
    db.run("insert into t values (3)").await;
    assert_eq!(job.ids().await, [3]);
    assert!(job.source.check().await.unwrap().join("\n").contains("no key"));
}

async fn a_key_that_does_not_tell_rows_apart_is_reported(db: &Fixture) {
    db.run("create table t(id int, k int); insert into t values (1, 1), (1, 2), (1, 2), (1, 3)").await;
    let keys = "watermark = 'id'\nkey = 'k'\npage_size = 2";
    assert!(Job::new(db, keys).failure().await.contains("two rows with the key 2"));
    db.run("delete from t where k = 2; insert into t values (1, 2), (1, null)").await;
    assert!(Job::new(db, keys).failure().await.contains("key is NULL"));
}

async fn a_query_with_the_watermark_loses_no_tie(db: &Fixture) {
    db.run("create table t(id int, n int); insert into t values (1, 1), (2, 2), (3, 2), (4, 2), (5, 3)").await;
    let query = "query = 'select id, n from t where n > :watermark order by id desc;'";
    let mut job =
        Job::new(db, &format!("{query}\nwatermark = 'n'\nkey = 'id'\nstart_after = 1\npage_size = 1\nlookback = '0s'"));
    assert_eq!(job.first(1).await, [2]);
    assert_eq!(job.ids().await, [3, 4, 5]);
    db.run("insert into t values (6, 3)").await;
    assert_eq!(job.ids().await, [6]);
}

async fn null_watermarks_come_first_and_a_list_orders_them(db: &Fixture) {
    db.run(
        "create table t(id integer primary key, made TIME, changed TIME); insert into t values \
         (1, '2020-01-01 00:00:00', '2020-03-01 00:00:00'), (2, '2020-02-01 00:00:00', null), (3, '2020-04-01 00:00:00', null)",
    )
    .await;
    let mut job = Job::new(db, "watermark = 'changed'");
    assert_eq!((job.ids().await, job.ids().await), (vec![2, 3, 1], vec![]));
    let warnings = job.source.check().await.unwrap().join("\n");
    assert!(warnings.contains("2 rows of t with NULL") && warnings.contains("CREATE INDEX"));
    assert_eq!(Job::new(db, "watermark = ['changed', 'made']\npage_size = 1").ids().await, [2, 1, 3]);
}

async fn a_new_column_appears_and_repeats_nothing(db: &Fixture) {
    numbered(db, 2).await;
    let mut job = Job::new(db, "watermark = 'id'\nlookback = '1h'");
    assert_eq!(job.ids().await, [1, 2]);
    db.run("alter table t add w int default 7; alter table t drop column v; insert into t values (3, 8)").await;
    assert_eq!(job.records().await, [json!({"id": 3, "w": 8})]);
    db.run("update t set w = 9 where id = 1").await;
    assert_eq!((job.ids().await, job.watermark().await), (vec![1], "3".into()));
}

async fn without_a_watermark_every_poll_gives_every_row(db: &Fixture) {
    numbered(db, 5).await;
    let mut job = Job::new(db, "watermark = 'none'\npage_size = 2");
    assert_eq!(job.first(3).await, [1, 2, 3]);
    assert_eq!(job.ids().await, [4, 5]);
    assert_eq!(job.ids().await, [1, 2, 3, 4, 5]);
    let mut keyless = Job::new(db, "watermark = 'none'\nquery = 'select count(*) as id from t'");
    assert_eq!((keyless.ids().await, keyless.ids().await), (vec![5], vec![5]));
}

async fn an_outbox_deletes_what_succeeded_and_spares_what_changed(db: &Fixture) {
    numbered(db, 5).await;
    let mut job = Job::new(db, "watermark = 'id'\nafter = 'delete'\npage_size = 2");
    assert_eq!(job.first(1).await, [1]);
    job.releases = false;
    assert_eq!(job.first(3).await, [2, 3, 4]);
    assert_eq!(db.rows("select id from t order by id").await, ["2", "3", "4", "5"]);
    db.run("update t set v = 1 where id = 3; insert into t values (1, 0)").await;
    job.releases = true;
    assert_eq!(job.ids().await, [1, 3, 5]);
    assert_eq!(db.rows("select count(*) from t").await, ["0"]);
}

async fn a_reset_is_exclusive_and_checks_its_value(db: &Fixture) {
    numbered(db, 5).await;
    let mut job = Job::new(db, "watermark = 'id'\nstart_after = 'now'");
    assert_eq!((job.ids().await, job.watermark().await), (vec![], "5".into()));
    db.run("insert into t values (6, 0)").await;
    assert_eq!(job.ids().await, [6]);
    let three = ResetTo::Value("3".into());
    assert_eq!(job.source.count_after(&job.state, &three).await.unwrap().unwrap().count, 3);
    job.reset(three).await;
    assert_eq!((job.watermark().await, job.ids().await), ("3".into(), vec![4, 5, 6]));
    job.reset(ResetTo::Start).await;
    assert_eq!(job.ids().await, [6]);
    db.run("insert into t values (7, 0)").await;
    job.reset(ResetTo::Now).await;
    assert_eq!((job.ids().await, job.watermark().await), (vec![], "7".into()));
    for wrong in ["banana", "1 or 1 = 1", ""] {
        assert_eq!(
            job.source.reset(&job.state, &ResetTo::Value(wrong.into())).await.unwrap_err().class(),
            Class::Invalid
        );
    }
}

async fn a_row_is_explained_by_its_key(db: &Fixture) {
    numbered(db, 6).await;
    let mut job = Job::new(db, "watermark = 'id'\nstart_after = 1\nwhere = 'id <> 3'\nlookback = '0s'\npage_size = 2");
    assert_eq!(job.first(3).await, [2, 4, 5]);
    let verdicts = [
        Verdict::Skipped,
        Verdict::Unknown,
        Verdict::Unknown,
        Verdict::Unknown,
        Verdict::Unknown,
        Verdict::Pending,
        Verdict::Absent,
    ];
    for (id, verdict) in (1..).zip(verdicts) {
        assert_eq!(job.verdict(&format!("{id}")).await, verdict, "row {id}");
    }
    assert_eq!((job.ids().await, job.verdict("6").await), (vec![6], Verdict::Delivered));
}

async fn mistakes_name_what_was_meant(db: &Fixture) {
    db.run("create table orders(id integer primary key, updated_at TIME)").await;
    for (keys, meant) in
        [("table = 'ordrs'\nwatermark = 'id'", "orders?"), ("table = 'orders'\nwatermark = 'updatedat'", "updated_at?")]
    {
        let error = Job::new(db, keys).source.check().await.unwrap_err();
        assert!(error.class() == Class::NeedsPerson && error.to_string().contains(meant), "{error}");
    }
    assert!(
        Job::new(db, "table = 'orders'\nwatermark = 'id'\nstart_after = 'x'").failure().await.contains("start_after")
    );
}

async fn a_text_watermark_settles(db: &Fixture) {
    db.run("create table t(code varchar(9) not null primary key, id int); insert into t values ('a', 1), ('c', 2), ('d', 3)").await;
    let mut job = Job::new(db, "watermark = 'code'\npage_size = 2\nlookback = '0s'");
    assert_eq!(job.ids().await, [1, 2, 3]);
    db.run("delete from t where id = 3; insert into t values ('e', 4)").await;
    assert_eq!((job.ids().await, job.watermark().await), (vec![4], "e".into()));
    job.settle_to(1).await;
}

async fn wide_rows_come_whole(db: &Fixture) {
    let kind = if db.url.starts_with("mysql") { "longtext" } else { "text" };
    let wide = "é0123456789".repeat(60_000);
    db.run(&format!("create table t(id integer primary key, v {kind}); insert into t values (1, '{wide}')")).await;
    db.run(&[1, 2, 4, 8].map(|step| format!("insert into t select id + {step}, v from t")).join(";")).await;
    let records = Job::new(db, "watermark = 'id'").records().await;
    assert_eq!(records.len(), 16);
    assert!(records.iter().zip(1..).all(|(record, id)| record["id"] == id && record["v"] == wide.as_str()));
}

async fn large_ties_come_whole_and_in_order(db: &Fixture) {
    db.run("create table t(id integer primary key, n int); create index t_n on t(n)").await;
    db.run(&format!("insert into t values {}; update t set n = id % 2", values(1..=2400, ", 0"))).await;
    let in_order: Vec<i64> = (2..=2400).step_by(2).chain((1..2400).step_by(2)).collect();
    for page_size in ["", "page_size = 300"] {
        let mut job = Job::new(db, &format!("watermark = 'n'\nlookback = '0s'\n{page_size}"));
        assert_eq!([job.first(700).await, job.first(1100).await, job.ids().await].concat(), in_order);
        assert_eq!(job.ids().await, NONE);
    }
}

async fn a_change_among_many_unsettled_rows_is_found(db: &Fixture) {
    numbered(db, 3000).await;
    db.run("delete from t where id = 1500").await;
    let mut job = Job::new(db, "watermark = 'id'\nlookback = '1h'");
    assert_eq!((job.ids().await.len(), job.ids().await), (2999, vec![]));
    assert!(job.state.get(UNCHANGED).await.unwrap().is_some());
    db.run("insert into t values (1500, 0); update t set v = null where id = 7").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![7, 1500], vec![]));
    // A change is undone after a poll that delivered it, and did not end.
    db.run("update t set v = 1 where id in (10, 2900)").await;
    assert_eq!(job.first(1).await, [10]);
    db.run("update t set v = 0 where id in (10, 2900)").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![10], vec![]));
}
