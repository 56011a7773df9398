//! A source file without records empties the snapshot that it would replace, and no other.

use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";
const SNAPSHOT: &str = "if_exists = 'replace'\nformat = 'csv'\nfile_name = 'stock.csv'";

#[test]
fn a_snapshot_follows_its_files_to_empty_and_back_through_a_kill_at_each_step() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER, SNAPSHOT]);
    for (day, step) in COMMIT_STEPS.into_iter().enumerate() {
        site.put(format!("in/{day}-full.csv"), csv([1]));
        site.once();
        site.put(format!("in/{day}-ready"), "");
        site.once();
        assert_eq!(site.text("out"), csv([1]));
        site.put(format!("in/{day}-none.csv"), if day % 2 == 0 { csv([]) } else { String::new() });
        site.once_killed_at(step);
        site.once();
        assert_eq!(site.text("out"), csv([]), "{step}");
    }
}

#[test]
fn a_filter_empties_a_snapshot_only_with_the_next_file_of_its_series() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'filter'\nexpr = '.id < 5'", TO_FOLDER, SNAPSHOT]);
    for (name, id, wanted) in [("stock-9", 1, csv([1])), ("orders-9", 7, csv([1])), ("stock-10", 8, csv([]))] {
        site.put(format!("in/{name}.csv"), csv([id]));
        site.once();
        assert_eq!(site.text("out"), wanted, "{name}");
    }
}

#[test]
fn an_empty_file_that_is_read_again_for_another_sink_leaves_a_later_snapshot() {
    let (site, receiver) = (Site::new(), Receiver::start());
    site.job(&[ONE_TRY, FROM_FOLDER, TO_FOLDER, SNAPSHOT, &receiver.sink()]);
    receiver.answer(|_| Reply::status(503));
    for (name, content) in [("1", csv([1])), ("2", csv([])), ("3", csv([3]))] {
        site.put(format!("in/{name}.csv"), &content);
        site.try_run(&["run", "--once"]).exits(1);
        assert_eq!(site.text("out"), content);
    }
    receiver.answer(|_| Reply::status(200));
    site.once();
    assert_eq!((site.text("out"), ids(&receiver.records())), (csv([3]), vec![1, 3]));
}

#[test]
fn a_file_of_bad_records_empties_nothing_and_each_stem_has_its_own_snapshot() {
    let site = Site::new();
    site.job(&[
        "on_error = 'dead-letter'",
        FROM_FOLDER,
        TO_FOLDER,
        "if_exists = 'replace'\nfile_name = '{stem}.jsonl'",
    ]);
    for (name, id) in [("a", 1), ("b", 2), ("c", 3)] {
        site.put(format!("in/{name}.jsonl"), format!("{{\"id\": {id}}}\n"));
    }
    site.once();
    site.put("in/a.jsonl", "");
    site.put("in/b.jsonl", "{\"id\": oops}\n");
    site.put("in/d.jsonl", "");
    site.once();
    assert_eq!((site.files("out").len(), site.ids()), (3, vec![2, 3]));
}
