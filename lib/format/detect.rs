//! Tells a file's format from the settings, its name and its first text, and picks the parser.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};

use super::bookmark::{CsvLayout, JsonPosition, Layout, XmlPosition};
use super::csv::{self, CsvParser};
use super::fixed::{FixedOptions, FixedParser, padded_length};
use super::header::TitleLines;
use super::json::{self, JsonLinesParser, JsonParser};
use super::limits::too_large;
use super::lines::LinesParser;
use super::options::ReadOptions;
use super::settings::Format;
use super::text::buffer::TextBuffer;
use super::text::framing::Framing;
use super::text::parser::{Parser, View};
use super::xml::XmlParser;

/// How much text is looked at, unless that holds no whole row.
const SAMPLE_BYTES: usize = 64 * 1024;

/// Leaves the buffer where the parser starts. `None` if there is nothing to parse.
pub fn layout(
    buffer: &mut TextBuffer,
    name: &str,
    options: &ReadOptions,
    titles: &mut TitleLines,
) -> Result<Option<Layout>> {
    buffer.extend_to(SAMPLE_BYTES)?;
    // A file that was converted twice has two byte order marks.
    buffer.skip(buffer.text().len() - buffer.text().trim_start_matches('\u{feff}').len());
    let extension = extension(name);
    let format = match options.format {
        Some(format) => format,
        None => guess(&extension, buffer.view(), options)?,
    };
    if matches!(format, Format::Json | Format::Jsonl | Format::Xml) {
        options.csv.allow_other_format()?;
    }
    let is_named_binary = options.format.is_none() && matches!(&*extension, "xlsx" | "xls" | "ods" | "parquet" | "zip");
    Ok(match format {
        Format::Csv => match table(buffer, name, &extension, options, titles)? {
            // Exports do give tables such names. But what a failed one leaves would pass for a file without records.
            found if is_named_binary && found.as_ref().is_none_or(|table| table.names.len() < 2) => {
                return Err(is_not(&format!("the {extension} file that its name says")));
            }
            None if options.text.growing => None,
            found => {
                options.csv.check_names(found.as_ref().map_or(&[], |table| &table.names))?;
                found.map(Layout::Csv)
            }
        },
        Format::Jsonl if options.path.steps.is_empty() => Some(Layout::JsonLines),
        Format::Json | Format::Jsonl => Some(Layout::Json(JsonPosition::default())),
        Format::Xml => Some(Layout::Xml(XmlPosition::default())),
        Format::Lines => Some(Layout::Lines),
        Format::Fixed => match &options.fixed {
            Some(fixed) => fixed_width(buffer, fixed, options, titles)?,
            None => Some(Layout::Fixed),
        },
        Format::Xlsx => return Err(is_not("a workbook")),
        Format::Parquet => return Err(is_not("a Parquet file")),
        Format::Raw => return Err(Error::setting("format", "a `raw` file has no records to read")),
    })
}

/// `None` if the job no longer has the settings for that layout.
pub fn parser(layout: &Layout, options: &ReadOptions) -> Option<Box<dyn Parser>> {
    let ReadOptions { path, xml, text, .. } = options;
    Some(match layout {
        Layout::Csv(layout) => Box::new(CsvParser::new(layout.clone(), Arc::clone(&options.csv), text.growing)),
        Layout::Json(position) => Box::new(JsonParser::new(position.clone(), path.clone())),
        Layout::Xml(position) => {
            Box::new(XmlParser::new(position.clone(), path.clone(), xml.clone(), text.max_record_bytes))
        }
        Layout::JsonLines => Box::new(JsonLinesParser),
        Layout::Lines => Box::new(LinesParser),
        Layout::Fixed => Box::new(FixedParser::new(options.fixed.clone()?, Framing::LineEnds)),
        Layout::FixedPadded(length) => {
            Box::new(FixedParser::new(options.fixed.clone()?, Framing::LineEnds).padded_to(*length))
        }
        Layout::FixedBlocks => {
            let fixed = options.fixed.as_ref()?;
            Box::new(FixedParser::new(Arc::clone(fixed), Framing::Blocks(fixed.length?)))
        }
        Layout::Titled { .. } | Layout::Sheet | Layout::Parquet | Layout::Zip { .. } => return None,
    })
}

fn fixed_width(
    buffer: &mut TextBuffer,
    fixed: &FixedOptions,
    options: &ReadOptions,
    titles: &mut TitleLines,
) -> Result<Option<Layout>> {
    // Enough for two lines of the longest characters.
    let bytes = SAMPLE_BYTES.max(8 * fixed.length.unwrap_or(0));
    buffer.extend_to(bytes)?;
    let text = buffer.view().text;
    let sample = &text[..text.floor_char_boundary(bytes)];
    let framing = fixed.length.map_or(Framing::LineEnds, |length| Framing::detect(sample, length));
    let is_endless = text.len() >= bytes && fixed.width() * 8 < bytes && !sample.contains(['\n', '\r']);
    if is_endless && fixed.has_layouts && fixed.length.is_none() {
        return Err(FixedOptions::one_long_line());
    }
    if !skip_lines(buffer, fixed.skip_lines, framing, options, titles)? {
        return fixed.footer.verify_empty().map(|()| None);
    }
    Ok(Some(match framing {
        Framing::Blocks(_) => Layout::FixedBlocks,
        Framing::LineEnds if fixed.length.is_some() => Layout::Fixed,
        Framing::LineEnds => {
            let length = in_growing_sample(buffer, options, |sample| Ok(Some(padded_length(sample, fixed))))?;
            length.flatten().map_or(Layout::Fixed, Layout::FixedPadded)
        }
    }))
}

