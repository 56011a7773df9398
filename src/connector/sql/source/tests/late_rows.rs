//! Rows that appear below the settled edge, or without a watermark. `lookback` is zero, so all settles at once.

use std::collections::BTreeSet;

use tidepoll_store::{Durability, KeyRange, Txn};

use super::{Job, NONE, source};
use crate::connector::source::{ResetTo, Verdict};
use crate::connector::sql::fixture::{Fixture, on_each};
use crate::connector::sql::source::late::watch::{WATCHED, Watch};

on_each!([postgres, mariadb, mysql, sqlite, odbc_postgres, odbc_sqlite] [
    an_id_that_was_taken_early_arrives_once,
    an_early_time_arrives_beside_an_update_and_a_delete,
    a_start_stays_exclusive,
    a_late_row_without_a_key_arrives_and_an_update_does_not,
    a_query_with_the_watermark_gets_its_late_rows,
    rows_without_a_watermark_arrive_once,
    an_outbox_empties_itself_of_rows_without_a_watermark,
    a_row_that_leaves_the_condition_and_returns_is_not_repeated,
    an_upgrade_or_a_wider_condition_delivers_no_old_row,
    deleting_an_id_far_ahead_does_not_block_the_lower_ones,
    a_late_text_arrives,
    a_comparison_takes_over_and_hands_back,
]);

fn job(db: &Fixture, keys: &str) -> Job {
    Job::new(db, &format!("{keys}\nlookback = '0s'"))
}

async fn with_ids(db: &Fixture, ids: &str) {
    db.run("create table t(id integer primary key, v int default 0)").await;
    insert(db, ids).await;
}

async fn insert(db: &Fixture, ids: &str) {
    db.run(&format!("insert into t(id) values ({})", ids.replace(", ", "), ("))).await;
}

async fn an_id_that_was_taken_early_arrives_once(db: &Fixture) {
    with_ids(db, "1, 2, 51, 101").await;
    let mut job = job(db, "watermark = 'id'\npage_size = 3");
    assert_eq!(job.ids().await, [1, 2, 51, 101]);
    job.settle_to(1).await;
    insert(db, "-4, 3, 4, 52, 100, 102").await;
    db.run("delete from t where id = 51; update t set v = 1 where id = 2").await;
    assert_eq!((job.first(2).await, job.first(2).await), (vec![-4, 3], vec![4, 52]));
    assert_eq!((job.ids().await, job.ids().await), (vec![100, 102], vec![]));
    assert_eq!(job.watermark().await, "102");
}

async fn an_early_time_arrives_beside_an_update_and_a_delete(db: &Fixture) {
    let row = |id, day| format!("({id}, '2020-03-0{day} 10:00:00')");
    let rows = [row(1, 2), row(2, 3), row(3, 3), row(4, 4), row(5, 8)].join(", ");
    db.run(&format!("create table t(id integer primary key, at TIME); insert into t values {rows}")).await;
    let mut job = job(db, "watermark = 'at'\npage_size = 2");
    assert_eq!(job.ids().await, [1, 2, 3, 4, 5]);
    job.settle_to(1).await;
    db.run(&format!(
        "delete from t where id = 2; update t set at = '2020-03-09 10:00:00' where id = 1; \
         update t set at = '2020-03-05 10:00:00' where id = 4; insert into t values {}, {}",
        row(6, 3),
        row(7, 1)
    ))
    .await;
    assert_eq!((job.ids().await, job.ids().await), (vec![7, 6, 4, 1], vec![]));
}

async fn a_start_stays_exclusive(db: &Fixture) {
    with_ids(db, "10, 30, 50").await;
    let mut job = job(db, "watermark = 'id'\nstart_after = 20");
    assert_eq!(job.ids().await, [30, 50]);
    job.settle_to(1).await;
    insert(db, "19, 20, 21").await;
    assert_eq!(job.ids().await, [21]);
    job.reset(ResetTo::Value("25".into())).await;
    assert_eq!(job.ids().await, [30, 50]);
    job.settle_to(1).await;
    insert(db, "22, 25, 26").await;
    assert_eq!(job.ids().await, [26]);
    insert(db, "27").await;
    job.reset(ResetTo::Now).await;
    job.settle_to(1).await;
    insert(db, "28").await;
    assert_eq!(job.ids().await, [28]);
}

