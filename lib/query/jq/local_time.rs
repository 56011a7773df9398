//! What `localtime` and `strflocaltime` need to know of the job's time zone. jaq's own go by the machine's.

use std::cell::Cell;
use std::sync::LazyLock;

use chrono::{DateTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;
use regex::{Captures, Regex};

use super::operators::{Failure, Outcome};
use super::value::Value;

thread_local! {
    /// That of the expression that this thread evaluates.
    pub static ZONE: Cell<Tz> = const { Cell::new(Tz::UTC) };
}

/// `seconds` count from 1970.
fn in_zone(seconds: &Value) -> Outcome<DateTime<Tz>> {
    let number = if let Value::Number(number) = seconds { Some(number.as_f64()) } else { None };
    let time = number.and_then(|seconds| DateTime::from_timestamp(seconds.floor() as i64, 0));
    time.map(|time| time.with_timezone(&ZONE.get())).ok_or_else(|| Failure::typ(seconds.clone(), "time"))
}

fn offset_value(offset: impl Offset) -> Value {
    (offset.fix().local_minus_utc() as isize).into()
}

/// How many seconds the zone is ahead of UTC at that instant.
pub fn offset(seconds: &Value) -> Outcome {
    in_zone(seconds).map(|time| offset_value(*time.offset()))
}

/// As `offset`, for a reading of the zone's clocks. One that they repeat or skip counts as before their change.
pub fn offset_of_clock(seconds: &Value) -> Outcome {
    let (zone, clock) = (ZONE.get(), in_zone(seconds)?.naive_utc());
    let day_before = || zone.offset_from_utc_datetime(&clock.checked_sub_signed(TimeDelta::days(1)).unwrap_or(clock));
    Ok(offset_value(zone.offset_from_local_datetime(&clock).earliest().unwrap_or_else(day_before)))
}

/// Fills in the parts of a `strftime` format that depend on the zone, and leaves the others.
pub fn fill_format(seconds: Value, format: Value) -> Outcome {
    static PARTS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"%%|%[-_0^#]?\d*(:{0,3}[zQ]|[Zs])").expect("the pattern is valid"));
    let Value::Text(text) = &format else { return Err(Failure::typ(format, "string")) };
    let time = in_zone(&seconds)?;
    let filled = PARTS.replace_all(text.as_str(), |part: &Captures<'_>| match part.get(1).map(|it| it.as_str()) {
        None => "%%".to_owned(),
        Some(name) if name.ends_with('Q') => time.timezone().name().to_owned(),
        Some(name) => time.format(&format!("%{name}")).to_string(),
    });
    Ok(Value::text(&filled))
}
