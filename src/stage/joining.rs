//! A transform with a source of its own, as `[transform.sources.NAME]` gives it one.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::{Context, Period};

use super::settings::StageSettings;
use super::transform::Transform;
use crate::connector::SourceSettings;
use crate::connector::sink::Sink;
use crate::state::JobState;

#[derive(Clone, Debug)]
pub struct JoinedSource {
    /// No other source of the job has it.
    pub name: String,
    /// Its `type`.
    pub kind: &'static str,
    pub settings: Arc<dyn SourceSettings>,
    pub timeout: Option<Duration>,
    pub event_time: Option<String>,
    pub lateness: Option<Period>,
    pub max_jump: Option<Period>,
    /// What its records pass before the join, each with its path below the source's table.
    pub transforms: Vec<(String, Arc<dyn StageSettings>)>,
}

impl JoinedSource {
    /// The name under which the stage that it feeds keeps its state.
    pub fn stage_name(&self) -> String {
        format!("join {}", self.name)
    }
}

/// A stateful stage that two pipelines feed. `context` is the one that the stage is built with.
#[async_trait]
pub trait Joining: Send + Sync {
    fn source(&self) -> &JoinedSource;

    /// What takes that source's records into the stage.
    fn sink(&self, context: &Context) -> Result<Sink>;

    /// What `preview` runs over that source, and then in the stage's place. They work on a copy of the stage's state, and the
    /// second gives about `most_rows` rows at most.
    async fn previews(&self, context: &Context, job: &JobState, most_rows: usize) -> Result<[Box<dyn Transform>; 2]>;
}
