//! Runs a query over a job's records: those that it delivers from now on, or all that its source holds.
//!
//! Each query is a task of its own, which waits for its reader and ends when the reader has gone. Its state is in
//! memory and thrown away. No record is left out of a result without an error or a warning.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use tidepoll_base::blocking;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{OnError, Period};
use tidepoll_record::Batch;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{Semaphore, mpsc};

use super::views::QueryRequest;
use super::{Control, Entry, Live};
use crate::build;
use crate::engine::{Delivery, SourceScan, TapReader};
use crate::stage::sql::{Query, Run};

const MAX_QUERIES: usize = 64;
static RUNNING: Semaphore = Semaphore::const_new(MAX_QUERIES);
/// How often a quiet stream closes its windows on the time of delivery.
const TICK: Duration = Duration::from_millis(250);

pub enum QueryEvent {
    /// JSON objects, in the order of the columns.
    Rows(Batch),
    Warning(String),
    /// The last, unless an error is.
    End,
}

pub struct QueryResult {
    /// `None` stands for all the fields of the record.
    pub columns: Vec<Option<String>>,
    pub is_stream: bool,
    /// False without `FROM`.
    pub reads_records: bool,
    events: mpsc::Receiver<Result<QueryEvent>>,
}

impl QueryResult {
    /// May be dropped while it waits.
    pub async fn next(&mut self) -> Result<QueryEvent> {
        self.events.recv().await.unwrap_or_else(|| Err(Error::outage("the query was broken off; see the log")))
    }
}

enum QueryInput {
    Nothing,
    Source { scan: SourceScan, job: Arc<Entry> },
    Stream { reader: Arc<TapReader>, live: Arc<Live>, is_clustered: bool },
}

impl QueryInput {
    fn tap_reader(&self) -> Option<Arc<TapReader>> {
        if let Self::Stream { reader, .. } = self { Some(Arc::clone(reader)) } else { None }
    }

    async fn close(self) {
        if let Self::Source { scan, .. } = self {
            scan.close().await;
        }
    }
}

impl Control {
    /// A stream holds every record that is delivered after this has returned.
    pub async fn query(&self, request: QueryRequest) -> Result<QueryResult> {
        let place = RUNNING.try_acquire().map_err(|_| {
            Error::outage(format!("{MAX_QUERIES} queries are running, which is the limit")).with_help("end one of them")
        })?;
        let query = blocking::run(move || compile(&request)).await?;
        let mut input = self.input_of(&query)?;
        let (sender, events) = mpsc::channel(1);
        let columns = query.columns().into_iter().map(|name| name.map(str::to_owned)).collect();
        let (is_stream, reads_records) = (matches!(input, QueryInput::Stream { .. }), query.input().is_some());
        let result = QueryResult { columns, is_stream, reads_records, events };
        tokio::spawn(async move {
            let mut task = QueryTask { run: Some(query.start()), events: sender.clone(), reader: input.tap_reader() };
            let ended = tokio::select! {
                ended = task.read(&mut input) => ended,
                () = sender.closed() => Ok(()),
            };
            // The job must not wait for a query that has ended, however long its client takes.
            input.close().await;
            drop((task, place));
            let _ = sender.send(ended.map(|()| QueryEvent::End)).await;
        });
        Ok(result)
    }

    fn input_of(&self, query: &Query) -> Result<QueryInput> {
        let Some(name) = query.input() else { return Ok(QueryInput::Nothing) };
        let in_any_case = |name: &str| self.jobs().into_iter().find(|job| job.name().eq_ignore_ascii_case(name));
        // The SQL port gives `public` as its schema, and clients put that before a name.
        let job = self
            .job(name)
            .or_else(|error| in_any_case(name).or_else(|| in_any_case(name.strip_prefix("public.")?)).ok_or(error))?;
        let config = job.config()?;
        if config.source.kind.settings.capabilities().is_raw {
            return Err(Error::invalid(format!("job \"{name}\" carries `raw` files, which have no fields to query")));
        }
        if !query.is_stream() {
            let scan = build::scan(config)?;
            return Ok(QueryInput::Source { scan, job });
        }
        let is_here = self
            .runner(&job)
            .map_err(|error| error.with_help("start it with `tidepoll run`, or leave out STREAM"))?
            .is_some();
        let live = job.live.clone().filter(|_| is_here).ok_or_else(|| {
            Error::needs_person(format!("job \"{name}\" is not running on this node"))
                .with_help("send the query to the API or the SQL port of the node that `tidepoll status` names")
        })?;
        Ok(QueryInput::Stream { reader: live.monitor.tap.subscribe(), live, is_clustered: self.state.is_clustered() })
    }
}

