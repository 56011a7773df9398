//! Other programs make, change and clean the same tables.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::json;

use super::*;

fn age(files: impl IntoIterator<Item = PathBuf>, days: u64) {
    for file in files {
        File::open(file).unwrap().set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
    }
}

#[test]
fn an_audit_finds_what_others_have_done_and_a_repair_undoes_it() {
    let (site, database) = mirrored(30);
    python(
        &site,
        "DeltaTable('out/t').delete('id = 3')
DeltaTable('out/t').update(predicate='id = 4', new_values={'v': 'wrong'})
write_deltalake('out/t', pa.table({'id': pa.array([5, 99], pa.int32()), 'v': ['v5', 'extra']}), mode='append')",
    );
    let report = &json_lines(&site.try_run(&["audit", "job", "--json"]).exits(1).stdout)[0];
    assert_eq!([&report["missing"], &report["different"], &report["extra"]], [1, 2, 1]);
    assert_eq!(report["examples"][1], json!({ "key": { "id": 4 }, "kind": "different", "columns": ["v"] }));
    site.run(&["audit", "job", "--repair"]);
    assert_equal(&site, &database);
}

#[test]
fn a_commit_whose_files_were_compacted_meanwhile_is_made_again() {
    let (site, database) = mirrored(30);
    database.sql("insert into t values (31, 'new')");
    site.once();
    database.sql("update t set v = 'x' where id = 2");
    site.once_killed_at("after-intent");
    python(&site, "DeltaTable('out/t').optimize.compact()\nDeltaTable('out/t').create_checkpoint()");
    site.once();
    assert_equal(&site, &database);
}

#[test]
fn a_stored_commit_lands_behind_another_writers_rows() {
    let site = Site::new();
    python(&site, "write_deltalake('out', pa.table({'id': [1], 'name': ['theirs']}))");
    site.job(&[FROM_FOLDER, APPEND]);
    site.put("in/a.csv", csv([2]));
    site.once_killed_at("after-intent");
    python(&site, "write_deltalake('out', pa.table({'id': [3], 'name': ['theirs']}), mode='append')");
    fs::remove_file(site.dir.join("in/a.csv")).unwrap();
    site.once();
    assert_eq!(rows(&site, "out"), json!([[1, "theirs"], [2, "name 2"], [3, "theirs"]]));
}

#[test]
fn a_table_without_deletion_vectors_does_not_get_them() {
    let site = Site::new();
    python(
        &site,
        "write_deltalake('out', pa.table({'id': [1, 2, 3], 'name': list('abc'), 'tags': [[1], None, [2, 3]]}))",
    );
    site.job(&[FROM_FOLDER, MIRROR, "key = 'id'"]);
    site.put("in/a.csv", csv([2]));
    site.once();
    let found = python(
        &site,
        "show([q('out', 'select * from t order by id'), DeltaTable('out').protocol().min_reader_version])",
    );
    assert_eq!(found, json!([[[1, "a", [1]], [2, "name 2", null], [3, "c", [2, 3]]], 1]));
}

