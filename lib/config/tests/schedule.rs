use super::*;
use crate::Expect;

fn time(text: &str) -> DateTime<Utc> {
    text.parse().unwrap()
}

fn runs(cron: &str, zone: Tz, from: &str, count: usize) -> Vec<String> {
    let cron = Cron::parse(cron, zone).unwrap();
    std::iter::successors(cron.after(time(from)), |last| cron.after(*last))
        .take(count)
        .map(|run| run.with_timezone(&zone).format("%a %d %H:%M%:z").to_string())
        .collect()
}

#[test]
fn a_daily_time_that_the_clocks_skip_runs_once_after_the_gap() {
    let got = runs("30 2 * * *", Tz::Europe__Berlin, "2026-03-27T12:00:00Z", 3);
    assert_eq!(got, ["Sat 28 02:30+01:00", "Sun 29 03:00+02:00", "Mon 30 02:30+02:00"]);
}

#[test]
fn a_daily_time_that_the_clocks_repeat_runs_once() {
    let got = runs("30 2,14 * * *", Tz::Europe__Berlin, "2026-10-24T20:00:00Z", 3);
    assert_eq!(got, ["Sun 25 02:30+02:00", "Sun 25 14:30+01:00", "Mon 26 02:30+01:00"]);
    // Also for a daemon that starts within the second pass.
    assert_eq!(runs("30 2 * * *", Tz::Europe__Berlin, "2026-10-25T01:10:00Z", 1), ["Mon 26 02:30+01:00"]);
}

#[test]
fn a_frequent_cron_keeps_its_pace_through_the_repeated_hour() {
    let got = runs("*/30 * * * *", Tz::Australia__Sydney, "2026-04-04T15:10:00Z", 4);
    assert_eq!(got, ["Sun 05 02:30+11:00", "Sun 05 02:00+10:00", "Sun 05 02:30+10:00", "Sun 05 03:00+10:00"]);
}

#[test]
fn a_question_mark_means_that_weekdays_count_as_in_quartz() {
    assert_eq!(runs("0 0 9 ? * 2", Tz::UTC, "2026-06-03T00:00:00Z", 1), ["Mon 08 09:00+00:00"]);
    assert_eq!(runs("0 0 9 * * 2", Tz::UTC, "2026-06-03T00:00:00Z", 1), ["Tue 09 09:00+00:00"]);
    assert_eq!(runs("0 15 10 ? * 6L 2026", Tz::UTC, "2026-06-03T00:00:00Z", 1), ["Fri 26 10:15+00:00"]);
}

#[test]
fn either_day_field_is_enough() {
    let got = runs("0 0 10 * MON", Tz::UTC, "2026-06-03T00:00:00Z", 2);
    assert_eq!(got, ["Mon 08 00:00+00:00", "Wed 10 00:00+00:00"]);
}

#[test]
fn a_schedule_that_cannot_work_is_refused() {
    for text in ["soon", "0s", "5", "* * *", "61 * * * *", "0 0 30 2 *", "@reboot", ""] {
        assert!(Schedule::parse(text, Tz::UTC).is_err(), "{text}");
    }
    for text in ["50ms", "1h 30m", "Manual", "@daily", "0 0/5 * * * ?", "0 0 0 1 1 ? 2001"] {
        assert!(Schedule::parse(text, Tz::UTC).is_ok(), "{text}");
    }
}

#[test]
fn a_delivery_meets_the_next_expected_time_only() {
    let expect = Expect::By(Cron::parse("0 7 * * MON-FRI", Tz::UTC).unwrap());
    let friday_early = time("2026-06-05T06:00:00Z");
    assert_eq!(expect.deadline(friday_early, true), Some(time("2026-06-08T07:00:00Z")));
    assert_eq!(expect.deadline(friday_early, false), Some(time("2026-06-05T07:00:00Z")));
}
