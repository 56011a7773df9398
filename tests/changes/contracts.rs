//! `changes` beside `validate`, `max_bad`, `duplicates` and `$meta.above`.

use super::*;

const VALIDATE: &str = "[[transform]]\ntype = 'validate'\nschema = 'row.json'";

fn site_with_schema() -> Site {
    let site = Site::new();
    let schema = json!({"properties": {"id": {"pattern": "^[0-9]+$"}, "price": {"minimum": 0}}});
    site.put("row.json", schema.to_string());
    site
}

#[test]
fn a_rejected_row_is_never_deleted_even_if_its_key_is_at_fault() {
    let own = [VALIDATE, CHANGES].join("\n").replace("[transform]", "[sink.transform]");
    for rest in [[VALIDATE, CHANGES, TO_FOLDER].join("\n"), [TO_FOLDER, &own].join("\n")] {
        let site = site_with_schema();
        site.job(&[DEAD_LETTERS, FROM_FOLDER, &rest]);
        day(&site, "1.csv", prices("4006381333931,10 2,20 3,30 4,40"));
        assert_eq!(day(&site, "2.csv", prices("4006381333931,-1 2,21 3,30 5,-1")), "2=21 -4");
        assert_eq!(day(&site, "3.csv", prices("4.00638E+12,10 2,22")), "2=22");
        assert_eq!(day(&site, "4.csv", prices("4.00638E+12,-1 2,23")), "2=23");
        assert_eq!(day(&site, "5.csv", prices("4006381333931,10 2,23")), "-3");
    }
}

#[test]
fn a_file_with_too_many_bad_rows_is_no_snapshot() {
    let site = site_with_schema();
    site.job(&[DEAD_LETTERS, "max_bad = '40%'", FROM_FOLDER, VALIDATE, CHANGES, TO_FOLDER]);
    day(&site, "1.csv", prices("1,10 2,20 3,30"));
    assert_eq!(day(&site, "2.csv", prices("1,11 2,-1")), "");
    assert_eq!(day(&site, "3.csv", prices("1,11 2,20")), "1=11 -3");
}

#[test]
fn check_refuses_what_would_lose_a_change_a_row_or_a_value() {
    let site = site_with_schema();
    let above = "[[transform]]\ntype = 'map'\nexpr = '. + $meta.above.batch'";
    let refused: [(&[&str], &str); 3] = [
        (&[FROM_FOLDER, "duplicates = 'skip'", CHANGES, TO_FOLDER], "remove `duplicates`"),
        (&[FROM_FOLDER, CHANGES, VALIDATE, TO_FOLDER], "put it before `changes`"),
        (&[FROM_FOLDER, CHANGES, above, TO_FOLDER], "`$meta.above` does not pass the `changes`"),
    ];
    for (job, message) in refused {
        site.job(job);
        site.try_run(&["check"]).exits(2).says(message);
    }
    site.job(&[FROM_FOLDER, CHANGES, TO_FOLDER, &VALIDATE.replace("[transform]", "[sink.transform]")]);
    site.run(&["check"]);
}
