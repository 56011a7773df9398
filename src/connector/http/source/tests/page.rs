use super::*;

#[test]
fn the_next_link_is_found_among_others() {
    let header = r#"</p?a=1,2;x>; rel="prev", </p?a=3,4>; title="next"; rel="last next", </z>; rel=first"#;
    assert_eq!(next_link(header), Some("/p?a=3,4"));
    assert_eq!(next_link("</2>;REL=next"), Some("/2"));
    assert_eq!(next_link(r#"</1>; rel="next-archive"; title="next""#), None);
}
