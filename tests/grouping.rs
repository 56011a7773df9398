//! `group` keeps every member, in order, through bad rows and crashes.

use serde_json::Value;

use crate::support::*;

const BY_CITY: &str = "[[transform]]\ntype = \"group\"\nby = [\"city\"]";
/// The new lines of a log may be more when they are read again, so their groups are stored.
const AS_LOG: &str = "on_change = 'append'";
const PEOPLE: &str = "id,city\n1,Oslo\n2,Bern\n3,Oslo\n4,Bern\n5,Lima\n";

fn shape(groups: &[Value]) -> Vec<String> {
    let show =
        |group: &Value| format!("{} {:?}", group["city"].as_str().unwrap(), ids(group["records"].as_array().unwrap()));
    groups.iter().map(show).collect()
}

#[test]
fn each_file_is_grouped_by_itself_whatever_step_is_killed() {
    for step in ["before-prepare", "after-apply", "after-prepare", "after-intent", "after-publish"] {
        let site = Site::new();
        site.job(&[FROM_FOLDER, "watermark = \"name\"", BY_CITY, TO_FOLDER]);
        site.put("in/a.csv", PEOPLE);
        site.put("in/b.csv", "id,city\n6,Bern\n");
        site.once_killed_at(step);
        site.once();
        assert_eq!(shape(&site.records("out")), ["Bern [2, 4]", "Lima [5]", "Oslo [1, 3]", "Bern [6]"], "{step}");
        assert!(!site.run(&["state", "export"]).stdout.contains("members/"), "delivered groups stay in the state");
    }
}

#[test]
fn a_bad_row_splits_no_group() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, BY_CITY, TO_FOLDER]);
    site.put("in/a.csv", PEOPLE.replace("3,Oslo", "3,Oslo,extra"));
    site.try_run(&["run", "--once"]).exits(1);
    assert!(site.records("out").is_empty());
    site.put("in/0.csv", "id,city\n6,Oslo\n");
    site.put("in/a.csv", PEOPLE.replace('\n', "\r\n"));
    site.once();
    assert_eq!(shape(&site.records("out")), ["Oslo [6]", "Bern [2, 4]", "Lima [5]", "Oslo [1, 3]"]);
}

#[test]
fn a_reset_doubles_no_member() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, BY_CITY, TO_FOLDER]);
    site.put("in/a.csv", "id,city\n1,Oslo\n2,Oslo\n3,Oslo,extra\n");
    site.try_run(&["run", "--once"]).exits(1);
    site.put("in/a.csv", "id,city\n1,Oslo\n2,Oslo\n3,Oslo\n");
    site.run(&["watermark", "reset", "job", "--to", "start"]);
    site.once();
    assert_eq!(shape(&site.records("out")), ["Oslo [1, 2, 3]"]);
}

#[test]
fn stored_groups_follow_a_fixed_target_and_block_the_removal_of_their_group() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let (once, by_city) = ("[retry]\nattempts = 1", BY_CITY.replace("[[", "[[sink."));
    receiver.answer(|_| Reply::status(503));
    site.job(&[once, FROM_FOLDER, AS_LOG, &receiver.sink(), &by_city]);
    site.put("in/a.csv", PEOPLE);
    site.try_run(&["run", "--once"]).exits(1);
    let explained = site.run(&["explain", "job", "a.csv"]).stdout;
    assert!(explained.starts_with("pending") && explained.contains("wait for a sink"), "{explained}");
    site.job(&[FROM_FOLDER, AS_LOG, TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("records wait for \"group 1");
    site.job(&[FROM_FOLDER, AS_LOG, TO_FOLDER, &by_city]);
    site.once();
    assert_eq!(shape(&site.records("out")), ["Bern [2, 4]", "Lima [5]", "Oslo [1, 3]"]);
}

#[test]
fn one_sink_may_group_while_another_does_not() {
    let (site, receiver) = (Site::new(), Receiver::start());
    let only_pairs = "[[sink.transform]]\ntype = \"filter\"\nexpr = \".records | length > 1\"";
    site.job(&[FROM_FOLDER, TO_FOLDER, &receiver.sink(), &BY_CITY.replace("[[", "[[sink."), only_pairs]);
    site.put("in/a.csv", PEOPLE);
    site.once();
    assert_eq!(site.ids(), [1, 2, 3, 4, 5]);
    assert_eq!(shape(&receiver.records()), ["Bern [2, 4]", "Oslo [1, 3]"]);
}

#[test]
fn a_group_past_the_limit_waits_until_the_limit_is_raised() {
    let site = Site::new();
    site.job(&["max_record_size = \"1KiB\"", FROM_FOLDER, BY_CITY, TO_FOLDER]);
    site.put("in/a.csv", (2..100).fold("id,city\n1,Bern\n".to_owned(), |text, id| text + &format!("{id},Oslo\n")));
    site.try_run(&["run", "--once"]).exits(1).says("max_record_size");
    assert!(site.records("out").is_empty());
    site.job(&[FROM_FOLDER, BY_CITY, TO_FOLDER]);
    site.once();
    assert_eq!(shape(&site.records("out"))[1..], [format!("Oslo {:?}", (2..100).collect::<Vec<_>>())]);
}

#[test]
fn a_name_that_the_header_spells_otherwise_blocks() {
    let filter = "[[transform]]\ntype = 'filter'\nexpr = '.city == \"Oslo\"'";
    for (transform, cause) in [(BY_CITY, "`by` names the field \"city\""), (filter, "the column is called \"City\"")] {
        let site = Site::new();
        site.job(&[FROM_FOLDER, transform, TO_FOLDER]);
        site.put("in/a.csv", PEOPLE.replace("city", "City"));
        site.try_run(&["run", "--once"]).exits(1).says(cause);
        assert!(site.records("out").is_empty());
    }
}

#[test]
fn a_stored_group_that_blocks_is_not_said_to_be_fixable_in_its_file() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, AS_LOG, BY_CITY, "[[transform]]\ntype = 'map'\nexpr = '.city | tonumber'", TO_FOLDER]);
    site.put("in/a.csv", PEOPLE);
    site.try_run(&["run", "--once"]).exits(1).says("the record waits in the state");
}
