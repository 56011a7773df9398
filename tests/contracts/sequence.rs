use super::*;

const NUMBERED: &str = r"sequence = 'p_(\d+)'";
const ALLOW: [&str; 4] = ["trigger", "job", "--allow-gap", "--wait"];

fn numbered_site(keys: &str) -> Site {
    let site = Site::new();
    site.job(&["schedule = 'manual'", KEEP_GOING, ONE_TRY, FROM_FOLDER, NUMBERED, keys, TO_FOLDER]);
    site
}

/// Each file has one record, whose id is its number.
fn send(site: &Site, numbers: &[&str]) {
    numbers.iter().for_each(|number| site.put(format!("in/p_{number}.csv"), csv([number.parse().unwrap()])));
}

#[test]
fn files_go_by_their_numbers_and_a_gap_waits_until_it_is_filled() {
    let site = numbered_site("");
    send(&site, &["12", "10", "009", "8"]);
    blocked(&site).says("p_12.csv: `sequence` has a gap: this is number 12, but 11 is due").says("--allow-gap");
    assert!(explained(&site, "p_12.csv").contains("11 is due"));
    assert_eq!(site.run(&["query", "select id from job"]).stdout.matches("12").count(), 1);
    site.put("in/P_11.CSV", csv([]));
    site.once();
    assert_eq!(site.ids(), [8, 9, 10, 12]);
}

#[test]
fn an_allowance_is_for_one_gap_and_is_not_kept_for_a_later_one() {
    for has_daemon in [false, true] {
        let site = numbered_site("");
        let daemon = has_daemon.then(|| site.daemon());
        send(&site, &["1"]);
        site.run(&ALLOW);
        send(&site, &["3", "4", "6"]);
        site.try_run(&["trigger", "job", "--wait"]).exits(1).says("2 is due");
        site.try_run(&ALLOW).exits(1).says("5 is due");
        assert_eq!(site.ids(), [1, 3, 4]);
        match daemon {
            Some(daemon) => assert_eq!(daemon.post("/v1/jobs/job/trigger?wait=true&allow_gap=true").status, 200),
            None => drop(site.run(&ALLOW)),
        }
        assert_eq!(site.ids(), [1, 3, 4, 6]);
    }
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.try_run(&ALLOW).exits(2).says("no `sequence`");
}

#[test]
fn a_file_without_a_turn_fails_the_run_and_holds_up_no_other() {
    let site = numbered_site("after = 'delete'");
    send(&site, &["5", "6"]);
    site.once();
    send(&site, &["6", "7", "9"]);
    site.put("in/notes.csv", csv([99]));
    blocked(&site).says("8 is due");
    site.try_run(&ALLOW).exits(1).says("number 6 of `sequence` comes again or too late");
    std::fs::remove_file(site.dir.join("in/p_6.csv")).unwrap();
    site.try_run(&ALLOW).exits(1).says("notes.csv: `sequence` finds no number");
    std::fs::remove_file(site.dir.join("in/notes.csv")).unwrap();
    send(&site, &["8"]);
    blocked(&site).says("too late");
    site.run(&ALLOW);
    send(&site, &["10"]);
    site.once();
    assert_eq!(site.ids(), [5, 6, 7, 9, 8, 10]);
}

#[test]
fn a_padded_count_wraps_around_and_any_other_starts_anew_once_that_is_allowed() {
    for wrapped in [&["000", "001", "002"][..], &["001", "002"]] {
        let site = numbered_site("");
        send(&site, &["998"]);
        site.once();
        send(&site, wrapped);
        blocked(&site).says("999 is due");
        send(&site, &["999"]);
        site.once();
        assert!(site.ids().into_iter().eq([998, 999].into_iter().chain(wrapped.iter().map(|n| n.parse().unwrap()))));
    }
    let site = numbered_site("after = 'delete'");
    send(&site, &["3"]);
    site.once();
    send(&site, &["1"]);
    blocked(&site);
    site.run(&ALLOW);
    send(&site, &["5", "4", "3", "2"]);
    site.once();
    assert_eq!(site.ids(), [3, 1, 2, 3, 4, 5]);
}

