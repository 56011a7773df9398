use reqwest::header::{HeaderMap, HeaderValue, LINK};
use serde_json::{Value, json};

use super::*;

fn steps(path: &str) -> Vec<String> {
    path.split('.').filter(|step| !step.is_empty()).map(str::to_owned).collect()
}

fn outline(reply: &Value) -> Outline {
    Outline::of_json(format!("{reply:#}").as_bytes()).unwrap()
}

fn more(reply: &Value, records: &str) -> More {
    more_pages(&outline(reply), &steps(records), &HeaderMap::new(), true)
}

/// A page of two records at `items`, with these fields beside them.
fn page(mut fields: Value) -> Value {
    fields["items"] = json!([{"id": 1, "next": "/a"}, {"id": 2, "has_more": true}]);
    fields
}

#[test]
fn the_next_link_is_found_among_others_and_in_any_encoding() {
    let next = |header: &[u8]| next_link(&HeaderMap::from_iter([(LINK, HeaderValue::from_bytes(header).unwrap())]));
    let header = br#"</p?a=1,2;x>; rel="prev", </p?a=3,4>; title="next"; rel="last next", </z>; rel=first"#;
    assert_eq!(next(header).unwrap(), "/p?a=3,4");
    assert_eq!(next(b"</2>;\tREL=next").unwrap(), "/2");
    assert_eq!(next("</Köln>; rel=next".as_bytes()).unwrap(), "/K%C3%B6ln");
    assert_eq!(next(b"</K\xf6ln>; rel=next").unwrap(), "/K%F6ln");
    assert_eq!(next(br#"</1>; rel="next-archive"; title="next""#), None);
}

#[test]
fn a_link_to_the_same_host_keeps_tls() {
    let base = "https://api.example.com/a".parse().unwrap();
    assert_eq!(next_url(&base, "http://api.example.com/a?p=2"), "https://api.example.com/a?p=2");
    assert_eq!(next_url(&base, "http://api.example.com.other/a"), "http://api.example.com.other/a");
}

#[test]
fn an_outline_keeps_what_follows_long_lists() {
    let large = json!({"text": "]\"\\".repeat(40_000)});
    let found = outline(&json!({"a": vec![json!({"b": [1, 2]}); 500], "big": [large], "none": [], "next": "x"}));
    assert_eq!((found.longest_list, found.fields["a"].as_array().unwrap().len()), (500, 16));
    assert_eq!([&found.fields["big"], &found.fields["none"]], [&json!([{}]), &json!([])]);
    assert_eq!(found.fields["next"], "x");
    for other in ["[{}]", "{} {}", "{\"a\": [", "}", "text", ""] {
        assert!(Outline::of_json(other.as_bytes()).is_none(), "{other}");
    }
}

#[test]
fn a_plain_url_is_found_under_its_common_names() {
    for fields in [
        json!({"next": "/2"}),
        json!({"@odata.nextLink": "/2"}),
        json!({"done": false, "nextRecordsUrl": "/2"}),
        json!({"links": {"next": "/2"}, "meta": {"has_more": true}}),
        json!({"_links": {"next": {"href": "/2"}}}),
        json!({"paging": {"next": {"after": "7", "link": "/2"}}}),
        json!({"link": [{"relation": "self", "url": "/1"}, {"relation": "next", "url": "/2"}]}),
    ] {
        for records in ["items", ""] {
            assert_eq!(more(&page(fields.clone()), records), More::At("/2".into()), "{fields}");
        }
    }
}

#[test]
fn more_pages_without_a_url_are_named() {
    for (fields, name) in [
        (json!({"has_more": true, "next": null}), "has_more"),
        (json!({"isLast": false}), "isLast"),
        (json!({"meta": {"pagination": {"total_pages": 3}}}), "total_pages"),
        (json!({"total": 9, "maxResults": 2}), "total"),
        (json!({"total_count": 9}), "total_count"),
    ] {
        assert_eq!(more(&page(fields), "items"), More::Claimed(name.into()));
    }
    for (fields, name) in [
        (json!({"nextPageToken": "/a+b"}), "nextPageToken"),
        (json!({"response_metadata": {"next_cursor": "a"}}), "next_cursor"),
        (json!({"next_page": 2}), "next_page"),
        (json!({"offset": "itr1/rec2"}), "offset"),
        (json!({"cursor": "abc"}), "cursor"),
        (json!({"metadata": {"continue": "abc"}}), "continue"),
    ] {
        assert_eq!(more(&page(fields), "items"), More::Cursor(name.into()));
    }
    let of_account = json!({"account_id": 1, "invoices": [{"n": 1}], "next": "?page=2"});
    assert_eq!(more(&of_account, ""), More::At("?page=2".into()));
    let graph = json!({"data": {"orders": {"nodes": [{"id": 1}], "pageInfo": {"hasNextPage": true}}}});
    for records in ["data.orders.nodes", ""] {
        assert_eq!(more(&graph, records), More::Claimed("hasNextPage".into()));
    }
}

#[test]
fn a_last_page_and_the_fields_of_a_record_name_no_more_pages() {
    for fields in [
        json!({}),
        json!({"next": null, "total_count": 9}),
        json!({"next_cursor": "a", "has_more": false}),
        json!({"next_page": "/2", "end_of_stream": true}),
        json!({"next_cursor": 0, "nextPageToken": "", "links": {"next": {"href": null}}}),
        json!({"total": 99, "limit": 50, "offset": 0, "total_pages": 1, "total_count": 2}),
        json!({"account": {"next": "2026-03-01"}}),
    ] {
        assert_eq!(more(&page(fields.clone()), "items"), More::No, "{fields}");
    }
    for record in [
        json!({"next": "/2", "has_more": true}),
        json!({"order_id": 1, "lines": [{"n": 1}], "next": "/orders/2"}),
        json!({"tags": ["a"], "next": "tomorrow"}),
        json!({"title": "Dune", "pages": 412, "authors": [{"born": 1920}], "next": "Dune Messiah"}),
        json!({"id": 1, "cards": {"data": [], "has_more": true}}),
    ] {
        assert_eq!(more(&record, ""), More::No, "{record}");
    }
    assert_eq!(more(&json!({"page": {"next": "/2"}}), "page"), More::No);
}

#[test]
fn xml_names_its_next_page_too() {
    let more = |xml: &str| {
        let (_, outline) = Outline::of_xml(xml.as_bytes()).unwrap();
        more_pages(&outline, &steps("entry"), &HeaderMap::new(), true)
    };
    let feed = r#"<feed><link rel="self" href="/1"/><entry/><entry/><link rel="next" href="?a&amp;b"/></feed>"#;
    assert_eq!(more(feed), More::At("?a&b".into()));
    assert_eq!(more("<r><entry/><next>/2?a&amp;b</next></r>"), More::At("/2?a&b".into()));
    assert_eq!(more("<r><IsTruncated>true</IsTruncated></r>"), More::Claimed("IsTruncated".into()));
    assert_eq!(more("<r><entry><next>/2</next></entry><NextToken/></r>"), More::No);
}

#[test]
fn a_source_tells_an_error_from_a_record() {
    let reports = |reply: Value, records: &str| reports_error(&outline(&reply).fields, &steps(records));
    assert!(reports(json!({"ok": false, "items": []}), "items"));
    assert!(reports(json!({"status": "error", "message": "later"}), ""));
    assert!(reports(page(json!({"timed_out": true})), "items"));
    assert!(reports(json!({"data": {"a": [null]}, "errors": [{"path": ["a", 0, "id"]}]}), "data.a"));
    assert!(!reports(json!({"data": {"a": [{}]}, "errors": [{"path": ["b"]}]}), "data.a"));
    assert!(!reports(json!({"build": 7, "success": false, "failures": 3}), ""));
    assert!(!reports(json!({"items": [], "error": {"code": "ok", "log_id": "a"}}), "items"));
}

#[test]
fn a_sink_tells_an_error_from_an_echo() {
    let mut sent = SentFields::default();
    sent.add(&json!([{"event": {"error": "Disk full", "ok": "false"}}]));
    for (reply, wanted) in [
        (json!({"ok": false, "error": "invalid_auth"}), Some(Complaint::OnlyAnError)),
        (json!({"data": {"create": null}, "errors": [{}]}), Some(Complaint::OnlyAnError)),
        (json!({"success": 0, "message": "no"}), Some(Complaint::OnlyAnError)),
        (json!({"took": 3, "errors": true, "items": []}), Some(Complaint::WithResults)),
        (json!([{"success": true}, {"success": false}]), Some(Complaint::WithResults)),
        (json!({"results": [{"error": "no"}]}), Some(Complaint::WithResults)),
        (json!({"data": {"create": {"userErrors": [{}]}}}), Some(Complaint::WithResults)),
        (json!({"responses": [{"id": "1", "status": 400}]}), Some(Complaint::WithResults)),
        (json!({"compositeResponse": [{"httpStatusCode": 400}]}), Some(Complaint::WithResults)),
        (json!([{"ErrorCode": 406}]), Some(Complaint::WithResults)),
        (json!([{"_id": "a", "status": "rejected"}]), Some(Complaint::WithResults)),
        (json!({"Successful": [], "Failed": [{}]}), Some(Complaint::WithResults)),
        (json!({"Status": "OK", "Invoices": [{"HasErrors": true}]}), Some(Complaint::WithResults)),
        (json!({"ErrorCode": 0, "Failed": [], "responses": [{"status": 201}]}), None),
        (json!({"partialSuccess": {"rejectedSpans": 2}}), Some(Complaint::WithResults)),
        (json!({"partialSuccess": {"rejectedSpans": "0", "errorMessage": "slow down"}}), None),
        (json!({"partialSuccess": {}}), None),
        (json!({"requestId": "a", "success": false, "errors": [{"code": "606"}]}), Some(Complaint::OnlyAnError)),
        (json!({"FailedRecordCount": 1}), Some(Complaint::WithResults)),
        (json!({"id": 1, "error": "disk full", "ok": false}), None),
        (json!({"id": 1, "status": "failed", "attempts": [{"error": "no"}]}), None),
        (json!({"errors": false, "error": "0", "failures": [], "errcode": 0}), None),
    ] {
        assert_eq!(complaint(&reply, &sent), wanted, "{reply}");
        assert!(may_complain(reply.to_string().as_bytes()));
    }
}
