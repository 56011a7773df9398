use super::*;

fn open(id: &str, formerly: Option<&str>) -> OpenTransaction {
    OpenTransaction { id: id.into(), shares_id: false, age: None, formerly: formerly.map(Into::into), label: id.into() }
}

fn poll(settling: &mut Settling, now: Moment, open: &[OpenTransaction], lookback: u64) -> Option<String> {
    settling.sample(now, &Value::Number(now.to_string()));
    settling.list(now, open);
    settling.ripe(Duration::from_micros(lookback)).map(|watermark| watermark.to_string())
}

#[test]
fn overlapping_transactions_do_not_stop_the_window() {
    let settling = &mut Settling::default();
    assert_eq!(poll(settling, 10, &[open("a", None)], 0), None);
    assert_eq!(poll(settling, 20, &[open("a", None), open("b", None)], 0), None);
    assert_eq!(poll(settling, 30, &[open("b", None), open("c", None)], 0).unwrap(), "10");
    assert_eq!(poll(settling, 40, &[], 0).unwrap(), "40");
}

#[test]
fn lookback_counts_on_top_of_a_transaction() {
    let settling = &mut Settling::default();
    assert_eq!(poll(settling, 10, &[], 15), None);
    assert_eq!(poll(settling, 20, &[], 15), None);
    // It may have begun at 21, with an ID that its application took at 9.
    assert_eq!(poll(settling, 100, &[open("a", None)], 15), None);
    assert_eq!(poll(settling, 110, &[], 15).unwrap(), "20");
}

#[test]
fn a_transaction_keeps_its_age_when_it_is_prepared() {
    let settling = &mut Settling::default();
    poll(settling, 10, &[], 0);
    poll(settling, 20, &[open("v1", None)], 0);
    assert_eq!(poll(settling, 30, &[open("p1", Some("v"))], 0).unwrap(), "10");
}

#[test]
fn frequent_polls_keep_few_samples_and_still_settle() {
    let settling = &mut Settling::default();
    let ripe = (1..=10_000).map(|now| poll(settling, now, &[], 3000)).last().flatten().unwrap();
    assert!(settling.samples.len() <= MOST_SAMPLES);
    assert!((6700..=7000).contains(&ripe.parse::<u32>().unwrap()), "{ripe}");
}