#[test]
fn an_unreadable_file_leaves_its_gap_and_a_skipped_copy_does_not() {
    let site = numbered_site("csv.expect_columns = ['id', 'name']\nduplicates = 'skip'");
    site.put("in/p_1.csv", "id\n1\n");
    send(&site, &["2"]);
    blocked(&site).says("1 is due");
    site.put("in/p_1_fixed.csv", csv([1]));
    site.put("in/p_2 (2).csv", csv([2]));
    site.put("in/p_3.csv", csv([2]));
    send(&site, &["4"]);
    site.once();
    assert_eq!(site.ids(), [1, 2, 4]);
}

#[test]
fn a_sink_that_was_down_gets_what_another_was_allowed_and_no_copy() {
    let (site, server) = (Site::new(), Receiver::start());
    site.job(&[ONE_TRY, FROM_FOLDER, NUMBERED, "duplicates = 'skip'\nafter = 'delete'", TO_FOLDER, &server.sink()]);
    server.answer(|_| Reply::status(503));
    send(&site, &["1", "3", "4"]);
    site.put("in/p_3_copy.csv", csv([3]));
    site.try_run(&ALLOW).exits(1);
    assert_eq!(site.ids(), [1, 3, 4]);
    server.answer(|_| Reply::status(200));
    site.once();
    assert_eq!((site.ids(), ids(&server.records()), site.files("in").len()), (vec![1, 3, 4], vec![1, 3, 4], 0));
}

#[test]
fn after_a_reset_the_first_file_may_have_any_number() {
    let site = numbered_site("");
    send(&site, &["7", "8"]);
    site.once();
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    site.run(&["watermark", "reset", "job", "--to", "now"]);
    send(&site, &["2"]);
    site.once();
    assert_eq!(site.ids(), [7, 8, 7, 8, 2]);
}

#[test]
fn the_count_and_an_allowance_are_exact_through_kills() {
    for step in COMMIT_STEPS {
        let site = numbered_site("after = 'delete'");
        send(&site, &["1", "2", "4", "5", "7"]);
        site.once_killed_at(step);
        blocked(&site).says("3 is due");
        site.killed_at(step, &ALLOW);
        blocked(&site).says("6 is due");
        assert_eq!(site.ids(), [1, 2, 4, 5], "{step}");
    }
}

#[test]
fn nothing_lands_of_a_file_that_is_cut_short_so_its_fix_repeats_nothing() {
    let site = numbered_site("");
    let whole = format!("[{}]", (1..=50).map(|id| format!("{{\"id\": {id}}}")).collect::<Vec<_>>().join(",\n"));
    site.put("in/p_1.json", &whole[..whole.len() / 2]);
    site.once();
    site.put("in/p_1_fixed.json", whole);
    site.once();
    assert!(site.ids().into_iter().eq(1..=50));
}

#[test]
fn a_file_that_is_sent_again_under_its_own_name_is_skipped_unless_it_differs() {
    let site = numbered_site("duplicates = 'skip'\nafter = 'delete'");
    send(&site, &["1", "2"]);
    site.once();
    send(&site, &["2", "3"]);
    site.once().says("p_2.csv is skipped");
    assert_eq!((site.ids(), site.files("in").len()), (vec![1, 2, 3], 0));
    site.put("in/p_2.csv", csv([9]));
    blocked(&site).says("comes again");
}

#[test]
fn numbered_snapshots_go_by_their_numbers_and_not_by_their_names_or_times() {
    for watermark in ["name", "modified"] {
        let site = numbered_site(&format!("watermark = '{watermark}'\n{CHANGES}"));
        site.put("in/p_8.csv", csv(1..=1));
        site.put("in/p_10.csv", csv(1..=3));
        blocked(&site).says("9 is due");
        site.put("in/p_9.csv", csv(1..=2));
        site.once();
        assert_eq!(site.ids(), [1, 2, 3]);
    }
}
