//! The body of an HTTP request or reply as input for a reader, in the format that its content type names.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use bytes::Bytes;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_format::settings::{Format, ReadFormat};
use tidepoll_format::{Input, ReadOptions, Reader, Start, decode_text};

#[derive(Clone)]
pub enum Body {
    Memory(Bytes),
    File(Arc<File>),
}

impl Input for Body {
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>> {
        match self {
            Self::Memory(bytes) => bytes.open_at(offset),
            Self::File(file) => {
                file.seek(SeekFrom::Start(offset))?;
                Ok(Box::new(Arc::clone(file)))
            }
        }
    }

    fn local_file(&mut self) -> Result<Option<File>> {
        match self {
            Self::Memory(_) => Ok(None),
            Self::File(file) => Ok(Some(file.try_clone()?)),
        }
    }
}

pub struct BodyFormat {
    settings: ReadFormat,
    options: Arc<ReadOptions>,
    context: Context,
}

impl BodyFormat {
    pub fn new(settings: ReadFormat, context: &Context) -> Result<Arc<Self>> {
        if settings.format == Some(Format::Raw) {
            return Err(Error::setting("format", "only a source of files can be raw"));
        }
        Ok(Arc::new(Self { options: ReadOptions::new(&settings, context)?, settings, context: context.clone() }))
    }

    /// Whether the job or the content type says what the body is.
    pub fn is_known(&self, content_type: Option<&str>) -> bool {
        self.settings.format.is_some() || extension(content_type).is_some()
    }

    /// Whether the job or the content type says that the body is something else than one JSON document.
    pub fn is_not_json(&self, content_type: Option<&str>) -> bool {
        match self.settings.format {
            Some(format) => format != Format::Json,
            None => extension(content_type).is_some_and(|extension| extension != "json"),
        }
    }

    /// Whether each record is a line, so that an empty body is a valid one.
    pub fn is_lines(&self, content_type: Option<&str>) -> bool {
        match self.settings.format {
            Some(format) => matches!(format, Format::Jsonl | Format::Csv | Format::Lines | Format::Fixed),
            None => matches!(extension(content_type), Some("jsonl" | "csv" | "tsv")),
        }
    }

    /// Blocks.
    pub fn reader(&self, body: Body, content_type: Option<&str>) -> Result<Reader> {
        let name = extension(content_type).map_or_else(|| "body".to_owned(), |extension| format!("body.{extension}"));
        let options = self.options_for(content_type);
        let open = || Reader::open(Box::new(body.clone()), &name, &options, Start::Beginning);
        if self.settings.needs_check(&self.context) {
            let mut reader = open()?;
            while reader.next_piece()?.is_some() {}
        }
        open()
    }

    /// The body, unpacked and decoded as for its records. `None` if that passes `max_bytes`. Blocks.
    pub fn text(&self, mut body: Body, content_type: Option<&str>, max_bytes: usize) -> Result<Option<String>> {
        decode_text(&mut body, &self.options_for(content_type), max_bytes)
    }

    fn options_for(&self, content_type: Option<&str>) -> Arc<ReadOptions> {
        let declared = charset(content_type).filter(|_| self.settings.encoding.is_none()).and_then(|encoding| {
            ReadOptions::new(&ReadFormat { encoding: Some(encoding), ..self.settings.clone() }, &self.context).ok()
        });
        declared.unwrap_or_else(|| Arc::clone(&self.options))
    }
}

pub fn media_type(content_type: Option<&str>) -> String {
    content_type.and_then(|text| text.split(';').next()).unwrap_or("").trim().to_lowercase()
}

pub fn extension(content_type: Option<&str>) -> Option<&'static str> {
    let media_type = media_type(content_type);
    Some(match media_type.rsplit(['/', '+']).next()?.trim_start_matches("x-") {
        "json" => "json",
        "ndjson" | "jsonl" | "jsonlines" | "json-lines" => "jsonl",
        "csv" => "csv",
        "tab-separated-values" => "tsv",
        "xml" => "xml",
        "zip" | "zip-compressed" => "zip",
        "parquet" | "vnd.apache.parquet" => "parquet",
        "vnd.openxmlformats-officedocument.spreadsheetml.sheet" | "vnd.oasis.opendocument.spreadsheet" => "xlsx",
        _ => return None,
    })
}

fn charset(content_type: Option<&str>) -> Option<String> {
    let mut parameters = content_type?.split(';').filter_map(|parameter| parameter.split_once('='));
    let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"))?;
    Some(value.trim().trim_matches('"').to_owned())
}

#[cfg(test)]
#[path = "tests/body.rs"]
mod tests;
