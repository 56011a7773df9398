use super::*;

const TENTH: &str = "on_error = 'dead-letter'\nmax_bad = '10%'";

#[test]
fn a_file_over_the_share_gives_no_record_and_one_at_it_gives_its_good_ones() {
    let site = site_with(NEEDS_NAME);
    let drop_good = "[[transform]]\ntype = 'filter'\nexpr = '.name == \"\" or .id > 10'";
    let dedupe = "[[transform]]\ntype = 'dedupe'\nkey = 'id'";
    site.job(&[TENTH, FROM_FOLDER, "after = 'delete'", drop_good, dedupe, VALIDATE, TO_FOLDER]);
    site.put("in/a.csv", rows(1..=19, |id| id == 19 || id == 12) + "too,many,cells\n");
    assert!(site.run(&["preview", "job"]).stdout.is_empty());
    site.once();
    let letters = site.dead_letters("job");
    let error = letters[0]["error"].as_str().unwrap();
    assert!(
        error.contains("3 of its 20 records") && error.contains("line 13: ") && error.contains("line 21: 3 fields")
    );
    assert_eq!((letters.len(), site.files("out").len(), site.files("in").len()), (1, 0, 1));
    assert!(explained(&site, "a.csv").contains("`max_bad` is 10%"));

    site.put("in/a.csv", rows(1..=19, |id| id == 19) + "too,many,cells\n");
    site.once();
    assert!(site.ids().into_iter().eq(11..=18));
    assert_eq!((site.dead_letters("job").len(), site.files("in").len()), (3, 0));
}

#[test]
fn a_large_file_is_judged_whole_and_once_through_kills() {
    const ROWS: i64 = 200_000;
    let site = site_with(NEEDS_NAME);
    let one_percent = "on_error = 'dead-letter'\nmax_bad = '1%'";
    site.job(&[one_percent, FROM_FOLDER, "watermark = 'name'", VALIDATE, TO_FOLDER, "max_records = 500"]);
    site.put("in/a.csv", rows(1..=ROWS, |id| id > ROWS - 2_001));
    // What is left of it after any commit is over the share.
    site.put("in/b.csv", rows(1..=ROWS, |id| id > ROWS - 2_000));
    for step in ["after-intent", "after-apply", "after-publish"] {
        if site.ids().len() < ROWS as usize - 2_000 {
            site.once_killed_at(step);
        }
    }
    site.once();
    assert!(site.ids().into_iter().eq(1..=ROWS - 2_000));
    assert_eq!(site.dead_letters("job").len(), 2_001);
}

#[test]
fn a_file_that_was_refused_can_be_delivered_on_request() {
    let moves = "after = 'move'\nmove_to = 'done'\nfailed_to = 'failed'";
    for (keys, item) in [("", "a.csv"), (moves, "a.csv"), (moves, "failed/a.csv")] {
        let site = site_with(NEEDS_NAME);
        site.job(&[TENTH, FROM_FOLDER, keys, VALIDATE, TO_FOLDER]);
        // An earlier file of that name is not the one that is meant.
        site.put("in/a.csv", csv([7]));
        site.once();
        site.put("in/a.csv", rows(1..=2, |id| id == 2));
        site.once();
        site.run(&["redeliver", "job", item]);
        site.once();
        assert_eq!(site.ids(), [7, 1], "{keys}: {item}");
    }
}

#[test]
fn an_outage_of_a_lookup_is_no_fault_of_the_file() {
    let site = Site::new();
    let lookup = "[[transform]]\ntype = 'lookup'\nfile = 'names.csv'\nkey = 'id'\non = 'id'\ninto = 'found'";
    site.job(&[TENTH, ONE_TRY, FROM_FOLDER, lookup, TO_FOLDER]);
    site.put("in/a.csv", csv(1..=3));
    blocked(&site).says("names.csv");
    site.put("names.csv", csv(1..=3));
    site.once();
    assert_eq!((site.ids(), site.dead_letters("job").len()), (vec![1, 2, 3], 0));
}
