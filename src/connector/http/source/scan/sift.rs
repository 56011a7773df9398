//! Sifts a page's records: tells each from the others, notes its watermark, and leaves out those that have been delivered.

use std::cmp::Ordering;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_format::Piece;
use tidepoll_net::http::body::is_numbered_page;
use tidepoll_record::{Batch, DocumentBuilder, Record, TableBuilder};
use tidepoll_store::Txn;
use tidepoll_store::codec::pack;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::Scan;
use crate::connector::above::with_parent;
use crate::connector::http::settings::Selector;
use crate::connector::http::source::order;
use crate::connector::http::source::seen::{self, Seen, Sightings};
use crate::connector::source::{Chunk, Read, Unreadable};

/// One record, or one stretch of text that is not a record.
struct Sighting {
    identity: u128,
    content: u64,
    /// Its own watermark is behind the job's, so it cannot have changed in a way that counts.
    is_behind: bool,
}

impl Scan {
    pub(super) async fn sift(&mut self, piece: Piece) -> Result<()> {
        let origin = Arc::clone(&self.rules.origin);
        match piece {
            Piece::Records { batch, .. } => {
                let sightings: Vec<(usize, Sighting)> = batch
                    .records()
                    .enumerate()
                    .filter_map(|(index, record)| Some((index, self.sight(record)?)))
                    .collect();
                let (picked, news): (Vec<usize>, _) = self.keep_new(sightings).await?.into_iter().unzip();
                if !picked.is_empty() {
                    let positions = Arc::new(Sightings { news, are_stored: !self.rules.needs_every_record });
                    let batch = Arc::new(match &self.rules.parent {
                        Some(parent) => with_parent(pick(batch, &picked), parent.json()),
                        None => pick(batch, &picked),
                    });
                    self.ready.push_back(Read::Records(Chunk { batch, origin, positions }));
                }
            }
            Piece::Bad { line, raw, error, .. } => {
                self.page_records += 1;
                let content = xxh3_64(raw.as_bytes());
                if self.is_overlap(content) {
                    return Ok(());
                }
                let sighting = Sighting { identity: self.identity_by_content(content), content, is_behind: false };
                if let Some((_, (identity, seen))) = self.keep_new(vec![(0, sighting)]).await?.pop() {
                    let (item, mut progress) = (origin.to_string(), Txn::default());
                    seen.store(identity, &mut progress);
                    let bad =
                        Unreadable { origin, line: Some(line), item, raw: Some(raw), error, result: None, progress };
                    self.ready.push_back(Read::Bad(bad));
                }
            }
        }
        Ok(())
    }

    /// Where the job needs every record: counts it, and says whether an earlier page had it too.
    fn is_overlap(&mut self, content: u64) -> bool {
        let is_overlap = self.rules.needs_every_record && !self.tally.add_record(content, self.pages);
        if is_overlap && !self.page_is_revisit && is_numbered_page(self.request.url.as_str()) {
            self.tally.note_numbered_overlap();
        }
        is_overlap
    }

    /// `None` for a record at or below the floor, and for an overlap.
    fn sight(&mut self, record: Record<'_>) -> Option<Sighting> {
        self.page_records += 1;
        let rules = Arc::clone(&self.rules);
        let mut text = |name: &String| {
            let text = record.field(name).and_then(|cell| cell.as_text().map(str::to_owned));
            text.filter(|text| !text.is_empty()).or_else(|| {
                self.lacking.get_or_insert_with(|| name.clone());
                None
            })
        };
        let value = rules.field.as_ref().and_then(&mut text);
        let key = rules.key.iter().map(text).collect::<Option<Vec<String>>>().filter(|key| !key.is_empty());

        let against = |held: &Option<String>| {
            let (value, held) = value.as_ref().zip(held.as_ref()).filter(|_| rules.selector == Selector::Max)?;
            order::alike(value, held).then(|| order::compare(value, held))
        };
        if against(&self.start.floor).is_some_and(|order| order.is_lt() || (order.is_eq() && !self.start.ties_pass)) {
            return None;
        }
        let is_behind = against(&self.start.watermark).is_some_and(Ordering::is_lt);
        value.iter().for_each(|value| self.raise_watermark(value));
        if let Some(range) = &self.range {
            let value = value.as_ref()?;
            let is_alike = order::alike(value, &range.end);
            if !is_alike && !order::is_plain_text(value) {
                self.unlike_range = Some(value.clone());
            }
            if !is_alike || order::compare(value, &range.end).is_ge() {
                return None;
            }
        }
        let content = record.content_hash();
        if self.is_overlap(content) {
            return None;
        }
        let identity = match key {
            Some(key) => self.identity_by_key(&key, value.as_deref(), content),
            None => self.identity_by_content(content),
        };
        Some(Sighting { identity, content, is_behind })
    }

