//! Tables that follow their source.

use std::fs;

use serde_json::json;

use super::*;

#[test]
fn values_keep_their_types() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(
        r#"create table t(id smallint primary key, n numeric, d numeric(8,2), f real, at timestamp, zoned timestamptz, day date,
           b bool, raw bytea, j jsonb, list int[], u uuid);
           insert into t values (1, 0.125, 19.90, 1.5, '2026-03-01 08:00:00.123456', '2026-03-01 08:00+01', '2026-03-01', true,
           'ab', '"text"', '{1,2}', '00000000-0000-0000-0000-000000000001');
           insert into t (id, j) values (2, 'null'); create table empty(id int primary key)"#,
    );
    site.job(&[&source(&database, "tables = ['*']"), MIRROR]);
    site.run(&["check", "--connect"]);
    site.once();
    let found = python(
        &site,
        "show([list(types('out/t').values()), q('out/t', 'select * from t order by id'), q('out/empty')])",
    );
    let types =
        "short decimal(38,18) decimal(8,2) float timestamp_ntz timestamp date boolean binary string string string";
    assert_eq!(found[0], json!(Vec::from_iter(types.split(' '))));
    let first = json!([
        1,
        "0.125000000000000000",
        "19.90",
        1.5,
        "2026-03-01 08:00:00.123456",
        "2026-03-01 07:00:00+00:00",
        "2026-03-01",
        true,
        "b'ab'",
        "\"text\"",
        "[1,2]",
        "00000000-0000-0000-0000-000000000001"
    ]);
    assert_eq!((&found[1][0], &found[1][1][9], &found[2]), (&first, &json!("null"), &json!([])));
    site.run(&["audit", "job"]);
}

#[test]
fn columns_types_and_the_key_are_followed() {
    let (site, database) = mirrored(50);
    for change in [
        "alter table t add n int default 5; alter table t rename v to w",
        "alter table t alter n type text; delete from t where id = 3",
        "alter table t drop n; update t set w = 'x' || id where id < 9; alter table t drop constraint t_pkey, add primary key (w)",
        "alter table t drop constraint t_pkey; insert into t values (60, 'twice'), (60, 'twice')",
        "delete from t where id = 60 or id = 1; alter table t add primary key (id)",
    ] {
        database.sql(change);
        site.once();
        assert_equal(&site, &database);
        site.run(&["audit", "job"]);
    }
}

#[test]
fn a_column_that_is_withheld_leaves_the_files() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(
        "create table t(id int primary key, v text, secret text); insert into t values (1, 'a', 's'), (2, 'b', 's')",
    );
    let keys = "table = 't'\nwatermark = 'id'";
    site.job(&[&source(&database, keys), MIRROR]);
    site.once();
    // Without `compare`, the copy keeps this row.
    database.sql("delete from t where id = 1");
    site.job(&[&source(&database, keys), "columns = ['id', 'v']", MIRROR]);
    site.once();
    let script =
        "import pyarrow.parquet as pq\nshow([pq.read_schema(it).names for it in DeltaTable('out').file_uris()])";
    assert!(python(&site, script).as_array().unwrap().iter().all(|names| *names == json!(["id", "v"])));
    assert_eq!(rows(&site, "out"), json!([[1, "a"], [2, "b"]]));
}

#[test]
fn a_table_that_is_removed_emptied_or_put_back_is_filled_again() {
    let (site, database) = mirrored(20);
    fs::remove_dir_all(site.dir.join("out")).unwrap();
    site.once();
    assert_equal(&site, &database);
    python(&site, "DeltaTable('out/t').delete()");
    site.once();
    assert_equal(&site, &database);
    database.sql("delete from t where id = 4");
    site.once();
    fs::remove_file(site.dir.join(format!("out/t/_delta_log/{:020}.json", versions(&site, "out/t") - 1))).unwrap();
    site.once().says("lacks the job's last commits");
    assert_equal(&site, &database);
}

#[test]
fn new_transforms_reach_the_old_rows_and_a_filter_deletes() {
    let (site, database) = mirrored(4);
    let transforms =
        "[[transform]]\ntype = 'filter'\nexpr = '.v != \"v2\"'\n[[transform]]\ntype = 'fields'\nrename = { v = 'w' }";
    site.job(&[&source(&database, "tables = ['*']"), transforms, MIRROR]);
    site.once();
    database.sql("update t set v = 'v2' where id = 3");
    site.once();
    assert_eq!(rows(&site, "out/t"), json!([[1, "v1"], [4, "v4"]]));
}

