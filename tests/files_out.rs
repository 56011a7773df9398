//! Files as partners and lakes want them, through the real binary.

use std::fs;

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";

/// The published files, by their paths in `out`.
fn names(site: &Site) -> Vec<String> {
    let out = site.dir.join("out");
    site.files("out").iter().map(|file| file.strip_prefix(&out).unwrap().display().to_string()).collect()
}

fn read(site: &Site, name: &str) -> String {
    fs::read_to_string(site.dir.join("out").join(name)).unwrap()
}

#[test]
fn values_and_times_name_files_inside_the_folder() {
    let site = Site::new();
    let sink = "file_name = '{.at:%Y/%m-%d}/shop={.shop.name}/{.id}.{ext}'";
    site.job(&["time_zone = 'Europe/Berlin'\non_error = 'dead-letter'", FROM_FOLDER, TO_FOLDER, sink]);
    let long = "é".repeat(200);
    let records = [
        ("'2026-03-01T23:30:00Z'", "'../../x'", "'..'"),
        ("'2026-03-01 23:30:00'", "null", "2"),
        ("'2026-03-01'", &*format!("'{long}'"), "'a\\u0000\\\\b'"),
        ("'soon'", "'a'", "4"),
        ("null", "[]", "5"),
    ];
    let lines = records.map(|(at, shop, id)| format!("{{'at':{at},'shop':{{'name':{shop}}},'id':{id}}}\n"));
    site.put("in/a.jsonl", lines.concat().replace('\'', "\"") + "{\"id\":6}\n");
    site.try_run(&["run", "--once"]);
    let names = names(&site);
    assert_eq!(names[0], "2026/03-01/shop=__HIVE_DEFAULT_PARTITION__/2.jsonl");
    assert!(names[1].starts_with("2026/03-01/shop=éé") && names[1].ends_with("/a%00%5Cb.jsonl"), "{names:?}");
    assert_eq!(names[2..], ["2026/03-02/shop=%2E.%2F..%2Fx/%2E..jsonl"]);
    assert_eq!(site.dead_letters("job").len(), 3);
}

#[test]
fn values_that_spell_one_name_share_its_file() {
    let site = Site::new();
    site.job(&[
        FROM_FOLDER,
        TO_FOLDER,
        "file_name = '{.a}-{.b}_{stem}_{.a}.csv'\nformat = 'csv'\nif_exists = 'replace'",
    ]);
    site.put("in/s.csv", "a,b\nx,y\n");
    site.once();
    site.job(&[FROM_FOLDER, TO_FOLDER, "file_name = '{.a}-{.b}.csv'\nformat = 'csv'\nif_exists = 'replace'"]);
    site.put("in/t.csv", "a,b\nx-y,z\nx,y-z\n");
    site.once();
    assert_eq!(names(&site), ["x-y-z.csv", "x-y_s_x.csv"]);
    assert_eq!(read(&site, "x-y-z.csv"), "a,b\nx-y,z\nx,y-z\n");
}

#[test]
fn interleaved_partitions_make_one_file_each_through_a_kill() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, "file_name = '{.shop}-{seq}.{ext}'\ncompress = 'gzip'"]);
    site.put(
        "in/a.csv",
        "id,shop\n".to_owned() + &(0..6000).map(|id| format!("{id},{}\n", id % 1500)).collect::<String>(),
    );
    site.once_killed_at("after-intent");
    site.once();
    assert_eq!(names(&site).len(), 1500);
    for file in site.files("out") {
        let ids = ids(&json_lines(
            &std::io::read_to_string(flate2::read::GzDecoder::new(fs::File::open(file).unwrap())).unwrap(),
        ));
        assert_eq!(ids, [0, 1500, 3000, 4500].map(|step| ids[0] + step));
    }
}

#[test]
fn a_partition_takes_its_columns_from_more_than_its_first_record() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, "format = 'csv'\nfile_name = '{.k}'"]);
    site.put("in/a.json", r#"[{"k": "a"}, {"k": "b", "x": 1}, {"k": "a", "y": 2}]"#);
    site.once();
    assert_eq!(names(&site).iter().map(|name| read(&site, name)).collect::<Vec<_>>(), ["k,y\na,\na,2\n", "k,x\nb,1\n"]);
}

#[test]
fn a_marker_follows_its_own_file_once_through_a_kill_at_each_step() {
    for step in ["after-prepare", "after-intent", "after-publish"] {
        let site = Site::new();
        site.job(&[FROM_FOLDER, TO_FOLDER, "format = 'csv'\nfile_name = 'a.csv'\ndone_file = '{stem}.ok'"]);
        site.put("out/a.csv", "another's");
        site.put("in/a.csv", "id\n1\n");
        site.once_killed_at(step);
        let is_taken = fs::remove_file(site.dir.join("out/a-1.ok")).is_ok();
        site.once();
        assert_eq!(names(&site).join(" "), if is_taken { "a-1.csv a.csv" } else { "a-1.csv a-1.ok a.csv" }, "{step}");
        assert_eq!(read(&site, "a-1.csv"), "id\n1\n");
    }
}

