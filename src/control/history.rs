//! What jobs have read in the past, and the wish to have some of it again.

use std::ops::Range;

use chrono::Utc;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{OnError, Supply};
use tidepoll_store::codec::numbered;
use tidepoll_store::{Durability, Txn, keys};

use super::change::lone_source;
use super::views::Redelivered;
use super::{Control, Entry, plan, trace};
use crate::state::history::{self, HistoryLine, Traced};
use crate::state::job::Nudge;
use crate::state::letters::Redelivery;
use crate::state::source::MAIN_SOURCE;

const MAX_ITEMS: usize = 1000;

impl Entry {
    /// The id of the oldest line that counts. The state may hold older ones for a few hours.
    fn oldest_line(&self) -> u64 {
        self.config().map_or(0, |config| history::oldest_id(config.keep_history))
    }

    /// Whether the source that `line` names reads files. A line of an earlier release names none, which leaves a doubt
    /// if the job has several.
    fn is_of_file(&self, line: &HistoryLine) -> bool {
        let Ok(config) = self.config() else { return false };
        let settings = match line.source.as_deref() {
            None if config.joined_sources().next().is_some() => None,
            None | Some(MAIN_SOURCE) => Some(&config.source.kind.settings),
            Some(name) => config.joined_source(name).ok().map(|(_, joined)| &joined.settings),
        };
        settings
            .is_some_and(|settings| matches!(settings.capabilities().supply, Supply::WholeFiles | Supply::FileParts))
    }

    /// Makes the `item` and `source` of a line fit for `redeliver`.
    fn with_item(&self, line: HistoryLine) -> HistoryLine {
        let is_of_file = self.is_of_file(&line);
        let (item, source) = (line.item.filter(|_| is_of_file), line.source.filter(|name| name != MAIN_SOURCE));
        HistoryLine { item, source, ..line }
    }
}

impl Control {
    /// The first `limit` lines of the jobs that `words` mean, or with `newest` the last; oldest first.
    pub async fn history(
        &self,
        words: &[String],
        ids: Range<u64>,
        limit: usize,
        newest: bool,
    ) -> Result<Vec<HistoryLine>> {
        let mut lines = Vec::new();
        for job in self.select(words)? {
            let ids = ids.start.max(job.oldest_line())..ids.end;
            let own = if newest {
                job.state.latest_history(ids, limit).await?
            } else {
                job.state.history(ids, limit).await?
            };
            lines.extend(own.into_iter().map(|line| job.with_item(line)));
            lines.sort_by_key(|line| line.at);
            if newest {
                lines.drain(..lines.len().saturating_sub(limit));
            } else if let Some(last) = lines.get(limit.saturating_sub(1)).map(|line| line.at) {
                // Lines of one instant stay together, so that the next page can start after it.
                lines.retain(|line| line.at <= last);
            }
        }
        Ok(lines)
    }

    pub async fn trace(&self, words: &[String], value: &str, limit: usize) -> Result<Vec<Traced>> {
        let (jobs, mut found) = (self.select(words)?, Vec::new());
        for job in &jobs {
            let earlier = trace::traces(&job.state, value, job.oldest_line(), limit).await?;
            let blockers = trace::blockers(&job.state, value, &earlier).await?;
            found.extend(earlier.into_iter().chain(blockers));
            found.sort_by_key(|traced| traced.at);
            found.truncate(limit);
        }
        if found.is_empty() && !jobs.iter().any(|job| job.config().is_ok_and(|config| config.trace.is_some())) {
            return Err(Error::invalid("none of these jobs traces its records")
                .with_help("set trace = \"FIELD\" in a job; what it reads from then on can be found"));
        }
        Ok(found)
    }

    /// Tries to read every item first, so that a refusal changes nothing.
    pub async fn redeliver(
        &self,
        job: &Entry,
        name: &str,
        items: Vec<String>,
        sink: Option<String>,
    ) -> Result<Redelivered> {
        if !(1..=MAX_ITEMS).contains(&items.len()) {
            return Err(Error::invalid(format!("name from 1 to {MAX_ITEMS} files or rows")));
        }
        let (config, mut source) = (job.config()?, lone_source(job, name)?);
        sink.iter().try_for_each(|sink| config.sink(sink).map(drop))?;
        let (own, fingerprint) = (job.state.source(name), source.fingerprint());
        own.check_stored(fingerprint.as_deref()).await?;
        let (mut txn, mut records) = (Txn::default(), 0);
        for (id, item) in (history::id_at(Utc::now())..).zip(&items) {
            let afresh = source.read_afresh(&own.view(), item).await.map_err(|error| error.at(item))?;
            let is_newest = afresh.is_row || job.state.is_newest_file(&afresh.origin).await?;
            plan(config)?.check_redelivery(name, sink.as_deref(), is_newest).map_err(|error| error.at(item))?;
            if let Some(bad) = afresh.unreadable.first().filter(|_| config.on_error == OnError::Block) {
                let line = bad.line.map(|line| format!(", line {line}")).unwrap_or_default();
                return Err(Error::invalid(format!("{item}{line}: {}", bad.error.message())).with_help("fix it first"));
            }
            records += afresh.batches.iter().map(|batch| batch.len() as u64).sum::<u64>();
            txn.save(
                numbered(keys::REDELIVERIES, id),
                &Redelivery { item: item.clone(), source: name.to_owned(), sink: sink.clone(), begun: None },
            );
        }
        job.state.scope().commit(txn, Durability::Synced).await?;
        self.tell(&job.state, Nudge::Changed).await?;
        Ok(Redelivered { job: job.name().to_owned(), items, records })
    }
}
