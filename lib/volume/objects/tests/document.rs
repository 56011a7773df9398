use super::*;

#[test]
fn a_document_gives_its_values_and_a_cut_one_is_refused() {
    let text = " <?xml version=\"1.0\"?><R xmlns=\"x\"><A>&#34;a&amp;b&quot;</A><G><A>1</A></G><G><A>2</A></G></R>";
    let document = Element::parse(text.as_bytes()).unwrap();
    assert_eq!(document.text("A").unwrap(), "\"a&b\"");
    assert_eq!(document.all("G").filter_map(|group| group.text("A")).collect::<Vec<_>>(), ["1", "2"]);
    assert!((0..text.len()).all(|length| Element::parse(&text.as_bytes()[..length]).is_err()));
}
