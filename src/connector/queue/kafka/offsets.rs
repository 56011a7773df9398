//! A job's place in each partition of its topic, and whether the topic still fits it.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::{Scope, Txn};

use super::topic::Survey;

const OFFSETS: &[u8] = b"offsets";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offsets {
    topic: String,
    /// How many partitions the topic had. All that a later one has ever held is owed to the job.
    partition_count: i32,
    pub places: BTreeMap<i32, Place>,
    /// Of the partitions that the job no longer reads.
    former: BTreeMap<i32, Place>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// The first offset that has not succeeded.
    pub next: i64,
    pub last: Option<Witness>,
}

/// The last message that succeeded. A topic that has another at its offset is not the one that the job has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Witness {
    pub offset: i64,
    pub hash: u64,
}

/// Why a job cannot go on in a topic.
pub enum Misfit {
    Dropped(Error),
    Replaced(Error),
}

impl Offsets {
    pub async fn load(state: &Scope, topic: &str) -> Result<Self> {
        // Before a reset, they may be those of another topic.
        let stored = state.load::<Self>(OFFSETS).await?.filter(|stored| stored.topic == topic);
        Ok(stored.unwrap_or_else(|| Self { topic: topic.to_owned(), ..Self::default() }))
    }

    pub fn store(&self, txn: &mut Txn) {
        txn.save(OFFSETS, self);
        txn.set_watermark(&spell(self.places.iter().map(|(partition, place)| (*partition, place.next))));
    }

    pub fn progress(&self) -> Txn {
        let mut txn = Txn::default();
        self.store(&mut txn);
        txn
    }

    /// Gives each of the job's partitions a place. What was dropped before the job came to one is no loss of its own.
    #[must_use]
    pub fn extended_to(mut self, survey: &Survey) -> Self {
        self.former.append(&mut self.places);
        for (partition, span) in &survey.spans {
            let is_new = self.partition_count > 0 && *partition >= self.partition_count;
            let first = Place { next: if is_new { 0 } else { span.start }, last: None };
            self.places.insert(*partition, self.former.remove(partition).unwrap_or(first));
        }
        self.partition_count = self.partition_count.max(survey.partition_count);
        self
    }

    /// After a reset to these next offsets. Partitions that they leave out stay where they are.
    #[must_use]
    pub fn moved_to(self, survey: &Survey, next: BTreeMap<i32, i64>) -> Self {
        let mut moved = self.extended_to(survey);
        if next.len() == survey.spans.len() {
            (moved.partition_count, moved.former) = (survey.partition_count, BTreeMap::new());
        }
        moved.places.extend(next.into_iter().map(|(partition, next)| (partition, Place { next, last: None })));
        moved
    }

    fn beside<'s>(&'s self, survey: &'s Survey) -> impl Iterator<Item = (i32, i64, &'s Range<i64>)> {
        self.places.iter().filter_map(|(partition, place)| Some((*partition, place.next, survey.spans.get(partition)?)))
    }

    /// How many offsets are still to come.
    pub fn waiting(&self, survey: &Survey) -> u64 {
        self.beside(survey).map(|(_, next, span)| u64::try_from(span.end - next.max(span.start)).unwrap_or(0)).sum()
    }

    pub fn misfit(&self, survey: &Survey, job: &str) -> Option<Misfit> {
        if survey.partition_count < self.partition_count {
            let sign = format!("it had {} partitions, and has {}", self.partition_count, survey.partition_count);
            return Some(Misfit::Replaced(self.replaced(&sign, job)));
        }
        if let Some((partition, next, span)) = self.beside(survey).find(|(_, next, span)| *next > span.end) {
            let sign = format!("the job wants offset {next} of partition {partition}, which ends before {}", span.end);
            return Some(Misfit::Replaced(self.replaced(&sign, job)));
        }
        let gaps: Vec<_> = self.beside(survey).filter(|(_, next, span)| *next < span.start).collect();
        let (partition, next, span) = gaps.first()?;
        let more = if gaps.len() > 1 { format!(", and some of {} more,", gaps.len() - 1) } else { String::new() };
        let past = spell(gaps.iter().map(|(partition, _, span)| (*partition, span.start)));
        let error = Error::needs_person(format!(
            "topic \"{}\" dropped offsets {next} to {} of partition {partition}{more} before this job got them",
            self.topic,
            span.start - 1
        ));
        Some(Misfit::Dropped(error.with_help(format!(
            "have them published again, and go on without them with `tidepoll watermark reset {job} --to {past}`"
        ))))
    }

    pub fn replaced(&self, sign: &str, job: &str) -> Error {
        Error::needs_person(format!("topic \"{}\" was made anew or has lost messages: {sign}", self.topic))
            .with_help(format!("`tidepoll watermark reset {job} --to start` delivers all that it holds"))
    }
}

/// Next offsets as a watermark, which names the last of each partition.
fn spell(next: impl Iterator<Item = (i32, i64)>) -> String {
    let mut text = String::new();
    for (partition, next) in next {
        let _ = write!(text, "{partition}:{},", next - 1);
    }
    text.pop();
    text
}

/// The next offsets that a watermark stands for. `None` if it is not spelled as one.
pub fn parse(watermark: &str) -> Option<BTreeMap<i32, i64>> {
    let pair = |text: &str| {
        let (partition, last) = text.trim().split_once(':')?;
        Some((partition.parse().ok()?, last.parse::<i64>().ok()?.checked_add(1)?))
    };
    watermark.split(',').map(pair).collect()
}
