use super::*;

#[test]
fn a_secret_is_hidden_however_it_is_echoed() {
    let mut redactor = Redactor::default();
    redactor.hide("a/b c\"d");
    let said = br#"a/b c"d, a%2Fb%20c%22d, a%2Fb+c%22d, a/b c\"d, a\/b c\"d"#;
    assert_eq!(redactor.excerpt(said), "***, ***, ***, ***, ***");
}

#[test]
fn an_excerpt_is_one_short_line() {
    let redactor = Redactor::default();
    assert_eq!(redactor.excerpt(b"one\r\n\x1b[2Jtwo\n"), "one [2Jtwo");
    assert_eq!(redactor.excerpt("é".repeat(1000).as_bytes()).chars().count(), EXCERPT_CHARS + 1);
}