async fn a_late_row_without_a_key_arrives_and_an_update_does_not(db: &Fixture) {
    db.run("create table t(n int, id int); insert into t values (1, 1), (1, 1), (2, 2), (2, 3), (9, 4)").await;
    let mut job = job(db, "watermark = 'n'");
    assert_eq!(job.ids().await.len(), 5);
    job.settle_to(1).await;
    db.run("update t set id = 20 where id = 2; insert into t values (1, 1), (5, 5)").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![1, 5], vec![]));
    db.run("delete from t where id = 5").await;
    assert_eq!(job.ids().await, NONE);
    db.run("insert into t values (5, 6), (null, 7), (null, 7)").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![7, 7, 6], vec![]));
    db.run("delete from t where id in (4, 7); alter table t add w int").await;
    assert_eq!(job.ids().await, NONE);
}

async fn a_query_with_the_watermark_gets_its_late_rows(db: &Fixture) {
    with_ids(db, "10, 20, 30, 40").await;
    let mut job =
        job(db, "query = 'select id from t where id > :watermark'\nwatermark = 'id'\nkey = 'id'\nstart_after = 10");
    assert_eq!(job.ids().await, [20, 30, 40]);
    job.settle_to(1).await;
    insert(db, "5, 11, 25").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![11, 25], vec![]));
}

async fn rows_without_a_watermark_arrive_once(db: &Fixture) {
    db.run("create table t(id integer primary key, n int); insert into t values (1, null), (2, 5), (3, null)").await;
    let (mut all, mut later) = (job(db, "watermark = 'n'"), job(db, "watermark = 'n'\nstart_after = 5"));
    assert_eq!((all.first(1).await, all.verdict("1").await), (vec![1], Verdict::Delivered));
    assert_eq!(all.verdict("3").await, Verdict::Pending);
    assert_eq!((all.ids().await, later.ids().await), (vec![3, 2], vec![]));
    db.run("insert into t values (4, null); update t set n = 6 where id = 1").await;
    assert_eq!((all.ids().await, later.ids().await), (vec![4, 1], vec![4, 1]));
    db.run("insert into t values (5, null)").await;
    all.reset(ResetTo::Value("6".into())).await;
    later.reset(ResetTo::Now).await;
    db.run("insert into t values (6, null)").await;
    assert_eq!((all.ids().await, later.ids().await), (vec![5, 6], vec![6]));
}

async fn an_outbox_empties_itself_of_rows_without_a_watermark(db: &Fixture) {
    db.run("create table t(id integer primary key, n int); insert into t values (1, 5), (2, null)").await;
    let mut job = Job::new(db, "watermark = 'n'\nafter = 'delete'");
    assert_eq!((job.ids().await, job.ids().await), (vec![2, 1], vec![]));
    assert_eq!(db.rows("select count(*) from t").await, ["0"]);
}

async fn a_row_that_leaves_the_condition_and_returns_is_not_repeated(db: &Fixture) {
    with_ids(db, "1, 2, 3, 4, 5").await;
    db.run("update t set v = 1 where id = 4").await;
    let keys = "watermark = 'id'\nwhere = 'v = 0'";
    let mut job = Job::new(db, &format!("{keys}\nlookback = '1h'"));
    assert_eq!(job.ids().await, [1, 2, 3, 5]);
    db.run("update t set v = 1 where id = 2").await;
    job.source = source(db, &db.source_url, &format!("{keys}\nlookback = '0s'")).unwrap();
    job.settle_to(1).await;
    db.run("update t set v = 1 where id = 3").await;
    assert_eq!(job.ids().await, NONE);
    db.run("update t set v = 0").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![4], vec![]));
}

async fn an_upgrade_or_a_wider_condition_delivers_no_old_row(db: &Fixture) {
    with_ids(db, "10, 20, 30, 40").await;
    let mut job = job(db, "watermark = 'id'\nwhere = 'id <> 20'");
    assert_eq!(job.ids().await, [10, 30, 40]);
    job.source = source(db, &db.source_url, "watermark = 'id'\nlookback = '0s'").unwrap();
    assert_eq!((job.ids().await, job.ids().await), (vec![], vec![]));
    insert(db, "21").await;
    assert_eq!(job.ids().await, [21]);
    let mut as_released = Txn::default();
    as_released.clear(KeyRange::prefix(WATCHED));
    job.state.commit(as_released, Durability::Synced).await.unwrap();
    assert_eq!((job.ids().await, job.ids().await), (vec![], vec![]));
    insert(db, "22").await;
    assert_eq!(job.ids().await, [22]);
}