/// False if the file ends first.
fn skip_lines(
    buffer: &mut TextBuffer,
    count: usize,
    framing: Framing,
    options: &ReadOptions,
    titles: &mut TitleLines,
) -> Result<bool> {
    for _ in 0..count {
        let Some((end, next)) = in_growing_sample(buffer, options, |view| Ok(framing.line(view, 0)))? else {
            return Ok(false);
        };
        titles.push(&buffer.raw(end));
        buffer.skip_lines(next, framing);
    }
    Ok(true)
}

fn is_not(what: &str) -> Error {
    Error::bad_record(format!("this is text or empty, and not {what}"))
        .with_help("check that the download or export worked, and `format`")
}

/// In lower case, and without those that only say how the file is packed.
fn extension(name: &str) -> String {
    const WRAPPERS: [&str; 9] = ["gz", "gzip", "zst", "zstd", "gpg", "pgp", "asc", "age", "enc"];
    let mut extensions = name.rsplit('/').next().unwrap_or(name).split('.').skip(1).map(str::to_ascii_lowercase);
    extensions.by_ref().filter(|extension| !WRAPPERS.contains(&extension.as_str())).last().unwrap_or_default()
}

fn guess(extension: &str, view: View<'_>, options: &ReadOptions) -> Result<Format> {
    let text = view.text.trim_ascii_start();
    let starts_with = |start: &str| text.get(..start.len()).is_some_and(|found| found.eq_ignore_ascii_case(start));
    if extension != "log" && (starts_with("<!doctype html") || starts_with("<html")) {
        return Err(Error::bad_record("this is a web page (HTML), not a file of records")
            .with_help("check that the download or export worked; to read it as XML, set format = \"xml\""));
    }
    let mut signs = text.bytes().filter(|byte| !byte.is_ascii_whitespace());
    let opening = (signs.next(), signs.next());
    let first_line = text.split(['\n', '\r']).next().unwrap_or("").trim_ascii_end();
    let surely_json = matches!(opening, (Some(b'{'), Some(b'"' | b'}')) | (Some(b'['), Some(b'{' | b']')));
    Ok(match extension {
        "json" => Format::Json,
        "jsonl" | "ndjson" if opening == (Some(b'['), Some(b'{')) || matches!(first_line, "[" | "{") => Format::Json,
        "jsonl" | "ndjson" => Format::Jsonl,
        "xml" => Format::Xml,
        "log" if !surely_json && !options.csv.is_set => Format::Lines,
        _ if surely_json => Format::Json,
        _ if starts_with("<?xml") => Format::Xml,
        "csv" | "tsv" | "tab" | "psv" => Format::Csv,
        _ if opening.0 == Some(b'[') && json::may_start_value(text) => Format::Json,
        _ if opening.0 == Some(b'<') => Format::Xml,
        _ => Format::Csv,
    })
}

fn table(
    buffer: &mut TextBuffer,
    name: &str,
    extension: &str,
    options: &ReadOptions,
    titles: &mut TitleLines,
) -> Result<Option<CsvLayout>> {
    if !skip_lines(buffer, options.csv.skip_lines.unwrap_or(0), Framing::LineEnds, options, titles)? {
        return options.csv.footer.verify_empty().map(|()| None);
    }
    let hint = match extension {
        "tsv" | "tab" => Some(b'\t'),
        "psv" => Some(b'|'),
        "csv" => Some(b','),
        _ => options.format.map(|_| b','),
    };
    let Some(found) = in_growing_sample(buffer, options, |view| csv::sniff(view, hint, &options.csv))? else {
        return options.csv.footer.verify_empty().map(|()| None);
    };
    buffer.text()[found.titles]
        .split_terminator('\n')
        .flat_map(|line| line.trim_end_matches('\r').split('\r'))
        .for_each(|line| titles.push(line));
    buffer.skip(found.header.start);
    let (header_line, header_bytes) = (buffer.place.line, found.header.len());
    if let Some((_, byte)) = buffer.first_flaw().filter(|(at, _)| *at < header_bytes) {
        return Err(buffer.source.undecodable(byte).at_public(format_args!("line {header_line}")));
    }
    buffer.skip(header_bytes);
    let delimiter = char::from(found.layout.dialect.delimiter);
    if found.is_remarkable {
        tracing::info!(file = name, ?delimiter, header_line, trim = found.layout.dialect.trim, "detected CSV");
    } else {
        tracing::debug!(file = name, ?delimiter, "reading CSV");
    }
    Ok(Some(found.layout))
}

/// Shows `look` more and more of the text, until it finds what it looks for or the file ends.
fn in_growing_sample<T>(
    buffer: &mut TextBuffer,
    options: &ReadOptions,
    look: impl Fn(View<'_>) -> Result<Option<T>>,
) -> Result<Option<T>> {
    let mut bytes = SAMPLE_BYTES;
    loop {
        // One byte more tells a file that ends with the sample from one that goes on.
        buffer.extend_to(bytes + 1)?;
        let whole = buffer.view();
        let sample = match whole.text.len() > bytes {
            true => {
                View { text: whole.text[..whole.text.floor_char_boundary(bytes)].trim_end_matches('\r'), last: false }
            }
            false => whole,
        };
        let found = look(sample)?;
        if found.is_some() || buffer.text().len() <= bytes {
            return Ok(found);
        }
        if bytes > options.text.max_record_bytes {
            return Err(too_large(options.text.max_record_bytes).at("the first row"));
        }
        bytes = (bytes * 4).min(options.text.max_record_bytes + 1);
    }
}