#[test]
fn the_last_record_of_a_key_wins_also_within_a_commit() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, MIRROR, "key = ['shop', 'id']\npartition_by = 'shop'"]);
    site.put("in/a.csv", "id,shop,v\n1,a,old\n2,a,x\n3,a,x\n1,b,other\n1,a,new\n");
    site.once();
    site.put("in/b.csv", "id,shop,v\n1,b,1\n1,b,2\n");
    site.once();
    let found = python(&site, "show(q('out', 'select shop, v from t where id = \\'1\\' order by shop'))");
    assert_eq!(found, json!([["a", "new"], ["b", "2"]]));
}

#[test]
fn a_table_without_a_key_is_replaced_unless_most_of_it_has_gone() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int); insert into t select g / 2 from generate_series(1, 400) g");
    site.job(&[&source(&database, "table = 't'\nwatermark = 'none'"), MIRROR]);
    site.once();
    database.sql("delete from t where id > 20");
    site.try_run(&["run", "--once"]).exits(1).says("41 rows would replace the 400");
    site.run(&["trigger", "job", "--allow-deletes"]);
    site.once();
    assert_eq!(rows(&site, "out"), rows_at_source(&database, "t"));
    database.sql("update t set id = 0 where id = 7");
    site.try_run(&["audit", "job"]).exits(1);
    site.run(&["audit", "job", "--repair"]);
    assert_eq!(rows(&site, "out"), rows_at_source(&database, "t"));
}

#[test]
fn small_commits_leave_few_files_and_a_checkpoint_that_stands_alone() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, MIRROR, "key = 'id'"]);
    site.put("in/all.csv", csv(1..=2000));
    for n in 1..=27 {
        site.put(format!("in/b{n}.csv"), format!("id,name\n{n},new\n"));
        site.once();
    }
    (0..25).for_each(|version| fs::remove_file(site.dir.join(format!("out/_delta_log/{version:020}.json"))).unwrap());
    site.put("in/c.csv", "id,name\n1,newer\n");
    site.once();
    let counts = "q('out', 'select count(*) from t'), q('out', \"select count(*) from t where name like 'new%'\")";
    let found = python(&site, &format!("show([{counts}, len(DeltaTable('out').file_uris()) < 9])"));
    assert_eq!(found, json!([[[2000]], [[27]], true]));
}

#[test]
fn a_commit_reads_no_file_that_lacks_its_keys() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'fields'\ncast = { id = 'int' }", MIRROR, "key = 'id'"]);
    site.put("in/a.csv", csv(1..=100));
    site.once();
    let first = site.files("out").pop().unwrap();
    fs::write(&first, "damaged").unwrap();
    site.put("in/b.csv", csv([-1, 101]));
    site.once();
    site.put("in/c.csv", csv([50]));
    site.try_run(&["run", "--once"]).exits(1).says("is damaged").says(first.file_name().unwrap().to_str().unwrap());
}

#[test]
fn a_second_job_may_not_write_to_a_mirror() {
    let (site, database) = mirrored(2);
    site.named_job("second", &[&source(&database, "tables = ['*']"), MIRROR]);
    site.try_run(&["run", "--once", "second"]).exits(1).says("is the mirror of job \"job.t\"");
}

fn in_a_bucket(store: &impl ObjectStore) {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int primary key, v text); insert into t select g, md5(g::text) from generate_series(1, 12000) g");
    site.job(&[
        &source(&database, "tables = ['*']"),
        "[[sink]]",
        &store.keys("lake"),
        "format = 'delta'\nmode = 'mirror'",
    ]);
    site.once();
    for step in ["after-intent", "after-publish"] {
        database.sql("delete from t where id = (select min(id) from t); update t set v = v || 'x' where id % 1000 = 0");
        site.once_killed_at(step);
    }
    site.once();
    site.run(&["audit", "job"]);
    store.names().iter().for_each(|name| site.put(name, store.get(name)));
    assert!(rows(&site, "lake/t") == rows_at_source(&database, "t"));
}

#[test]
fn a_mirror_on_s3() {
    in_a_bucket(&Minio::start());
}

#[test]
fn a_mirror_on_azure() {
    in_a_bucket(&Azurite::start());
}

