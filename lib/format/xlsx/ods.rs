//! The rows of an ods file, as they stream by. Repeated empty rows and cells, with which a sheet is filled
//! up, cost nothing.

use std::io::{BufRead, Read};

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Kind;
use tidepoll_value::read::is_plain_date;

use super::rows::{RowRun, RowWriter, SheetEntry, UNCALCULATED, choose, clock, unreadable, written_number};
use crate::limits::MAX_COLUMNS;
use crate::producer::Outlet;
use crate::settings::SheetChoice;
use crate::zip::{Archive, Member};

/// Of one tag or text, and of the cells of one row.
const MAX_BYTES: usize = 64 << 20;
/// Of cells that are given more than once by `number-rows-repeated`.
const MAX_REPEATED_BYTES: u64 = 1 << 30;
const MAX_SHEETS: usize = 10_000;

type Content = (Kind, String);

enum Found<'a> {
    Sheet(SheetEntry),
    /// `count` equal rows from `first` on.
    Rows {
        first: u64,
        count: u64,
        cells: &'a [(u32, Content)],
    },
}

pub fn read(archive: &Archive, content: &Member, choice: Option<&SheetChoice>, outlet: &Outlet<RowRun>) -> Result<()> {
    let (mut sheets, mut filled) = (Vec::new(), Vec::new());
    archive.with_content(content, |xml| {
        walk(xml, &mut |found| {
            match found {
                Found::Sheet(_) if sheets.len() == MAX_SHEETS => return Err(unreadable("it has too many sheets")),
                Found::Sheet(sheet) => {
                    sheets.push(sheet);
                    filled.push(false);
                }
                Found::Rows { cells, .. } => {
                    if let Some(is_filled) = filled.last_mut() {
                        *is_filled |=
                            cells.iter().any(|(_, (kind, text))| *kind == Kind::Null || !text.trim().is_empty());
                    }
                }
            }
            Ok(())
        })
    })?;
    let Some(index) = choose(&sheets, choice, |index| Ok(filled[index]))? else { return Ok(()) };
    let (mut rows, mut sheets_seen) = (RowWriter::start(outlet, &sheets[index].name)?, 0);
    archive.with_content(content, |xml| {
        walk(xml, &mut |found| match found {
            Found::Sheet(_) => {
                sheets_seen += 1;
                Ok(())
            }
            Found::Rows { first, count, cells } if sheets_seen == index + 1 => {
                (first..first + count).try_for_each(|row| {
                    cells.iter().try_for_each(|(column, content)| rows.push(row, *column, content.clone()))
                })
            }
            Found::Rows { .. } => Ok(()),
        })
    })?;
    rows.finish()
}

fn attribute(tag: &BytesStart<'_>, name: &str) -> Result<Option<String>> {
    let Some(found) = tag.try_get_attribute(name).map_err(unreadable)? else { return Ok(None) };
    Ok(Some(found.normalized_value(XmlVersion::Implicit1_0).map_err(unreadable)?.into_owned()))
}

fn repeats(tag: &BytesStart<'_>, name: &str) -> Result<u32> {
    attribute(tag, name)?.map_or(Ok(1), |count| count.parse().map_err(unreadable))
}

/// The cell that is open.
struct OpenCell {
    repeats: u32,
    /// `None` if the text is the value.
    value: Option<Content>,
    text: String,
    paragraphs: usize,
    in_paragraph: bool,
    /// It has a formula, and nothing says that the result is text.
    needs_value: bool,
}

