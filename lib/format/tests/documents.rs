use super::*;
use crate::settings::XmlReading;

#[test]
fn json_gives_the_same_records_however_it_is_laid_out_or_named() {
    let (one, two) = (r#"{"id":123456789012345678901,"p":[0.10000000000000000001]}"#, r#"{"s":"a \" b"}"#);
    let pretty = "[\r\n  {\n \"id\" : 123456789012345678901,\n\t\"p\": [ 0.10000000000000000001 ]\n },\n {\"s\": \"a \\\" b\"}\n]";
    for name in ["a.json", "a.jsonl", "a.txt", "a.csv", "a.NDJSON.gz"] {
        for text in [&format!("[{one},{two}]"), &format!("{one}\r\n\r\n\u{feff}{two}"), pretty] {
            assert_eq!(read(name, text).records(), [one, two], "{name}: {text}");
        }
    }
    assert_eq!(read("a.json", format!("{one}{two} [{one}][]")).records(), [one, two, one]);
}

#[test]
fn a_path_leads_through_objects_and_lists() {
    let text =
        r#"{"n": {"items": [0]}, "s": "]}\"", "data": [{"items": [1, [2]]}, {"items": null}, {"items": {"a": 3}}]}"#;
    assert_eq!(read_with("a.json", text, &at_path("data.items")).records(), ["1", "[2]", r#"{"a":3}"#]);
    for empty in [r#"{"data": {"items": []}}"#, r#"{"data": null}"#, r#"{"data": []}"#] {
        read_with("a.json", empty, &at_path("data.items")).is(&[]);
    }
}

#[test]
fn a_path_that_leads_nowhere_is_an_error_that_lists_what_is_there() {
    read_with("a.json", r#"{"data": {"rows": [1]}}"#, &at_path("data.items")).fails_with("data.rows");
    read_with("a.json", r#"{"other": [], "data": {"items": "none"}}"#, &at_path("items")).fails_with("other, data");
    read_with("a.xml", "<a><row><id>1</id></row></a>", &at_path("a.item")).fails_with("a.row");
    read_with("a.xml", "<a><rows><row/></rows></a>", &at_path("a.items.item")).fails_with("a.rows.row");
    read_with("a.xml", "<a><count>0</count></a>", &at_path("a.item")).is(&[]);
}

#[test]
fn a_document_without_the_last_step_is_empty_only_if_that_is_allowed() {
    let allowed = ReadFormat { allow_empty: Some(true), ..at_path("a.item") };
    let statement = "<a><balance><sum>5</sum></balance></a>";
    for (name, text) in [("a.json", "{}"), ("a.json", r#"{"a": {"count": 0}}"#), ("a.xml", statement)] {
        read_with(name, text, &at_path("a.item")).fails_with("allow_empty");
        read_with(name, text, &allowed).is(&[]);
    }
    read_with("a.json", r#"{"error": "no"}"#, &allowed).fails_with("nothing at");
    read_with("a.xml", "<error><text>no</text></error>", &ReadFormat { records: Some("a.b.item".into()), ..allowed })
        .fails_with("nothing at");

    let proven = options(&at_path("a.item")).with_proof(true, Default::default());
    let mut reader = Reader::open(input(statement), "a.xml", &proven, Start::Beginning).unwrap();
    assert!(reader.next_piece().unwrap().is_none() && reader.lacked_records());
    drain(Reader::open(input("{}"), "a.json", &proven, Start::Beginning)).fails_with("nothing at");
}

#[test]
fn mixed_content_keeps_the_order_of_its_words() {
    let expected = r##"{"b":{"i":"c&","#text":"b c&"},"#text":"a b c& <d>"}"##;
    read("a.xml", "<r><p>a <b>b <i>c&amp;</i></b> <![CDATA[<d>]]></p></r>").is(&[(1, expected)]);
}

#[test]
fn a_bad_json_value_costs_only_itself() {
    let bad = [r#"{"a":NaN}"#, r#"{"a":01}"#, r#"{"a":"\ud800"}"#, "{\"a\":\"\t\"}", r#"{"a":1,}"#];
    let deep = "[".repeat(257) + &"]".repeat(257);
    for bad in bad.into_iter().chain([deep.as_str()]) {
        read("a.json", format!("[1,\n{bad},\n2]")).is(&[(1, "1"), (2, &format!("! {bad}: ")), (3, "2")]);
    }
    for name in ["a.jsonl", "a.json"] {
        for bad in [r#"{"a":"cut"#, r#"{"a":"#, "{'a':1}", "oops 5 times", r#""a": 1}"#, r#"{"a" 1}"#] {
            read(name, format!("{{}}\n{bad}\n{{}}\n{{}}")).is(&[
                (1, "{}"),
                (2, &format!("! {bad}")),
                (3, "{}"),
                (4, "{}"),
            ]);
        }
    }
}

#[test]
fn a_document_that_is_cut_short_or_broken_fails_after_the_records_before() {
    for (name, text, cause) in [
        ("a.json", "[{\"a\":\"1\"},\n{\"a\"", "line 2: the JSON is cut short"),
        ("a.json", r#"[{"a":"1"}"#, "cut short"),
        ("a.json", r#"[{"a":"1"} {"a":2}]"#, "expected a comma"),
        ("a.xml", "<r><i><a>1</a></i>", "cut short"),
        ("a.xml", "<r><i><a>1</a></i>\n<i><a>2</b></i></r>", "line 2: not well-formed"),
    ] {
        let outcome = read(name, text);
        assert_eq!(outcome.texts(), [r#"{"a":"1"}"#]);
        outcome.fails_with(cause);
    }
}

#[test]
fn a_record_past_the_size_limit_is_bad_but_its_surroundings_may_be_any_size() {
    let big = "x".repeat(500_000);
    let cases = [
        ("a.json", format!("[{{\"a\":\"{big}\"}},\n{{\"a\":\"1\"}}]"), ReadFormat::default()),
        ("a.jsonl", format!("{{\"a\":\"{big}\"}}\n{{\"a\":\"1\"}}"), ReadFormat::default()),
        ("a.json", format!("{{\"x\":[\"{big}\"],\"r\":[\"{big}\",\n{{\"a\":\"1\"}}]}}"), at_path("r")),
        ("a.xml", format!("<r><x>{big}</x><i><a>{big}</a></i>\n<i><a>1</a></i></r>"), at_path("r.i")),
    ];
    for (name, text, format) in cases {
        let outcome = drain(Reader::open(input(text), name, &limited(&format, 1000), Start::Beginning));
        outcome.is(&[(1, "! "), (2, r#"{"a":"1"}"#)]);
    }
}

#[test]
fn xml_has_the_documented_shape() {
    let text = r#"<?xml version="1.0"?><!DOCTYPE r [<!ENTITY co "Acme &amp; Co">]><!-- note -->
<n:r xmlns:n="urn:n">
  <n:order id="7" by='&co;'>
    <item>a</item><note> &lt;&#233;<![CDATA[<b>]]>&co; </note><item sku="1">b</item>
    <none xsi:nil="true"/><empty/><first_x0020_name>Ann</first_x0020_name><p>Hi <b>you</b> all</p>
  </n:order>
  <n:order/><total>2</total>
</n:r>"#;
    let order = concat!(
        r##"{"@id":"7","@by":"Acme & Co","item":["a",{"@sku":"1","#text":"b"}],"note":" <é<b>Acme & Co ","none":null,"##,
        r##""empty":"","first name":"Ann","p":{"b":"you","#text":"Hi you all"}}"##
    );
    read("a.xml", text).is(&[(3, order), (7, "{}"), (7, r#"{"total":"2"}"#)]);
    for path in ["r.order", "order", "n:r.n:order"] {
        read_with("a.xml", text, &at_path(path)).is(&[(3, order), (7, "{}")]);
    }
}

#[test]
fn settings_pin_lists_and_prefixes() {
    let xml: XmlReading = toml::from_str("arrays = ['n:item']\nkeep_prefixes = true").unwrap();
    let format = ReadFormat { xml, ..at_path("order") };
    read_with("a.xml", "<order><n:item>a</n:item></order>", &format).is(&[(1, r#"{"n:item":["a"]}"#)]);
}

#[test]
fn entities_cannot_reach_outside_or_multiply() {
    let declared = r#"<!DOCTYPE r [<!ENTITY file SYSTEM "file:///etc/hostname"><!ENTITY a "aa"><!ENTITY b "&a;&a;">]>"#;
    let text = format!("{declared}<r><i>&file;</i><i>&b;</i><i>AT&T</i><i x='&b;'/><i>&a;</i></r>");
    read("a.xml", text).is(&[
        (1, "! <i>&file;"),
        (1, "! <i>&b;"),
        (1, "! <i>AT&T"),
        (1, "! <i x"),
        (1, r#"{"i":"aa"}"#),
    ]);
}

#[test]
fn xml_nested_too_deep_is_bad_and_the_next_record_is_read() {
    let text = format!("<r>{}{}<i>1</i></r>", "<a>".repeat(300), "</a>".repeat(300));
    let outcome = read("a.xml", text);
    outcome.is(&[(1, "! <a>"), (1, r#"{"i":"1"}"#)]);
    assert!(outcome.items[0].1.contains("256 deep"));
}

#[test]
fn each_line_of_a_log_is_a_record() {
    read("a.log", "[1] a,b\r\n\nc").is(&[(1, r#"{"line":"[1] a,b"}"#), (2, r#"{"line":""}"#), (3, r#"{"line":"c"}"#)]);
}
