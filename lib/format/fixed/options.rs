//! Checks `[source.fixed]`. Plain `columns` become the one layout that every line has.

use std::cmp::Reverse;
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, wording};
use tidepoll_record::Schema;

use super::columns::Columns;
use crate::footer::{Footer, OWN_NAMES};
use crate::settings::FixedReading;

const MAX_LAYOUTS: usize = 1000;
const MAX_LENGTH: usize = 1_000_000;

pub struct FixedOptions {
    pub(super) layouts: Vec<LineLayout>,
    /// Each `starts` with the index of its layout, the longest first.
    starts: Vec<(String, usize)>,
    /// That of all records. `None` if their layouts have different fields, which makes them documents.
    pub(super) schema: Option<Arc<Schema>>,
    /// Whether the job sets `layouts`.
    pub has_layouts: bool,
    pub length: Option<usize>,
    pub skip_lines: usize,
    pub footer: Footer,
}

pub(super) struct LineLayout {
    pub name: String,
    pub columns: Columns,
    pub is_record: bool,
    /// Each index into `totals` that its lines add to, and the column with the amount.
    pub amounts: Vec<(usize, usize)>,
}

impl FixedOptions {
    pub fn new(config: &FixedReading, context: &Context) -> Result<Self> {
        let has_layouts = !config.layouts.is_empty();
        if has_layouts != config.columns.is_empty() {
            return Err(Error::setting("columns", "set either `columns` or `layouts`")
                .with_help("`columns`, such as { account = \"2-11\" }, is for a file whose lines are all alike"));
        }
        if !has_layouts && !config.records.0.is_empty() {
            return Err(Error::setting("records", "`records` names layouts, and there is no `layouts`"));
        }
        let (mut layouts, starts) = if has_layouts {
            (named_layouts(config)?, starts(config)?)
        } else {
            let columns = Columns::new(&config.columns)?;
            let only = LineLayout { name: String::new(), columns, is_record: true, amounts: Vec::new() };
            (vec![only], vec![(String::new(), 0)])
        };
        for (index, name) in config.totals.0.iter().enumerate() {
            find_amounts(&mut layouts, index, name)?;
        }
        let mut schemas = layouts.iter().filter(|layout| layout.is_record).map(|layout| &layout.columns.schema);
        let schema = schemas.next().filter(|first| schemas.all(|other| other.names() == first.names())).cloned();
        // A trailer that has a layout is no footer.
        let skip_footer = config.skip_footer.or(has_layouts.then_some(0));
        let footer = Footer::new(skip_footer, config.footer_check.as_deref(), &config.totals, context)?;
        let (length, skip_lines) = (config.length, config.skip_rows.unwrap_or(0));
        let options = Self { layouts, starts, schema, has_layouts, length, skip_lines, footer };
        let least = options.width().max(1);
        if length.is_some_and(|length| !(least..=MAX_LENGTH).contains(&length)) {
            let message = format!("`length` must be from {least}, where the last column ends, to {MAX_LENGTH}");
            return Err(Error::setting("length", message));
        }
        Ok(options)
    }

    /// Where the column that ends last does so.
    pub fn width(&self) -> usize {
        self.layouts.iter().map(|layout| layout.columns.width).max().unwrap_or(0)
    }

    /// The index of the layout whose `starts` fits the most of `line`.
    #[inline]
    pub(super) fn layout_of(&self, line: &str) -> Option<usize> {
        let fits = |start: &str| start.len() <= line.len() && start.bytes().zip(line.bytes()).all(|(a, b)| a == b);
        self.starts.iter().find(|(start, _)| fits(start)).map(|(_, layout)| *layout)
    }

    pub fn one_long_line() -> Error {
        Error::bad_record("the file is one long line, which may hold many records")
            .with_help("set `length` under [source.fixed] to the number of characters in each")
    }
}

fn named_layouts(config: &FixedReading) -> Result<Vec<LineLayout>> {
    let (records, names) = (&config.records.0, Vec::from_iter(config.layouts.keys().map(String::as_str)));
    if names.len() > MAX_LAYOUTS {
        return Err(Error::setting("layouts", format!("a file has at most {MAX_LAYOUTS} layouts")));
    }
    if records.is_empty() {
        return Err(Error::setting("records", "`records` must say which layouts are records")
            .with_help(format!("name one of {}, or a list of them", names.join(", "))));
    }
    if let Some(unknown) = records.iter().find(|name| !config.layouts.contains_key(*name)) {
        return Err(Error::setting("records", format!("there is no layout {unknown:?}"))
            .with_help(wording::choices(unknown, &names)));
    }
    let mut layouts = Vec::new();
    for (name, layout) in &config.layouts {
        let (key, is_record) = (format!("layouts.{name}"), records.contains(name));
        if OWN_NAMES.contains(&name.as_str()) {
            return Err(Error::setting(
                &key,
                format!("`footer_check` has its own .{name}, so no layout can have that name"),
            ));
        }
        if is_record && layout.columns.is_empty() {
            return Err(Error::setting(&key, format!("the layout {name:?} is a record, so it needs `columns`")));
        }
        let columns = Columns::new(&layout.columns).map_err(|error| error.under(&key))?;
        layouts.push(LineLayout { name: name.clone(), columns, is_record, amounts: Vec::new() });
    }
    Ok(layouts)
}

fn starts(config: &FixedReading) -> Result<Vec<(String, usize)>> {
    let mut starts: Vec<(String, usize)> = Vec::new();
    for (index, (name, layout)) in config.layouts.iter().enumerate() {
        let key = format!("layouts.{name}.starts");
        if layout.starts.0.is_empty() {
            return Err(Error::setting(&key, "`starts` is an empty list").with_help("\"\" takes every other line"));
        }
        for start in &layout.starts.0 {
            if starts.iter().any(|(known, _)| known == start) {
                return Err(Error::setting(&key, format!("starts = {start:?} is given twice"))
                    .with_help("each line has one layout: give more of its first characters"));
            }
            starts.push((start.clone(), index));
        }
    }
    starts.sort_by_key(|(start, _)| Reverse(start.len()));
    Ok(starts)
}

/// `name`, at `index` of `totals`, is a field of the records, or `LAYOUT.FIELD`.
fn find_amounts(layouts: &mut [LineLayout], index: usize, name: &str) -> Result<()> {
    let mut is_found = false;
    for LineLayout { name: own, columns, is_record, amounts } in layouts {
        let dotted = || columns.schema.position(name.strip_prefix(own.as_str())?.strip_prefix('.')?);
        let column = columns.schema.position(name).filter(|_| *is_record).or_else(dotted);
        amounts.extend(column.map(|column| (index, column)));
        is_found |= column.is_some();
    }
    if is_found {
        return Ok(());
    }
    Err(Error::setting("totals", format!("no record has the field {name:?}"))
        .with_help("name a column of the records, or that of one layout as \"LAYOUT.FIELD\""))
}
