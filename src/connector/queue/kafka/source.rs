//! Reads a topic from the offsets in the job's state. A poll ends when each partition has been read as far as it reached at the start.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use chrono::TimeZone;
use rdkafka::Offset;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::RDKafkaErrorCode as Code;
use tidepoll_base::blocking;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_record::{PartialCopy, SourceTable};
use tidepoll_store::{Durability, Scope, Txn};
use tidepoll_value::time::{Form, Time};
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::client::{Client, Cluster};
use super::fetcher::{Fetcher, Stop};
use super::offsets::{self, Misfit, Offsets};
use super::records::Decoder;
use super::topic::{self, Survey, Topic};
use crate::connector::queue::settings::QueueSource;
use crate::connector::source::{Amount, Operable, Read, ResetTo, Source};
use crate::state::queue;

/// Why the topic is not the job's own. It is stored, since a new topic may grow until the job's offsets seem to fit.
const REPLACED: &[u8] = b"replaced";
/// The daemon polls at least this often, to notice new partitions and a silent cluster.
const LOOK_EVERY: Duration = Duration::from_secs(5);
/// Under the daemon, the topic is surveyed and the group is told at most this often.
const ASK_EVERY: Duration = Duration::from_secs(1);
/// After a longer pause the topic may be another, which only a new fetcher would notice.
const TRUSTED_FOR: Duration = Duration::from_secs(15);
/// How long `--once` waits for the group to take its offsets.
const REPORT_WAIT: Duration = Duration::from_secs(3);

pub struct Reader {
    topic: Topic,
    decoder: Decoder,
    /// As commands name it.
    job: String,
    group: String,
    time_zone: chrono_tz::Tz,
    checks_crcs: bool,
    /// During a poll.
    state: Option<Scope>,
    /// The offsets of partitions that the state does not know yet.
    first_read: Option<Txn>,
    survey: Option<(Survey, Instant)>,
    /// Under the daemon it is kept between polls.
    fetcher: Option<Fetcher>,
    reported: Option<(Offsets, Instant)>,
    /// The group's answer, until it has been heard.
    report: Option<oneshot::Receiver<Result<()>>>,
    watch: Option<(Arc<Notify>, AbortOnDropHandle<()>)>,
}

impl Reader {
    pub fn new(cluster: Arc<Cluster>, config: &QueueSource, context: &Context) -> Result<Self> {
        let mut chosen = None;
        if let Some(given) = &config.partitions {
            let mut numbers: Vec<i32> = given.iter().filter_map(|number| i32::try_from(*number).ok()).collect();
            numbers.sort_unstable();
            numbers.dedup();
            if numbers.is_empty() || numbers.len() != given.len() {
                return Err(Error::setting(
                    "partitions",
                    "`partitions` must name at least one partition, and each once",
                ));
            }
            chosen = Some(numbers);
        }
        if config.group.as_deref() == Some("") {
            return Err(Error::setting("group", "`group` cannot be empty"));
        }
        let key = config.key_into.as_ref().map(|names| names.distinct("key_into")).transpose()?;
        let key_into = key.map(|key| Arc::new(SourceTable { key, is_only_key: true, ..SourceTable::default() }));
        let headers_into = config.headers_into.clone();
        Ok(Self {
            topic: Topic::new(cluster, chosen),
            decoder: Decoder { key_into, headers_into, max_record_bytes: context.max_record_bytes },
            job: queue::as_arguments(&context.job),
            group: config.group.clone().unwrap_or_else(|| format!("tidepoll-{}", queue::job_of(&context.job))),
            time_zone: context.time_zone,
            checks_crcs: true,
            state: None,
            first_read: None,
            survey: None,
            fetcher: None,
            reported: None,
            report: None,
            watch: None,
        })
    }

    fn start_fetcher(&self, offsets: Offsets, survey: &Survey) -> Result<Fetcher> {
        let settings =
            [("group.id", self.group.as_str()), ("check.crcs", if self.checks_crcs { "true" } else { "false" })];
        let wake = self.watch.as_ref().map(|(wake, _)| Arc::clone(wake));
        Fetcher::start(&self.topic.cluster, &settings, (offsets, survey), wake)
    }

    /// Fails unless the topic still holds all that follows `offsets`.
    async fn check_fit(&self, offsets: &Offsets, survey: &Survey) -> Result<()> {
        match offsets.misfit(survey, &self.job) {
            None => Ok(()),
            Some(Misfit::Dropped(error)) => Err(error),
            Some(Misfit::Replaced(error)) => Err(self.remember(error).await),
        }
    }

    async fn remember(&self, replaced: Error) -> Error {
        let Some(state) = &self.state else { return replaced };
        let mut txn = Txn::default();
        txn.save(REPLACED, &(replaced.message(), replaced.help().unwrap_or("")));
        state.commit(txn, Durability::Logged).await.err().unwrap_or(replaced)
    }

