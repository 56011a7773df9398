use super::{Answered, Expect};

#[test]
fn only_the_file_of_a_deadlines_day_within_its_window_meets_it() {
    let settings = toml::from_str("by = '0 7 * * *'\nafter = '12h'\nfile = 'orders-{date}*.csv'").unwrap();
    let expect = Expect::new(settings, chrono_tz::Europe::Berlin).unwrap();
    let time = |text: &str| format!("2026-03-{text}:00+01:00").parse().unwrap();
    let answered = |name, at| expect.answered_by(Some(name), time(at));

    assert_eq!(
        answered("in/orders-2026-03-10.csv", "09T23:30"),
        Answered { past: false, next: Some(time("10T07:00")) }
    );
    assert_eq!(answered("orders-2026-03-10.csv", "10T07:05"), Answered { past: true, next: None });
    assert_eq!(answered("orders-2026-03-11.csv", "10T07:05"), Answered::default());
    assert_eq!(answered("stock-2026-03-10.csv", "10T06:00"), Answered::default());
    assert_eq!(expect.answered_by(None, time("10T06:00")), Answered::default());
}

#[test]
fn a_date_takes_a_shift_and_a_pattern() {
    let expect = |file: &str| {
        Expect::new(toml::from_str(&format!("by = '0 7 * * *'\nfile = '{file}'")).unwrap(), chrono_tz::Europe::Berlin)
    };
    let meets =
        |file, name| expect(file).unwrap().answered_by(Some(name), "2026-03-01T05:00:00Z".parse().unwrap()).next;
    assert!(meets("s_{date:%Y%m%d}.{csv,txt}", "s_20260301.txt").is_some());
    assert!(meets("s_{date:%Y%m%d}.csv", "s_20260228.csv").is_none());
    assert!(meets("{date-1d:%Y/%m/%d}.csv", "2026/02/28.csv").is_some());
    for wrong in ["{date:%Q}", "{date-1}", "{day}", "{date:}", "{date"] {
        assert_eq!(expect(wrong).unwrap_err().key(), Some("expect.file"), "{wrong}");
    }
}
