use super::*;

fn assert_ascending(scale: Scale, values: impl IntoIterator<Item = Value>) {
    let orders: Vec<_> = values.into_iter().map(|value| (scale.order(&value), value)).collect();
    for pair in orders.windows(2) {
        // What follows a watermark in a key must not change the order.
        assert!([&pair[0].0[..], &[0xff; 16]].concat() < pair[1].0, "{pair:?}");
    }
}

#[test]
fn numbers_sort_by_value() {
    let numbers = "-1e3 -10.5 -10 -9 -0.01 0 1e-7 0.09 0.1 1 1.05 9 10 9007199254740992 9007199254740993 1e+20";
    assert_ascending(Scale::Number, numbers.split(' ').map(|text| Value::Number(text.into())));
    assert_eq!(order_number("1.50"), order_number("15e-1"));
}

#[test]
fn times_sort_whatever_their_precision() {
    let times = "-infinity 2026-03-01T10:00:00Z 2026-03-01T10:00:00.000001Z 2026-03-01T10:00:00.1Z \
                     2026-03-01T10:00:10Z 12026-01-01 infinity";
    assert_ascending(Scale::Time, times.split(' ').map(|text| Value::Text(text.into())));
    assert_eq!(order_time("2026-03-01T10:00:00.000000"), order_time("2026-03-01T10:00:00"));
}

#[test]
fn a_time_is_read_in_any_usual_spelling() {
    for text in ["2026-03-01 09:00", "2026-03-01T09:00:00Z", "2026-03-01T11:00:00.0+02:00", "2026-03-01 10:00:00+01"] {
        assert_eq!(Scale::Time.parse(text, &Type::Zoned).unwrap().to_string(), "2026-03-01T09:00:00Z", "{text}");
    }
    assert!(Scale::Time.parse("1000", &Type::Zoned).is_err());
}
