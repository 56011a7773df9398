//! The open settling under real transactions. `lookback` is zero throughout, so only the settling can help.

use std::collections::HashSet;

use tidepoll_database::Database;
use tidepoll_store::KeyRange;

use super::{Job, NONE, source};
use crate::connector::source::ResetTo;
use crate::connector::sql::fixture::{Fixture, on_each};
use crate::connector::sql::source::plan::TAIL_ROWS;

async fn create(db: &Fixture) {
    let (id, at) = match db.scheme {
        "postgres" => ("bigserial", "timestamptz default now()"),
        _ => ("bigint auto_increment", "datetime(6) default now(6)"),
    };
    db.run(&format!("create table t(id {id} primary key, at {at}, v int default 0); create index t_at on t(at, id)"))
        .await;
}

async fn slow_insert(db: &Fixture) -> Database {
    let mut slow = db.session();
    slow.execute("begin; insert into t(v) values (0)").await.unwrap();
    slow
}

on_each!([postgres, mariadb, mysql] [a_late_commit_arrives_and_delays_no_other_row, a_reset_to_now_lets_an_open_transaction_arrive]);

async fn a_late_commit_arrives_and_delays_no_other_row(db: &Fixture) {
    create(db).await;
    let mut jobs = ["id", "at"].map(|watermark| Job::new(db, &format!("watermark = '{watermark}'\nlookback = '0s'")));
    let mut slow = slow_insert(db).await;
    for id in 2..=4 {
        db.run("insert into t(v) values (0)").await;
        for job in &mut jobs {
            assert_eq!(job.ids().await, [id]);
            assert!(job.notices().await.contains("kept open by"));
        }
    }
    slow.execute("commit").await.unwrap();
    for job in &mut jobs {
        assert_eq!(job.ids().await, [1]);
        job.settle_to(1).await;
    }
    assert_eq!(jobs[0].watermark().await, "4");
}

async fn a_reset_to_now_lets_an_open_transaction_arrive(db: &Fixture) {
    create(db).await;
    let mut job = Job::new(db, "watermark = 'id'\nlookback = '0s'");
    let mut slow = slow_insert(db).await;
    db.run("insert into t(v) values (0)").await;
    job.reset(ResetTo::Now).await;
    assert_eq!(job.ids().await, NONE);
    slow.execute("commit").await.unwrap();
    assert_eq!(job.ids().await, [1]);
}

#[tokio::test]
async fn a_writer_to_one_partition_keeps_the_window_open() {
    let db = Fixture::postgres();
    db.run("create table t(id int primary key) partition by range (id); create table p partition of t default").await;
    let (mut job, mut slow) = (Job::new(&db, "watermark = 'id'\nlookback = '0s'"), db.session());
    slow.execute("begin; insert into p values (1)").await.unwrap();
    db.run("insert into t values (2)").await;
    assert_eq!((job.ids().await, job.ids().await), (vec![2], vec![]));
    slow.execute("commit").await.unwrap();
    assert_eq!(job.ids().await, [1]);
}

#[tokio::test]
async fn an_id_far_ahead_of_its_sequence_hides_nothing() {
    let db = Fixture::postgres();
    let db = Fixture { source_url: db.url.clone(), ..db };
    create(&db).await;
    db.run("insert into t(v) values (0); insert into t(id) values (1000000)").await;
    let mut job = Job::new(&db, "watermark = 'id'\nlookback = '0s'");
    assert_eq!((job.ids().await, job.ids().await), (vec![1, 1_000_000], vec![]));
    db.run("insert into t(v) values (0)").await;
    assert_eq!((job.ids().await, job.watermark().await), (vec![2], "2".into()));
    db.run("insert into t(id) select generate_series(2000001, 2010050)").await;
    job.reset(ResetTo::Start).await;
    assert_eq!(job.ids().await.len(), 10_053);
    db.run("insert into t(v) values (0)").await;
    assert_eq!(job.ids().await, [3]);
    assert!(job.notices().await.contains("ahead of the sequence"));
}

#[tokio::test]
async fn now_lets_later_rows_tie_with_a_crowd() {
    let db = Fixture::postgres();
    db.run("create table t(id serial primary key, day date default current_date)").await;
    db.run("insert into t select from generate_series(1, 10050)").await;
    let mut job = Job::new(&db, "watermark = 'day'\nstart_after = 'now'");
    assert_eq!(job.ids().await, NONE);
    db.run("insert into t default values").await;
    assert_eq!(job.ids().await, [10_051]);
}

