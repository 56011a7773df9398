//! Holds `columns` against a table's own first row, so that no value lands under another column's name and no
//! header is delivered as a record.

use std::collections::HashMap;

use tidepoll_base::error::{Error, Result};

use super::header::{MAX_TITLE_ROWS, Sample};

pub struct Naming {
    /// Whether the first row is a header.
    pub has_header: bool,
    /// `columns`, in the table's order.
    pub names: Option<Vec<String>>,
}

/// `rows` start below the titles, and are not empty. `header` is the setting of that name.
pub fn naming(rows: &[Sample<'_>], columns: Option<&[String]>, header: Option<bool>) -> Result<Naming> {
    let Some(columns) = columns else { return Ok(Naming { has_header: header != Some(false), names: None }) };
    let keys: Vec<String> = columns.iter().map(|name| key(name)).collect();
    let places: HashMap<&String, usize> = keys.iter().zip(0..).collect();
    // For each cell of a row, where `columns` has that name. Empty cells beside as many names are margins.
    let places_of = |row: &Sample<'_>| -> Vec<Option<usize>> {
        let has_margins = row.filled() == columns.len();
        let cells = row.cells.iter().filter(|cell| !has_margins || !cell.trim().is_empty()).map(|cell| key(cell));
        let place = |(own, key): (usize, String)| match keys.get(own) {
            Some(listed) if *listed == key => Some(own),
            _ => places.get(&key).copied(),
        };
        cells.enumerate().map(place).collect()
    };
    let is_complete = |found: &[Option<usize>]| {
        let mut sorted = found.to_vec();
        sorted.sort_unstable();
        sorted.into_iter().eq((0..columns.len()).map(Some))
    };
    let found = places_of(&rows[0]);
    if is_complete(&found) {
        let names = found.into_iter().flatten().map(|place| columns[place].clone()).collect();
        return Ok(Naming { has_header: true, names: Some(names) });
    }
    let moved = found.iter().enumerate().find_map(|(own, place)| Some((own, place.filter(|place| *place != own)?)));
    if let Some((own, place)) = moved.filter(|_| header == Some(true)) {
        let (name, own, place) = (&columns[place], own + 1, place + 1);
        return Err(Error::bad_record(format!("{name:?} is column {own} of the header, but {place} in `columns`"))
            .with_help(
                "under [source.csv], list `columns` in the file's order; to name the columns by their places, \
                 whatever the header says, set header = false, and `skip_rows` to the header's line",
            ));
    }
    let starts_with_names = || {
        rows[0].looks_like_names(&rows[1..])
            || found.iter().flatten().count() * 2 > columns.len()
            || rows.iter().take(MAX_TITLE_ROWS + 1).any(|row| is_complete(&places_of(row)))
    };
    if header.is_none() && starts_with_names() {
        return Err(Error::bad_record("the file seems to have a header, but its first row is not `columns`").with_help(
            "under [source.csv], set header = true to replace the header's names, or header = false if the first row \
             is a record",
        ));
    }
    Ok(Naming { has_header: header == Some(true), names: Some(columns.to_vec()) })
}

/// `Order ID` and `order_id` are one name.
fn key(name: &str) -> String {
    name.replace([' ', '_', '-'], "").to_lowercase()
}