#[test]
fn a_file_that_is_searched_again_and_again_is_indexed() {
    let (site, scattered) = (Site::new(), |n: u64| format!("{:x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16));
    site.job(&[FROM_FOLDER, MIRROR, "key = 'id'"]);
    site.put("in/all.csv", (0..201_000).fold("id,v\n".to_owned(), |text, n| text + &scattered(n) + ",old\n"));
    site.once();
    let large = site.files("out").into_iter().max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    let update = |round: u64, n: u64| {
        site.put(format!("in/b{round}.csv"), format!("id,v\n{},new\n", scattered(n)));
        site.once();
    };
    (1..=8).for_each(|round| update(round, round));
    fs::rename(&large, site.dir.join("aside")).unwrap();
    update(9, 1);
    update(10, 150_000);
    fs::rename(site.dir.join("aside"), &large).unwrap();
    let found = python(&site, "show(q('out', 'select v, count(*) from t group by v order by v'))");
    assert_eq!(found, json!([["new", 9], ["old", 200_991]]));
}

#[test]
fn a_new_mask_of_the_key_leaves_no_row_twice() {
    let (site, database) = mirrored(3);
    let mask = "[[transform]]\ntype = 'fields'\nmask = { id = 'hash' }\nmask_key = 'a key of some length'";
    site.job(&[&source(&database, "tables = ['*']\ncompare = false"), mask, MIRROR]);
    site.try_run(&["run", "--once"]).exits(1).says("the mask of the key has changed");
    site.job(&[&source(&database, "tables = ['*']"), mask, MIRROR]);
    site.once();
    database.sql("delete from t where id = 2");
    site.once();
    let found = python(&site, "show(q('out/t', 'select length(id), v from t order by v'))");
    assert_eq!(found, json!([[64, "v1"], [64, "v3"]]));
}

#[test]
fn a_mirror_behind_a_queue_takes_deletes_and_new_columns() {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql("create table t(id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, 'c')");
    site.job(&[&source(&database, "table = 't'\ncompare = '1h'"), "[[sink]]\ntype = 'queue'\nqueue = 'rows'"]);
    site.named_job("lake", &["[source]\ntype = 'queue'\nqueue = 'rows'", MIRROR]);
    site.once();
    database.sql("delete from t where id = 2; alter table t add n int default 7");
    site.once();
    assert_eq!(rows(&site, "out"), rows_at_source(&database, "t"));
    python(&site, "DeltaTable('out').delete()");
    site.try_run(&["run", "--once"]).exits(1).says("has been emptied");
}

#[test]
fn a_new_state_leaves_no_row_that_the_source_has_lost() {
    let (site, database) = mirrored(20);
    fs::remove_dir_all(site.dir.join(".tidepoll")).unwrap();
    database.sql("delete from t where id = 4");
    site.once().says("does not know its rows");
    assert_equal(&site, &database);
}

#[test]
fn a_delete_removes_only_the_row_that_it_names() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'delete'\nexpr = '.gone'", MIRROR, "key = 'id'"]);
    site.put("in/a.jsonl", (6..=9).map(|id| format!("{}\n", json!({ "id": id }))).collect::<String>());
    site.once();
    let deletes = [json!("007"), json!("8"), json!(9)].map(|id| format!("{}\n", json!({ "id": id, "gone": true })));
    site.put("in/b.jsonl", deletes.concat());
    site.once();
    assert_eq!(rows(&site, "out"), json!([[6], [7]]));
}

#[test]
fn a_new_mask_blocks_a_mirror_whose_old_rows_no_load_would_reach() {
    let (site, database) = mirrored(2);
    let (source, mask) =
        (source(&database, "tables = ['*']\ncompare = false"), "[[transform]]\ntype = 'fields'\nmask = { v = 'null' }");
    database.sql("delete from t where id = 2");
    site.job(&[&source, mask, MIRROR]);
    site.try_run(&["run", "--once"]).exits(1).says("from before its mask");
    fs::remove_dir_all(site.dir.join("out/t")).unwrap();
    site.once();
    assert_eq!(rows(&site, "out/t"), json!([[1, null]]));
}

#[test]
fn a_new_state_empties_no_table_that_may_be_anothers_until_it_is_told_to() {
    let ((site, _), (_, other)) = (mirrored(3), mirrored(1));
    fs::remove_dir_all(site.dir.join(".tidepoll")).unwrap();
    site.job(&[&source(&other, "tables = ['t']"), MIRROR]);
    site.try_run(&["run", "--once"]).exits(1).says("--allow-deletes");
    assert_eq!(rows(&site, "out/t").as_array().unwrap().len(), 3);
    site.run(&["trigger", "job.t", "--allow-deletes"]);
    assert_equal(&site, &other);
}

#[test]
fn a_mirror_of_snapshots_that_outlives_its_state_blocks_until_it_may_be_emptied() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'changes'\nkey = 'id'", MIRROR]);
    site.put("in/a.csv", "id\n1\n2\n");
    site.once();
    fs::remove_dir_all(site.dir.join(".tidepoll")).unwrap();
    site.put("in/a.csv", "id\n1\n");
    site.try_run(&["run", "--once"]).exits(1).says("does not know");
    site.run(&["trigger", "job", "--allow-deletes"]);
    assert_eq!(rows(&site, "out"), json!([["1"]]));
}
