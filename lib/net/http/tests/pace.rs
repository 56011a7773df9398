use super::*;

#[test]
fn a_rate_is_a_count_and_a_period() {
    assert_eq!(gap("100/1m"), Some(Duration::from_millis(600)));
    assert_eq!(gap("5 / s"), Some(Duration::from_millis(200)));
    for wrong in ["100", "0/1s", "1/0s", "-1/s", "a/b", "1/9999999999y"] {
        assert_eq!(gap(wrong), None, "{wrong}");
    }
}

#[tokio::test(start_paused = true)]
async fn idle_time_earns_no_burst() {
    let pace = Pace::new(Some("10/1s")).unwrap();
    tokio::time::sleep(Duration::from_secs(60)).await;
    let start = Instant::now();
    futures_util::future::try_join_all((0..11).map(|_| pace.wait())).await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_has_waited_ahead_need_not_wait_again() {
    let pace = Pace::new(Some("1/1h")).unwrap();
    let request = |_: u32| async {
        pace.wait_ahead().await;
        let begun = Instant::now();
        pace.wait().await.unwrap();
        begun.elapsed()
    };
    assert_eq!(futures_util::future::join_all((0..4).map(request)).await, [Duration::ZERO; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_short_hold_is_sat_out_and_a_long_one_is_handed_back() {
    let (pace, start) = (Pace::new(None).unwrap(), Instant::now());
    pace.hold(Duration::from_secs(2));
    pace.wait().await.unwrap();
    assert_eq!(start.elapsed(), Duration::from_secs(2));
    pace.hold(Duration::from_secs(600));
    assert_eq!(pace.wait().await.unwrap_err().retry_after(), Some(Duration::from_secs(600)));
}
