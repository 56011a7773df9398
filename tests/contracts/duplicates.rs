use super::*;

const SKIP: &str = "duplicates = 'skip'\nwatermark = 'name'";

#[test]
fn a_copy_is_skipped_in_the_same_poll_and_later_and_explain_names_the_first() {
    for after in ["", "after = 'delete'", "after = 'move'\nmove_to = 'done'"] {
        let site = Site::new();
        site.job(&[FROM_FOLDER, SKIP, after, TO_FOLDER]);
        site.put("in/a.csv", csv(1..=2));
        site.put("in/b.csv", csv(1..=2));
        site.once().says("b.csv is skipped");
        site.put("in/c.csv", csv(1..=2));
        site.once();
        for copy in ["b.csv", "c.csv"] {
            let story = explained(&site, copy);
            assert!(story.starts_with("skipped") && story.contains("as a.csv"), "{story}");
            assert_eq!(site.dir.join("in").join(copy).exists(), after.is_empty());
        }
        site.put("in/c.csv", csv(3..=4));
        site.once();
        assert_eq!(site.ids(), [1, 2, 3, 4]);
    }
}

#[test]
fn block_holds_the_copy_and_all_after_it_until_it_goes() {
    let site = Site::new();
    site.job(&[KEEP_GOING, ONE_TRY, FROM_FOLDER, "duplicates = 'block'\nwatermark = 'name'", TO_FOLDER]);
    // Days without records are alike, and no duplicates.
    for (name, content) in [("1", csv([])), ("2", csv([])), ("a", csv([1])), ("b", csv([1])), ("c", csv([2]))] {
        site.put(format!("in/{name}.csv"), content);
    }
    blocked(&site).says("b.csv: its bytes were delivered before, as a.csv");
    assert_eq!(site.ids(), [1]);
    assert!(explained(&site, "b.csv").contains("as a.csv"));
    std::fs::remove_file(site.dir.join("in/b.csv")).unwrap();
    site.once();
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn only_a_file_that_was_delivered_counts_and_a_reset_to_the_start_forgets_it() {
    let site = Site::new();
    let job = |columns: &str| site.job(&[KEEP_GOING, FROM_FOLDER, SKIP, columns, TO_FOLDER]);
    job("csv.expect_columns = ['id']");
    site.put("in/z.csv", csv([1]));
    site.once();
    job("");
    site.put("in/b.csv", csv([1]));
    site.once();
    site.run(&["watermark", "reset", "job", "--to", "now"]);
    site.put("in/a.csv", csv([1]));
    site.once();
    assert_eq!(site.ids(), [1]);
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(site.ids(), [1, 1]);
}

#[test]
fn one_of_two_alike_arrives_whatever_step_a_kill_meets() {
    for step in COMMIT_STEPS.into_iter().chain(["before-release"]) {
        for format in ["csv", "raw"] {
            let site = Site::new();
            let (format, sink) = (format!("format = '{format}'"), if format == "csv" { "format = 'csv'" } else { "" });
            site.job(&[FROM_FOLDER, SKIP, &format, "after = 'delete'", TO_FOLDER, sink]);
            site.put("in/a.csv", csv(1..=3));
            site.put("in/b.csv", csv(1..=3));
            site.once_killed_at(step);
            site.once();
            assert_eq!((site.text("out"), site.files("in").len()), (csv(1..=3), 0), "{step}");
        }
    }
}

#[test]
fn a_large_file_on_a_server_is_told_from_one_that_differs_at_its_end() {
    let (site, server, content) = (Site::new(), FileServer::openssh(), "0123456789".repeat(1_700_000));
    site.job(&["[source]\nsettle = '0s'\nformat = 'raw'", &server.keys(), SKIP, TO_FOLDER]);
    for (name, end) in [("a", "x"), ("b", "x"), ("c", "y")] {
        server.put(name, content.clone() + end);
    }
    site.once();
    assert!(site.text("out") == format!("{content}x{content}y"));
}

#[test]
fn raw_files_are_told_by_their_bytes_unless_they_decode_to_nothing() {
    let (site, decode) = (Site::new(), "format = 'raw'\ndecode_command = ['tr', '-d', '-']");
    site.job(&[FROM_FOLDER, SKIP, decode, TO_FOLDER]);
    for (name, content) in [("a", "-x"), ("b", "-x"), ("c", "-"), ("d", "-")] {
        site.put(format!("in/{name}"), content);
    }
    site.once().says("b is skipped");
    assert_eq!((site.text("out"), site.files("out").len()), ("x".to_owned(), 3));
}

#[test]
fn skip_is_refused_where_one_file_replaces_another() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, SKIP, TO_FOLDER, "file_name = 'all.jsonl'\nif_exists = 'replace'"]);
    site.try_run(&["run", "--once"]).exits(2).says("as a snapshot");
    site.job(&[FROM_FOLDER, SKIP, TO_FOLDER, "file_name = '{stem}.jsonl'\nif_exists = 'replace'"]);
    site.put("in/a.csv", csv([1]));
    site.once();
    assert_eq!(site.ids(), [1]);
}