async fn deleting_an_id_far_ahead_does_not_block_the_lower_ones(db: &Fixture) {
    with_ids(db, "1, 2, 500, 1000000").await;
    let mut job = job(db, "watermark = 'id'");
    assert_eq!(job.ids().await.len(), 4);
    db.run("delete from t where id >= 500").await;
    assert_eq!(job.ids().await, NONE);
    for id in [3, 4] {
        insert(db, &id.to_string()).await;
        assert_eq!((job.ids().await, job.ids().await), (vec![id], vec![]));
    }
    insert(db, "500").await;
    assert!(job.failure().await.contains("already delivered"));
}

async fn a_late_text_arrives(db: &Fixture) {
    db.run("create table t(code varchar(9) not null primary key, id int); insert into t values ('b', 1), ('x', 2)")
        .await;
    let mut job = job(db, "watermark = 'code'");
    assert_eq!(job.ids().await, [1, 2]);
    job.settle_to(1).await;
    db.run("insert into t values ('a', 3), ('c', 4)").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![3, 4], vec![]));
}

async fn a_comparison_takes_over_and_hands_back(db: &Fixture) {
    db.run("create table t(id integer primary key, n int); insert into t values (1, 10), (2, 50)").await;
    let mut job = job(db, "watermark = 'n'");
    assert_eq!(job.ids().await, [1, 2]);
    for (compare, id) in [("compare = '1h'", 3), ("", 5)] {
        job.source = source(db, &db.source_url, &format!("watermark = 'n'\nlookback = '0s'\n{compare}")).unwrap();
        assert_eq!((job.ids().await, job.ids().await), (vec![], vec![]));
        db.run(&format!("insert into t values ({id}, null), ({id} + 1, 20)")).await;
        assert_eq!((job.ids().await, job.ids().await), (vec![id, id + 1], vec![]));
    }
}

#[tokio::test]
async fn two_ids_that_sqlite_hands_out_again_arrive() {
    let db = Fixture::sqlite();
    db.run("create table t(id integer primary key, v text); insert into t(v) values ('a'), ('b'), ('c'), ('d')").await;
    let mut job = job(&db, "watermark = 'id'");
    assert_eq!(job.ids().await, [1, 2, 3, 4]);
    db.run("delete from t where id > 2; insert into t(v) values ('e'), ('f')").await;
    assert_eq!((job.first(0).await, job.ids().await, job.ids().await), (vec![], vec![3, 4], vec![]));
}

#[tokio::test]
async fn a_table_behind_a_query_that_starts_over_blocks_and_rows_that_return_do_not() {
    let db = Fixture::postgres();
    db.run("create table t as select id, 'old ' || id as v, true as shown from generate_series(1, 50) id").await;
    let mut job = job(&db, "query = 'select id, v from t where shown'\nwatermark = 'id'\nkey = 'id'");
    assert_eq!(job.ids().await.len(), 50);
    for change in ["update t set shown = false", "update t set shown = true", "truncate t"] {
        db.run(change).await;
        assert_eq!(job.ids().await, NONE);
    }
    db.run("insert into t values (1, 'new 1', true)").await;
    assert_eq!(job.ids().await, NONE);
    db.run("insert into t values (2, 'new 2', true), (3, 'new 3', true)").await;
    assert!(job.failure().await.contains("already delivered"));
}

#[tokio::test]
async fn a_query_that_selects_the_time_repeats_no_row() {
    let db = Fixture::postgres();
    with_ids(&db, "1, 2").await;
    for key in ["key = 'id'", ""] {
        let mut job = Job::new(&db, &format!("query = 'select *, now() as read_at from t'\nwatermark = 'id'\n{key}"));
        assert_eq!((job.ids().await, job.ids().await), (vec![1, 2], vec![]));
        db.run("update t set v = v + 1 where id = 2").await;
        assert_eq!(job.ids().await, [2]);
    }
}

