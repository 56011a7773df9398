//! Checks `[source.csv]`.

use std::collections::HashSet;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;

use crate::bookmark::{Dialect, ShortText};
use crate::expected_columns::{ExpectedColumns, no_header};
use crate::footer::Footer;
use crate::header::{self, Sample};
use crate::limits::MAX_COLUMNS;
use crate::settings::{CsvReading, Ragged};

pub struct CsvOptions {
    /// Whether any key is set.
    pub is_set: bool,
    /// Its first byte.
    pub delimiter: Option<u8>,
    long_delimiter: Option<ShortText>,
    comment: Option<ShortText>,
    /// `Some(None)` if quoting is turned off.
    pub quote: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub trim: Option<bool>,
    /// False also if only `columns` is set.
    pub header: Option<bool>,
    /// As the job has it.
    pub header_setting: Option<bool>,
    pub columns: Option<Vec<String>>,
    pub expected: Option<ExpectedColumns>,
    pub skip_lines: Option<usize>,
    pub footer: Footer,
    /// The job says nothing of a footer, so a last row of totals is a bad record.
    pub refuses_totals: bool,
    pub ragged: Ragged,
}

impl CsvOptions {
    pub fn new(config: &CsvReading, context: &Context) -> Result<Self> {
        let (delimiter, long_delimiter) =
            match config.delimiter.as_deref().map(|text| (text, character("delimiter", text))) {
                None => (None, None),
                Some((_, Ok(byte))) => (Some(byte), None),
                Some((text, Err(_))) => (text.bytes().next(), Some(short_text("delimiter", text)?)),
            };
        let quote = match config.quote.as_deref() {
            None => None,
            Some("") => Some(None),
            Some(text) => Some(Some(character("quote", text)?)),
        };
        let quote_in_use = quote.unwrap_or(Some(b'"'));
        let escape = config.escape.as_deref().map(|text| character("escape", text)).transpose()?;
        let signs = long_delimiter.as_ref().map_or(delimiter.as_slice(), ShortText::bytes);
        if signs.iter().any(|sign| [quote_in_use, escape].contains(&Some(*sign))) {
            return Err(Error::setting("delimiter", "the delimiter holds the quote or the escape"));
        }
        Ok(Self {
            is_set: *config != CsvReading::default(),
            delimiter,
            long_delimiter,
            comment: config.comment.as_deref().map(|text| short_text("comment", text)).transpose()?,
            quote,
            // A doubled quote is always understood.
            escape: escape.filter(|escape| Some(*escape) != quote_in_use),
            trim: config.trim,
            header: config.header.or(config.columns.as_ref().map(|_| false)),
            header_setting: config.header,
            columns: config.columns.as_deref().map(columns).transpose()?,
            expected: ExpectedColumns::new(config)?,
            skip_lines: config.skip_rows,
            footer: Footer::new(config.skip_footer, config.footer_check.as_deref(), &config.totals, context)?,
            refuses_totals: config.skip_footer.is_none() && config.footer_check.is_none(),
            ragged: config.ragged,
        })
    }

    /// Holds the names that a file has against `expect_columns`.
    pub fn check_names(&self, names: &[String]) -> Result<()> {
        self.expected.as_ref().map_or(Ok(()), |expected| expected.check(names))
    }

    /// For a file of a format that has no header.
    pub fn allow_other_format(&self) -> Result<()> {
        if self.expected.is_some() { Err(no_header()) } else { Ok(()) }
    }

    /// What its records call the columns that a file has under these names.
    pub fn field_names(&self, names: &[String]) -> Vec<String> {
        self.expected.as_ref().map_or_else(|| names.to_vec(), |expected| expected.respell(names))
    }

    /// The index of the header among a file's first `rows`, and whether that is in doubt.
    pub fn find_header(&self, rows: &[Sample<'_>]) -> (usize, bool) {
        if self.skip_lines.is_some() || self.header == Some(false) {
            return (0, false);
        }
        let found = header::below_titles(rows).unwrap_or((0, false));
        let expected = self.expected.as_ref().and_then(|expected| expected.header_among(rows, found.0));
        expected.map_or(found, |index| (index, false))
    }

    /// As `header::confirm`. With `expect_columns`, its names alone decide whether a row is the header.
    pub fn confirm_header(&self, rows: &[Sample<'_>], found: (usize, bool), shown: &str) -> Result<()> {
        match self.expected {
            Some(_) => header::confirm_first_record(&rows[found.0..], self.header),
            None => header::confirm(rows, found, self.header, shown),
        }
    }

    /// What is set outweighs what was detected.
    pub fn over(&self, detected: Dialect) -> Dialect {
        Dialect {
            delimiter: self.delimiter.unwrap_or(if detected.delimiter.is_ascii() { detected.delimiter } else { b',' }),
            long_delimiter: self.long_delimiter,
            comment: self.comment,
            quote: self.quote.unwrap_or(detected.quote),
            escape: self.escape,
            trim: self.trim.unwrap_or(detected.trim),
        }
    }
}

fn short_text(key: &str, text: &str) -> Result<ShortText> {
    ShortText::new(text)
        .filter(|_| !text.contains(['\n', '\r']))
        .ok_or_else(|| Error::setting(key, format!("`{key}` must have from 1 to 15 bytes, and no line break")))
}

pub fn character(key: &str, text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !matches!(byte, b'\n' | b'\r') => Ok(*byte),
        _ => Err(Error::setting(key, format!("{text:?} is not one ASCII character"))
            .with_help("write it as \";\" or \"\\t\"; it cannot be a line break")),
    }
}

pub fn columns(names: &[String]) -> Result<Vec<String>> {
    let mut seen = HashSet::new();
    if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
        return Err(Error::setting("columns", format!("{name:?} is listed twice")));
    }
    if names.is_empty() || names.len() > MAX_COLUMNS {
        return Err(Error::setting("columns", format!("list from 1 to {MAX_COLUMNS} names")));
    }
    Ok(names.to_vec())
}
