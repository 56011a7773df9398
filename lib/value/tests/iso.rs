use crate::iso::{self, IsoTime};
use crate::{Time, read};

#[test]
fn the_quick_readers_of_times_agree_with_the_general_ones() {
    let dates = [
        "2026-03-01",
        "2024-02-29",
        "2026-02-29",
        "2026-12-31",
        "2026-04-31",
        "2026-13-01",
        "0001-01-01",
        "2x26-03-01",
    ];
    let clocks = ["T00:00:00", " 23:59:59", "T24:00:00", "T10:60:00", "T10:0a:00"];
    let fractions = ["", ".5", ".120000", ".123456789", ".1234567891"];
    for (date, clock) in dates.into_iter().flat_map(|date| clocks.map(|clock| (date, clock))) {
        for (fraction, zone) in
            fractions.into_iter().flat_map(|part| ["", "Z", "+05:30", "-00:30", "+24:00", "x"].map(|zone| (part, zone)))
        {
            let text = [date, clock, fraction, zone].concat();
            assert_eq!(iso::parse(&text), iso::parse_any(&text), "{text}");

            // Slashes in the date keep it from the quick readers.
            let read = |text: &str| {
                let mut out = String::new();
                read::timestamp(text, None, &mut out).ok().map(|()| out)
            };
            let general = read(&text.replacen('-', "/", 2));
            assert_eq!(read(&text), general, "{text}");
            assert!(!read::is_plain_timestamp(&text) || general.as_ref() == Some(&text), "{text}");
            if let Ok(Some(time)) = Time::parse(&text) {
                assert_eq!(time.micros, iso::parse_in_utc(&text).unwrap().0.and_utc().timestamp_micros(), "{text}");
            }
        }
    }
}

#[test]
fn a_time_that_a_user_gives_may_name_utc_and_leave_out_its_seconds() {
    for text in ["2026-03-01 09:00:00 UTC", " 2026-03-01T09:00utc ", "2026-03-01T10:00+01", "2026-03-01t09:00:00z"] {
        let (time, has_zone) = iso::parse_loosely(text).map(IsoTime::in_utc).expect(text);
        assert_eq!((iso::spell(time).as_str(), has_zone), ("2026-03-01T09:00:00", true));
    }
    assert_eq!(["UTC", "", "é€", "2026-03"].map(iso::parse_loosely), [None; 4]);
}
