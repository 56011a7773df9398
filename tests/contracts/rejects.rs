use super::*;

const BACK: &str = "[dead_letter]\ntype = 'file'\npath = 'back'\nfile_name = '{stem}.rejects.{ext}'";
/// Refuses the third row of each hundred, after the job's transforms have seen the later ones.
const PICKY: &str =
    "[[sink.transform]]\ntype = 'map'\nexpr = 'if .id % 100 == 3 then error(\"not wanted\") else . end'";

fn lines(site: &Site, stem: &str) -> Vec<u64> {
    let letters = site.records(format!("back/{stem}.rejects.jsonl"));
    letters.iter().map(|letter| letter["line"].as_u64().unwrap()).collect()
}

#[test]
fn each_file_gets_one_of_rejects_in_the_order_of_its_lines_through_kills() {
    // The job's own sink commits first.
    for step in COMMIT_STEPS.into_iter().flat_map(|step| [step.to_owned(), format!("{step}:2")]) {
        let site = site_with(NEEDS_NAME);
        site.job(&[KEEP_GOING, FROM_FOLDER, VALIDATE, TO_FOLDER, PICKY, BACK]);
        site.put("in/a.csv", rows(1..=5, |id| id == 4) + "too,many,cells\n");
        site.put("in/b.csv", rows(101..=105, |id| id == 101 || id == 105));
        site.put("in/good.csv", csv([7]));
        site.once_killed_at(&step);
        site.once();
        assert_eq!((lines(&site, "a"), lines(&site, "b")), (vec![4, 5, 7], vec![2, 4, 6]), "{step}");
        assert_eq!(site.files("back").len(), 2);
    }
}

#[test]
fn rejects_in_csv_have_the_same_columns_for_a_row_that_cannot_be_read() {
    let site = site_with(NEEDS_NAME);
    site.job(&[KEEP_GOING, FROM_FOLDER, VALIDATE, TO_FOLDER, BACK, "format = 'csv'"]);
    site.put("in/a.csv", rows(1..=5_000, |_| true) + "too,many,cells\n");
    site.once();
    let text = site.text("back/a.rejects.csv");
    assert!(text.lines().count() == 5_002 && text.ends_with("\"too,many,cells\"\n"), "{:?}", site.files("back"));
}

#[test]
fn very_many_rejects_still_make_one_file() {
    let site = site_with(NEEDS_NAME);
    let brief = "format = 'csv'\n[[dead_letter.transform]]\ntype = 'map'\nexpr = '{line, error}'";
    site.job(&[KEEP_GOING, FROM_FOLDER, VALIDATE, TO_FOLDER, BACK, brief]);
    site.put("in/a.csv", rows(1..=60_000, |_| true));
    site.once();
    let text = site.text("back/a.rejects.csv");
    assert_eq!((site.files("back").len(), text.lines().count()), (1, 60_001));
    assert!(text.starts_with("line,error\n2,\"the record does not fit its schema: name is required"));
}
