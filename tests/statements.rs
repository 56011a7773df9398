//! Files of several layouts, and the totals that their trailers state.

use serde_json::{Value, json};

use crate::support::*;

const ONE_TRY: &str = "retry = { attempts = 1 }";
const KEEP_GOING: &str = "on_error = 'dead-letter'";
const LAYOUTS: &str = r#"format = "fixed"
[source.fixed]
layouts.header = { starts = "H", columns = { day = "2-9" } }
layouts.detail = { starts = "D", columns = { id = "2-8", cents = "9-16" } }
layouts.trailer = { starts = "T", columns = { count = "2-8", cents = "9-16" } }
records = "detail""#;
const CHECK: &str = r#"totals = "cents"
footer_check = '(.trailer.count | tonumber) == .count and (.trailer.cents | tonumber) == .totals.cents'"#;
const WITH_DAY: &str = "[[transform]]\ntype = 'map'\nexpr = '{id: (.id | tonumber), day: $meta.above.header.day}'";
const NACHA_JOB: &str = include_str!("../config/nacha.toml");
const NACHA: &str = include_str!("../config/data/nacha/march.ach");

/// A header stands before every third record, and each record has 2 cents.
fn statement(records: i64) -> String {
    let header = |id: i64| if id % 3 == 1 { format!("H{:08}       \n", day(id)) } else { String::new() };
    let lines: String = (1..=records).map(|id| format!("{}D{id:07}00000002\n", header(id))).collect();
    format!("{lines}T{records:07}{:08}\n", 2 * records)
}

fn day(id: i64) -> i64 {
    (id - 1) / 3
}

fn with_days(records: i64) -> Vec<Value> {
    (1..=records).map(|id| json!({ "id": id, "day": format!("{:08}", day(id)) })).collect()
}

fn nacha_site(content: &str) -> Site {
    let site = Site::new();
    site.job(&[ONE_TRY, &NACHA_JOB.replace("500ms", "0s")]);
    site.put("data/nacha/a.ach", content);
    site
}

#[test]
fn a_nacha_file_gives_the_same_however_it_was_saved() {
    let clean = nacha_site(NACHA);
    clean.once();
    let records = clean.records("out/nacha");
    let addenda = json!({ "addenda_type": "05", "text": "INVOICE 2026-0311", "entry": "0000004",
        "company": "HARBOUR RENTALS", "effective": "260303", "batch": "0000002" });
    assert_eq!((records.len(), &records[0]["cents"], &records[5]), (7, &json!("0000215075"), &addenda));
    let blocks = NACHA.replace('\n', "");
    for saved in [
        NACHA.replace('\n', "\r\n") + "\x1a",
        NACHA.replace('\n', "\r"),
        format!("\u{feff}{}", NACHA.trim_end()),
        NACHA.replace(&"9".repeat(94), ""),
        format!("{}\r\n{}\r\n", &blocks[..940], &blocks[940..]),
        format!("\u{feff}{blocks}\n"),
        blocks,
    ] {
        let site = nacha_site(&saved);
        site.once();
        assert_eq!(site.records("out/nacha"), records, "{saved:?}");
    }
}

#[test]
fn nothing_lands_of_a_nacha_file_that_does_not_add_up_and_the_cause_is_named() {
    let without = |start: &str| NACHA.split_inclusive('\n').filter(|line| !line.starts_with(start)).collect::<String>();
    let trimmed: String = NACHA.lines().flat_map(|line| [line.trim_end(), "\n"]).collect();
    for (content, cause) in [
        (NACHA.replacen("0000215075", "0000215076", 1), "sum of credits does not"),
        (NACHA.replacen("0000125000", "0000125001", 1), "sum of debits does not"),
        (NACHA.replacen("62799", "62299", 1), "sum of debits does not"),
        (NACHA.replacen("99000303", "99000304", 1), "entry hash does not"),
        (NACHA.replacen("8220000004", "8220000005", 1), "count in a batch control"),
        (NACHA.replacen("0000215075", "00002I5075", 1), "Line 3 is bad: \"credit.cents\""),
        (NACHA.replacen("0000215075", "000215075", 1).replace('\n', ""), "Line 3 is bad"),
        (without("705MARCH"), "number of entries and addenda"),
        (without("9000002"), "no \"file_control\" line"),
        (NACHA.replacen("PPDPAYROLL", "IATPAYROLL", 1), "class IAT have other columns"),
        (trimmed, "characters, but `length` is 94"),
    ] {
        let site = nacha_site(&content);
        site.try_run(&["run", "--once"]).exits(1).says(cause);
        assert_eq!(site.files("out/nacha").len(), 0);
    }
}