fn compile(request: &QueryRequest) -> Result<Query> {
    let lateness = request.lateness.as_deref().map_or(Ok(Duration::ZERO), |text| {
        let period = serde_json::from_value::<Period>(text.into());
        period.map(|period| period.0).map_err(|error| Error::invalid(error).at("the lateness"))
    })?;
    Query::compile(&request.query, request.event_time.as_deref(), lateness)
}

struct QueryTask {
    /// `None` while a blocking thread has it.
    run: Option<Run>,
    events: mpsc::Sender<Result<QueryEvent>>,
    reader: Option<Arc<TapReader>>,
}

impl QueryTask {
    async fn read(&mut self, input: &mut QueryInput) -> Result<()> {
        match input {
            QueryInput::Nothing => {}
            QueryInput::Source { scan, job } => self.read_source(scan, job).await?,
            QueryInput::Stream { reader, live, is_clustered } => return self.follow(reader, live, *is_clustered).await,
        }
        self.step(|run| run.finish()).await?;
        self.send_rows().await
    }

    async fn read_source(&mut self, scan: &mut SourceScan, job: &Entry) -> Result<()> {
        scan.open(&job.state).await?;
        while !self.is_done()
            && let Some(scanned) = scan.next().await?
        {
            // The job would not deliver these either.
            match scanned.bad.first() {
                Some(error) if job.config()?.on_error == OnError::Block => return Err(error.clone()),
                _ => self.warn_of(&scanned.bad).await,
            }
            let Some(batch) = scanned.batch else { continue };
            if let Some((_, error)) = self.step(move |run| run.push(&batch, Utc::now())).await?.into_iter().next() {
                return Err(error);
            }
            self.send_rows().await?;
        }
        Ok(())
    }

    async fn follow(&mut self, reader: &TapReader, live: &Live, is_clustered: bool) -> Result<()> {
        while !self.is_done() {
            let has_left = live.retired.is_cancelled() || (is_clustered && !live.is_held());
            let (deliveries, caught_up_at) = reader.take()?;
            let bad = self.step(move |run| {
                let mut bad = Vec::new();
                for Delivery { batch, records, at } in deliveries {
                    let part = (records.len() < batch.len()).then(|| batch.select(&Vec::from_iter(records)));
                    bad.extend(run.push(part.as_ref().unwrap_or(&batch), at)?.into_iter().map(|(_, error)| error));
                }
                if let Some(now) = caught_up_at {
                    run.tick(now);
                }
                Ok(bad)
            });
            let bad = bad.await?;
            self.warn_of(&bad).await;
            self.send_rows().await?;
            if caught_up_at.is_some() {
                if has_left {
                    return Err(Error::outage("the job has stopped, was reloaded, or has moved to another node")
                        .with_help("run the query again"));
                }
                let _ = tokio::time::timeout(TICK, reader.changed()).await;
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.run.as_ref().is_none_or(Run::is_done)
    }

    async fn step<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Run) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut run = self.run.take().ok_or_else(|| Error::outage("the query was broken off"))?;
        let (given, run) = blocking::run(move || Ok((work(&mut run)?, run))).await?;
        self.run = Some(run);
        Ok(given)
    }

    async fn send(&mut self, event: QueryEvent) {
        if let Err(TrySendError::Full(event)) = self.events.try_send(Ok(event)) {
            self.reader.iter().for_each(|reader| reader.set_waits_for_client(true));
            let _ = self.events.send(event).await;
            self.reader.iter().for_each(|reader| reader.set_waits_for_client(false));
        }
    }

    async fn send_rows(&mut self) -> Result<()> {
        while let Some(rows) = self.step(|run| run.take()).await? {
            self.send(QueryEvent::Rows(rows)).await;
        }
        Ok(())
    }

    async fn warn_of(&mut self, bad: &[Error]) {
        let warning = match bad {
            [] => return,
            [only] => format!("a record is left out: {}", only.message()),
            [first, ..] => format!("{} records are left out; the first: {}", bad.len(), first.message()),
        };
        self.send(QueryEvent::Warning(warning)).await;
    }
}
