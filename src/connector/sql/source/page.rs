//! Turns a page of rows into cells, and tells its rows apart.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_database::values::{decode, decode_text, unbase64, unchanged};
use tidepoll_database::{Raw, Rows, Value};
use tidepoll_record::{Batch, Cell, Cells, Kind, Schema, Span, TableBuilder};
use tidepoll_store::codec::decode as decode_entry;
use tidepoll_store::{KeyRange, Scope};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128, xxh3_128_with_seed};

use super::fetch::no_key;
use super::layout::{Layout, Term};
use super::scale::Scale;
use super::settings::Relation;
use super::stored::{Print, SEEN, Seen};

pub struct Page {
    pub layout: Arc<Layout>,
    /// Every selected value, of which the delivered columns are the first.
    pub all: Batch,
    /// Rows that cannot be delivered, in order, and why.
    pub bad: Vec<(usize, String)>,
    /// Without a key: how many rows just like it come before each row.
    repeats: Vec<u32>,
    /// In an outbox: each row's key.
    keys: Vec<Vec<Value>>,
    /// The slots of a query's columns that only tell the time. A row has not changed because they have.
    clocks: Vec<usize>,
}

fn clock_slots(layout: &Layout) -> Vec<usize> {
    let (Relation::Query(query), false) = (&layout.settings.relation, layout.settings.watermark.is_empty()) else {
        return Vec::new();
    };
    let (clocks, names) = (query.clock_columns(layout.dialect), layout.delivered.names());
    let is_ordered_by = |slot: &usize| layout.order.iter().any(|term| term.slot == *slot);
    (0..names.len()).filter(|slot| clocks.contains(&names[*slot].to_lowercase()) && !is_ordered_by(slot)).collect()
}

impl Page {
    pub fn decode(layout: Arc<Layout>, rows: &Rows) -> Result<Self> {
        let mut page = Self::unchecked(layout, rows)?;
        page.tell_apart()?;
        Ok(page)
    }

    /// Its rows have values and prints, but no ids.
    pub fn unchecked(layout: Arc<Layout>, rows: &Rows) -> Result<Self> {
        let width = layout.kinds.len();
        // Most cells stay where they are in a copy of the whole text. The others follow it.
        let text = rows.as_text();
        let mut cells = Cells {
            arena: String::with_capacity(text.map_or(0, |text| text.len() + text.len() / 4)),
            spans: Vec::with_capacity(rows.len() * width),
            kinds: Vec::with_capacity(rows.len() * width),
        };
        cells.arena.extend(text);
        let offset = |at: usize| u32::try_from(at).map_err(|_| Error::needs_person("a row is larger than 4 GiB"));
        let (mut bad, most) = (Vec::new(), layout.settings.max_record_bytes);
        for row in 0..rows.len() {
            let (mut fault, mut size) = (None, 0);
            for (slot, kind) in layout.kinds.iter().enumerate() {
                let start = cells.arena.len();
                let (kind, place) = match text.zip(rows.place_of_text(row, slot)) {
                    Some((text, place)) => match unchanged(&text.as_bytes()[place.clone()], kind) {
                        Some(kind) => (kind, place),
                        None => (decode_text(&text[place], kind, &mut cells.arena), start..cells.arena.len()),
                    },
                    None => {
                        let kind = decode(rows.get(row, slot), kind, &mut cells.arena).unwrap_or_else(|| {
                            let name = layout.delivered.names().get(slot).map_or("of the key", String::as_str);
                            fault = Some(format!("column \"{name}\" is not valid UTF-8"));
                            if let Raw::Text(bytes) = rows.get(row, slot) {
                                cells.arena.extend(bytes.escape_ascii().map(char::from));
                            }
                            Kind::Text
                        });
                        (kind, start..cells.arena.len())
                    }
                };
                size += place.len();
                cells.spans.push(Span { start: offset(place.start)?, end: offset(place.end)? });
                cells.kinds.push(kind);
            }
            if size > most {
                fault = Some(format!("the row has {size} bytes, but max_record_size is {most}"));
            }
            bad.extend(fault.map(|fault| (row, fault)));
        }
        let key = |row| layout.key.iter().map(|term| layout.value(rows, row, term.slot, term)).collect();
        let keys = if layout.settings.deletes { (0..rows.len()).map(key).collect::<Result<_>>()? } else { Vec::new() };
        let all = Batch::table(Schema::new((0..width).map(|slot| slot.to_string()).collect()), cells, rows.len());
        Ok(Self { clocks: clock_slots(&layout), layout, all, bad, repeats: Vec::new(), keys })
    }