#[test]
fn a_feature_that_we_cannot_write_is_refused_by_name() {
    let site = Site::new();
    python(
        &site,
        "for name, settings in [('checkConstraints', {}), ('appendOnly', {'delta.appendOnly': 'true'}), ('rowTracking', {})]:
    write_deltalake(name, pa.table({'id': [1]}), configuration=settings)
DeltaTable('checkConstraints').alter.add_constraint({'positive': 'id > 0'})",
    );
    let protocol =
        json!({ "protocol": { "minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["rowTracking"] } });
    site.put("rowTracking/_delta_log/00000000000000000001.json", protocol.to_string());
    site.put("in/a.csv", csv([2]));
    for feature in ["checkConstraints", "appendOnly", "rowTracking"] {
        let before = site.files(feature);
        site.job(&[FROM_FOLDER, &MIRROR.replace("out", feature), "key = 'id'"]);
        site.try_run(&["check", "--connect"]).exits(1);
        site.try_run(&["run", "--once"]).exits(1).says(&format!("uses the feature {feature}"));
        assert_eq!(site.files(feature), before);
    }
}

#[test]
fn files_go_a_week_after_the_last_version_that_needs_them() {
    let (site, database) = mirrored(10);
    let first = site.files("out/t").pop().unwrap();
    database.sql("update t set v = 'x'");
    site.once();
    site.put("out/t/left-behind.tidepoll.parquet", "");
    site.put("out/t/theirs.parquet", "");
    age(site.files("out/t").into_iter().filter(|file| file.extension().is_some_and(|it| it != "json")), 8);
    site.once();
    assert!(first.exists() && !site.dir.join("out/t/left-behind.tidepoll.parquet").exists());

    let entry = format!("out/t/_delta_log/{:020}.json", versions(&site, "out/t") - 1);
    let mut actions = json_lines(&fs::read_to_string(site.dir.join(&entry)).unwrap());
    actions.iter_mut().filter_map(|action| action.get_mut("remove")).for_each(|it| it["deletionTimestamp"] = json!(1));
    site.put(entry, actions.iter().map(|action| format!("{action}\n")).collect::<String>());
    site.once();
    assert!(!first.exists() && site.dir.join("out/t/theirs.parquet").exists());
    assert_equal(&site, &database);
}

#[test]
fn a_file_stays_whose_folder_is_listed_in_another_spelling() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, APPEND, "partition_by = 'shop'"]);
    site.put("in/a.csv", "id,shop\n1,Acme Inc.\n");
    site.once();
    let (written, listed) = (site.dir.join("out/shop=Acme%20Inc%2E"), site.dir.join("out/shop=ACME%20INC%2E"));
    age(site.files("out"), 8);
    fs::rename(&written, &listed).unwrap();
    site.put("in/b.csv", "id,shop\n2,other\n");
    site.once();
    fs::rename(&listed, &written).unwrap();
    assert_eq!(rows(&site, "out"), json!([["1", "Acme Inc."], ["2", "other"]]));
}

#[test]
fn a_value_that_is_masked_later_leaves_the_log_of_a_quiet_table() {
    let (site, database) = mirrored(3);
    let mask = "[[transform]]\ntype = 'fields'\nmask = { v = 'null' }";
    site.job(&[&source(&database, "tables = ['*']"), mask, MIRROR]);
    site.once();
    let has_value = |file: &PathBuf| String::from_utf8_lossy(&fs::read(file).unwrap()).contains(r#"\"v1\""#);
    assert!(site.files("out/t/_delta_log").iter().any(has_value));
    for days in [8, 31] {
        age(site.files("out/t/_delta_log"), days);
        site.once();
    }
    assert!(!site.files("out/t/_delta_log").iter().any(has_value));
    assert_eq!(rows(&site, "out/t"), json!([[1, null], [2, null], [3, null]]));
}

#[test]
fn a_mirror_that_is_restored_to_an_earlier_version_is_loaded() {
    let (site, database) = mirrored(20);
    let before = versions(&site, "out/t") - 1;
    database.sql("delete from t where id = 4; update t set v = 'x' where id = 5");
    site.once();
    python(&site, &format!("DeltaTable('out/t').restore({before})\nDeltaTable('out/t').create_checkpoint()"));
    site.once().says("has been restored");
    assert_equal(&site, &database);
}

#[test]
fn a_restore_blocks_an_append_while_it_undoes_a_commit() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, APPEND]);
    let deliver = |id| {
        site.put(format!("in/{id}.csv"), csv([id]));
        site.try_run(&["run", "--once"])
    };
    deliver(1).exits(0);
    deliver(2).exits(0);
    python(&site, "DeltaTable('out').restore(0)");
    deliver(3).exits(1).says("has been restored");
    python(&site, "DeltaTable('out').restore(1)");
    site.once();
    assert_eq!(python(&site, "show(q('out', 'select id from t order by id'))"), json!([["1"], ["2"], ["3"]]));

    python(&site, "DeltaTable('out').restore(0)");
    deliver(4).exits(1).says("--allow-deletes");
    site.run(&["trigger", "job", "--allow-deletes"]);
    deliver(5).exits(0);
    assert_eq!(python(&site, "show(q('out', 'select id from t order by id'))"), json!([["1"], ["4"], ["5"]]));
}
