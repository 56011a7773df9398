//! `holidays`: days on which a cron schedule and `expect` do not apply.

use chrono::{Days, Utc};

use crate::support::*;

const TICKS: &str = "[source]\ntype = 'tick'";
const FILE: &str = "holidays = 'days/closed.txt'";

/// A job that polls at 00:30 on the days from 24 December 2090, in a zone where that is another day than in UTC.
fn at_christmas(file: impl AsRef<[u8]>) -> Site {
    let site = Site::new();
    site.job(&[FILE, "time_zone = 'Asia/Tokyo'\nschedule = '0 30 0 24-31 12 * 2090'", TICKS, TO_FOLDER]);
    site.put("days/closed.txt", file);
    site
}

/// The days of the next three polls.
fn next_days(site: &Site) -> Vec<String> {
    let shown = site.run(&["check"]).stdout;
    shown.lines().filter_map(|line| Some(line.split_once("2090-12-")?.1[..2].to_owned())).collect()
}

#[test]
fn the_file_is_read_as_people_save_it() {
    let utf16: Vec<u8> = "\u{feff}2090-12-25\r\n2090-12-26\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(next_days(&at_christmas(utf16)), ["24", "27", "28"]);
    for file in [
        "\u{feff}# closed\r\n\r\n2090-12-25 # since 2001-01-01\r\n  2090-12-26\tBoxing Day",
        "Bank holidays 2090\ndate;name\n25.12.2090;Weihnachten\n;\n\"26.12.2090\";2. Weihnachtstag\n",
        "Name,Date\nNew Year,01/02/2090\nChristmas,12/25/2090\nBoxing Day,12/26/2090 0:00\n",
        "Monday, December 25, 2090\n26th Dec 2090 - 2nd day\n",
        "20901225\r2090/12/26 00:00:00\r",
        "Holiday #1,2090-12-25\nHoliday #2,2090-12-26\n",
        "25-Dec-2090\n2090-12-26T00:00:00Z\n",
    ] {
        assert_eq!(next_days(&at_christmas(file)), ["24", "27", "28"], "{file}");
    }
}

#[test]
fn a_line_that_could_be_misread_is_refused() {
    for (file, expected) in [
        ("2090-12-25\n2090-02-30\n", "line 2: \"2090-02-30\" is not a date"),
        ("2090-12-25\n01/05/2090\n", "line 2: \"01/05/2090\" could have its day or its month first"),
        ("25/12/2090\n12/26/2090\n", "line 2: \"12/26/2090\" has its day and month in another order"),
        ("25 December\n2090-12-26\n", "line 1: it has no date"),
        ("2090-12-25\n26.12.90\n", "line 2: it has no date"),
        ("2090-12-24 to 2090-12-26\n", "several dates, or a range"),
        ("24-26 Dec 2090\n", "several dates, or a range"),
        ("24 Dec - 2 Jan 2091\n", "several dates, or a range"),
        ("Sun 24 December until Tue 26 December 2090\n", "several dates, or a range"),
        ("\r\n", "it is empty"),
        ("nothing here\n", "line 1: it has no date"),
    ] {
        at_christmas(file).try_run(&["check"]).exits(2).says("closed.txt").says(expected);
    }
    let site = Site::new();
    site.job(&[FILE, "schedule = '0 7 * * *'", TICKS, TO_FOLDER]);
    site.try_run(&["check"]).exits(2).says("line 1: cannot read");
    site.job(&[FILE, TICKS, TO_FOLDER]);
    site.try_run(&["check"]).exits(2).says("would have no effect");
}

#[test]
fn a_list_that_has_run_out_is_pointed_out() {
    let site = at_christmas("2020-12-25\n");
    site.run(&["check"]).says("every day counts as a working day");
    assert!(site.run(&["status"]).stdout.contains("every day counts as a working day"));
}

#[test]
fn nothing_is_polled_made_up_or_expected_on_a_holiday_until_it_leaves_the_file() {
    let (site, today) = (Site::new(), Utc::now().date_naive());
    let keys = "time_zone = 'UTC'\nschedule = '* * * * * *'\nexpect = { by = '* * * * * *' }";
    // This daemon leaves a cron time of today in the state, which it has not served.
    site.job(&[FILE, keys, "start_delay = '1h'", TICKS, TO_FOLDER]);
    site.put("days/closed.txt", "# none");
    let mut daemon = site.daemon();
    wait_until("a missed time", || daemon.job("job")["late"] == true);
    daemon.stop();

    site.job(&[FILE, keys, TICKS, TO_FOLDER]);
    site.put("days/closed.txt", format!("{}\n{today}\n{}\n", today - Days::new(1), today + Days::new(1)));
    let daemon = site.daemon();
    let working_day = format!("{}T00:00:00Z", today + Days::new(2));
    wait_until("the next working day", || daemon.job("job")["next_poll"] == *working_day);
    assert!(daemon.job("job")["late"] == false && site.files("out").is_empty());

    site.put("days/closed.txt", "2090-13-01\n");
    daemon.post("/v1/reload");
    assert!(daemon.job("job")["notices"].to_string().contains("is not a date"));
    site.put("days/closed.txt", "2090-12-25\n");
    wait_until("the edit", || !site.files("out").is_empty());
}

#[test]
fn the_time_on_holidays_does_not_count_for_expect_every() {
    let (site, today) = (Site::new(), Utc::now().date_naive());
    site.job(&[FILE, "time_zone = 'UTC'\nschedule = '50ms'\nexpect = { every = '1ms' }", FROM_FOLDER, TO_FOLDER]);
    site.put("days/closed.txt", format!("{today}\n{}\n", today + Days::new(1)));
    site.put("in/a.csv", csv(1..=1));
    let daemon = site.daemon();
    wait_until("the delivery", || daemon.job("job")["last_delivery"].is_string());
    let polled = daemon.job("job")["last_poll"].clone();
    wait_until("another poll", || daemon.job("job")["last_poll"] != polled);
    assert_eq!(daemon.job("job")["late"], false);
    site.put("days/closed.txt", "2090-12-25\n");
    daemon.post("/v1/reload");
    wait_until("the lateness", || daemon.job("job")["late"] == true);
}
