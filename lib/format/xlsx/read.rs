//! Makes a table of a sheet's rows. Its header is found as in CSV, wherever on the sheet it stands, and a
//! value in a column without a name adds that column, so none is dropped.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, Cells, Kind, Schema};

use super::rows::{RowRun, SheetRow};
use super::workbook::Workbook;
use crate::bookmark::{Bookmark, Layout};
use crate::columns::{Naming, naming};
use crate::csv::CsvOptions;
use crate::expected_columns::unnamed_value;
use crate::footer::Ending;
use crate::header::{self, SAMPLE_CELLS, SAMPLE_ROWS, Sample, TitleLines, unique_names};
use crate::limits::too_large;
use crate::producer::Producer;
use crate::reading::{Bookmarks, FormatReader, Piece, Start};
use crate::seekable::Seekable;
use crate::settings::SheetChoice;
use crate::shape::is_row_of_totals;
use crate::tally::Tally;

const SAMPLE_BYTES: usize = 4 << 20;
/// How much is kept of a row that is too large.
const EXCERPT_BYTES: usize = 64 * 1024;

#[derive(Clone)]
pub struct SheetOptions {
    pub choice: Option<SheetChoice>,
    pub table: Arc<CsvOptions>,
    pub max_record_bytes: usize,
}

pub struct SheetReader {
    file: Seekable,
    name: String,
    options: SheetOptions,
    runs: Producer<RowRun>,
    /// Its name, once it has been chosen.
    sheet: Option<String>,
    ahead: VecDeque<SheetRow>,
    /// For each column of the sheet, the field that it gives.
    fields: Vec<Option<usize>>,
    first_column: u32,
    names: Vec<String>,
    /// If it has several cells. A row that repeats it, as on each page of a report, is no record.
    header: Option<SheetRow>,
    schema: Arc<Schema>,
    title_lines: Option<Arc<[String]>>,
    layout: Arc<Layout>,
    records: u64,
    checksum: u32,
    resumed: bool,
    tally: Tally,
    /// For each name in `totals`, its field.
    amounts: Vec<usize>,
}

impl SheetReader {
    /// Rows are read up to the bookmark, so a workbook that was saved again goes on if they are the same.
    pub fn open(workbook: &Workbook, name: &str, options: SheetOptions, start: Start) -> Result<Self> {
        let mut reader = Self {
            file: workbook.file().clone(),
            name: name.to_owned(),
            runs: workbook.rows(options.choice.clone())?,
            tally: options.table.footer.tally.clone(),
            amounts: Vec::new(),
            options,
            sheet: None,
            ahead: VecDeque::new(),
            fields: Vec::new(),
            first_column: 0,
            names: Vec::new(),
            header: None,
            schema: Schema::new(Vec::new()),
            title_lines: None,
            layout: Arc::new(Layout::Sheet),
            records: 0,
            checksum: 0,
            resumed: false,
        };
        reader.find_header().map_err(|error| reader.locate(error))?;
        let Start::Resume { bookmark, .. } = start else { return Ok(reader) };
        if !matches!(bookmark.layout.as_deref(), Some(Layout::Sheet)) {
            return Ok(reader);
        }
        while reader.records < bookmark.records && reader.has_record().map_err(|error| reader.locate(error))? {
            reader.widen();
            if let Err(error) = reader.admit() {
                reader.tally.note_bad(reader.ahead[0].number, &error);
            }
            reader.take_row();
        }
        reader.resumed = (reader.records, reader.checksum) == (bookmark.records, bookmark.place.checksum);
        if reader.resumed { Ok(reader) } else { Self::open(workbook, name, reader.options, Start::Beginning) }
    }

    fn locate(&self, error: Error) -> Error {
        self.sheet.iter().fold(error, |error, sheet| error.at(format_args!("sheet {sheet:?}")))
    }

    /// Whether there are so many rows.
    fn look_ahead(&mut self, count: usize) -> Result<bool> {
        while self.ahead.len() < count {
            let Some(run) = self.file.vouch(self.runs.next())? else { return Ok(false) };
            self.sheet = Some(run.sheet);
            self.ahead.extend(run.rows.into_iter().filter(|row| !repeats(self.header.as_ref(), row)));
        }
        Ok(true)
    }

    /// A row is a record only if the footer's rows follow it. One more row is fetched, to know which is the last.
    fn has_record(&mut self) -> Result<bool> {
        self.look_ahead(self.options.table.footer.rows + 2)?;
        Ok(self.ahead.len() > self.options.table.footer.rows)
    }

