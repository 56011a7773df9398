use super::*;

#[test]
fn retry_after_is_seconds_or_a_date_on_the_servers_clock() {
    assert_eq!(retry_after("2", None), Some(Duration::from_secs(2)));
    let (then, now) = ("Sun, 01 Mar 2020 10:00:30 GMT", "Sun, 01 Mar 2020 10:00:00 GMT");
    assert_eq!(retry_after(then, Some(now)), Some(Duration::from_secs(30)));
    assert_eq!(retry_after("1e99", None), Some(LONGEST_RETRY_AFTER));
    for useless in ["-1", "NaN", "soon", then] {
        assert_eq!(retry_after(useless, None), None, "{useless}");
    }
}
