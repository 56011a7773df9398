//! Pages through a job's dead letters from the newest, which a store that only scans forwards has to feel for.

use std::collections::VecDeque;

use tidepoll_base::error::Result;
use tidepoll_store::keys;

use super::Entry;
use crate::state::letters::Letter;

/// A page ends early, after at least one dead letter, once it is this large.
const PAGE_BYTES: usize = 16 << 20;

fn texts(letter: &Letter) -> impl Iterator<Item = &String> {
    [&letter.origin, &letter.error].into_iter().chain(&letter.record).chain(&letter.raw).chain(&letter.point.sink)
}

fn size_bytes(letter: &Letter) -> usize {
    texts(letter).map(String::len).sum::<usize>() + letter.file.as_ref().map_or(0, |file| file.data.len())
}

impl Entry {
    /// The newest dead letters with ids below `before` that hold `search` in any case, and whether there are more.
    pub async fn newest_letters(&self, before: Option<u64>, search: &str, limit: usize) -> Result<(Vec<Letter>, bool)> {
        let search = search.to_lowercase();
        let matches =
            |letter: &Letter| search.is_empty() || texts(letter).any(|text| text.to_lowercase().contains(&search));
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
