//! Where a file stands in the order of the work: what the watermark shows, and what a floor cuts off.

use std::fmt;

use chrono::{DateTime, SecondsFormat, Utc};
use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_value::iso;
use tidepoll_volume::{Meta, path};

use crate::connector::files::settings::Watermark;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum FilePosition {
    /// Nanoseconds since 1970.
    Time(i64),
    Name(Vec<u8>),
}

/// What `start_after` or a reset leaves out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Floor {
    /// Files up to and including this position.
    After(FilePosition),
    /// The files that exist at the first poll, whatever their times.
    Existing,
}

impl FilePosition {
    /// A time without an offset is in `zone`.
    pub fn parse(text: &str, mode: Watermark, zone: Tz) -> Result<Self> {
        if mode == Watermark::Name {
            return Ok(Self::Name(text.into()));
        }
        let time = iso::parse_loosely(text).and_then(|time| time.placed_in(zone));
        time.map(|time| Self::Time(nanos(time))).ok_or_else(|| {
            Error::invalid(format!("\"{text}\" is not a time"))
                .with_help("write it as 2026-03-01T09:00:00Z, or as 2026-03-01 for midnight in the job's time zone")
        })
    }

    /// `None` if the file lacks the time that `mode` goes by.
    pub fn of(file: &[u8], meta: &Meta, mode: Watermark) -> Option<Self> {
        match mode {
            Watermark::Name => Some(Self::Name(file.to_vec())),
            Watermark::Created => meta.created_ns.map(Self::Time),
            Watermark::Modified | Watermark::None => meta.stamp.modified_ns.map(Self::Time),
        }
    }
}

impl fmt::Display for FilePosition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Time(ns) => out.write_str(&time_text(*ns)),
            Self::Name(name) => out.write_str(&path::text(name)),
        }
    }
}

/// Whether a file comes after `floor`. It fails rather than guess.
pub fn is_above(floor: Option<&Floor>, file: &[u8], meta: &Meta, mode: Watermark) -> Result<bool> {
    let unknown = |what: &str, help: &str| {
        Err(Error::needs_person(format!("cannot tell when {:?} was {what}", path::text(file))).with_help(help))
    };
    if mode == Watermark::Created && meta.created_ns.is_none() {
        return unknown("created", "this file system keeps no birth times: use watermark = \"name\" or \"modified\"");
    }
    let Some(Floor::After(floor)) = floor else { return Ok(true) };
    match FilePosition::of(file, meta, mode) {
        Some(position) => Ok(position > *floor),
        None => unknown("modified", "the server gives no exact times: start from \"now\", or use watermark = \"name\""),
    }
}

pub fn time_text(ns: i64) -> String {
    DateTime::from_timestamp_nanos(ns).to_rfc3339_opts(SecondsFormat::AutoSi, true)
}

pub fn now_ns() -> i64 {
    nanos(Utc::now())
}

fn nanos(time: DateTime<Utc>) -> i64 {
    time.timestamp_nanos_opt().unwrap_or(if time.timestamp() < 0 { i64::MIN } else { i64::MAX })
}
