//! Searches a job's dead letters, counts them, and picks those that a replay or a discard is for.

use std::collections::VecDeque;
use std::fmt;

use tidepoll_base::error::{Error, Result};
use tidepoll_store::keys;
use xxhash_rust::xxh3::Xxh3;

use super::Entry;
use super::views::LettersCounted;
use crate::state::letters::{Action, Handled, Letter};

/// A page ends early, after at least one dead letter, once it is this large.
const PAGE_BYTES: usize = 16 << 20;

/// The dead letters that a replay or a discard is for.
pub enum Chosen {
    /// All, if there is none.
    Ids(Vec<u64>),
    /// Those that hold `search`. With the `selection` of a count, exactly those that it counted.
    Found { search: String, selection: Option<String> },
}

/// For the log, so it leaves out the search, which may be a record's content.
impl fmt::Display for Chosen {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ids(ids) if !ids.is_empty() => write!(out, "{ids:?}"),
            Self::Found { search, .. } if !search.is_empty() => out.write_str("those that a search found"),
            _ => out.write_str("all"),
        }
    }
}

/// The newest of `ids`, and a hash of them all. The newest alone would not do: a dead letter that two sinks make side by side
/// can enter the list after one with a higher id.
fn selection_of(ids: &[u64]) -> String {
    let mut hash = Xxh3::new();
    for id in ids {
        hash.update(&id.to_be_bytes());
    }
    format!("{}-{:016x}", ids.last().unwrap_or(&0), hash.digest())
}

/// Says whether a dead letter holds `search`, in any case.
fn matcher(search: &str) -> impl Fn(&Letter) -> bool + use<> {
    let search = search.to_lowercase();
    move |letter| search.is_empty() || texts(letter).any(|text| text.to_lowercase().contains(&search))
}

fn texts(letter: &Letter) -> impl Iterator<Item = &String> {
    [&letter.origin, &letter.error].into_iter().chain(&letter.record).chain(&letter.raw).chain(&letter.point.sink)
}

fn size_bytes(letter: &Letter) -> usize {
    texts(letter).map(String::len).sum::<usize>() + letter.file.as_ref().map_or(0, |file| file.data.len())
}

impl Entry {
    pub async fn count_letters(&self, search: &str) -> Result<LettersCounted> {
        let ids = self.find_letters(search, u64::MAX).await?;
        Ok(LettersCounted { job: self.name().to_owned(), count: ids.len() as u64, selection: selection_of(&ids) })
    }

    /// The ids, in order and up to `newest`, of the dead letters that hold `search`.
    async fn find_letters(&self, search: &str, newest: u64) -> Result<Vec<u64>> {
        let (matches, mut ids, mut after) = (matcher(search), Vec::new(), 0);
        // Without an end, a job that makes dead letters faster than they are read would be followed for ever.
        let newest = newest.min(self.state.scope().count(keys::NEXT_LETTER).await?);
        while after < newest {
            let page = self.state.letters(after, 1024).await?;
            after = page.last().map_or(newest, |letter| letter.id);
            ids.extend(page.iter().filter(|&letter| letter.id <= newest && matches(letter)).map(|letter| letter.id));
        }
        Ok(ids)
    }

    pub(super) async fn handle_chosen(&self, action: Action, chosen: &Chosen) -> Result<Handled> {
        let ids = match chosen {
            Chosen::Ids(ids) => return self.state.handle_letters(action, ids).await,
            Chosen::Found { search, selection: None } => self.find_letters(search, u64::MAX).await?,
            Chosen::Found { search, selection: Some(selection) } => {
                let newest: Option<u64> = selection.split_once('-').and_then(|(newest, _)| newest.parse().ok());
                let newest = newest.ok_or_else(|| Error::invalid("`selection` is not one that a count has given"))?;
                let ids = self.find_letters(search, newest).await?;
                if selection_of(&ids) != *selection {
                    let message = "these dead letters have changed since they were counted, so nothing was done";
                    return Err(Error::needs_person(message).with_help("look at the new count, and ask again"));
                }
                ids
            }
        };
        self.state.handle_found_letters(action, &ids).await
    }

    /// The oldest dead letters with ids above `after` that hold `search`, and whether there are more.
    pub async fn oldest_letters(&self, mut after: u64, search: &str, limit: usize) -> Result<(Vec<Letter>, bool)> {
        let (matches, mut page, mut bytes) = (matcher(search), Vec::new(), 0);
        loop {
            let letters = self.state.letters(after, 256).await?;
            let Some(last) = letters.last() else { return Ok((page, false)) };
            after = last.id;
            for letter in letters {
                if !matches(&letter) {
                    continue;
                }
                if page.len() == limit || bytes > PAGE_BYTES {
                    return Ok((page, true));
                }
                bytes += size_bytes(&letter);
                page.push(letter);
            }
        }
    }

    /// As `oldest_letters`, from the newest below `before`. A store that only scans forwards has to feel for those.
    pub async fn newest_letters(&self, before: Option<u64>, search: &str, limit: usize) -> Result<(Vec<Letter>, bool)> {
        let matches = matcher(search);
        let above_all = self.state.scope().count(keys::NEXT_LETTER).await? + 1;
        let (mut end, mut span) = (before.map_or(above_all, |id| id.min(above_all)), 256_u64);
        let (mut page, mut bytes) = (Vec::new(), 0);
        while end > 1 {
            let (start, mut found, mut has_more) = (end.saturating_sub(span).max(1), VecDeque::new(), false);
            let mut after = start - 1;
            while after + 1 < end {
                let letters = self.state.letters(after, 256).await?;
                after = letters.last().map_or(end, |letter| letter.id);
                for letter in letters.into_iter().filter(|letter| letter.id < end && matches(letter)) {
                    bytes += size_bytes(&letter);
                    found.push_back(letter);
                    while page.len() + found.len() > if bytes > PAGE_BYTES { 1 } else { limit } {
                        let Some(oldest) = found.pop_front() else { break };
                        (bytes, has_more) = (bytes - size_bytes(&oldest), true);
                    }
                }
            }
            page.extend(found.into_iter().rev());
            if has_more {
                return Ok((page, true));
            }
            (end, span) = (start, span.saturating_mul(4));
        }
        Ok((page, false))
    }
}
