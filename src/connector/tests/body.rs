use super::*;

#[test]
fn a_content_type_names_the_format_and_the_encoding() {
    for (content_type, wanted) in [
        ("Application/JSON; charset=utf-8", Some("json")),
        ("application/vnd.api+json", Some("json")),
        ("application/x-ndjson", Some("jsonl")),
        ("application/atom+xml", Some("xml")),
        ("text/csv;header=present", Some("csv")),
        ("text/plain", None),
    ] {
        assert_eq!(extension(Some(content_type)), wanted, "{content_type}");
    }
    assert_eq!(charset(Some("text/csv; Charset=\"latin1\"")).as_deref(), Some("latin1"));
}