fn walk(xml: &mut dyn BufRead, found: &mut dyn FnMut(Found<'_>) -> Result<()>) -> Result<()> {
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(xml.take(0)), Vec::new());
    reader.config_mut().expand_empty_elements = true;
    let (mut hidden_styles, mut style) = (Vec::new(), None);
    let (mut row, mut row_repeats, mut column, mut row_bytes, mut repeated_bytes) = (0_u64, 1, 0_u32, 0, 0_u64);
    let (mut cells, mut cell, mut depth, mut skipped_from) = (Vec::new(), None::<OpenCell>, 0_usize, None);
    loop {
        buffer.clear();
        reader.get_mut().set_limit(MAX_BYTES as u64);
        let event = reader.read_event_into(&mut buffer).map_err(unreadable)?;
        match &event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > 1000
            || reader.get_ref().limit() == 0
            || row_bytes + cell.as_ref().map_or(0, |cell| cell.text.len()) > MAX_BYTES
        {
            return Err(unreadable(format_args!("row {} is too large or too deep", row + 1)));
        }
        let text = cell.as_mut().filter(|cell| cell.in_paragraph).map(|cell| &mut cell.text);
        match (event, text) {
            (Event::Eof, _) => return if depth == 0 { Ok(()) } else { Err(unreadable("it ends inside an element")) },
            _ if skipped_from.is_some() => skipped_from = skipped_from.filter(|from| depth >= *from),
            (Event::Text(written), Some(text)) => text.push_str(&written.xml10_content()),
            (Event::CData(written), Some(text)) => text.push_str(&written),
            (Event::GeneralRef(name), Some(text)) => {
                text.push_str(&quick_xml::escape::unescape(&format!("&{};", &*name)).map_err(unreadable)?);
            }
            (Event::Start(tag), text) => match (tag.name().0, text) {
                // Comments and drawings have paragraphs, and even tables, of their own.
                ("office:annotation" | "table:shapes" | "table:dde-links" | "table:tracked-changes", _) => {
                    skipped_from = Some(depth)
                }
                (name, _) if name.starts_with("draw:") => skipped_from = Some(depth),
                ("text:s", Some(text)) => {
                    text.extend(std::iter::repeat_n(' ', repeats(&tag, "text:c")?.min(1 << 20) as usize))
                }
                ("text:tab", Some(text)) => text.push('\t'),
                ("text:line-break", Some(text)) => text.push('\n'),
                ("text:p" | "text:h", _) => cell.iter_mut().for_each(|cell| {
                    cell.text.extend((cell.paragraphs > 0).then_some('\n'));
                    (cell.paragraphs, cell.in_paragraph) = (cell.paragraphs + 1, true);
                }),
                ("style:style", _) => style = attribute(&tag, "style:name")?,
                ("style:table-properties", _) if attribute(&tag, "table:display")?.as_deref() == Some("false") => {
                    hidden_styles.extend(style.take().filter(|_| hidden_styles.len() < MAX_SHEETS));
                }
                ("table:table", _) => {
                    let is_visible =
                        attribute(&tag, "table:style-name")?.is_none_or(|style| !hidden_styles.contains(&style));
                    found(Found::Sheet(SheetEntry {
                        name: attribute(&tag, "table:name")?.unwrap_or_default(),
                        is_visible,
                    }))?;
                    row = 0;
                }
                ("table:table-row", _) => {
                    (row_repeats, column) = (repeats(&tag, "table:number-rows-repeated")?.into(), 0)
                }
                ("table:table-cell" | "table:covered-table-cell", _) => {
                    let (repeats, value) = (repeats(&tag, "table:number-columns-repeated")?, typed_value(&tag)?);
                    let needs_value = attribute(&tag, "table:formula")?.is_some()
                        && attribute(&tag, "office:value-type")?.as_deref() != Some("string");
                    cell = Some(OpenCell {
                        repeats,
                        value,
                        text: String::new(),
                        paragraphs: 0,
                        in_paragraph: false,
                        needs_value,
                    });
                }
                _ => {}
            },
            (Event::End(tag), _) => match tag.name().0 {
                "text:p" | "text:h" => cell.iter_mut().for_each(|cell| cell.in_paragraph = false),
                "table:table-cell" | "table:covered-table-cell" => {
                    let Some(OpenCell { repeats, value, text, paragraphs, needs_value, .. }) = cell.take() else {
                        continue;
                    };
                    let is_uncalculated = needs_value && value.is_none() && paragraphs == 0;
                    let content = if is_uncalculated { UNCALCULATED } else { as_shown(value, text) };
                    let end = column.saturating_add(repeats);
                    // What a merged cell covers is seen by nobody who opens the workbook.
                    if tag.name().0 == "table:table-cell" && (is_uncalculated || !content.1.is_empty()) {
                        row_bytes += (content.1.len() + size_of::<Content>()) * repeats as usize;
                        if row_bytes > MAX_BYTES || end as usize > MAX_COLUMNS {
                            return Err(unreadable(format_args!("row {} is too large", row + 1)));
                        }
                        cells.extend((column..end).map(|column| (column, content.clone())));
                    }
                    column = end;
                }
                "table:table-row" => {
                    repeated_bytes =
                        repeated_bytes.saturating_add(row_bytes as u64 * u64::saturating_sub(row_repeats, 1));
                    if repeated_bytes > MAX_REPEATED_BYTES {
                        return Err(Error::bad_record("its repeated rows unpack to over 1 GiB")
                            .with_help("have it sent as CSV"));
                    }
                    if !cells.is_empty() {
                        found(Found::Rows { first: row, count: row_repeats, cells: &cells })?;
                    }
                    cells.clear();
                    (row, row_bytes) = (row.saturating_add(row_repeats), 0);
                }
                _ => {}
            },
            _ => {}
        }
    }
}

