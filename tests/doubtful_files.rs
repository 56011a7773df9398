//! Files and folders that cannot be taken as they are: the job says why, and quotes no record.

use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";

#[test]
fn an_error_shows_the_form_of_malformed_text_and_none_of_its_values() {
    let footer = "csv.footer_check = '.footer[1] == .count'";
    for (name, content, keys) in [
        ("a.jsonl", "{\"id\": hunter 471108}\n", ""),
        ("a.jsonl", "{\"id\": 1} hunter 471108\n", ""),
        ("a.json", "[{\"id\": 1} hunter 471108]", ""),
        ("a.json", "{\"hunter@example.com\": {\"id\": 1}, \"471108\": 2}", "records = 'items'"),
        ("a.xml", "<r><i><a>write to <hunter471108> now</a></i></r>", ""),
        ("a.xml", "<r><i a=hunter471108>1</i></r>", ""),
        ("a.xml", "<r><i>&hunter471108;</i></r>", ""),
        ("a.xml", "<r><i>1</i></r>hunter 471108", ""),
        ("a.csv", "471108,hunter,2026-01-01\n471109,bob,2026-01-02\n", ""),
        ("a.csv", "id,name\n1,a\nhunter,471108\n", footer),
    ] {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, keys, TO_FOLDER, "[alert]\ntype = 'file'\npath = 'alerts'"]);
        site.put(format!("in/{name}"), content);
        let said = site.try_run(&["run", "--once"]).exits(1).says("text of the form").stderr + &site.text("alerts");
        assert!(!said.contains("hunter") && !said.contains(" 471108") && !said.contains("\"471108"), "{said}");
    }
}

#[test]
fn an_xml_file_is_empty_only_if_it_has_nothing_but_the_usual_neighbours_of_records() {
    let site = Site::new();
    let statement = |entries: &str| format!("<s><balance><sum>5</sum></balance>{entries}</s>");
    site.job(&[ONE_TRY, FROM_FOLDER, "records = 's.entry'\nafter = 'delete'", TO_FOLDER]);
    for (name, entries) in [("in/1.xml", "<entry><id>1</id></entry>"), ("in/2.xml", "")] {
        site.put(name, statement(entries));
        site.once();
    }
    site.put("in/3.xml", statement("<Entry><id>2</id></Entry>"));
    site.try_run(&["run", "--once"]).exits(1).says("s.Entry").says("allow_empty");
    assert_eq!((site.ids(), site.files("in").len()), (vec![1], 1));
}

#[test]
fn a_folder_whose_name_looks_like_a_template_is_refused_unless_its_braces_are_meant() {
    let site = Site::new();
    site.put("in/a.csv", csv([1]));
    let to = |path: &str| format!("[[sink]]\ntype = 'file'\npath = '{path}'");
    let from = |kind: &str, url: &str| format!("[source]\ntype = '{kind}'\nurl = '{url}/{{date:%Y}}'");
    for (source, sink) in [
        (FROM_FOLDER.to_owned(), to("out/{date}")),
        (from("s3", "s3://lake"), to("out")),
        (from("sftp", "sftp://me@localhost"), to("out")),
    ] {
        site.job(&[&source, &sink]);
        site.try_run(&["check"]).exits(2).says("is not filled in");
    }
    let guid = "out/{A1B2C3D4-0000-4000-8000-00AA00BB00CC}";
    site.job(&[FROM_FOLDER, &to("out/{{date}}"), &to(guid)]);
    site.once();
    assert_eq!([site.files("out/{date}").len(), site.files(guid).len()], [1, 1]);
    site.job(&[FROM_FOLDER, &to("out/{date}")]);
    site.run(&["check"]);
}
