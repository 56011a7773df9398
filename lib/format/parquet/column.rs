//! One column of the row group that is being written. Values are laid down in Parquet's plain encoding as they
//! come, and a value is taken only if it reads back the same.

use std::io::Write;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, NaiveDate, NaiveDateTime};
use parquet::basic::{Encoding, Type as Physical};
use parquet::column::page::{CompressedPage, Page};
use parquet::file::statistics::Statistics;
use tidepoll_record::{Kind, json};

use super::types::{Basis, Stored, exact_double, significant};
use crate::settings::Compression;

/// Higher levels take twice as long, and gain a few percent.
const ZSTD_LEVEL: i32 = 1;

pub struct ColumnBuffer {
    pub stored: Stored,
    pub basis: Basis,
    /// The page under way: its values, and for each row whether it has one.
    values: Vec<u8>,
    present: Vec<bool>,
    /// Where the last row starts in `values`.
    last_start: usize,
    pub pages: Vec<CompressedPage>,
    nulls: u64,
    /// Of a column that is stored as signed integers.
    bounds: Option<(i64, i64)>,
}

impl ColumnBuffer {
    pub fn new((stored, basis): (Stored, Basis)) -> Self {
        Self {
            stored,
            basis,
            values: Vec::new(),
            present: Vec::new(),
            last_start: 0,
            pages: Vec::new(),
            nulls: 0,
            bounds: None,
        }
    }

    /// False if the value does not fit. The row is then to be taken back, here too.
    #[inline]
    pub fn push(&mut self, kind: Kind, text: &[u8]) -> bool {
        self.last_start = self.values.len();
        self.present.push(kind != Kind::Null);
        match (kind, self.stored) {
            (Kind::Null, _) => {}
            (_, Stored::Text) if kind == Kind::Text || self.basis != Basis::Inferred => self.push_bytes(text),
            _ => return str::from_utf8(text).ok().and_then(|text| self.push_typed(kind, text)).is_some(),
        }
        true
    }

    pub fn take_back(&mut self) {
        self.values.truncate(self.last_start);
        self.present.pop();
    }

    #[inline]
    fn push_bytes(&mut self, bytes: &[u8]) {
        self.values.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
        self.values.extend_from_slice(bytes);
    }

    fn push_typed(&mut self, kind: Kind, text: &str) -> Option<()> {
        let is_declared = self.basis == Basis::Declared;
        let number = (kind == Kind::Number || is_declared).then_some(text);
        let integer = match self.stored {
            Stored::Text => return None,
            Stored::Bool => return (kind == Kind::Bool).then(|| self.values.push((text == "true").into())),
            Stored::Float => return number?.parse().ok().map(|float: f32| self.values.extend(float.to_le_bytes())),
            Stored::Double => {
                let double = if is_declared { text.parse().ok() } else { exact_double(number?) };
                return double.map(|double| self.values.extend(double.to_le_bytes()));
            }
            Stored::Bytes => return STANDARD.decode(text).ok().map(|bytes| self.push_bytes(&bytes)),
            Stored::Json => {
                let mut quoted = Vec::new();
                if kind == Kind::Text {
                    json::write_string(text, &mut quoted);
                }
                self.push_bytes(if kind == Kind::Text { &quoted } else { text.as_bytes() });
                return Some(());
            }
            Stored::Integer { bits, is_signed } => {
                let range = if is_signed { -(1_i128 << (bits - 1))..1 << (bits - 1) } else { 0..1 << bits };
                number?.parse::<i128>().ok().filter(|integer| range.contains(integer))?
            }
            Stored::Decimal { precision, scale } => {
                unscaled(number?, scale).filter(|it| it.unsigned_abs() < 10_u128.pow(precision.into()))?
            }
            Stored::Date => text.parse::<NaiveDate>().ok()?.to_epoch_days().into(),
            Stored::Timestamp { is_utc } => {
                let time = match is_utc {
                    true => DateTime::parse_from_rfc3339(text).ok()?.to_utc(),
                    false => text.parse::<NaiveDateTime>().ok()?.and_utc(),
                };
                time.timestamp_subsec_nanos().is_multiple_of(1000).then(|| time.timestamp_micros())?.into()
            }
        };
        match self.stored.physical() {
            Physical::INT32 => self.values.extend((integer as i32).to_le_bytes()),
            Physical::INT64 => self.values.extend((integer as i64).to_le_bytes()),
            _ => self.values.extend(integer.to_be_bytes()),
        }
        Some(())
    }