    /// Numbers rows that have no key, and verifies a key that the database does not vouch for.
    fn tell_apart(&mut self) -> Result<()> {
        if self.layout.key.is_empty() {
            let mut counts: HashMap<u64, u32> = HashMap::new();
            let count = |hash| *counts.entry(hash).and_modify(|count| *count += 1).or_default();
            self.repeats = (0..self.len()).map(|row| self.content_hash(row)).map(count).collect();
        } else if !self.layout.is_unique {
            let mut known = HashSet::new();
            for row in 0..self.len() {
                if self.layout.key.iter().any(|term| self.all.record(row).cell(term.slot) == Cell::Null) {
                    return Err(no_key(&self.layout, "has a row whose key is NULL"));
                } else if !known.insert(self.seen_key(row)) {
                    return Err(no_key(&self.layout, &format!("has two rows with the key {}", self.item(row))));
                }
            }
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn key(&self, row: usize) -> &[Value] {
        &self.keys[row]
    }

    pub fn content_hash(&self, row: usize) -> u64 {
        if self.clocks.is_empty() { self.all.record(row).content_hash() } else { self.print(row).whole }
    }

    pub fn id(&self, row: usize) -> u128 {
        let record = self.all.record(row);
        if self.layout.key.is_empty() {
            return xxh3_128_with_seed(&self.content_hash(row).to_be_bytes(), self.repeats[row].into());
        }
        self.layout.key.iter().fold(0, |id, term| {
            let cell = record.cell(term.slot);
            let part = xxh3_128_with_seed(cell.as_text().unwrap_or("").as_bytes(), cell.kind() as u64);
            xxh3_128([id, part].map(u128::to_be_bytes).as_flattened())
        })
    }

    /// The key as `explain` takes it. Without a key, the watermark is the best that there is.
    pub fn item(&self, row: usize) -> String {
        let terms = if self.layout.key.is_empty() { &self.layout.order } else { &self.layout.key };
        let cells: Vec<Cell<'_>> = terms.iter().map(|term| self.all.record(row).cell(term.slot)).collect();
        cells.iter().map(|cell| cell.as_text().unwrap_or("NULL")).collect::<Vec<_>>().join(",")
    }

    pub fn watermark(&self, row: usize) -> Option<Value> {
        let (term, scale) = self.layout.watermark.as_ref()?;
        let cell = self.all.record(row).cell(term.slot);
        let text = cell.as_text()?;
        Some(match (&cell, scale) {
            (Cell::Number(_), _) => Value::Number(text.to_owned()),
            (_, Scale::Bytes) => unbase64(text).map_or_else(|| Value::Text(text.to_owned()), Value::Bytes),
            _ => Value::Text(text.to_owned()),
        })
    }

    pub fn order(&self, row: usize) -> Vec<u8> {
        self.layout
            .scale()
            .zip(self.watermark(row))
            .map(|(scale, watermark)| scale.order(&watermark))
            .unwrap_or_default()
    }

    pub fn seen_key(&self, row: usize) -> Vec<u8> {
        [SEEN, &self.order(row), &self.id(row).to_be_bytes()].concat()
    }

    pub fn print(&self, row: usize) -> Print {
        let mut whole = 0;
        let column = |(slot, name): (usize, &String)| {
            let cell = self.all.record(row).cell(slot);
            let value = xxh3_64_with_seed(cell.as_text().unwrap_or("").as_bytes(), cell.kind() as u64);
            whole = xxh3_64_with_seed(&value.to_be_bytes(), whole);
            (u64::from(u32::from_be_bytes(Print::name(name))) << 32 | value >> 32).to_be_bytes()
        };
        let names = self.layout.delivered.names().iter().enumerate();
        let columns = names.filter(|(slot, _)| !self.clocks.contains(slot)).map(column).collect();
        Print { whole, columns }
    }

    /// The entry of each row, or none at all if the seen map has nothing in this page's range.
    pub async fn look_up(&self, state: &Scope) -> Result<Vec<Option<Seen>>> {
        let Some(last) = self.len().checked_sub(1) else { return Ok(Vec::new()) };
        let range = match self.layout.scale() {
            Some(Scale::Opaque) | None => KeyRange::prefix(SEEN),
            Some(_) => {
                let (first, last) = (self.order(0), self.order(last));
                let end = KeyRange::prefix([SEEN, (&first).max(&last)].concat()).end;
                KeyRange::new([SEEN, (&first).min(&last)].concat(), end)
            }
        };
        if state.scan(&range, 1).await?.is_empty() {
            return Ok(Vec::new());
        }
        let keys: Vec<Vec<u8>> = (0..self.len()).map(|row| self.seen_key(row)).collect();
        state.get_many(keys).await?.iter().map(|entry| entry.as_deref().map(decode_entry).transpose()).collect()
    }

    /// The key of each row, as deletes.
    pub fn deletes(&self) -> Batch {
        let (all, key) = (&self.layout.delivered, &self.layout.key);
        let column =
            |term: &Term| (term.name.clone(), all.position(&term.name).and_then(|at| all.column_type(at)).cloned());
        let mut builder = TableBuilder::new(all.derive(key.iter().map(column), all.source_table().cloned()));
        for record in self.all.records() {
            key.iter().for_each(|term| builder.push_from(record, term.slot));
            builder.end_record();
        }
        builder.finish().into_deletes()
    }

    /// The delivered columns of `rows`, which are in order.
    pub fn batch(&self, rows: &[usize]) -> Batch {
        let (schema, width) = (&self.layout.delivered, self.layout.delivered.names().len());
        let whole = (rows.len() == self.len()).then(|| self.all.project(Arc::clone(schema), &Vec::from_iter(0..width)));
        whole.flatten().unwrap_or_else(|| {
            let mut builder = TableBuilder::new(Arc::clone(schema));
            for row in rows {
                (0..width).for_each(|slot| builder.push_from(self.all.record(*row), slot));
                builder.end_record();
            }
            builder.finish()
        })
    }
}
