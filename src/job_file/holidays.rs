//! The file that `holidays` names: one date on each line, as people write it. A line that could mean two things is refused.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use chrono::{Datelike, Month, NaiveDate, Utc};
use chrono_tz::Tz;
use regex::{Captures, Regex};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::text;

use super::list_file::ListFile;

const AS_ISO: &str = "write one date on each line, as in 2027-12-25, and start a comment with #";

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?ix){text}")).expect("the pattern is valid")
}

const MONTH: &str = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*";
const UNTIL: &str = r"(?:[-–—/&+]|to|and|through|thru|until|till|bis|au|\.\.)";

static DATE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(&format!(
        r"\b(?: (?<year>[0-9]{{4}}) [-/.] (?<month>[0-9]{{1,2}}|{MONTH}) [-/.] (?<day>[0-9]{{1,2}})
              | (?<year2>[0-9]{{4}}) (?<month2>[0-9]{{2}}) (?<day2>[0-9]{{2}})
              | (?<first>[0-9]{{1,2}}) (?<mark>[-/]|\.\s?) (?<second>[0-9]{{1,2}}) (?:[-/]|\.\s?) (?<year3>[0-9]{{4}})
              | (?<day4>[0-9]{{1,2}}) (?:st|nd|rd|th)? [-/.\s]* (?:of\s)? (?<month4>{MONTH}) [-/.,\s]* (?<year4>[0-9]{{4}})
              | (?<month5>{MONTH}) [-.\s]+ (?<day5>[0-9]{{1,2}}) (?:st|nd|rd|th)? [-,\s]+ (?<year5>[0-9]{{4}})
        ) (?: [t\s] 0?0:00 (?::00 (?:\.0+)?)? z? )? \b"
    ))
});
/// What makes a date the end of a range, as in `24-26 Dec 2027`, or the start of one.
static RANGE_BEFORE: LazyLock<Regex> = LazyLock::new(|| {
    let weekday = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]* [.,]? \s*)?";
    pattern(&format!(r"[0-9] (?:st|nd|rd|th|\.)? (?:\s* {MONTH} \.?)? \s* {UNTIL} \s* {weekday} $"))
});
static RANGE_AFTER: LazyLock<Regex> = LazyLock::new(|| pattern(&format!(r"^\s* {UNTIL} \s* [0-9]{{1,2}} \b")));
static NUMBER: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9]+"));

#[derive(Clone, Debug)]
pub struct Holidays {
    pub days: Arc<BTreeSet<NaiveDate>>,
    pub(super) file: ListFile,
    zone: Tz,
}

impl Holidays {
    pub(super) fn read(path: PathBuf, zone: Tz) -> Result<Self> {
        let file = ListFile::note(path);
        let days = parse(&text::read(file.path())?).map_err(|error| error.at(file.path().display()))?;
        Ok(Self { days: Arc::new(days), file, zone })
    }

    /// What to say if nobody has added this year's dates.
    pub fn notice(&self) -> Option<String> {
        let (year, file) = (Utc::now().with_timezone(&self.zone).year(), self.file.path().display());
        self.days.last().is_none_or(|last| last.year() < year).then(|| {
            format!(
                "`holidays` has no date in {year} or later, so every day counts as a working day; add them to {file}"
            )
        })
    }
}

/// A date whose day and month are both numbers before the year.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    DayFirst,
    MonthFirst,
}

fn parse(text: &str) -> Result<BTreeSet<NaiveDate>> {
    // A failed export must not take the place of a good list.
    if text.trim().is_empty() {
        return Err(
            Error::invalid("it is empty").with_help("for a list without holidays, write a comment in it: # none")
        );
    }
    let at_line = |number: usize, error: Error| error.at(format_args!("line {number}"));
    let (mut dates, mut heading) = (Vec::new(), None);
    for (number, line) in (1..).zip(text.lines()) {
        let line = without_comment(line);
        if !line.contains(char::is_alphanumeric) || line.trim_start().starts_with("//") {
            continue;
        }
        match find_date(line).map_err(|error| at_line(number, error))? {
            Some(date) => dates.push((number, date)),
            // A title or a header may name a year. Any other number may be a date with a mistake.
            None if dates.is_empty() && NUMBER.find_iter(line).all(|digits| digits.len() == 4) => {
                heading = Some(number)
            }
            None => return Err(at_line(number, no_date())),
        }
    }
    if let Some(number) = heading.filter(|_| dates.is_empty()) {
        return Err(at_line(number, no_date()));
    }
    let order = dates.iter().find_map(|(_, date)| evident_order(date));
    dates.iter().map(|(number, date)| day_of(date, order).map_err(|error| at_line(*number, error))).collect()
}

/// The `#` in a name such as `Holiday #1` starts none.
fn without_comment(line: &str) -> &str {
    let Some((before, after)) = line.split_once('#') else { return line };
    let is_in_name =
        before.contains(char::is_alphanumeric) && !DATE.is_match(before) && after.starts_with(char::is_numeric);
    if is_in_name { line } else { before }
}

fn no_date() -> Error {
    Error::invalid("it has no date with a day, a month and a four-digit year").with_help(AS_ISO)
}

fn find_date(line: &str) -> Result<Option<Captures<'_>>> {
    let Some(date) = DATE.captures(line) else { return Ok(None) };
    let place = date.get(0).map_or(0..0, |whole| whole.range());
    let (before, after) = (&line[..place.start], &line[place.end..]);
    if DATE.is_match(after) || RANGE_BEFORE.is_match(before) || RANGE_AFTER.is_match(after) {
        return Err(Error::invalid("it has several dates, or a range").with_help(AS_ISO));
    }
    Ok(Some(date))
}

/// The first of these groups that has matched, as a number.
fn number(date: &Captures<'_>, groups: &[&str]) -> Option<u32> {
    let text = groups.iter().find_map(|group| date.name(group))?.as_str();
    let name = if text.eq_ignore_ascii_case("sept") { "sep" } else { text };
    text.parse().ok().or_else(|| Some(name.parse::<Month>().ok()?.number_from_month()))
}

fn evident_order(date: &Captures<'_>) -> Option<Order> {
    match (number(date, &["first"])?, number(date, &["second"])?) {
        (13.., _) => Some(Order::DayFirst),
        (_, 13..) => Some(Order::MonthFirst),
        _ => None,
    }
}

/// `order` is what the file's first date with a day above 12 shows.
fn day_of(date: &Captures<'_>, order: Option<Order>) -> Result<NaiveDate> {
    let written = &date[0];
    let refusal = |why: &str| Error::invalid(format!("\"{written}\" {why}")).with_help(AS_ISO);
    if evident_order(date).is_some_and(|own| Some(own) != order) {
        return Err(refusal("has its day and month in another order than an earlier line"));
    }
    // Those who write dots put the day first.
    let order = order.or(date.name("mark").filter(|mark| mark.as_str().starts_with('.')).map(|_| Order::DayFirst));
    if order.is_none() && number(date, &["first"]) != number(date, &["second"]) {
        return Err(refusal("could have its day or its month first, and no other line shows which"));
    }
    let (day, month) = if order == Some(Order::MonthFirst) { ("second", "first") } else { ("first", "second") };
    let made = || {
        let year =
            number(date, &["year", "year2", "year3", "year4", "year5"]).filter(|year| (1900..3000).contains(year))?;
        let month = number(date, &["month", "month2", month, "month4", "month5"])?;
        NaiveDate::from_ymd_opt(year.cast_signed(), month, number(date, &["day", "day2", day, "day4", "day5"])?)
    };
    made().ok_or_else(|| refusal("is not a date"))
}
