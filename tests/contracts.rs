//! What a partner's files must be like, and what happens to those that are not.

mod columns;
mod duplicates;
mod max_bad;
mod rejects;
mod sequence;
mod validate;

use crate::support::*;

const KEEP_GOING: &str = "on_error = 'dead-letter'";
const CHANGES: &str = "[[transform]]\ntype = 'changes'\nkey = 'id'";
const ONE_TRY: &str = "retry = { attempts = 1 }";
const VALIDATE: &str = "[[transform]]\ntype = 'validate'\nschema = 'contracts/row.json'";
/// Refuses a row of `rows` that has no name.
const NEEDS_NAME: &str = r#"{"required": ["id", "name"], "properties": {"id": {"type": "integer"}}}"#;

fn site_with(schema: &str) -> Site {
    let site = Site::new();
    site.put("contracts/row.json", schema);
    site
}

/// A CSV file in which the rows that are `bad` have no name.
fn rows(ids: impl IntoIterator<Item = i64>, bad: impl Fn(i64) -> bool) -> String {
    let row = |id| if bad(id) { format!("{id},\n") } else { format!("{id},name\n") };
    "id,name\n".to_owned() + &ids.into_iter().map(row).collect::<String>()
}

#[track_caller]
fn blocked(site: &Site) -> Outcome {
    site.try_run(&["run", "--once"]).exits(1)
}

#[track_caller]
fn explained(site: &Site, file: &str) -> String {
    site.run(&["explain", "job", file]).stdout
}

#[test]
fn keys_that_cannot_work_together_are_refused() {
    let site = site_with(NEEDS_NAME);
    let (max_bad, tick) = ("on_error = 'dead-letter'\nmax_bad = '5%'", "[source]\ntype = 'tick'");
    let group = "[[transform]]\ntype = 'group'\nby = 'id'";
    let replace = "[[sink]]\ntype = 'sql'\nurl = 'sqlite:copy.db'\ntable = 't'\nmode = 'replace'";
    let cases: [(&[&str], &str); 16] = [
        (&[FROM_FOLDER, "duplicates = 'skip'", replace], "as a snapshot"),
        (&["max_bad = '5%'", FROM_FOLDER], "needs on_error"),
        (&[KEEP_GOING, "max_bad = 5", FROM_FOLDER], "is not a share"),
        (&[max_bad, tick], "this source gives none"),
        (&[max_bad, FROM_FOLDER, "atomic = false"], "whole file first"),
        (&[max_bad, FROM_FOLDER, "on_change = 'append'"], "a log has no end"),
        (&[max_bad, FROM_FOLDER, "format = 'raw'"], "nothing to count"),
        (&[max_bad, FROM_FOLDER, group, VALIDATE], "behind `group`"),
        (&[FROM_FOLDER, "duplicates = 'skip'\non_change = 'append'"], "once and whole"),
        (&[FROM_FOLDER, "sequence = '([0-9]+)'\nwatermark = 'none'"], "once and whole"),
        (&[FROM_FOLDER, "sequence = 'p[0-9]+'"], "has 0 groups"),
        (&[FROM_FOLDER, "sequence = '(p|q)([0-9]+)'"], "has 2 groups"),
        (&[FROM_FOLDER, "sequence = '*_([0-9]+)'"], "no regular expression"),
        (&[FROM_FOLDER, "csv.expect_columns = ['id', 'ID']"], "twice"),
        (&[FROM_FOLDER, "csv = { expect_columns = ['id'], header = false }"], "needs a header"),
        (&[FROM_FOLDER, "csv = { expect_columns = ['id'], ragged = 'keep' }"], "no other column"),
    ];
    for (parts, cause) in cases {
        site.job(&[parts, &[TO_FOLDER]].concat());
        site.try_run(&["check"]).exits(2).says(cause);
    }
}