    async fn explain_stop(&mut self, fetcher: Fetcher, stop: Stop) -> Error {
        let code = match stop {
            Stop::Failed(code) => code,
            Stop::Differs(partition, offset) => {
                let sign =
                    format!("partition {partition} has another message at offset {offset} than the job has read");
                return self.remember(fetcher.offsets.replaced(&sign, &self.job)).await;
            }
        };
        // The client's error does not say which partition is out of range, or on which side.
        if matches!(code, Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation)
            && let Ok(survey) = self.topic.survey().await
            && let Err(error) = self.check_fit(&fetcher.offsets, &survey).await
        {
            return error;
        }
        self.topic.cluster.failure(&**fetcher.client, code)
    }

    /// Tells `status` and the group how far the job is. Neither is needed for delivery.
    async fn report(&mut self, state: &Scope) -> Result<()> {
        let offsets = Offsets::load(state, &self.topic.cluster.topic).await?;
        if let Some((survey, _)) = &self.survey {
            queue::note_waiting(state, offsets.clone().extended_to(survey).waiting(survey)).await?;
        }
        let is_news =
            |(known, at): &(Offsets, Instant)| *known != offsets && (self.watch.is_none() || at.elapsed() >= ASK_EVERY);
        let is_due = self.report.is_none() && !offsets.places.is_empty() && self.reported.as_ref().is_none_or(is_news);
        if let Some(fetcher) = self.fetcher.as_ref().filter(|_| is_due) {
            let (client, topic) = (Arc::clone(&fetcher.client), Arc::clone(&self.topic.cluster.topic));
            let next: Vec<_> = offsets.places.iter().map(|(at, place)| (*at, Offset::Offset(place.next))).collect();
            self.report = Some(blocking::detach(move || {
                let next = topic::list(&topic, next.into_iter());
                next.and_then(|next| client.commit(&next, CommitMode::Sync)).map_err(Error::outage)
            })?);
            self.reported = Some((offsets, Instant::now()));
        }
        let patience = if self.watch.is_some() { Duration::ZERO } else { REPORT_WAIT };
        let Some(report) = &mut self.report else { return Ok(()) };
        let Ok(answer) = tokio::time::timeout(patience, report).await else { return Ok(()) };
        self.report = None;
        let refusal = answer.ok().and_then(Result::err).map(|error| {
            format!("the group \"{}\" did not take the job's offsets, so lag monitors are wrong: {error}", self.group)
        });
        if let Some((reported, _)) = self.reported.as_mut().filter(|_| refusal.is_some()) {
            *reported = Offsets::default();
        }
        if state.set_notice("group", refusal.as_deref()).await?
            && let Some(refusal) = refusal
        {
            tracing::warn!("{refusal}");
        }
        Ok(())
    }

    async fn offsets_after(&mut self, state: &Scope, to: &ResetTo) -> Result<(Offsets, Survey)> {
        let survey = self.topic.survey().await?;
        let spans = survey.spans.iter();
        let next = match to {
            ResetTo::Start => spans.map(|(partition, span)| (*partition, span.start)).collect(),
            ResetTo::Now => spans.map(|(partition, span)| (*partition, span.end)).collect(),
            ResetTo::Value(value) => match offsets::parse(value) {
                Some(next) => held(next, &survey)?,
                None => self.offsets_after_time(value, &survey).await?,
            },
        };
        Ok((Offsets::load(state, &self.topic.cluster.topic).await?.moved_to(&survey, next), survey))
    }

    /// In each partition, the first message whose timestamp is not before `text`.
    async fn offsets_after_time(&mut self, text: &str, survey: &Survey) -> Result<BTreeMap<i32, i64>> {
        let millis = |time: Time| match time.form {
            Form::Utc => Some(time.micros.div_euclid(1000)),
            _ => Some(self.time_zone.from_local_datetime(&time.civil()).earliest()?.timestamp_millis()),
        };
        let millis = Time::parse(text).ok().flatten().and_then(millis).ok_or_else(|| {
            Error::invalid("a Kafka watermark is the last offset of each partition, as in 0:41,1:17")
                .with_help("`--to` also takes a time such as 2026-03-01T00:00:00Z, `start` and `now`")
        })?;
        let partitions: Vec<i32> = survey.spans.keys().copied().collect();
        // Kafka takes negative times for the ends of a partition.
        let found = self.topic.offsets_at(&partitions, Offset::Offset(millis.max(0))).await?;
        let spans = survey.spans.iter();
        Ok(spans.map(|(at, span)| (*at, found.get(at).map_or(span.end, |first| span.end.min(*first)))).collect())
    }
}

