use super::*;

fn differs(template: &str, one: &str, other: &str) -> bool {
    let account = |value| Account::of(&Url::parse(&format!("https://{}", template.replace('@', value))).unwrap(), None);
    account(one).difference(&account(other)).is_some()
}

const UUIDS: [&str; 2] = ["0b7e2a52-6f0c-4d0e-9d55-0c1f3b1a7e01", "0b7e2a52-6f0c-4d0e-9d55-0c1f3b1a7e02"];
const TOKENS: [&str; 2] = ["xK29dLq0Zr81mNb4", "p7Hs3Vw9Qa5Tt0Yc"];

#[test]
fn another_account_is_told_apart() {
    for template in
        ["a.example/v1/@/orders", "a.example/act_@/ads", "@.a.example/orders", "a.example/o?account=@&since=_"]
    {
        assert!(differs(template, "10000000001", "10000000002"), "{template}");
    }
    assert!(differs("a.example/@/orders", UUIDS[0], UUIDS[1]));
    assert!(differs("a.example/accounts/@/orders", TOKENS[0], TOKENS[1]));
    for name in ["author", "project_key", "shop", "discount", "max_price", "code"] {
        assert!(differs(&format!("a.example/o?{name}=@"), "1", "2"), "{name}");
    }
    assert!(differs("a.example/o?since=_@", "", "&status=open"));
}

#[test]
fn secrets_page_sizes_and_the_order_of_parameters_are_not() {
    for name in ["key", "api_key", "apiKey", "access_token", "client-secret", "X-Amz-Signature", "sig", "code"] {
        assert!(!differs(&format!("a.example/o?{name}=@"), TOKENS[0], TOKENS[1]), "{name}");
    }
    for name in ["limit", "per_page", "pageSize", "page[size]", "$top", "maxResults", "sysparm_limit"] {
        assert!(!differs(&format!("a.example/o?{name}=@"), "50", "500"), "{name}");
    }
    assert!(!differs("a.example/feed/@/orders", TOKENS[0], TOKENS[1]));
    assert!(!differs("a.example/tokens/@/orders", UUIDS[0], UUIDS[1]));
    assert!(!differs("a.example/o?@", "a=1&b=2&since=_", "b=2&from=_&a=1&limit=5"));
    assert!(!differs("@.example/o", "api1", "api2"));
}

#[test]
fn a_body_counts_like_a_query() {
    let account = |body| Account::of(&Url::parse("https://a.example/search").unwrap(), Some(body));
    let first = account(r#"{shop: "north", size: 50, since: $watermark}"#);
    assert_eq!(first.difference(&account(r#"{"size": 99, "shop": "north", since: $watermark}"#)), None);
    assert_eq!(first.difference(&account(r#"{shop: "south", size: 50}"#)), Some("`shop` in `body`"));
}