    fn raise_watermark(&mut self, value: &str) {
        let held = self.watermark.as_deref().filter(|_| self.rules.selector == Selector::Max);
        if order::is_future(value, self.now) {
            // An export's files stay as they were made.
            self.has_shifted |= self.downloads.is_none();
        } else if held.is_none_or(|held| order::follows(value, held)) {
            self.watermark = Some(value.to_owned());
        } else if held.is_some_and(|held| !order::alike(value, held)) {
            self.lacking = self.rules.field.clone();
        }
    }

    fn identity_by_key(&mut self, key: &[String], value: Option<&str>, content: u64) -> u128 {
        let (bare, valued) = (xxh3_128(&pack(key)), xxh3_128(&pack(&(key, value))));
        self.has_shifted |= self.keys.get(bare).is_some_and(|(page, earlier)| page != self.pages && earlier != content);
        self.keys.insert(bare, (self.pages, content));
        // Records that differ under one key would otherwise pass for each other's change, on every poll.
        let variant = self.variants.get(valued).map_or(0, |(count, latest)| count + u64::from(latest != content));
        self.variants.insert(valued, (variant, content));
        xxh3_128(&pack(&("key", valued, variant)))
    }

    fn identity_by_content(&mut self, content: u64) -> u128 {
        if self.rules.key.is_empty() && self.rules.field.is_none() {
            // Equal records may well be different events, so only their place tells a repeat.
            return xxh3_128(&pack(&(
                "place",
                self.start.round,
                self.request_name.as_str(),
                self.page_records,
                content,
            )));
        }
        let twins = self.twins.get(content.into()).unwrap_or(0);
        self.twins.insert(content.into(), twins + 1);
        xxh3_128(&pack(&("content", content, twins)))
    }

    /// The sightings that are to be delivered. For the others it notes that the API still returns them.
    async fn keep_new(&mut self, mut sightings: Vec<(usize, Sighting)>) -> Result<Vec<(usize, (u128, Seen))>> {
        // Two parents may each have a record with the same key.
        let of_parent = self.rules.parent.as_ref().map_or(0, |parent| parent.id());
        sightings.iter_mut().for_each(|(_, sighting)| sighting.identity ^= of_parent);
        let stored = match &self.state {
            Some(state) => seen::load(state, sightings.iter().map(|(_, sighting)| sighting.identity)).await?,
            None => vec![None; sightings.len()],
        };
        let (mut news, mut refreshed, day) = (Vec::new(), Txn::default(), self.today());
        for ((index, Sighting { identity, content, is_behind }), stored) in sightings.into_iter().zip(stored) {
            match self.recent.get(identity).or(stored) {
                Some(seen) if seen.content == content || is_behind => {
                    if seen.day != day {
                        Seen { day, ..seen }.store(identity, &mut refreshed);
                    }
                }
                earlier => {
                    let seen = Seen { content, revision: earlier.map_or(0, |seen| seen.revision.wrapping_add(1)), day };
                    self.recent.insert(identity, seen);
                    news.push((index, (identity, seen)));
                }
            }
        }
        if !refreshed.is_empty() {
            self.ready.push_back(Read::Progress(refreshed));
        }
        self.page_news += news.len() as u64;
        Ok(news)
    }
}

fn pick(batch: Batch, picked: &[usize]) -> Batch {
    if picked.len() == batch.len() {
        return batch;
    }
    let records = picked.iter().map(|&index| batch.record(index));
    let part = if let Some(schema) = batch.schema() {
        let mut table = TableBuilder::new(Arc::clone(schema));
        for record in records {
            (0..schema.names().len()).for_each(|column| table.push(&record.cell(column)));
            table.end_record();
        }
        table.finish()
    } else {
        let mut documents = DocumentBuilder::default();
        records.filter_map(Record::document).for_each(|document| documents.push(document));
        documents.finish().with_record_type(batch.record_type())
    };
    part.placed_as(&batch, picked)
}