/// Fails unless the job reads each partition of `next`, and can go on from there.
fn held(next: BTreeMap<i32, i64>, survey: &Survey) -> Result<BTreeMap<i32, i64>> {
    for (partition, next) in &next {
        let span = survey.spans.get(partition);
        let span = span.ok_or_else(|| Error::invalid(format!("this job reads no partition {partition}")))?;
        if !(span.start..=span.end).contains(next) {
            let (first, last) = (span.start - 1, span.end - 1);
            return Err(Error::invalid(format!("partition {partition} now takes an offset from {first} to {last}"))
                .with_help("the job delivers what follows that offset; `--to start` gives all that the topic holds"));
        }
    }
    Ok(next)
}

#[async_trait]
impl Source for Reader {
    fn fingerprint(&self) -> Option<String> {
        Some(format!("Kafka topic {}", self.topic.cluster.topic))
    }

    fn is_live(&self) -> bool {
        true
    }

    fn watch(&mut self, wake: Arc<Notify>) {
        let woken = Arc::clone(&wake);
        let ticks = tokio::spawn(async move {
            loop {
                tokio::time::sleep(LOOK_EVERY).await;
                woken.notify_one();
            }
        });
        self.watch = Some((wake, AbortOnDropHandle::new(ticks)));
    }

    async fn open(&mut self, state: &Scope, _partial: Option<PartialCopy>) -> Result<()> {
        (self.state, self.first_read) = (Some(state.clone()), None);
        let (kept, known) = (self.fetcher.take(), self.survey.take());
        if let Some((message, help)) = state.load::<(String, String)>(REPLACED).await? {
            return Err(Error::needs_person(message).with_help(help));
        }
        let stored = Offsets::load(state, &self.topic.cluster.topic).await?;
        let is_trusted = known.as_ref().is_some_and(|(_, at)| at.elapsed() < TRUSTED_FOR);
        let kept = kept.filter(|fetcher| is_trusted && fetcher.offsets == stored);
        if kept.is_some() && known.as_ref().is_some_and(|(_, at)| at.elapsed() < ASK_EVERY) {
            (self.fetcher, self.survey) = (kept, known);
            return Ok(());
        }
        let survey = self.topic.survey().await?;
        let offsets = stored.clone().extended_to(&survey);
        self.check_fit(&offsets, &survey).await?;
        self.first_read = (offsets != stored).then(|| offsets.progress());
        let mut fetcher = match kept.filter(|_| offsets == stored) {
            Some(fetcher) => fetcher,
            None => self.start_fetcher(offsets, &survey)?,
        };
        fetcher.aim_at(&survey);
        (self.fetcher, self.survey) = (Some(fetcher), Some((survey, Instant::now())));
        Ok(())
    }

    async fn read(&mut self) -> Result<Read> {
        if let Some(progress) = self.first_read.take() {
            return Ok(Read::Progress(progress));
        }
        // It never waits while messages keep coming, and the lanes share its task.
        tokio::task::yield_now().await;
        let began = Instant::now();
        let stop = loop {
            let Some(fetcher) = &mut self.fetcher else { return Ok(Read::End) };
            match fetcher.take(&self.decoder, self.watch.is_some()) {
                Ok(Some(read)) => return Ok(read),
                Ok(None) if fetcher.has_caught_up() => return Ok(Read::End),
                Ok(None) if began.elapsed() >= self.topic.cluster.timeout => {
                    break Stop::Failed(Code::OperationTimedOut);
                }
                Ok(None) => fetcher.wait().await,
                Err(Stop::Failed(Code::BadMessage))
                    if self.checks_crcs && fetcher.client.native().context().has_met_bare_marker() =>
                {
                    let offsets = fetcher.offsets.clone();
                    self.checks_crcs = false;
                    self.fetcher = self.survey.as_ref().map(|(it, _)| self.start_fetcher(offsets, it)).transpose()?;
                }
                Err(stop) => break stop,
            }
        };
        match self.fetcher.take() {
            Some(fetcher) => Err(self.explain_stop(fetcher, stop).await),
            None => Err(self.topic.cluster.error(Class::Outage, "the client has failed")),
        }
    }

    async fn close(&mut self, failure: Option<&Error>) {
        if let Some(state) = self.state.take().filter(|state| !state.is_preview())
            && let Err(error) = self.report(&state).await
        {
            tracing::debug!("the job's offsets were not reported: {error}");
        }
        self.fetcher.take_if(|_| failure.is_some() || self.watch.is_none());
    }
}

#[async_trait]
impl Operable for Reader {
    async fn reset(&mut self, state: &Scope, to: &ResetTo) -> Result<Txn> {
        Ok(self.offsets_after(state, to).await?.0.progress())
    }

    async fn count_after(&mut self, state: &Scope, to: &ResetTo) -> Result<Option<Amount>> {
        let (offsets, survey) = self.offsets_after(state, to).await?;
        Ok(Some(Amount { count: offsets.waiting(&survey), unit: "messages" }))
    }

    async fn check(&mut self) -> Result<Vec<String>> {
        self.topic.survey().await.map(|_| Vec::new())
    }
}
