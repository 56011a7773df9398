//! Files of text that could be misread without a sign of it: each gives the right records, or stops and names the fix.

use serde_json::{Value, json};

use crate::support::*;

/// A site whose job has the source's `keys`, and one file to read.
fn site_with(keys: &str, content: impl AsRef<[u8]>) -> Site {
    let site = Site::new();
    site.put("in/a.csv", content);
    set(&site, keys);
    site
}

fn set(site: &Site, keys: &str) {
    site.job(&["[retry]\nattempts = 1", FROM_FOLDER, keys, TO_FOLDER]);
}

#[track_caller]
fn delivered(site: &Site) -> Vec<Value> {
    site.once();
    site.records("out")
}

#[track_caller]
fn blocked(site: &Site) -> Outcome {
    site.try_run(&["run", "--once"]).exits(1)
}

#[test]
fn an_ambiguous_encoding_shows_both_readings_until_it_is_set() {
    let site = site_with("", b"item,price\ntea,\xA35\n\xA3ukasz,\xA312\n");
    blocked(&site).says("\"£\" in windows-1252 is \"Ł\" in windows-1250").says("encoding = \"windows-1252\"");
    set(&site, "encoding = \"windows-1252\"");
    assert_eq!(delivered(&site), [json!({"item": "tea", "price": "£5"}), json!({"item": "£ukasz", "price": "£12"})]);

    blocked(&site_with("", b"id,city\n1,K\x9Aln\n2,Gen\x8Fve\n")).says("encoding");
}

#[test]
fn prices_in_pounds_need_no_encoding() {
    let site = site_with("", b"item,price (\xA3)\ntea,\xA35\ncake,-\xA3 12\n");
    assert_eq!(
        delivered(&site),
        [json!({"item": "tea", "price (£)": "£5"}), json!({"item": "cake", "price (£)": "-£ 12"})]
    );
}

#[test]
fn a_stray_byte_never_has_utf_8_read_as_another_encoding() {
    let site = site_with("", ["id,v\n1,東京都".as_bytes(), b"\xE9\n"].concat());
    blocked(&site).says("0xE9 is not valid UTF-8");

    let site = site_with("", [b"id,v\n1,caf\xE9\n", &b"2,plain\n".repeat(20_000)[..], "3,Köln\n".as_bytes()].concat());
    blocked(&site).says("later ones are UTF-8");
    assert!(!site.text("out").contains('Ã'));
}

#[test]
fn a_first_row_that_is_like_the_others_is_not_lost() {
    for text in [
        "Kim,Lima\nLea,Quito\nMo,Lima\n",
        "INV-0071,due\nINV-0072,paid\nINV-0073,void\n",
        "7,Kim,N/A\n8,Lea,5\n9,Mo,6\n",
        "2026-03-01,free\n2026-03-02,5\n2026-03-03,6\n",
        "7,Kim,free\n8,Lea,5\n9,Mo,6\n",
        "2001,Kim\n2002,Lea\n2003,Mo\n",
    ] {
        let site = site_with("", text);
        blocked(&site).says("looks like a record");
        set(&site, "csv.header = false");
        assert_eq!(delivered(&site).len(), 3, "{text}");
    }
}

#[test]
fn ordinary_headers_are_not_doubted() {
    let site = site_with("", "name,value\nname,Kim\n");
    let others = [
        "first,last\nKim,Lee\n",
        "field1,field2\nvalue1,value2\n",
        "address1,zip\nFlat 2,SW1A 1AA\n",
        "land,2025,2026\nPeru,1500,1600\n",
        "sku,Q1 2025\nA-17,5\n",
        "who,age,size\nKim,NA,NA\n",
        "who,age\nKim,unknown\n",
    ];
    for (number, text) in others.iter().enumerate() {
        site.put(format!("in/b{number}.csv"), text);
    }
    assert_eq!(delivered(&site).len(), 1 + others.len());
}

#[test]
fn a_header_with_the_names_of_columns_gives_their_order() {
    for header in ["", "csv.header = true", "csv.header = false"] {
        let site = site_with(&format!("csv.columns = ['item_id', 'count']\n{header}"), "item_id,count\nA,2\n");
        site.put("in/b.csv", "Count,Item ID\n2,A\n");
        assert_eq!(delivered(&site), vec![json!({"item_id": "A", "count": "2"}); 2]);
    }
}

#[test]
fn columns_that_disagree_with_the_header_stop_the_file() {
    let columns = "csv.columns = ['item', 'count', 'cost']";
    let site = site_with(columns, "item,price,count\nA,9.5,2\n");
    blocked(&site).says("seems to have a header");
    set(&site, &format!("{columns}\ncsv.header = true"));
    blocked(&site).says("\"count\" is column 3 of the header, but 2 in `columns`");
    set(&site, "csv.columns = ['item', 'cost', 'count']\ncsv.header = true");
    assert_eq!(delivered(&site), [json!({"item": "A", "cost": "9.5", "count": "2"})]);
}

#[test]
fn the_headers_of_joined_files_are_no_records() {
    let site = site_with("", format!("{}\u{feff}{}{}", csv(1..=20), csv(21..=40), csv(41..=60)));
    site.once();
    assert_eq!(site.ids(), (1..=60).collect::<Vec<_>>());
}

#[test]
fn a_row_of_units_is_no_record() {
    let site = site_with("", "id,weight\n,kg\n1,5\n2,6\n");
    blocked(&site).says("looks like units");
    set(&site, "csv.columns = ['id', 'weight']\ncsv.skip_rows = 2");
    site.once();
    assert_eq!(site.ids(), [1, 2]);
}

#[test]
fn a_last_row_of_totals_waits_for_the_job_to_say_what_it_is() {
    for (rows, records) in [(1, 2), (0, 3)] {
        let site = site_with("", format!("item,count\nA,2\nB,3\n\nTotal,5\n{}", ",\n".repeat(50)));
        blocked(&site).says("line 5").says("looks like totals");
        set(&site, &format!("csv.skip_footer = {rows}"));
        assert_eq!(delivered(&site).len(), records);
    }
    assert_eq!(delivered(&site_with("", "firm,land,wells\nTotal,,1\nEni,Italy,2\nTotal,France,3\n")).len(), 3);
}

#[test]
fn a_fixed_line_that_ends_among_digits_is_bad_unless_only_spaces_were_dropped() {
    let keys = "format = 'fixed'\nfixed.columns = { id = 1, count = '2-6' }";
    let site = site_with(keys, "142\r\n2none\r\n");
    blocked(&site).says("inside the digits of \"count\"").says(r#"["sed", 's/\r*$/ /']"#);
    set(&site, &format!("{keys}\ndecode_command = [\"sed\", 's/\\r*$/ /']"));
    assert_eq!(delivered(&site), [json!({"id": "1", "count": "42"}), json!({"id": "2", "count": "none"})]);
}

#[test]
fn a_phone_number_is_guarded_only_in_a_file_for_excel() {
    for (keys, written) in
        [("", "v\n+41 (0)44 123-45\n'+A1\n"), ("csv.bom = true", "\u{feff}v\n'+41 (0)44 123-45\n'+A1\n")]
    {
        let site = site_with("", "v\n+41 (0)44 123-45\n+A1\n");
        site.job(&[FROM_FOLDER, TO_FOLDER, "format = 'csv'", keys]);
        site.once();
        assert_eq!(site.text("out"), written);
    }
}
