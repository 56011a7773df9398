//! Checks `[source.csv]`.

use std::collections::HashSet;

use crate::error::{Error, Result};
use crate::format::bookmark::Dialect;
use crate::format::limits::MAX_COLUMNS;
use crate::format::settings::{CsvReading, Ragged};
use crate::jq::Jq;

const MAX_FOOTER_ROWS: usize = 1000;

pub struct CsvOptions {
    /// Whether any key is set.
    pub is_set: bool,
    pub delimiter: Option<u8>,
    /// `Some(None)` if quoting is turned off.
    pub quote: Option<Option<u8>>,
    pub escape: Option<u8>,
    pub trim: Option<bool>,
    pub header: Option<bool>,
    pub columns: Option<Vec<String>>,
    pub skip_lines: Option<usize>,
    pub footer_rows: usize,
    pub footer_check: Option<Jq>,
    pub ragged: Ragged,
}

impl CsvOptions {
    pub fn new(config: &CsvReading) -> Result<Self> {
        let delimiter = config.delimiter.as_deref().map(|text| character("delimiter", text)).transpose()?;
        let quote = match config.quote.as_deref() {
            None => None,
            Some("") => Some(None),
            Some(text) => Some(Some(character("quote", text)?)),
        };
        let quote_in_use = quote.unwrap_or(Some(b'"'));
        let escape = config.escape.as_deref().map(|text| character("escape", text)).transpose()?;
        if delimiter.is_some() && (delimiter == quote_in_use || delimiter == escape) {
            return Err(Error::setting("delimiter", "the delimiter is also the quote or the escape"));
        }
        let footer_rows = config.skip_footer.unwrap_or(usize::from(config.footer_check.is_some()));
        if footer_rows > MAX_FOOTER_ROWS {
            return Err(Error::setting("skip_footer", format!("a footer has at most {MAX_FOOTER_ROWS} rows")));
        }
        Ok(Self {
            is_set: *config != CsvReading::default(),
            delimiter,
            quote,
            // A doubled quote is always understood.
            escape: escape.filter(|escape| Some(*escape) != quote_in_use),
            trim: config.trim,
            header: config.header.or(config.columns.as_ref().map(|_| false)),
            columns: config.columns.as_deref().map(columns).transpose()?,
            skip_lines: config.skip_rows,
            footer_rows,
            footer_check: config.footer_check.as_deref().map(|jq| Jq::compile("footer_check", jq, &[])).transpose()?,
            ragged: config.ragged,
        })
    }

    /// What is set outweighs what was detected.
    pub fn over(&self, detected: Dialect) -> Dialect {
        Dialect {
            delimiter: self.delimiter.unwrap_or(detected.delimiter),
            quote: self.quote.unwrap_or(detected.quote),
            escape: self.escape,
            trim: self.trim.unwrap_or(detected.trim),
        }
    }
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