#[test]
fn the_name_of_a_nacha_entry_stands_where_its_class_has_it() {
    let entry = NACHA.lines().nth(2).unwrap();
    for (class, id, name) in [("PPD", "7", "ANN LEE"), ("CTX", "7", "0000ANN LEE"), ("CIE", "ANN LEE", "7")] {
        let content = NACHA.replacen(entry, &format!("{}{id:15}{name:22}{}", &entry[..39], &entry[76..]), 1);
        let site = nacha_site(&content.replacen("PPD", class, 1));
        site.once();
        let first = &site.records("out/nacha")[0];
        assert_eq!((&first["id"], &first["name"]), (&json!("7"), &json!("ANN LEE")), "{class}");
    }
}

#[test]
fn a_line_that_was_padded_by_its_bytes_is_bad_on_every_try() {
    let columns = "format = 'fixed'\nfixed.columns = { name = '1-7', cents = '8-11', unit = '12-14' }";
    for (encoding, line) in [("utf-8", "Müller1050EUR\n".as_bytes()), ("shift_jis", b"\x82\xa0\x82\xa0   1050EUR\n")] {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, &format!("encoding = '{encoding}'"), columns, TO_FOLDER]);
        site.put("in/a.dat", [&b"Meier  0020EUR\n"[..], line].concat());
        for _ in 0..2 {
            site.try_run(&["run", "--once"]).exits(1).says("line 2").says("count bytes");
        }
        assert_eq!(site.records("out"), [json!({ "name": "Meier", "cents": "0020", "unit": "EUR" })]);
    }
    for by_characters in
        ["Müller 1050EUR\nMeier  0020EUR\n", "Müller 1050EU\nMeier  0020E\n", "Müller 1050Ф\nЖуков  0020Р\n"]
    {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, columns, TO_FOLDER]);
        site.put("in/a.dat", by_characters);
        site.once();
        assert_eq!(site.records("out")[0]["cents"], "1050");
    }
}

#[test]
fn statements_that_were_joined_keep_their_own_headers() {
    for joint in ["\u{feff}", "\x1a", "\x1a\u{feff}", "\u{feff}\n"] {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, LAYOUTS, CHECK, WITH_DAY, TO_FOLDER]);
        site.put("in/a.dat", statement(6).replace('H', &format!("{joint}H")).replace("D0000005", "\u{feff}D0000005"));
        site.once();
        assert_eq!(site.records("out"), with_days(6));
    }
}

#[test]
fn the_lines_above_are_refused_where_they_would_always_be_null() {
    let (site, changes) = (Site::new(), "[[transform]]\ntype = 'changes'\nkey = 'id'");
    let of_sink = WITH_DAY.replace("[[", "[[sink.");
    let follower = "name = 'first'\n[[sink]]\ntype = 'stdout'\nfollows = 'first'";
    for (parts, cause) in [
        (vec![LAYOUTS, changes, WITH_DAY, TO_FOLDER], "does not pass the `changes`"),
        (vec![LAYOUTS, "[[transform]]\ntype = 'group'\nby = 'id'", TO_FOLDER, &of_sink], "does not pass the `group`"),
        (vec![LAYOUTS, TO_FOLDER, follower, &of_sink], "the sink that this one follows"),
        (vec![LAYOUTS, &WITH_DAY.replace("header", "heder"), TO_FOLDER], "did you mean `header`"),
        (vec![LAYOUTS, &WITH_DAY.replace(".day", ".date"), TO_FOLDER], "no column \"date\""),
        (vec![WITH_DAY, TO_FOLDER], "needs a source with `layouts`"),
    ] {
        site.job(&[FROM_FOLDER, &parts.join("\n")]);
        site.try_run(&["check"]).exits(2).says(cause);
    }
    site.put("in/a.dat", statement(4));
    site.job(&[FROM_FOLDER, LAYOUTS, "[[transform]]\ntype = 'dedupe'\nkey = 'id'", TO_FOLDER, &of_sink]);
    site.once();
    assert_eq!(site.records("out"), with_days(4));
}

