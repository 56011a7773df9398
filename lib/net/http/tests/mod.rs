use super::*;

fn url(text: &str) -> Url {
    Url::parse(text).unwrap()
}

#[test]
fn only_the_same_origin_or_its_tls_twin_is_home() {
    let home = url("http://a.example/x");
    assert!(same_host(&home, &url("http://a.example:80/y")));
    assert!(same_host(&home, &url("https://a.example/y")));
    for other in ["http://b.example/x", "http://a.example:81/x", "http://a.example.b.example/"] {
        assert!(!same_host(&home, &url(other)), "{other}");
    }
    assert!(!same_host(&url("https://a.example/"), &home));
}

#[test]
fn a_link_never_leaves_tls_or_http() {
    let base = url("https://a.example/v1/items?page=1");
    assert_eq!(link(&base, "?page=2").unwrap().as_str(), "https://a.example/v1/items?page=2");
    assert_eq!(link(&base, "//u:p@b.example/").unwrap().as_str(), "https://b.example/");
    assert!(link(&base, "http://a.example/").is_err());
    assert!(link(&base, "file:///items").is_err());
}
