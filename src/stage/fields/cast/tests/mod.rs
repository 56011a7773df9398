use super::*;

fn cast(kind: &str, mark: Option<DecimalMark>, text: &str) -> Result<String> {
    let mut out = String::new();
    let cast = Cast::new(kind, mark)?;
    let result = cast.apply(&Cell::text(text), &mut out);
    if let Some(kind) = cast.keeps(text) {
        assert_eq!(result.as_ref().ok(), Some(&Cell::of(kind, text)));
    }
    Ok(result?.as_text().unwrap_or("null").to_owned())
}

#[track_caller]
fn reads(kind: &str, mark: Option<DecimalMark>, expected: &str, texts: &[&str]) {
    for text in texts {
        assert_eq!(cast(kind, mark, text).unwrap(), expected, "{text}");
    }
}

#[track_caller]
fn refuses(kind: &str, mark: Option<DecimalMark>, cause: &str, texts: &[&str]) {
    for text in texts {
        let error = cast(kind, mark, text).expect_err(text);
        assert!(error.to_string().contains(cause), "{text}: {error}");
    }
}

#[test]
fn numbers_are_read_as_people_type_them() {
    let comma = Some(DecimalMark::Comma);
    reads("decimal", None, "1234.50", &["1234.50", " 1,234.50 ", "$1,234.50", "+01234.50", "1'234.50", "1 234.50 EUR"]);
    reads("decimal", comma, "1234.50", &["1.234,50", "1234,50 €", "1\u{202f}234,50"]);
    reads("decimal", None, "-0.5", &["-.5", "(0.5)", "0.5-", "−0.5", "-$0.5", "$-0.5", "($0.5)"]);
    reads("decimal", comma, "12", &["12,-", "12"]);
    reads("decimal", None, "1.5e-7", &["1.5E-07"]);
    reads(
        "int",
        None,
        "1234567",
        &["1,234,567", "12,34,567", "1234567.00", "=\"01234567\"", "'1234567", "1.234567E+6"],
    );
    reads("int", None, "123456789012345678901234567890", &["123456789012345678901234567890"]);
    reads("int", None, "null", &["", "  "]);
}

#[test]
fn a_number_that_reads_two_ways_is_refused() {
    refuses("decimal", None, "decimal_mark", &["1,234", "12,5", "1.234,50", "0,123", "1,2,3"]);
    refuses("decimal", Some(DecimalMark::Comma), "decimal_mark", &["12.5", "1,234.50"]);
    refuses("int", None, "decimal_mark", &["1.000", "1.5"]);
    refuses("int", None, "lost digits", &["1.23457E+15"]);
    refuses("decimal", None, "not a number", &["-", "--1", "12%", "n/a", "1e", "NaN", "$", "1 2", "0x10", "(-1)"]);
    reads("decimal", Some(DecimalMark::Point), "1234", &["1,234"]);
}

#[test]
fn a_json_number_is_not_read_with_the_decimal_comma() {
    let cast = Cast::new("decimal", Some(DecimalMark::Comma)).unwrap();
    assert_eq!(cast.apply(&Cell::Number("1.234"), &mut String::new()).unwrap(), Cell::Number("1.234"));
}

#[test]
fn dates_are_read_as_people_type_them() {
    let spellings = ["2026-03-01", "2026/3/1", "20260301", "1 Mar 2026", "01-MAR-2026", "Sunday, March 1st, 2026"];
    reads("date", None, "2026-03-01", &spellings);
    reads("date", None, "2026-03-25", &["25/03/2026", "3/25/2026", "2026-03-25 00:00:00"]);
    reads("date:%d.%m.%Y", None, "2026-03-01", &["01.03.2026", "1.3.2026"]);
    reads("date:%m/%d/%y", None, "2026-03-01", &["3/1/26"]);
}

#[test]
fn day_and_month_are_never_swapped_or_guessed() {
    refuses("date", None, "day or the month first", &["01/03/2026", "1.3.2026"]);
    refuses("date", None, "four digits", &["01/03/26", "1-Mar-26"]);
    refuses("date", None, "not a date", &["2026-02-30", "2026-25-03", "46082", "01032026", "March 2026"]);
    refuses("date", None, "time of day", &["2026-03-01T23:00:00Z"]);
    refuses("date:%d/%m/%Y", None, "pattern", &["03/25/2026", "01/03/26"]);
}

#[test]
fn a_timestamp_keeps_its_precision_and_has_a_zone_only_if_it_came_with_one() {
    reads("timestamp", None, "2026-03-01T14:05:00", &["2026-03-01 14:05", "March 1, 2026 at 2:05\u{202f}PM"]);
    reads("timestamp", None, "2026-03-01T00:05:00Z", &["Sun, 01 Mar 2026 00:05:00 GMT", "2026-02-28 7:05 pm -0500"]);
    reads("timestamp", None, "2026-03-01T09:00:00.856660Z", &["2026-03-01T10:00:00.856660+01:00"]);
    reads("timestamp:%s", None, "2026-03-01T00:00:00Z", &["1772323200"]);
    reads("timestamp:%d.%m.%Y %H:%M", None, "2026-03-01T14:05:00", &["01.03.2026 14:05"]);
    refuses("timestamp", None, "zone", &["2026-03-01 10:00 CST", "2026-03-01T25:00:00Z", "2026-03-01 13:00 PM"]);
}

#[test]
fn booleans_are_read_in_any_case() {
    reads("bool", None, "true", &["TRUE", "Yes", "y", "1"]);
    reads("bool", None, "false", &["false", "NO", "0"]);
    refuses("bool", None, "not true or false", &["2", "maybe"]);
}

#[test]
fn a_wrong_type_or_pattern_is_refused_at_once() {
    for kind in ["float", "int:%d", "date:dd.mm.yyyy", "date:%d.%m", "date:%Q", "timestamp:%F %T %Z"] {
        assert!(Cast::new(kind, None).is_err(), "{kind}");
    }
}
