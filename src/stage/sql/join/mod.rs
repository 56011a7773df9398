//! A `sql` transform that joins its input with a source of its own.
//!
//! Each side's `intake` stores its rows in blocks by time, in the commit that moves that side's watermark. It looks only at its
//! own frontier. `closing` pairs the left rows that both frontiers have passed with the right rows, which are then all there.
//! So no result depends on which side is read first, or on where commits and crashes fall.

mod closer;
mod closing;
mod intake;
mod matching;
mod preview;
mod program;
mod rows;
mod sink;
pub mod standing;
mod stored;

use std::sync::Arc;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::{Context, Supply};

use self::closer::JoinCloser;
use self::preview::Preview;
use self::program::Program;
use self::sink::SideSink;
use super::results::Results;
use super::settings::Sql;
use super::whole::WindowInput;
use crate::connector::sink::Sink;
use crate::stage::settings::{JoinedSource, Joining, Stage, StageCapabilities, StageSettings, Stateful};
use crate::stage::transform::Transform;
use crate::state::JobState;

#[derive(Debug)]
pub struct JoinSettings {
    pub sql: Sql,
    pub source: JoinedSource,
}

impl JoinSettings {
    fn program(&self, context: &Context) -> Result<Arc<Program>> {
        Program::new(&self.sql, &self.source, context).map(Arc::new)
    }
}

fn side_sink(program: &Arc<Program>, is_input: bool, context: &Context) -> Sink {
    let input = WindowInput::new(SideSink::new(Arc::clone(program), program.side(is_input)), context);
    Sink::ExactlyOnce(Box::new(input.under(stored::side_prefix(is_input))))
}

impl StageSettings for JoinSettings {
    fn build(&self, context: &Context) -> Result<Stage> {
        let program = self.program(context)?;
        Ok(Stage::Stateful(Stateful {
            sink: side_sink(&program, true, context),
            source: Box::new(Results::new(JoinCloser::new(Arc::clone(&program)))),
            gather: None,
            step: None,
            preview: Box::new(Preview::new(&program, true, preview::scratch(), usize::MAX)),
        }))
    }

    fn capabilities(&self) -> StageCapabilities {
        StageCapabilities {
            may_have_windows: true,
            refuses_deletes: true,
            supply_of_files: Some(Supply::Changes),
            supply_of_polls: Some(Supply::Changes),
            ..StageCapabilities::default()
        }
    }

    fn as_joining(&self) -> Option<&dyn Joining> {
        Some(self)
    }
}

#[async_trait]
impl Joining for JoinSettings {
    fn source(&self) -> &JoinedSource {
        &self.source
    }

    fn sink(&self, context: &Context) -> Result<Sink> {
        // The job's name is only for the advice to reset the source.
        let job = format!("{} --source {}", context.job, self.source.name);
        let own = Context { job, supply: self.source.settings.capabilities().supply, ..context.clone() };
        Ok(side_sink(&self.program(context)?, false, &own))
    }

    async fn previews(&self, context: &Context, job: &JobState, most_rows: usize) -> Result<[Box<dyn Transform>; 2]> {
        let program = self.program(context)?;
        let state = preview::copy(&program, job, &self.source.stage_name()).await?;
        Ok([false, true]
            .map(|is_input| Box::new(Preview::new(&program, is_input, state.clone(), most_rows)) as Box<dyn Transform>))
    }
}
