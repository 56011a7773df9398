//! The slots of `file_name`, and how a time or a record's value is spelled in a name.

use std::fmt::Write;

use chrono::format::{Item, StrftimeItems};
use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeDelta, TimeZone, Utc};
use chrono_tz::Tz;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::parse_shift;
use tidepoll_config::template::{Piece, Template};
use tidepoll_record::{Cell, DELETED_FIELD, Record};
use tidepoll_value::iso::{self, IsoTime};
use xxhash_rust::xxh3::xxh3_64;

/// What Hive, Spark and DuckDB read as null.
pub const NULL_NAME: &str = "__HIVE_DEFAULT_PARTITION__";
/// A longer value is cut short, and told from others by a hash.
const VALUE_BYTES: usize = 120;

#[derive(PartialEq)]
pub enum NamePart {
    Text(String),
    Job,
    /// With the least number of digits, if the job gives that.
    Seq(Option<usize>),
    Stem,
    Ext,
    Date {
        shift: TimeDelta,
        pattern: TimePattern,
    },
    Field(FieldSlot),
}

#[derive(PartialEq)]
pub struct FieldSlot {
    pub field: String,
    pattern: Option<TimePattern>,
}

#[derive(PartialEq)]
pub struct TimePattern(Vec<Item<'static>>);

pub fn parse(text: &str) -> Result<Vec<NamePart>> {
    let part = |piece: &Piece| {
        match piece {
        Piece::Text(text) => Ok(NamePart::Text(text.clone())),
        Piece::Slot(slot) => parse_slot(slot).ok_or_else(|| {
            Error::setting("file_name", format!("`file_name` cannot hold {{{slot}}}")).with_help(
                "it may hold {job}, {seq}, {seq:6}, {stem}, {ext}, {date}, {date-1d:%Y%m%d}, and a field as {.shop} or {.at:%Y-%m-%d}",
            )
        }),
    }
    };
    Template::parse("file_name", text)?.pieces().iter().map(part).collect()
}

fn parse_slot(slot: &str) -> Option<NamePart> {
    let (name, pattern) = slot.split_once(':').map_or((slot, None), |(name, pattern)| (name, Some(pattern)));
    if let Some(field) = name.strip_prefix('.').filter(|field| !field.is_empty()) {
        let pattern = if let Some(pattern) = pattern { Some(TimePattern::new(pattern)?) } else { None };
        return Some(NamePart::Field(FieldSlot { field: field.into(), pattern }));
    }
    if let Some(shift) = name.strip_prefix("date") {
        let shift = if shift.is_empty() { TimeDelta::zero() } else { parse_shift(shift)? };
        return Some(NamePart::Date { shift, pattern: TimePattern::new(pattern.unwrap_or("%Y-%m-%d"))? });
    }
    if let ("seq", Some(digits)) = (name, pattern) {
        return digits.parse().ok().filter(|digits| (1..=20).contains(digits)).map(Some).map(NamePart::Seq);
    }
    let plain =
        [("job", NamePart::Job), ("seq", NamePart::Seq(None)), ("stem", NamePart::Stem), ("ext", NamePart::Ext)];
    plain.into_iter().find_map(|(known, part)| (known == slot).then_some(part))
}

impl TimePattern {
    fn new(text: &str) -> Option<Self> {
        StrftimeItems::new(text).parse_to_owned().ok().filter(|items| !items.is_empty()).map(Self)
    }

    /// The shift moves the wall clock, so that a day ago is yesterday even when the clocks have changed.
    pub fn write_now(&self, shift: TimeDelta, zone: Tz, out: &mut String) {
        self.write(on_wall_clock(Utc::now().with_timezone(&zone).naive_local() + shift, zone), out);
    }

    fn write(&self, time: DateTime<FixedOffset>, out: &mut String) {
        // Only a slot that is for parsing alone fails, and it then adds nothing.
        let _ = write!(out, "{}", time.format_with_items(self.0.iter()));
    }
}

fn on_wall_clock(time: NaiveDateTime, zone: Tz) -> DateTime<FixedOffset> {
    let offset =
        zone.offset_from_local_datetime(&time).earliest().unwrap_or_else(|| zone.offset_from_utc_datetime(&time));
    time.and_local_timezone(offset.fix()).single().unwrap_or_else(|| time.and_utc().fixed_offset())
}

impl FieldSlot {
    pub fn write(&self, record: Record<'_>, zone: Tz, out: &mut String) -> Result<()> {
        let unfit = |why: &str| Error::bad_record(format!("the field {:?}, which `file_name` uses, {why}", self.field));
        // A delete holds only its key.
        let of_delete = || (record.field(DELETED_FIELD) == Some(Cell::Bool(true))).then_some(Cell::Null);
        let cell = record.field(&self.field).or_else(of_delete).ok_or_else(|| unfit("is missing"))?;
        if matches!(cell, Cell::Json(_)) {
            return Err(unfit("is a list or an object"));
        }
        match (cell.as_text().filter(|text| !text.is_empty()), &self.pattern) {
            (None, _) => out.push_str(NULL_NAME),
            (Some(text), None) => write_safely(text, out),
            (Some(text), Some(pattern)) => {
                let help = "make it a date or timestamp with `cast`";
                pattern.write(
                    parse_time(text.trim(), zone).ok_or_else(|| unfit("is not an ISO 8601 time").with_help(help))?,
                    out,
                );
            }
        }
        Ok(())
    }

    /// Fails unless `written`, which `write` made of the record, gives a reader the whole value back.
    pub fn require_whole(&self, record: Record<'_>, written: &str) -> Result<()> {
        let (field, cell) = (&self.field, record.field(&self.field));
        let Some(text) = cell.as_ref().and_then(Cell::as_text).filter(|text| !text.is_empty()) else { return Ok(()) };
        if percent_encoding::percent_decode_str(written).eq(text.bytes()) {
            return Ok(());
        }
        let message = format!(
            "the folder {field}=… holds only part of the field {field:?}, and would hide the rest from a lake's readers"
        );
        let error = if self.pattern.is_some() { Error::needs_person(message) } else { Error::bad_record(message) };
        Err(error.with_help(format!("give the folder another name in `file_name`, such as {field}_part=")))
    }

    /// As a record might fill it.
    pub fn write_sample(&self, zone: Tz, out: &mut String) {
        match &self.pattern {
            Some(pattern) => pattern.write_now(TimeDelta::zero(), zone, out),
            None => out.push('a'),
        }
    }
}

/// A time without an offset is in `zone` already.
fn parse_time(text: &str, zone: Tz) -> Option<DateTime<FixedOffset>> {
    Some(match iso::parse(text)? {
        IsoTime::Local(time) => on_wall_clock(time, zone),
        IsoTime::Zoned(time) => time.with_timezone(&zone).fixed_offset(),
    })
}

/// As one visible name, on Windows too. It is escaped as Hive does it, so a lake's readers get the value back.
fn write_safely(value: &str, out: &mut String) {
    let start = out.len();
    for (at, char) in value.char_indices() {
        if out.len() - start > VALUE_BYTES {
            let _ = write!(out, "-{:016x}", xxh3_64(value.as_bytes()));
            return;
        }
        if char.is_control() || "/\\%:*?\"<>|=#".contains(char) || (at == 0 && char == '.') {
            char.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| out.push_str(&format!("%{byte:02X}")));
        } else {
            out.push(char);
        }
    }
}
