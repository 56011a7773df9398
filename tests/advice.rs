//! What messages advise after a newcomer's first mistakes.

use crate::support::*;

#[test]
fn a_dead_letter_keeps_its_help_but_its_sink_gets_no_new_field() {
    let (site, cast) = (Site::new(), "[[transform]]\ntype = 'fields'\ncast = { id = 'int' }");
    site.job(&["on_error = 'dead-letter'", FROM_FOLDER, cast, TO_FOLDER, "[dead_letter]\ntype = 'file'\npath = 'bad'"]);
    site.put("in/a.csv", "id\nx\n");
    site.once();
    let help = "fix the value, or change it first with a `map`";
    assert_eq!(site.dead_letters("job")[0]["help"], help);
    assert!(site.run(&["dead-letters", "list", "job"]).stdout.contains(&format!("\n    help: {help}\n")));
    assert!(site.records("bad")[0].get("help").is_none());
}

#[test]
fn a_folder_is_quoted_when_the_source_has_changed() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, TO_FOLDER]);
    site.put("in/a.csv", csv(1..=1));
    site.once();
    site.job(&["[source]\ntype = 'file'\npath = 'by day'\nwatermark = 'name'", TO_FOLDER]);
    let expected = r#"files in "in" by modification time, but its source is now files in "by day" by name"#;
    site.try_run(&["run", "--once"]).exits(1).says(expected);
}

#[test]
fn the_payload_of_dataweave_is_the_record() {
    let site = Site::new();
    site.job(&[FROM_FOLDER, "[[transform]]\ntype = 'map'\nexpr = '{id: payload.id}'", TO_FOLDER]);
    site.try_run(&["check"]).exits(2).says("write .x for DataWeave's payload.x");
}
