//! What stands around the records of a page: its errors, and what it says of further pages.

use std::io::Read;

use reqwest::header::HeaderMap;
use serde_json::Value;
use tidepoll_base::error::Result;
use tidepoll_format::Input;
use tidepoll_net::http::body::{More, Outline, is_cursor, more_pages, reports_error, total};

use crate::connector::body::{Body, BodyFormat};

/// The most that is decoded. A longer reply is searched as it is, which finds nothing in a packed one or in UTF-16.
const DECODED_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Envelope {
    outline: Outline,
    /// The path to the records in `outline`. Empty if the whole reply is one record.
    records: Vec<String>,
    is_xml: bool,
}

impl Envelope {
    /// `records` is the job's path. Blocks.
    pub fn read(body: &Body, content_type: Option<&str>, format: &BodyFormat, records: &[String]) -> Result<Self> {
        let mut start = Vec::new();
        body.clone().open_at(0)?.take(1024).read_to_end(&mut start)?;
        let is_packed = [[0x1f, 0x8b], [0x28, 0xb5]].iter().any(|magic| start.starts_with(magic));
        let first = start.iter().find(|byte| byte.is_ascii_graphic());
        if !is_packed && !matches!(first, Some(b'{' | b'<')) {
            return Ok(Self::default());
        }
        // A body that cannot be decoded is left to the reader of its records.
        let needs_decoding = matches!(body, Body::Memory(_)) || is_packed || start.contains(&0);
        let text =
            needs_decoding.then(|| format.text(body.clone(), content_type, DECODED_BYTES).ok().flatten()).flatten();
        let open = || -> Result<Box<dyn Read + '_>> {
            Ok(match &text {
                Some(text) => Box::new(text.as_bytes()),
                None => body.clone().open_at(0)?,
            })
        };
        if let Some(outline) = Outline::of_json(open()?) {
            return Ok(Self { outline, records: records.to_vec(), is_xml: false });
        }
        let is_markup = text.as_ref().map_or(first == Some(&b'<'), |text| text.trim_start().starts_with('<'));
        let xml = if is_markup { Outline::of_xml(open()?) } else { None };
        let Some((root, outline)) = xml else { return Ok(Self::default()) };
        let mut records: Vec<String> =
            records.iter().map(|step| step.rsplit(':').next().unwrap_or(step).to_owned()).collect();
        if records.len() > 1 && records[0] == root {
            records.remove(0);
        } else if records.is_empty() {
            // Every child of the root is a record, but one that names the next page still counts.
            records.push(String::new());
        }
        Ok(Self { outline, records, is_xml: true })
    }

    pub fn reports_error(&self) -> bool {
        !self.is_xml && reports_error(&self.outline.fields, &self.records)
    }

    /// `record_fields` are fields that the job expects in each record.
    pub fn more_pages(&self, record_fields: &[String], headers: &HeaderMap, is_first: bool) -> More {
        let is_record =
            self.records.is_empty() && record_fields.iter().any(|name| self.outline.fields.contains_key(name));
        let nothing = Outline::default();
        more_pages(if is_record { &nothing } else { &self.outline }, &self.records, headers, is_first)
    }

    /// The page has so many records, which its outline may not show: they may be a bare list, or CSV.
    pub fn note_records(&mut self, count: u64) {
        self.outline.longest_list = if self.records.is_empty() { self.outline.longest_list.max(count) } else { count };
    }

    pub fn total(&self) -> Option<u64> {
        total(&self.outline, &self.records)
    }

    /// Whether `watermark` is what the reply gives as the place from which to go on.
    pub fn has_cursor(&self, watermark: &str) -> bool {
        is_cursor(&self.outline, &self.records, watermark)
    }

    /// The reply as JSON, for a message, which must show no record.
    pub fn without_records(&self) -> Option<String> {
        let mut fields = self.outline.fields.clone();
        if let Some(records) = self.records.first().and_then(|step| fields.get_mut(step)).filter(|held| !held.is_null())
        {
            *records = "…".into();
        }
        (!fields.is_empty()).then(|| Value::Object(fields).to_string())
    }
}
