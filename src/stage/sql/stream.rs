//! A job's query with its settings, and what both halves of its stage do with it.

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_query::sql::compile::{Setting, compile};
use tidepoll_query::sql::eval::row::is_same_name;
use tidepoll_query::sql::plan::Plan;
use tidepoll_record::Batch;
use tidepoll_store::{Durability, Scope, Txn};
use tokio_util::sync::CancellationToken;

use super::windows::closing::{Closing, Given};
use super::windows::finished::Finished;
use super::windows::pace::Pace;
use super::windows::stored::{Closed, Definition, HEAD, Head};
use crate::stage::outbox::{OutboxWriter, Records};
use crate::state::results::ResultId;

/// The origin of the rows that come out of windows.
pub const ORIGIN: &str = "windows";

pub struct Stream {
    pub job: String,
    pub definition: Definition,
    pub program: Program,
    pub lateness_micros: i64,
    pub pace: Pace,
    pub idle_micros: Option<i64>,
}

pub struct Program {
    pub plan: Arc<Plan>,
    normal_form: String,
    /// Whether the event time is the source's watermark, so that the source says how far it is complete.
    pub follows_source: bool,
}

impl Program {
    pub fn new(definition: &Definition) -> Result<Self> {
        let watermark = definition.source_watermark.as_deref();
        let setting =
            Setting { is_transform: true, event_time: definition.event_time.as_deref(), default_event_time: watermark };
        let mut compiled = compile(&definition.query, setting)?;
        let plan = Arc::new(compiled.plans.pop().unwrap_or_default());
        let event_time = plan.fields.event_time.map_or("", |field| &plan.fields.names[field]);
        let normal_form = format!("{} by {}", compiled.normal_form, event_time.to_lowercase());
        Ok(Self { follows_source: watermark.is_some_and(|name| is_same_name(name, event_time)), normal_form, plan })
    }

    #[must_use]
    pub fn traced(mut self, is_traced: bool) -> Self {
        Arc::make_mut(&mut self.plan).names_results = is_traced;
        self
    }

    /// Whether it can go on with the windows that `other` opened.
    pub fn is_same(&self, other: &Self) -> bool {
        self.normal_form == other.normal_form
    }

    /// Moves the rows of all that is closed at `closed.frontier` to the outbox. Each step is one commit, and is synced
    /// before a sink can see it: a window that a loss of power opened again could come out twice.
    pub async fn close(&self, state: &Scope, closed: Closed, stop: &CancellationToken) -> Result<()> {
        let mut outbox = OutboxWriter::load(state).await?;
        let mut closing = Closing::new(Arc::clone(&self.plan), state.clone(), closed);
        let generation = state.load::<Head>(HEAD).await?.map_or(0, |head| head.generation);
        let complete = |result: ResultId| result.in_generation(generation);
        while !stop.is_cancelled() {
            let step = closing.step().await?;
            let (mut txn, mut json, mut count) = (step.changes, String::new(), 0);
            let mut results = step.results.into_iter().map(complete);
            let mut flush = |outbox: &mut OutboxWriter, json: &mut String, count: &mut usize, txn: &mut Txn| {
                let results = results.by_ref().take(std::mem::take(count)).collect();
                outbox.records(ORIGIN, Records::of_results(std::mem::take(json), results), txn);
            };
            for given in step.rows {
                if matches!(given, Given::Finished(_)) || json.len() >= Batch::TARGET_BYTES {
                    flush(&mut outbox, &mut json, &mut count, &mut txn);
                }
                match given {
                    Given::Row(row) => {
                        json.extend([row.json.as_str(), "\n"]);
                        count += 1;
                    }
                    Given::Finished(Finished::Lines(mut lines)) => {
                        lines.results = lines.results.into_iter().map(complete).collect();
                        outbox.packed(ORIGIN, lines, &mut txn);
                    }
                    Given::Finished(Finished::Failed(failed)) => {
                        let error = failed.error();
                        outbox.bad(ORIGIN, failed.raw, &error, failed.result.map(complete), &mut txn);
                    }
                }
            }
            flush(&mut outbox, &mut json, &mut count, &mut txn);
            if step.is_last {
                outbox.end(&mut txn);
            }
            state.commit(txn, Durability::Synced).await?;
            if step.is_last {
                break;
            }
        }
        Ok(())
    }
}