#[tokio::test]
async fn a_zero_date_is_not_also_null() {
    for db in [Fixture::mariadb(), Fixture::mysql()] {
        db.run("create table t(id int primary key, at datetime not null)").await;
        db.run("insert into t values (1, '0000-00-00'), (2, '2020-03-01')").await;
        let mut job = job(&db, "watermark = 'at'\ncolumns = 'id'");
        assert_eq!(job.ids().await, [1, 2]);
        job.settle_to(1).await;
        db.run("insert into t values (3, '0000-00-00')").await;
        assert_eq!((job.ids().await, job.ids().await), (vec![3], vec![]));
    }
}

async fn watched_bytes(job: &Job) -> usize {
    job.state.all(KeyRange::prefix(WATCHED)).await.unwrap().iter().map(|(key, value)| key.len() + value.len()).sum()
}

#[tokio::test]
async fn a_large_first_load_keeps_its_rare_gaps_and_only_the_newest_of_sparse_ids() {
    let db = Fixture::postgres();
    db.run("create table t(id bigint primary key); insert into t select generate_series(1, 150000)").await;
    db.run("delete from t where id = 7; create table u(id bigint primary key)").await;
    db.run("insert into u select 10 * n + 1000000000 * (n > 9000)::int from generate_series(1, 180000) n").await;
    let (mut dense, mut sparse) = (job(&db, "watermark = 'id'"), job(&db, "table = 'u'\nwatermark = 'id'"));
    assert_eq!((dense.ids().await.len(), sparse.ids().await.len()), (149_999, 180_000));
    assert!(watched_bytes(&dense).await < 1000 && watched_bytes(&sparse).await < 1_000_000);
    db.run("insert into t values (7); insert into u values (90001), (1001700005)").await;
    assert_eq!((dense.ids().await, sparse.ids().await), (vec![7], vec![90_001, 1_001_700_005]));
}

#[tokio::test]
async fn any_number_of_rows_arrives_below_one_that_is_far_ahead() {
    let db = Fixture::postgres();
    db.run("create table t(id int primary key, at bigint not null); create index on t(at, id)").await;
    db.run("insert into t values (0, 9999999999)").await;
    let mut job = job(&db, "watermark = 'at'\ncolumns = 'id'");
    assert_eq!(job.ids().await, [0]);
    db.run("insert into t select n, 2 * n from generate_series(1, 40000) n").await;
    assert_eq!([job.first(25_000).await, job.ids().await].concat(), Vec::from_iter(1..=40_000));
    assert!(Watch::load(&job.state).await.unwrap().unwrap().blocks.len() > 1);
    db.run("insert into t values (40001, 3), (40002, 90000)").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![40_001, 40_002], vec![]));
}

/// Rows come in any order, some are deleted, and polls are cut short.
#[tokio::test]
async fn rows_in_any_order_arrive_once_each() {
    let db = Fixture::sqlite();
    for seed in 0..9 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (watermark, key) = [("id", "primary key"), ("n", "primary key"), ("n", "")][seed as usize % 3];
        db.run(&format!("drop table if exists t; create table t(id integer {key}, n int)")).await;
        let mut job = job(&db, &format!("watermark = '{watermark}'\npage_size = {}", dice.usize(1..40)));
        let mut ids: Vec<(i64, i64)> =
            (1..=400).map(|id| (id + dice.i64(0..80) * i64::from(id % 7 == 0), id)).collect();
        ids.sort_unstable();
        let mut delivered = BTreeSet::new();
        for some in ids.chunks(10) {
            let n = |id: i64| if id % 31 == 0 { "null".to_owned() } else { (id / 3).to_string() };
            let rows: Vec<String> = some.iter().map(|(_, id)| format!("({id}, {})", n(*id))).collect();
            db.run(&format!("insert into t values {}", rows.join(", "))).await;
            let most = if dice.bool() { dice.usize(..12) } else { usize::MAX };
            assert!(job.first(most).await.into_iter().all(|id| delivered.insert(id)), "seed {seed} repeats a row");
            if let Some(id) = dice.choice(&delivered).filter(|_| !key.is_empty()) {
                db.run(&format!("delete from t where id = {id}")).await;
            }
        }
        assert!(job.ids().await.into_iter().all(|id| delivered.insert(id)), "seed {seed} repeats a row");
        assert_eq!(delivered, BTreeSet::from_iter(1..=400), "seed {seed}");
    }
}
