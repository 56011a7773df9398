use super::*;

fn decoded(text: &str, kind: &Type) -> (String, Kind) {
    let mut out = String::new();
    let kind = decode_text(text, kind, &mut out);
    (out, kind)
}

#[test]
fn numbers_are_spelled_as_json() {
    for (given, json) in [("007", "7"), ("-.50", "-0.50"), ("+1.", "1"), ("1e+100", "1e+100"), ("000", "0")] {
        assert_eq!(decoded(given, &Type::Number), (json.into(), Kind::Number));
    }
    for text in ["NaN", "-Infinity", "", ".", "1e", "1,5", "1 OR 1"] {
        assert_eq!(decoded(text, &Type::Number), (text.into(), Kind::Text));
    }
}

#[test]
fn a_number_that_is_called_unchanged_decodes_to_itself() {
    let (mut random, mut plain) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let text: String =
            (0..random.usize(..6)).filter_map(|_| random.choice("0019.-+e".chars().collect::<Vec<_>>())).collect();
        if let Some(kind) = unchanged(text.as_bytes(), &Type::Number) {
            assert_eq!(decoded(&text, &Type::Number), (text, kind));
            plain += 1;
        }
    }
    assert!(plain > 1000);
}

#[test]
fn times_with_a_zone_are_in_utc_and_odd_ones_are_untouched() {
    assert_eq!(decoded("2026-03-01 01:00:00.1234567 +02:00", &Type::Zoned).0, "2026-02-28T23:00:00.1234567Z");
    assert_eq!(decoded("2026-03-01 01:00:00.10", &Type::Timestamp).0, "2026-03-01T01:00:00.10");
    for odd in ["infinity", "0000-00-00 00:00:00", "0044-03-15 12:00:00+00 BC", "12026-03-01 01:00:00+00"] {
        assert_eq!(decoded(odd, &Type::Zoned).0, odd);
    }
}

#[test]
fn arrays_nest_and_tell_null_from_its_name() {
    let texts = Type::Array(Type::Text.into(), b',');
    assert_eq!(decoded(r#"{{a,NULL},{"NULL","x\"{,}\\"}}"#, &texts).0, r#"[["a",null],["NULL","x\"{,}\\"]]"#);
    assert_eq!(decoded("{1,NaN}", &Type::Array(Type::Float.into(), b',')).0, r#"[1,"NaN"]"#);
}

#[test]
fn an_array_that_json_cannot_hold_stays_text() {
    for (text, item) in [("[0:1]={1,2}", Type::Number), (r#"{"null",NULL}"#, Type::Json), ("{{1},{2}}", Type::Json)] {
        assert_eq!(decoded(text, &Type::Array(item.into(), b',')).0, text);
    }
}
