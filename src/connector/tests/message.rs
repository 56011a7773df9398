use super::testing::request;
use super::*;

#[test]
fn a_field_cannot_break_out_of_its_header() {
    let template = header_template("for {who}").unwrap();
    let request = request(&[r#"{"who":"é\r\nAdmin: yes"}"#], 0);
    assert_eq!(fill_header(&template, &request.members[0].batch, 0).unwrap(), "for é%0D%0AAdmin: yes");
}

#[test]
fn braces_that_name_no_field_are_text() {
    for value in [r#"{"path": "/a"}"#, "pass{word", "plain"] {
        assert!(header_template(value).is_none(), "{value}");
    }
}

#[test]
fn a_key_is_a_well_formed_uuid() {
    assert_eq!(key_text(u128::MAX), "ffffffff-ffff-8fff-bfff-ffffffffffff");
    assert_eq!(key_text(1), "00000000-0000-8000-8000-000000000001");
}