#[tokio::test]
async fn a_backfill_keeps_only_its_tail_and_an_idle_poll_changes_nothing() {
    let db = Fixture::postgres();
    create(&db).await;
    db.run("insert into t(at) select '2020-03-01' from generate_series(1, 15000)").await;
    for (watermark, kept) in [("id", TAIL_ROWS + 1), ("at", 0)] {
        let mut job = Job::new(&db, &format!("watermark = '{watermark}'\ncolumns = 'id'\nlookback = '1h'"));
        assert_eq!(job.first(700).await, Vec::from_iter(1..=700));
        assert_eq!(job.ids().await, Vec::from_iter(701..=15_000));
        assert_eq!(job.seen().await, kept);
        let before = job.state.all(KeyRange::prefix("")).await.unwrap();
        assert_eq!(job.ids().await, NONE);
        assert!(before == job.state.all(KeyRange::prefix("")).await.unwrap());
    }
}

#[tokio::test]
async fn a_backfill_does_not_settle_past_an_open_transaction() {
    let db = Fixture::postgres();
    create(&db).await;
    let mut slow = slow_insert(&db).await;
    db.run("insert into t(v) select 0 from generate_series(1, 10100)").await;
    let mut job = Job::new(&db, "watermark = 'id'\ncolumns = 'id'\nlookback = '0s'");
    assert_eq!(job.ids().await.len(), 10_100);
    slow.execute("commit").await.unwrap();
    assert_eq!((job.ids().await, job.seen().await), (vec![1], 1));
}

/// Writers, rollbacks, updates, polls that are cut short, restarts and resets, in an order that `seed`
/// chooses. Gives the rows whose last version was never delivered, and panics at a repeat.
async fn missed_rows(db: &Fixture, seed: u64, steps: usize) -> Vec<String> {
    let mut dice = fastrand::Rng::with_seed(seed);
    let watermark = if seed.is_multiple_of(2) { "id" } else { "at" };
    let keys = format!("watermark = '{watermark}'\nlookback = '0s'\npage_size = {}", dice.usize(1..6));
    let now = if db.scheme == "postgres" { "now()" } else { "now(6)" };
    db.run("drop table if exists t").await;
    create(db).await;
    let (mut job, mut delivered) = (Job::new(db, &keys), HashSet::new());
    let mut writers: Vec<(Database, bool)> = (0..4).map(|_| (db.session(), false)).collect();
    for step in 0..=steps {
        let number = dice.usize(..writers.len());
        let (writer, is_open) = &mut writers[number];
        let statement = match dice.u8(..100) {
            _ if step == steps => None,
            0..55 if !*is_open => Some("begin".to_owned()),
            0..25 => Some("insert into t(v) values (0)".into()),
            // Only a time rises with an update. Each writer has rows of its own, so none waits for another.
            25..35 if watermark == "at" => {
                let own = writer
                    .text(&format!("select id from t where id % 4 = {number} order by at limit 1"))
                    .await
                    .unwrap();
                Some(format!(
                    "update t set v = v + 1, at = greatest(at, {now}) where id = {}",
                    own.as_deref().unwrap_or("0")
                ))
            }
            25..48 => Some("commit".into()),
            48..55 => Some("rollback".into()),
            55..75 => {
                db.run("insert into t(v) values (0)").await;
                continue;
            }
            75..78 => {
                job.source = source(db, &db.source_url, &keys).unwrap();
                continue;
            }
            78 => {
                job.reset(ResetTo::Start).await;
                delivered.clear();
                continue;
            }
            _ => None,
        };
        if let Some(statement) = statement {
            *is_open = statement != "commit" && statement != "rollback";
            writer.execute(&statement).await.unwrap();
            continue;
        }
        let mut most = if dice.bool() { dice.usize(..6) } else { usize::MAX };
        if step == steps {
            most = usize::MAX;
            for (writer, _) in &mut writers {
                writer.execute("commit").await.unwrap();
            }
        }
        for record in job.try_poll(most).await.unwrap() {
            assert!(delivered.insert(format!("{}|{}", record["id"], record["v"])), "seed {seed} repeats {record}");
        }
    }
    db.rows("select id, v from t").await.into_iter().filter(|row| !delivered.contains(row)).collect()
}

#[tokio::test]
async fn no_row_is_missed_or_repeated_on_postgres() {
    let db = Fixture::postgres();
    for seed in 0..8 {
        assert_eq!(missed_rows(&db, seed, 200).await, [""; 0], "seed {seed}");
    }
}

#[tokio::test]
async fn no_row_is_missed_or_repeated_on_mariadb() {
    let db = Fixture::mariadb();
    for seed in 0..2 {
        assert_eq!(missed_rows(&db, seed, 150).await, [""; 0], "seed {seed}");
    }
}

/// ODBC sees no open transactions, so with no `lookback` it is the same code with the settling off.
#[tokio::test]
async fn no_row_is_missed_or_repeated_where_writers_cannot_be_seen() {
    let db = Fixture::odbc_postgres();
    for seed in 0..6 {
        assert_eq!(missed_rows(&db, seed, 200).await, [""; 0], "seed {seed}");
    }
}