#[test]
fn headers_and_totals_hold_where_a_job_stops_inside_a_file() {
    const RECORDS: i64 = 60_000;
    let lines = statement(RECORDS);
    for content in [lines.replace('\n', ""), lines] {
        let site = Site::new();
        let stop = "[[transform]]\ntype = 'filter'\nexpr = '.id != 40001 or error(\"stop\")'";
        site.put("in/a.dat", content);
        site.job(&[ONE_TRY, FROM_FOLDER, LAYOUTS, CHECK, "length = 16", WITH_DAY, stop, TO_FOLDER]);
        site.try_run(&["run", "--once"]).exits(1).says("line 53335");
        assert_eq!(site.records("out").len(), 40_000);
        site.job(&[ONE_TRY, FROM_FOLDER, LAYOUTS, CHECK, "length = 16", WITH_DAY, TO_FOLDER]);
        site.once_killed_at("after-intent");
        site.once();
        assert!(site.records("out") == with_days(RECORDS));
    }
}

#[test]
fn a_file_that_is_fixed_further_down_goes_on_with_what_came_before() {
    for (content, keys) in
        [(statement(9), LAYOUTS.to_owned()), (statement(9).replace('\n', ""), format!("{LAYOUTS}\nlength = 16"))]
    {
        let site = Site::new();
        site.job(&[ONE_TRY, FROM_FOLDER, "atomic = false", &keys, CHECK, WITH_DAY, TO_FOLDER]);
        site.put("in/a.dat", content.replace("D0000005", "?0000005") + "\n");
        site.try_run(&["run", "--once"]).exits(1).says("line 7").says("fits no layout");
        site.put("in/a.dat", content);
        site.once();
        assert_eq!(site.records("out"), with_days(9));
    }
}

#[test]
fn a_growing_file_keeps_its_header_between_polls() {
    let (site, whole) = (Site::new(), statement(6));
    site.job(&[FROM_FOLDER, "on_change = 'append'", LAYOUTS, WITH_DAY, TO_FOLDER]);
    for end in [17, 40, 85, 102, whole.len()] {
        site.put("in/a.dat", &whole[..end]);
        site.once();
    }
    assert_eq!(site.records("out"), with_days(6));
}

#[test]
fn a_dead_letter_and_a_redelivery_have_the_lines_above_their_record() {
    let site = Site::new();
    let refuse = "[[transform]]\ntype = 'filter'\nexpr = '.id < 3 or error(\"no\")'";
    site.job(&[KEEP_GOING, FROM_FOLDER, LAYOUTS, CHECK, WITH_DAY, refuse, TO_FOLDER]);
    site.put("in/a.dat", statement(5).replace("T", "remark\nT"));
    site.once();
    assert_eq!(site.dead_letters("job").len(), 4);
    site.job(&[KEEP_GOING, FROM_FOLDER, LAYOUTS, CHECK, WITH_DAY, TO_FOLDER]);
    site.try_run(&["dead-letters", "replay", "job"]);
    site.once();
    assert_eq!(site.records("out"), with_days(5));
    site.run(&["redeliver", "job", "a.dat"]);
    site.once();
    assert_eq!(site.records("out")[5..], with_days(5));
}

#[test]
fn records_below_a_bad_header_do_not_get_the_one_before_it() {
    for header in [&b"H00000001"[..], b"H0000000\xff       ", b" H00000001      ", b"\"H00000001       \""] {
        let site = Site::new();
        site.job(&[KEEP_GOING, FROM_FOLDER, "encoding = 'utf-8'", LAYOUTS, CHECK, "length = 16", WITH_DAY, TO_FOLDER]);
        let text = statement(4);
        let (before, after) = text.split_once("H00000001       ").unwrap();
        site.put("in/a.dat", [before.as_bytes(), header, after.as_bytes()].concat());
        site.once();
        assert_eq!(site.records("out")[3], json!({ "id": 4, "day": null }));
        assert_eq!(site.dead_letters("job")[0]["line"], 5);
    }
}

