//! Kills at each step, with snapshots that are too large for memory alone.

use super::*;

#[test]
fn each_change_arrives_once_after_a_kill_at_each_step() {
    let of_sets = ["after-changes", "before-set", "after-set"]
        .into_iter()
        .flat_map(|step| (1..=3).map(move |n| format!("{step}:{n}")));
    for step in of_sets.chain(COMMIT_STEPS.into_iter().chain(["before-release"]).map(str::to_owned)) {
        let site = Site::new();
        site.job(&[FROM_FOLDER, BY_NAME, "after = 'delete'", CHANGES, TO_FOLDER, "max_records = 2"]);
        for (name, rows) in [("in/1.csv", "1,10 2,20 3,30"), ("in/2.csv", "1,11 3,30 4,40"), ("in/3.csv", "1,10 2,20")]
        {
            site.put(name, prices(rows));
        }
        site.once_killed_at(&step);
        site.once();
        assert_eq!(brief(&site.records("out")), "1=10 2=20 3=30 1=11 4=40 -2 1=10 2=20 -3 -4", "{step}");
    }
}

#[test]
fn a_set_that_was_never_committed_leaves_nothing_behind() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", many(0..500, 1));
    site.put("in/2.csv", many(100..30_000, 2));
    site.once_killed_at("before-set");
    assert_eq!(day(&site, "2.csv", many(1..500, 1)), "-0");
    assert_eq!(day(&site, "3.csv", many(1..500, 1)), "");
}

#[test]
fn large_snapshots_give_the_same_changes_on_any_number_of_workers() {
    let row = |id: u32, price: u32| format!("{id},{price},{}\n", "x".repeat(id as usize % 90));
    let (all, is_changed) = (0..100_000_u32, |id: &u32| id.is_multiple_of(3));
    let kept = all.clone().rev().filter(|id| !id.is_multiple_of(7));
    let changed = kept.clone().filter(is_changed).map(|id| format!("{id}=2"));
    let expected: Vec<String> = changed.chain(all.clone().step_by(7).map(|id| format!("-{id}"))).collect();
    for workers in ["1", "16"] {
        let site = Site::new().with_env("TIDEPOLL_WORKERS", workers);
        site.job(&[FROM_FOLDER, CHANGES, TO_FOLDER]);
        site.put("in/1.csv", all.clone().fold("id,price,note\n".to_owned(), |file, id| file + &row(id, 1)));
        site.once();
        assert!(ids(&take(&site, "out")).into_iter().eq(0..100_000));
        let file =
            kept.clone().fold("id,price,note\n".to_owned(), |file, id| file + &row(id, 1 + u32::from(is_changed(&id))));
        assert!(day(&site, "2.csv", file) == expected.join(" "));
    }
}

#[test]
fn a_key_stays_right_through_more_sets_than_a_partition_has_layers() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, BY_NAME, CHANGES, TO_FOLDER]);
    day(&site, "0.csv", many(1..4000, 1));
    let prices = 10..50;
    prices.clone().for_each(|price| site.put(format!("in/{price}.csv"), many(1..4000, 1) + &format!("0,{price}\n")));
    let expected: Vec<String> = prices.map(|price| format!("0={price}")).collect();
    assert_eq!(day(&site, "99.csv", many(1..4000, 1)), expected.join(" ") + " -0");
}