    fn find_header(&mut self) -> Result<()> {
        let (table, mut titles, mut passed) = (Arc::clone(&self.options.table), TitleLines::default(), 0);
        let mut pass = |row: &SheetRow| {
            (passed + 1..row.number).take(SAMPLE_ROWS).for_each(|_| titles.push(""));
            titles.push(&row.text());
            passed = row.number;
        };
        while self.look_ahead(1)?
            && let Some(row) = self.ahead.pop_front_if(|row| row.number <= table.skip_lines.unwrap_or(0) as u64)
        {
            pass(&row);
        }
        let (mut count, mut bytes, mut used) = (0, 0, BTreeSet::new());
        while count < SAMPLE_ROWS
            && count * used.len() < SAMPLE_CELLS
            && bytes < SAMPLE_BYTES
            && (self.look_ahead(count + table.footer.rows + 1)? || (count == 0 && !self.ahead.is_empty()))
        {
            used.extend(self.ahead[count].cells.iter().map(|cell| cell.column));
            bytes += self.ahead[count].cells.iter().map(|cell| cell.text.len()).sum::<usize>();
            count += 1;
        }
        if count == 0 {
            return table.footer.verify_empty().and_then(|()| table.check_names(&[]));
        }
        // Columns that are empty throughout are margins and spacers.
        let used: Vec<u32> = used.into_iter().collect();
        let sample = |index: usize| {
            let (row, mut cells) = (&self.ahead[index], vec![Cow::Borrowed(""); used.len()]);
            row.cells.iter().for_each(|cell| {
                cells[used.partition_point(|column| *column < cell.column)] = cell.text.as_str().into()
            });
            Sample { range: 0..0, cells, follows_blank: index > 0 && self.ahead[index - 1].number + 1 < row.number }
        };
        let samples: Vec<Sample<'_>> = (0..count).map(sample).collect();
        let found = table.find_header(&samples);
        table.confirm_header(&samples, found, &self.ahead[0].text())?;
        let Naming { has_header, names } = naming(&samples[found.0..], table.columns.as_deref(), table.header_setting)?;

        self.ahead.drain(..found.0).for_each(|row| pass(&row));
        self.title_lines = titles.finish();
        let rows = self.ahead.iter().take(count - found.0);
        let mut columns: BTreeSet<u32> = rows.flat_map(|row| &row.cells).map(|cell| cell.column).collect();
        self.first_column = columns.first().copied().unwrap_or(0);
        let header = self.ahead.pop_front_if(|_| has_header);
        if let Some(row) = &header {
            self.checksum = chain(0, row, self.first_column);
            if found.0 > 0 {
                tracing::info!(file = self.name, sheet = self.sheet, header_row = row.number, "detected the header");
            }
        } else {
            // Without names, only its place says which column a value is in.
            let last = columns
                .last()
                .copied()
                .unwrap_or(0)
                .max(self.first_column + table.columns.as_ref().map_or(1, Vec::len) as u32 - 1);
            columns = (self.first_column..=last).collect();
        }
        let named = header.iter().flat_map(|row| &row.cells).count();
        if let Some(names) = table.columns.as_ref().filter(|names| header.is_some() && names.len() != named) {
            return Err(Error::bad_record(format!("the header has {named} fields, but `columns` has {}", names.len()))
                .with_help("list one name for each column of the sheet"));
        }
        let mut set_names = names.iter().flatten();
        for column in columns {
            let own = header
                .as_ref()
                .and_then(|row| Some(&row.cells[row.cells.binary_search_by_key(&column, |cell| cell.column).ok()?]));
            let set = (own.is_some() || header.is_none()).then(|| set_names.next()).flatten();
            self.add_field(column, set.map(String::as_str).or(own.map(|cell| cell.text.trim())).unwrap_or(""));
        }
        let names = unique_names(self.names.clone());
        table.check_names(&names)?;
        self.schema = Schema::new(table.field_names(&names));
        self.amounts = self.tally.find_in(self.schema.names())?;
        self.header = header.filter(|row| row.cells.len() > 1);
        self.ahead.retain(|row| !repeats(self.header.as_ref(), row));
        Ok(())
    }

    fn add_field(&mut self, column: u32, name: &str) {
        self.fields.resize(self.fields.len().max(column as usize + 1), None);
        self.fields[column as usize] = Some(self.names.len());
        self.names.push(name.to_owned());
    }

    /// The columns of the next row that give no field yet.
    fn new_columns(&self) -> Vec<u32> {
        let columns = self.ahead.front().into_iter().flat_map(|row| &row.cells).map(|cell| cell.column);
        columns.filter(|column| self.fields.get(*column as usize).is_none_or(Option::is_none)).collect()
    }

    fn widen(&mut self) {
        let columns = self.new_columns();
        if !columns.is_empty() && self.options.table.expected.is_none() {
            columns.into_iter().for_each(|column| self.add_field(column, ""));
            self.schema = Schema::new(unique_names(self.names.clone()));
        }
    }

    fn take_row(&mut self) -> SheetRow {
        let row = self.ahead.pop_front().unwrap_or_default();
        (self.records, self.checksum) = (self.records + 1, chain(self.checksum, &row, self.first_column));
        row
    }