#[test]
fn lines_may_lose_their_last_spaces_and_amounts_may_have_signs() {
    let site = Site::new();
    site.job(&[ONE_TRY, FROM_FOLDER, LAYOUTS, CHECK, TO_FOLDER]);
    site.put("in/a.dat", "H1 March\nD1      1,000.50\nD2      0000025-\nD      3\nD4      +0000.25\nT4      0975.75+");
    site.once();
    assert_eq!(site.records("out")[1..3], [json!({"id": "2", "cents": "0000025-"}), json!({"id": "3", "cents": ""})]);
}

#[test]
fn the_totals_of_a_table_are_exact_with_either_decimal_mark() {
    let check = "csv = { totals = 'amount', footer_check = '(.footer[1] | tonumber) == .totals.amount' }";
    for (rows, cause) in [
        ("1;0.1\n2;0.2\n3;1234\n", None),
        ("1;1.234\n2;\"0,50\"\n3;0,20-\n4;\n", None),
        ("1;1,234\n2;(0.20)\n3;$0.50\n", None),
        ("1;0.1\n2;0.2\n3;1235\n", Some("not true")),
        ("1;0.1\n2;0,2\n3;1234\n", Some("Line 3 is bad: \"amount\", which is in `totals`")),
    ] {
        let (site, total) = (Site::new(), if rows.contains("0,50") { "1.234,30" } else { "1,234.30" });
        site.job(&[ONE_TRY, FROM_FOLDER, check, TO_FOLDER]);
        site.put("in/a.csv", format!("id;Amount\n{rows}TOTAL;{total}\n"));
        site.try_run(&["run", "--once"]).exits(cause.is_some().into()).says(cause.unwrap_or(""));
        assert_eq!(site.files("out").is_empty(), cause.is_some(), "{rows}");
    }
}

#[test]
fn the_totals_of_a_table_hold_where_a_job_stops_inside_it() {
    let site = Site::new();
    let check = "csv = { totals = 'id', footer_check = '(.footer[0] | tonumber) == .totals.id' }";
    let rows: String = (1..=150_000).map(|id| format!("{id},x\n")).collect();
    site.put("in/a.csv", format!("id,v\n{rows}{}\n", (1..=150_000_i64).sum::<i64>()));
    let stop = "[[transform]]\ntype = 'filter'\nexpr = '.id != \"100000\" or error(\"stop\")'";
    site.job(&[ONE_TRY, FROM_FOLDER, check, stop, TO_FOLDER]);
    site.try_run(&["run", "--once"]).exits(1).says("stop");
    site.job(&[ONE_TRY, FROM_FOLDER, check, TO_FOLDER]);
    site.once();
    assert!(site.ids().into_iter().eq(1..=150_000));
}

#[test]
fn keys_that_contradict_each_other_are_refused() {
    let site = Site::new();
    for (keys, cause) in [
        (LAYOUTS.replace("records = \"detail\"", ""), "which layouts are records"),
        (LAYOUTS.replace("= \"detail\"", "= \"details\""), "did you mean"),
        (LAYOUTS.replace("\"T\"", "\"D\""), "given twice"),
        (LAYOUTS.replace("layouts.trailer", "layouts.count"), "its own .count"),
        (format!("{LAYOUTS}\ncolumns = {{ a = 1 }}"), "either `columns` or `layouts`"),
        (format!("{LAYOUTS}\nlength = 15"), "from 16"),
        (format!("{LAYOUTS}\ntotals = 'cents'"), "only `footer_check` sees"),
        (format!("{LAYOUTS}\ntotals = 'day'\nfooter_check = 'true'"), "no record has the field"),
        (format!("on_change = 'append'\n{LAYOUTS}\n{CHECK}"), "still growing"),
    ] {
        site.job(&[FROM_FOLDER, &keys, TO_FOLDER]);
        site.try_run(&["check"]).exits(2).says(cause);
    }
}
