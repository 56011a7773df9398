//! The outbox of a `[dead_letter]` sink that writes a file for each origin: it gives each origin's letters together, by line.
//!
//! They are not stored so. A sink refuses a record only after the transforms have rejected later ones, even of the next file.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::{Error, Result};
use tidepoll_record::{Batch, DocumentBuilder, PartialCopy, json};
use tidepoll_store::codec::{numbered, trailing_number};
use tidepoll_store::{KeyRange, Pages, Scope, Txn};

use super::outbox::{Keys, origin_of};
use crate::connector::source::{Chunk, Read, Source};

/// How many letters are sorted at once, at 32 bytes each.
const SORTED_LETTERS: usize = 1_000_000;
/// The sink commits at each boundary, so origins with few letters share one.
const LETTERS_IN_COMMIT: usize = 1000;
const OPTIONAL_FIELDS: [&str; 3] = ["record", "raw", "deleted"];

#[derive(Default)]
pub struct OutboxByOrigin {
    /// Whether the sink writes tables. Each letter then has all the `OPTIONAL_FIELDS` that any of its origin has.
    is_for_tables: bool,
    /// During a poll: the outbox, and what has not been sorted yet.
    open: Option<(Scope, Pages)>,
    /// Each with which of the `OPTIONAL_FIELDS` its letters have.
    origins: Vec<(Arc<str>, [bool; OPTIONAL_FIELDS.len()])>,
    sorted: VecDeque<SortedLetter>,
    /// How many letters have been given since the last boundary, and the origin of the last.
    given: usize,
    last_origin: usize,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SortedLetter {
    /// Its place in `origins`.
    origin: usize,
    line: u64,
    id: u64,
    size_bytes: usize,
}

impl OutboxByOrigin {
    pub fn new(is_for_tables: bool) -> Self {
        Self { is_for_tables, ..Self::default() }
    }

    async fn sort_more(&mut self) -> Result<()> {
        let Some((_, pages)) = &mut self.open else { return Ok(()) };
        let (mut letters, mut places) = (Vec::new(), HashMap::new());
        self.origins.clear();
        while letters.len() < SORTED_LETTERS
            && let Some(page) = pages.next().await?
        {
            for (key, value) in page {
                let document = String::from_utf8_lossy(&value);
                let origin = *places.entry(origin_of(&document).unwrap_or_default()).or_insert_with_key(|origin| {
                    self.origins.push((Arc::clone(origin), Default::default()));
                    self.origins.len() - 1
                });
                for (is_used, name) in self.origins[origin].1.iter_mut().zip(OPTIONAL_FIELDS) {
                    *is_used = *is_used || (self.is_for_tables && json::member(&document, name).is_some());
                }
                let line = json::member(&document, "line").and_then(|line| line.as_text()?.parse().ok());
                let (id, size_bytes) = (trailing_number(&key)?, value.len());
                letters.push(SortedLetter { origin, line: line.unwrap_or(u64::MAX), id, size_bytes });
            }
        }
        letters.sort_unstable();
        self.sorted = letters.into();
        Ok(())
    }
}

/// Adds a null for each of the `OPTIONAL_FIELDS` that is `used` and that the letter lacks.
fn with_fields(mut letter: String, used: [bool; OPTIONAL_FIELDS.len()]) -> String {
    for (name, is_used) in OPTIONAL_FIELDS.into_iter().zip(used) {
        if is_used && json::member(&letter, name).is_none() {
            letter.insert_str(letter.len() - 1, &format!(",\"{name}\":null"));
        }
    }
    letter
}

#[async_trait]
impl Source for OutboxByOrigin {
    fn fingerprint(&self) -> Option<String> {
        None
    }

    async fn open(&mut self, state: &Scope, _: Option<PartialCopy>) -> Result<()> {
        *self =
            Self { open: Some((state.clone(), state.pages(KeyRange::prefix([])))), ..Self::new(self.is_for_tables) };
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        let may_end = |next: &SortedLetter| next.origin != self.last_origin && self.given >= LETTERS_IN_COMMIT;
        if self.given > 0 && self.sorted.front().is_none_or(may_end) {
            self.given = 0;
            return Ok(Read::Boundary { progress: Txn::default(), stream: None });
        }
        if self.sorted.is_empty() {
            self.sort_more().await?;
        }
        let (Some((state, _)), Some(first)) = (&self.open, self.sorted.front()) else { return Ok(Read::End) };
        let (origin, mut keys, mut bytes) = (first.origin, Vec::new(), 0);
        while let Some(next) = self.sorted.pop_front_if(|next| next.origin == origin && bytes < Batch::TARGET_BYTES) {
            bytes += next.size_bytes;
            keys.push(numbered(b"", next.id));
        }
        let (mut documents, (name, used)) = (DocumentBuilder::default(), self.origins[origin].clone());
        for value in state.get_many(keys.clone()).await? {
            let value = value.ok_or_else(|| Error::outage("a dead letter left its outbox while that was read"))?;
            documents.push(&with_fields(String::from_utf8_lossy(&value).into_owned(), used));
        }
        (self.given, self.last_origin) = (self.given + keys.len(), origin);
        Ok(Read::Records(Chunk { batch: Arc::new(documents.finish()), origin: name, positions: Arc::new(Keys(keys)) }))
    }

    async fn close(&mut self, _: Option<&Error>) {
        *self = Self::new(self.is_for_tables);
    }
}