/// What is shown tells a midnight from a date, and a truth value from the number that LibreOffice may store it as.
fn as_shown(value: Option<Content>, shown: String) -> Content {
    match value {
        Some((Kind::Text, date)) if shown.contains(':') && is_plain_date(&date) => (Kind::Text, date + "T00:00:00"),
        Some((Kind::Number, bit)) if matches!((&*bit, &*shown), ("1", "TRUE") | ("0", "FALSE")) => {
            (Kind::Bool, shown.to_lowercase())
        }
        value => value.unwrap_or((Kind::Text, shown)),
    }
}

fn typed_value(tag: &BytesStart<'_>) -> Result<Option<Content>> {
    let Some(kind) = attribute(tag, "office:value-type")? else { return Ok(None) };
    if attribute(tag, "calcext:value-type")?.as_deref() == Some("error") {
        return Ok(None);
    }
    Ok(match kind.as_str() {
        "float" | "percentage" | "currency" => {
            let read = |written: String| written.parse().map(|value| written_number(value, &written));
            attribute(tag, "office:value")?.map(read).transpose().map_err(unreadable)?
        }
        "boolean" => attribute(tag, "office:boolean-value")?
            .map(|value| (Kind::Bool, matches!(&*value, "true" | "TRUE" | "1").to_string())),
        "date" => attribute(tag, "office:date-value")?.map(|value| (Kind::Text, value)),
        "time" => attribute(tag, "office:time-value")?.map(|value| (Kind::Text, seconds(&value).map_or(value, clock))),
        _ => attribute(tag, "office:string-value")?.filter(|value| !value.is_empty()).map(|value| (Kind::Text, value)),
    })
}

/// Of a duration such as `PT14H05M09S`.
fn seconds(duration: &str) -> Option<f64> {
    let (sign, duration) = duration.strip_prefix('-').map_or((1.0, duration), |rest| (-1.0, rest));
    let parts = duration.strip_prefix("PT")?.split_inclusive(['H', 'M', 'S']).map(|part| {
        let (amount, unit) = part.split_at_checked(part.len() - 1)?;
        Some(
            amount.parse::<f64>().ok()?
                * [("H", 3600.0), ("M", 60.0), ("S", 1.0)].iter().find(|known| known.0 == unit)?.1,
        )
    });
    parts.sum::<Option<f64>>().map(|seconds| sign * seconds)
}
