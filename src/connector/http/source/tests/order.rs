use super::*;

fn assert_rising(values: &[&str]) {
    for (index, low) in values.iter().enumerate() {
        for high in &values[index + 1..] {
            assert_eq!((compare(low, high), compare(high, low)), (Ordering::Less, Ordering::Greater), "{low} {high}");
        }
    }
}

#[test]
fn numbers_compare_by_value_with_every_digit() {
    assert_rising(&["-10", "-9.5", "0", "0.05", "0.5", "9", "10", "1e3", "9007199254740992", "9007199254740993"]);
    assert_eq!(compare("1.50", "15e-1"), Ordering::Equal);
    assert_eq!(compare("-0", "0.0"), Ordering::Equal);
}

#[test]
fn times_compare_as_instants_whatever_their_spelling() {
    assert_rising(&[
        "2026-03-01",
        "2026-03-01T10:00:00+02:00",
        "2026-03-01T09:00:00Z",
        "2026-03-01T09:00:00.5Z",
        "2026-03-01 10:00:00",
        "Mon, 02 Mar 2026 00:00:00 GMT",
    ]);
}

#[test]
fn only_a_time_can_be_in_the_future() {
    let now = "2026-03-01T00:00:00Z".parse().unwrap();
    let future = ["2026-03-01T00:00:01Z", "2026-03-01 09:00:00", "2062-03-01", "99999999999"];
    assert_eq!(future.map(|value| is_future(value, now)), [true, false, true, false]);
}
