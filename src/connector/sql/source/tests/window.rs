use super::*;

fn open(id: &str, formerly: Option<&str>) -> Open {
    Open { id: id.into(), shares_id: false, age: None, formerly: formerly.map(Into::into), label: id.into() }
}

fn poll(window: &mut Window, now: Moment, open: &[Open], lookback: u64) -> Option<String> {
    window.sample(now, &Value::Number(now.to_string()));
    window.list(now, open);
    window.ripe(Duration::from_micros(lookback)).map(|mark| mark.to_string())
}

#[test]
fn overlapping_transactions_do_not_stop_the_window() {
    let window = &mut Window::default();
    assert_eq!(poll(window, 10, &[open("a", None)], 0), None);
    assert_eq!(poll(window, 20, &[open("a", None), open("b", None)], 0), None);
    assert_eq!(poll(window, 30, &[open("b", None), open("c", None)], 0).unwrap(), "10");
    assert_eq!(poll(window, 40, &[], 0).unwrap(), "40");
}

#[test]
fn lookback_counts_on_top_of_a_transaction() {
    let window = &mut Window::default();
    assert_eq!(poll(window, 10, &[], 15), None);
    assert_eq!(poll(window, 20, &[], 15), None);
    // It may have begun at 21, with an ID that its application took at 9.
    assert_eq!(poll(window, 100, &[open("a", None)], 15), None);
    assert_eq!(poll(window, 110, &[], 15).unwrap(), "20");
}

#[test]
fn a_transaction_keeps_its_age_when_it_is_prepared() {
    let window = &mut Window::default();
    poll(window, 10, &[], 0);
    poll(window, 20, &[open("v1", None)], 0);
    assert_eq!(poll(window, 30, &[open("p1", Some("v"))], 0).unwrap(), "10");
}

#[test]
fn frequent_polls_keep_few_samples_and_still_settle() {
    let window = &mut Window::default();
    let ripe = (1..=10_000).map(|now| poll(window, now, &[], 3000)).last().flatten().unwrap();
    assert!(window.samples.len() <= MOST_SAMPLES);
    assert!((6700..=7000).contains(&ripe.parse::<u32>().unwrap()), "{ripe}");
}
