//! Streaming SQL: the `sql` transform, and queries in memory over a table or a stream.
//!
//! `compile` makes a `plan`, whose expressions `eval` computes and whose `windows` live in the state. A job runs it as
//! a `sink` and its `results`; `run` runs it on a state that is thrown away.

mod closer;
pub mod join;
mod origins;
mod results;
mod run;
pub mod settings;
mod sink;
pub mod standing;
pub mod status;
mod stream;
#[cfg(test)]
mod tests;
mod transform;
mod whole;
mod windows;

use std::sync::Arc;

pub use run::{Query, Run};
pub use stream::ORIGIN as WINDOWS_ORIGIN;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Period, Supply};

use self::settings::Sql;
use self::stream::{Program, Stream};
use self::windows::pace::Pace;
use self::windows::stored::Definition;
use super::settings::{JoinedSource, Stage, StageCapabilities, StageSettings, Stateful};
use crate::connector::sink::Sink;

impl StageSettings for Sql {
    fn build(&self, context: &Context) -> Result<Stage> {
        if self.event_time.as_deref() == Some("") {
            return Err(Error::setting("event_time", "`event_time` must name a field"));
        }
        let (query, event_time) = (self.query.clone(), self.event_time.clone());
        let definition = Definition { query, event_time, source_watermark: context.watermark_field.clone() };
        let mut program = Program::new(&definition).map_err(|error| error.under("query"))?.traced(context.is_traced);
        program.follows_source &= !context.is_behind_windows;
        let plan = Arc::clone(&program.plan);
        if plan.operator.is_none() {
            return Ok(Stage::pure(transform::RowByRow { plan, max_record_bytes: context.max_record_bytes }));
        }
        let micros = |period: Period| period.0.as_micros() as i64;
        let (lateness_micros, idle_micros) = (self.lateness.map_or(0, micros), self.idle.map(micros));
        let pace = Pace::new(lateness_micros, self.max_jump.map(micros));
        let (preview, job) = (Query::of_stream(plan, pace).start(), context.job.clone());
        let stream = Arc::new(Stream { job, definition, program, lateness_micros, pace, idle_micros });
        let input = whole::WindowInput::new(sink::WindowSink::new(Arc::clone(&stream)), context);
        Ok(Stage::Stateful(Stateful {
            sink: Sink::ExactlyOnce(Box::new(input)),
            source: Box::new(results::Results::new(closer::WindowCloser::new(stream))),
            gather: None,
            step: None,
            preview: Box::new(transform::WindowPreview(preview)),
        }))
    }

    fn capabilities(&self) -> StageCapabilities {
        // Any field will do for `ROWTIME`, to tell whether the query has a window.
        let (query, event_time) = (self.query.clone(), self.event_time.clone());
        let definition = Definition { query, event_time, source_watermark: Some("time".into()) };
        let has_windows = Program::new(&definition).is_ok_and(|program| program.plan.operator.is_some());
        let supply = has_windows.then_some(Supply::Changes);
        StageCapabilities {
            may_have_windows: true,
            refuses_deletes: has_windows,
            supply_of_files: supply,
            supply_of_polls: supply,
            ..StageCapabilities::default()
        }
    }

    fn with_source(&self, source: JoinedSource) -> Option<Arc<dyn StageSettings>> {
        Some(Arc::new(join::JoinSettings { sql: self.clone(), source }))
    }
}