    /// Adds the amounts of the next row to the totals, unless it is bad.
    fn admit(&mut self) -> Result<()> {
        self.fault().map_or(Ok(()), Err)?;
        let Some(row) = self.ahead.front() else { return Ok(()) };
        let fields = &self.fields;
        let cell = |field: usize| row.cells.iter().find(|cell| fields[cell.column as usize] == Some(field));
        self.tally.add(self.amounts.iter().enumerate().filter_map(|(total, field)| Some((total, &cell(*field)?.text))))
    }

    /// What is wrong with the next row.
    fn fault(&self) -> Option<Error> {
        let row = self.ahead.front()?;
        if row.cells.iter().map(|cell| cell.text.len()).sum::<usize>() > self.options.max_record_bytes {
            return Some(too_large(self.options.max_record_bytes).with_help("raise `max_record_size`"));
        }
        if let Some(cell) = row.cells.iter().find(|cell| cell.kind == Kind::Null) {
            let column = cell.column + 1;
            return Some(match cell.text.is_empty() {
                true => Error::bad_record(format!("the formula in column {column} has no stored value"))
                    .with_help("recalculate the workbook in a spreadsheet and save it, or have values written instead"),
                false => Error::bad_record(format!("the number in column {column} has lost its last digits"))
                    .with_help("a cell keeps only 15 digits of a number: have the column written as text"),
            });
        }
        if let Some(column) = self.new_columns().first() {
            return Some(unnamed_value(*column as usize + 1));
        }
        if self.options.table.refuses_totals && self.ahead.len() == 1 {
            let mut cells: Vec<&str> = row.cells.iter().map(|cell| cell.text.as_str()).collect();
            cells.resize(self.names.len().max(cells.len()), "");
            return is_row_of_totals(&cells).then(header::unexpected_totals);
        }
        None
    }

    fn read(&mut self) -> Result<Option<Piece>> {
        if !self.has_record()? {
            let cells: Vec<&str> =
                self.ahead.iter().flat_map(|row| &row.cells).map(|cell| cell.text.as_str()).collect();
            let ending = Ending::of_table(&cells.join(" "), self.records, &self.tally);
            return self.options.table.footer.verify(&cells, &ending).map(|()| None);
        }
        self.widen();
        if let Err(error) = self.admit() {
            let row = self.take_row();
            self.tally.note_bad(row.number, &error);
            let mut raw = row.text();
            let is_excerpt = raw.len() > EXCERPT_BYTES;
            if is_excerpt {
                raw.replace_range(raw.floor_char_boundary(EXCERPT_BYTES).., "…");
            }
            return Ok(Some(Piece::Bad {
                line: row.number,
                raw,
                is_excerpt,
                error: self.locate(error),
                after: self.bookmark(),
            }));
        }
        let (first, mut cells, mut lines, mut checksums) = (self.records, Cells::default(), Vec::new(), Vec::new());
        loop {
            let row = self.take_row();
            let mut values = vec![(Kind::Null, ""); self.names.len()];
            for cell in &row.cells {
                self.fields[cell.column as usize].into_iter().for_each(|field| values[field] = (cell.kind, &cell.text));
            }
            values.into_iter().for_each(|(kind, text)| cells.push_with(kind, |arena| arena.push_str(text)));
            lines.push(row.number);
            checksums.push(self.checksum);
            // A failure is met again by the next call.
            let has_more = self.has_record().unwrap_or(false);
            if !has_more
                || cells.size_bytes() >= Batch::TARGET_BYTES
                || !self.new_columns().is_empty()
                || self.admit().is_err()
            {
                break;
            }
        }
        let batch = Batch::table(Arc::clone(&self.schema), cells, lines.len()).with_lines(lines);
        let layout = Arc::clone(&self.layout);
        let bookmarks =
            Bookmarks::new(move |index| Bookmark::new(&layout, first + index as u64 + 1, 0, checksums[index]));
        Ok(Some(Piece::Records { batch, first, bookmarks }))
    }
}

fn repeats(header: Option<&SheetRow>, row: &SheetRow) -> bool {
    header.is_some_and(|header| {
        header
            .cells
            .iter()
            .map(|cell| (cell.column, &cell.text))
            .eq(row.cells.iter().map(|cell| (cell.column, &cell.text)))
    })
}

fn chain(checksum: u32, row: &SheetRow, first_column: u32) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    for cell in &row.cells {
        hasher.update(&cell.column.wrapping_sub(first_column).to_le_bytes());
        hasher.update(cell.text.as_bytes());
    }
    hasher.update(b"\n");
    hasher.finalize()
}

impl FormatReader for SheetReader {
    fn next_piece(&mut self) -> Result<Option<Piece>> {
        self.read().map_err(|error| self.locate(error))
    }

    fn bookmark(&self) -> Bookmark {
        Bookmark::new(&self.layout, self.records, 0, self.checksum)
    }

    fn resumed(&self) -> bool {
        self.resumed
    }

    fn title_lines(&self) -> Option<Arc<[String]>> {
        self.title_lines.clone()
    }
}