    /// Compresses the rows since the last page into one.
    pub fn end_page(&mut self, compression: Compression) -> std::io::Result<()> {
        if self.present.is_empty() {
            return Ok(());
        }
        self.note_statistics();
        // The levels are one run of packed bits, after its length in bytes and a header with its length in eights.
        let mut page = vec![0; 4];
        let mut header = self.present.len().div_ceil(8) << 1 | 1;
        while header >= 0x80 {
            page.push(header as u8 | 0x80);
            header >>= 7;
        }
        page.push(header as u8);
        page.extend(self.present.chunks(8).map(pack));
        let levels_bytes = (page.len() - 4) as u32;
        page[..4].copy_from_slice(&levels_bytes.to_le_bytes());
        match self.stored {
            Stored::Bool => page.extend(self.values.chunks(8).map(pack)),
            _ => page.extend_from_slice(&self.values),
        }
        let mut packed = match compression {
            Compression::Zstd => zstd::bulk::compress(&page, ZSTD_LEVEL)?,
            Compression::Snappy => snap::raw::Encoder::new().compress_vec(&page)?,
            Compression::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&page)?;
                encoder.finish()?
            }
        };
        packed.shrink_to_fit();
        let data = Page::DataPage {
            buf: packed.into(),
            num_values: self.present.len() as u32,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(data, page.len()));
        self.values.clear();
        self.present.clear();
        Ok(())
    }

    fn note_statistics(&mut self) {
        self.nulls += self.present.iter().filter(|present| !**present).count() as u64;
        let widen = |bounds: Option<(i64, i64)>, value: i64| {
            Some(bounds.map_or((value, value), |(min, max)| (min.min(value), max.max(value))))
        };
        self.bounds = match (self.stored, self.stored.physical()) {
            (Stored::Integer { is_signed: false, .. }, _) => None,
            (_, Physical::INT32) => self
                .values
                .as_chunks()
                .0
                .iter()
                .map(|bytes| i64::from(i32::from_le_bytes(*bytes)))
                .fold(self.bounds, widen),
            (_, Physical::INT64) => {
                self.values.as_chunks().0.iter().map(|bytes| i64::from_le_bytes(*bytes)).fold(self.bounds, widen)
            }
            _ => None,
        };
    }

    /// What lets a query pass over the row group. The next one starts afresh, and with no memory.
    pub fn end_group(&mut self) -> Option<Statistics> {
        let Self { nulls, bounds, stored, .. } = std::mem::replace(self, Self::new((self.stored, self.basis)));
        bounds.map(|(min, max)| match stored.physical() {
            Physical::INT32 => Statistics::int32(Some(min as i32), Some(max as i32), None, Some(nulls), false),
            _ => Statistics::int64(Some(min), Some(max), None, Some(nulls), false),
        })
    }
}

/// The first is the lowest bit.
fn pack<T: Copy + Into<u8>>(bits: &[T]) -> u8 {
    bits.iter().rev().fold(0, |byte, bit| byte << 1 | (*bit).into())
}

fn unscaled(number: &str, scale: u8) -> Option<i128> {
    let (digits, exponent) = significant(number)?;
    let factor = 10_i128.checked_pow(u32::try_from(exponent + i64::from(scale)).ok()?)?;
    let size = if digits.is_empty() { 0 } else { digits.parse::<i128>().ok()?.checked_mul(factor)? };
    Some(if number.starts_with('-') { -size } else { size })
}
