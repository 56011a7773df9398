use super::*;

const CLEAN: &str = "id,name\n1,Ann\n2,Bo\n";
const RECORDS: [&str; 2] = [r#"{"id":"1","name":"Ann"}"#, r#"{"id":"2","name":"Bo"}"#];

#[test]
fn files_as_people_save_them_give_the_same_records() {
    let saved = [
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t").replace('\n', "\r\n"),
        CLEAN.replace(',', "|").replace('\n', "\r"),
        CLEAN.replace('\n', "\r\r\n"),
        CLEAN.replace(',', ", "),
        CLEAN.replace('\n', ",,\n"),
        CLEAN.trim_end().to_owned(),
        format!("{CLEAN}\x1a"),
        format!("\u{feff}\u{feff}{CLEAN}"),
        format!("sep=:\n{}", CLEAN.replace(',', ":")),
        format!("\n \n,\n{CLEAN},\n\n"),
        format!("Staff\n{CLEAN}"),
        format!("Staff list,\nExported 1 March,\n,\n{CLEAN}"),
        format!("Staff, by number\n\n{}", CLEAN.replace(',', ";")),
        format!("# made by a script\n{CLEAN}"),
        "id,name\n1,Ann,\n2,Bo,\n".into(),
        "\"id\",\"name\"\n\"1\",\"Ann\" \n\"2\",\"Bo\"".into(),
        "'id','name'\n'1','Ann'\n'2','Bo'".into(),
        "id,'name'\n1,'Ann'\n'2',Bo".into(),
        format!("Account:,Savings\nOwner:,Kim\n{CLEAN}"),
        format!("Account,12345,Currency,EUR\n\n{CLEAN}"),
    ];
    for text in saved {
        let outcome = read("a.csv", &text);
        assert_eq!(outcome.texts(), RECORDS, "{text:?}: {:?}", outcome.failure);
    }
}

#[test]
fn a_ragged_early_row_is_not_taken_for_a_header_under_titles() {
    read("a.csv", "id,v\n1,a\n2,b,extra\n3,c\n").is(&[
        (2, r#"{"id":"1","v":"a"}"#),
        (3, "! 2,b,extra: 3 fields, but the header has 2"),
        (4, r#"{"id":"3","v":"c"}"#),
    ]);
    read("a.csv", "id,v\n1,a,x\n2,b,y\n").is(&[(2, "! 1,a,x"), (3, "! 2,b,y")]);
    read("a.csv", "name,city\nAnn,Rome,x\nBo,Oslo,y\n").is(&[(2, "! Ann"), (3, "! Bo")]);
    read("a.csv", "name\nSmith,Ann\nBo\nCy\n").is(&[(2, "! Smith,Ann"), (3, r#"{"name":"Bo"}"#), (4, "{")]);
    read("a.csv", "id,,\n1,a,b\n").is(&[(2, r#"{"id":"1","column_2":"a","column_3":"b"}"#)]);
    read("a.csv", "Staff\n\nid,v\n1,a\nEnd\n").is(&[(4, r#"{"id":"1","v":"a"}"#), (5, "! End")]);
    read("a.csv", ",name\na,Ann\n").is(&[(2, r#"{"column_1":"a","name":"Ann"}"#)]);
}

#[test]
fn what_reads_two_ways_stops_and_names_the_setting() {
    for (text, setting, keys, first) in [
        ("a,b;c\n1,5;2\n", "`delimiter`", "delimiter = ';'", r#"{"a,b":"1,5","c":"2"}"#),
        ("tags\na;b\nc;d\n", "`skip_rows`", "skip_rows = 0", r#"{"tags":"a;b"}"#),
        ("tags\na;b\nc;d\n", "`skip_rows`", "skip_rows = 1", r#"{"a":"c","b":"d"}"#),
        ("Who,,,Sum\na,b,c,d\n1,2,3,4\n", "`skip_rows`", "skip_rows = 1", r#"{"a":"1","b":"2","c":"3","d":"4"}"#),
        ("a,,\nx,y,z\nx,y,z\n", "`skip_rows`", "skip_rows = 0", r#"{"a":"x","column_2":"y","column_3":"z"}"#),
        ("1,Ann\n2,Bo\n", "`header`", "header = false", r#"{"column_1":"1","column_2":"Ann"}"#),
        ("1,Ann\n2,Bo\n", "`columns`", "columns = ['id', 'name']", RECORDS[0]),
    ] {
        read("a.csv", text).fails_with(setting);
        assert_eq!(read_with("a.csv", text, &csv_with(keys)).records()[0], first);
    }
    read("notes.txt", "Please do not delete this folder.\nThanks\n").fails_with("`format`");
}

#[test]
fn account_lines_above_the_header_are_no_records() {
    for above in [
        "Account:,Savings\nBalance,\"1,200.00\"\n\nMovements\n",
        "Seller,Example\nFrom,03/01/2026\n",
        "Seller,Example\n",
        "Seller,Example,\nFrom,03/01/2026,\n",
        "Account statement,,\nAccount,Savings,\nBalance,12.50,\n",
    ] {
        let outcome = read("a.csv", format!("{above}id,v,day\n1,a,02/03/2026\n2,b,03/03/2026\n"));
        assert_eq!(outcome.records().len(), 2, "{above}");
        assert_eq!(outcome.records()[0], r#"{"id":"1","v":"a","day":"02/03/2026"}"#, "{above}");
    }
    read("a.csv", "Seller,Example\nLand,Peru\nname,city,land\nAnn,Rome,Italy\n").fails_with("`skip_rows`");
    let text = input("Seller,Example\nname,city,land\nAnn,Rome,Italy\n");
    let mut reader = Reader::open(text, "a.csv", &options(&ReadFormat::default()), Start::Beginning).unwrap();
    let Ok(Some(Piece::Bad { error, .. })) = reader.next_piece() else { panic!() };
    assert!(error.help().unwrap().contains("skip_rows = 1"), "{error}");
}

#[test]
fn another_delimiter_never_stays_in_the_values() {
    for delimiter in ["~|~", "||", "|~|", "^", "::", "\x01", "¦", "#;#"] {
        read("a.csv", CLEAN.replace(',', delimiter)).fails_with(&format!("the delimiter seems to be {delimiter:?}"));
    }
    read("a.csv", "price$,order#,n\n5$,7,1\n").is(&[(2, r#"{"price$":"5$""#)]);
    read("a.csv", "a,,b\nx,,y\n").is(&[(2, r#"{"a":"x","column_2":"","b":"y"}"#)]);
    read("a.csv", "'id',name\n1,\"Ann\"\n").fails_with("`quote`");
}

#[test]
fn a_long_delimiter_and_comments_can_be_set() {
    for delimiter in ["~|~", "||", "¦", " | "] {
        let text = "# a \"note\nid,v\n1,\"x,y\"\n#2,b\n3,a~|b¨\n".replace(',', delimiter);
        let format = csv_with(&format!("delimiter = '{delimiter}'\ncomment = '#'"));
        let first = format!(r#"{{"id":"1","v":"x{delimiter}y"}}"#);
        read_with("a.csv", &text, &format).is(&[(3, &first), (5, r#"{"id":"3","v":"a~|b¨"}"#)]);
        resumes_anywhere("a.csv", text.as_bytes(), &format);
    }
}

#[test]
fn the_lines_above_the_header_are_kept_through_a_restart() {
    let text = format!("Account:,Savings\r\nOwner:,Kim\r\n\r\n{CLEAN}");
    for format in [ReadFormat::default(), csv_with("skip_rows = 3")] {
        let whole = read_with("a.csv", &text, &format);
        let tail = drain(Reader::open(input(&text), "a.csv", &options(&format), resume(&whole.bookmarks[0], true)));
        assert_eq!([whole.title_lines, tail.title_lines], [["Account:,Savings", "Owner:,Kim", ""]; 2]);
    }
}

#[test]
fn a_stray_quote_in_a_tsv_swallows_no_rows() {
    let text = format!("id\tv\n1\t\"a\n2\tb\n3\t5\"\n4\t\"two\nlines\"\n5\t{}\n", "x".repeat(100));
    read("a.tsv", &text).is(&[
        (2, "! 1\t\"a: a quote opens"),
        (3, "{"),
        (4, "{"),
        (5, r#"{"id":"4","v":"two\n"#),
        (7, "{"),
    ]);
    assert_eq!(read_with("a.tsv", &text, &csv_with("quote = '\"'")).records().len(), 3);
}

#[test]
fn decimal_commas_and_years_do_not_mislead() {
    read("a.csv", "a;b\n1,5;2,5\n").is(&[(2, r#"{"a":"1,5","b":"2,5"}"#)]);
    read("a.csv", "Name, Vorname;Preis, netto\nA, B;1,5\n").is(&[(2, r#"{"Name, Vorname":"A, B""#)]);
    read("a.csv", "land,2025,2026\nCH,1,2\n").is(&[(2, r#"{"land":"CH","2025":"1","2026":"2"}"#)]);
}

#[test]
fn repeated_and_empty_names_lose_no_value() {
    let expected = r#"{"c":"1","c_3":"2","c_2":"3","column_4_2":"4","column_4":"5","c_4":"6"}"#;
    read("a.csv", "c,c,c_2,,column_4,c\n1,2,3,4,5,6\n").is(&[(2, expected)]);
}

#[test]
fn a_late_value_under_an_unnamed_column_adds_the_column() {
    let outcome = read("a.csv", format!("id,\n{}2,late\n", "1,\n".repeat(200)));
    assert_eq!(outcome.records()[199..], [r#"{"id":"1"}"#, r#"{"id":"2","column_2":"late"}"#]);
}

#[test]
fn one_row_with_an_extra_empty_cell_may_be_shifted_and_is_bad() {
    read("a.csv", "id,name,note\n1,Ann,\n2,Smith,Bo,\n").is(&[(2, "{"), (3, "! 2,Smith,Bo,: 4 fields")]);
}

#[test]
fn quotes_and_line_breaks_in_cells_are_kept_and_lines_are_counted() {
    read("a.csv", "id,v\r\n1,\"a\r\nb\"\r\n\r\n2,27\" \n3,\"\"\"\"\n\"\",\n").is(&[
        (2, r#"{"id":"1","v":"a\r\nb"}"#),
        (5, r#"{"id":"2","v":"27\" "}"#),
        (6, r#"{"id":"3","v":"\""}"#),
        (7, r#"{"id":"","v":""}"#),
    ]);
    read_with("a.csv", "v\n\"a\\\"b\"\nc\\,d\n", &csv_with(r"escape = '\'"))
        .is(&[(2, r#"{"v":"a\"b"}"#), (3, r#"{"v":"c,d"}"#)]);
    read_with("a.csv", "v\n\"a\n", &csv_with("quote = ''")).is(&[(2, r#"{"v":"\"a"}"#)]);
}

#[test]
fn a_stray_quote_costs_only_its_own_row() {
    read("a.csv", "id,v\n1,\"a\n2,b\n3,\"c\"\n").is(&[(2, "! 1,\"a: text follows"), (3, "{"), (4, "{")]);
    read("a.csv", "id,v\n1,\"a\n2,b\n").is(&[(2, "! 1,\"a: a quote is never closed"), (3, "{")]);
    read("a.csv", "id,v\n1,\"two\nlines \"x\" end\"\n2,b\n").is(&[(2, "! 1,\"two\nlines"), (4, "{")]);
}

#[test]
fn ragged_rows_can_be_padded_or_kept() {
    let text = "a,b\n1\n2,x,y\n";
    read_with("a.csv", text, &csv_with("ragged = 'pad'")).is(&[(2, r#"{"a":"1","b":""}"#), (3, "! 2,x,y")]);
    read_with("a.csv", text, &csv_with("ragged = 'keep'")).is(&[(2, "{"), (3, r#"{"a":"2","b":"x","column_3":"y"}"#)]);
}

#[test]
fn a_footer_is_not_a_record_and_is_checked() {
    let format = csv_with("footer_check = '.footer == [\"TOTAL\", \"\\(.count)\", \"x\"]'");
    assert_eq!(read_with("a.csv", format!("{CLEAN}\nTOTAL,2,x\n\n"), &format).records(), RECORDS);
    read_with("a.csv", format!("{CLEAN}TOTAL,3,x"), &format).fails_with("footer_check fails");
    read_with("a.csv", CLEAN, &format).fails_with("footer_check fails");
    read_with("a.csv", "id,name\n", &format).fails_with("footer_check fails");
    read_with("a.csv", "", &format).fails_with("footer_check");
    assert_eq!(read_with("a.csv", format!("{CLEAN}a\nb"), &csv_with("skip_footer = 2")).records(), RECORDS);
}

#[test]
fn a_row_past_a_limit_is_bad_and_the_next_is_read() {
    let options = limited(&ReadFormat::default(), 1000);
    let read = |text: String| drain(Reader::open(input(text), "a.csv", &options, Start::Beginning));
    for repeats in [300, 300_000] {
        let outcome = read(format!("id,v\n1,\"{}\"\n2,b\n", "3,c\n".repeat(repeats)));
        outcome.is(&[(2, "! 1,\"3,c"), (repeats as u64 + 3, r#"{"id":"2""#)]);
        assert!(outcome.items[0].1.contains("max_record_size"));
    }
    read(format!("id,v\n1,\"{}", "text\n".repeat(100_000))).fails_with("line 2: the record is larger");
    super::read("a.csv", "a,".repeat(70_000)).fails_with("65536 columns");
}

#[test]
fn a_file_without_records_is_no_fault() {
    for name in ["a.csv", "a.json", "a.jsonl", "a.xml", "a"] {
        for text in ["", "\u{feff}", " \r\n"] {
            read(name, text).is(&[]);
        }
    }
    read("a.csv", "id,name").is(&[]);
}

#[test]
fn senseless_settings_are_refused() {
    let cases = [
        (csv_with("delimiter = ''"), "csv.delimiter"),
        (csv_with("comment = ''"), "csv.comment"),
        (csv_with("delimiter = '\"'"), "csv.delimiter"),
        (csv_with("columns = ['a', 'a']"), "csv.columns"),
        (csv_with("footer_check = '.count =='"), "csv.footer_check"),
        (ReadFormat { format: Some(Format::Json), ..csv_with("header = true") }, "csv"),
        (ReadFormat { growing: true, ..csv_with("skip_footer = 1") }, "csv"),
        (ReadFormat { encoding: Some("ebcdic".into()), ..ReadFormat::default() }, "encoding"),
        (ReadFormat { decode_command: Some(Vec::new()), ..ReadFormat::default() }, "decode_command"),
        (at_path("$.items[*]"), "records"),
    ];
    for (format, key) in cases {
        assert_eq!(ReadOptions::new(&format, &Context::in_folder(Path::new("/"))).err().unwrap().key(), Some(key));
    }
}