#[test]
fn an_old_marker_goes_before_its_file_is_replaced() {
    let server = FileServer::vsftpd();
    let (site, proxy) = (Site::new(), Proxy::to(server.server.port));
    let sink = "file_name = 'a'\nif_exists = 'replace'\ndone_file = '{name}.done'";
    site.job(&[ONE_TRY, FROM_FOLDER, "[[sink]]", &server.keys_via(proxy.port), sink]);
    ["a", "a.done"].into_iter().for_each(|name| server.put(name, "old"));
    site.put("in/a.csv", csv([1]));
    proxy.cut_at("RNFR", Direction::ToServer);
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(site.files(&server.folder), [server.folder.join("a")]);
    site.once();
    assert_eq!((site.files(&server.folder).len(), ids(&site.records(&server.folder))), (2, vec![1]));
}

#[test]
fn only_what_a_command_finishes_is_published() {
    let site = Site::new();
    let content = "id\n".to_owned() + &"abc\n".repeat(400_000);
    site.put("in/a.csv", &content);
    for (script, says) in [("head -c 5; echo no key >&2; exit 2", "no key"), ("cat >/dev/null", "wrote nothing")] {
        site.job(&[
            ONE_TRY,
            FROM_FOLDER,
            "format = 'raw'",
            TO_FOLDER,
            &format!("encode_command = ['sh', '-c', '{script}']"),
        ]);
        site.try_run(&["run", "--once"]).exits(1).says(says);
        assert_eq!(fs::read_dir(site.dir.join("out")).unwrap().count(), 0);
    }
    site.job(&[FROM_FOLDER, "format = 'raw'", TO_FOLDER, "encode_command = ['tr', 'a-z', 'A-Z']"]);
    site.once();
    assert!(read(&site, "a.csv") == content.to_uppercase());
}

#[test]
fn a_whole_file_lands_at_once_or_not_at_all() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, "whole = true"]);
    site.put("in/a.csv", csv([0]));
    site.put("in/b.csv", csv(1..=50_000) + "1,2,3,4,5\n");
    site.try_run(&["run", "--once"]).exits(1);
    assert_eq!(site.ids(), [0]);
    site.put("in/b.csv", csv(1..=50_001));
    site.once();
    assert!(names(&site).len() == 2 && site.ids().into_iter().eq(0..=50_001));
}

#[test]
fn an_empty_poll_writes_the_last_header_and_replaces_nothing() {
    let site = Site::new();
    site.job(&[
        FROM_FOLDER,
        TO_FOLDER,
        "format = 'csv'\nwrite_empty = true\nfile_name = 'a.csv'\nif_exists = 'replace'",
    ]);
    site.run(&["check"]).says("write_empty");
    site.put("in/a.csv", "id,name\n1,a\n");
    (0..2).for_each(|_| drop(site.once()));
    assert_eq!((names(&site).len(), &*read(&site, "a.csv")), (1, "id,name\n1,a\n"));
    fs::remove_file(site.dir.join("out/a.csv")).unwrap();
    site.once();
    assert_eq!(read(&site, "a.csv"), "id,name\n");
}

#[test]
fn settings_that_contradict_each_other_are_refused() {
    let site = Site::new();
    for (keys, says) in [
        ("whole = true\nmax_records = 5", "several"),
        ("whole = true\nfile_name = '{.shop}'", "several"),
        ("write_empty = true\nfile_name = '{.shop}'", "no record"),
        ("file_name = '{date:%Q}'", "cannot hold"),
        ("file_name = '{date:../%Y}'", "inside"),
        ("done_file = '../{name}'", "beside"),
        ("encode_command = []", "empty"),
    ] {
        site.job(&[FROM_FOLDER, TO_FOLDER, keys]);
        site.try_run(&["check"]).exits(2).says(says);
    }
}

#[test]
fn a_name_that_promises_another_format_needs_that_format() {
    let site = Site::new();
    site.put("in/a.csv", csv([1]));
    for (name, format) in [("a.csv", "csv"), ("{seq}.XLSX", "xlsx"), ("x/{stem}.xml.gz", "xml")] {
        site.job(&[FROM_FOLDER, TO_FOLDER, &format!("file_name = {name:?}")]);
        site.try_run(&["run", "--once"]).exits(2).says(&format!("set format = {format:?}"));
    }
    site.job(&[FROM_FOLDER, TO_FOLDER, "file_name = 'a.csv.jsonl'"]);
    site.once();
    assert_eq!(site.ids(), [1]);
}
