//! How a `[[transform]]` is built, and what it is if it keeps state.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::{Context, Period, Supply};

use super::gather::Gather;
use super::transform::{PureTransform, Transform};
use crate::connector::SourceSettings;
use crate::connector::sink::Sink;
use crate::connector::source::Source;
use crate::state::JobState;

pub trait StageSettings: Debug + Send + Sync + 'static {
    /// A wrong setting gives an error of class `Invalid`, with the setting's name as its key.
    fn build(&self, context: &Context) -> Result<Stage>;

    fn capabilities(&self) -> StageCapabilities;

    /// The same transform with a source of its own. `None` if it takes none.
    fn with_source(&self, _source: JoinedSource) -> Option<Arc<dyn StageSettings>> {
        None
    }

    /// `Some` if `with_source` has made it.
    fn as_joining(&self) -> Option<&dyn Joining> {
        None
    }

    /// The transforms that take its place in the job, if it stands for several.
    fn parts(&self) -> Option<Vec<Arc<dyn StageSettings>>> {
        None
    }
}

#[derive(Clone, Debug)]
pub struct MaskedField {
    pub name: String,
    /// Changes with the method and the key. A mirror stores it.
    pub id: u64,
    /// Different values may come out as one.
    pub merges: bool,
}

impl MaskedField {
    pub fn is_named(&self, name: &str) -> bool {
        self.name.to_lowercase() == name.to_lowercase()
    }
}

/// What a transform does with the settings that it has. It names only what differs from the default.
#[derive(Clone, Debug, Default)]
pub struct StageCapabilities {
    /// It may want the source's settled time, and makes dead letters of late rows under any `on_error`.
    pub may_have_windows: bool,
    /// What it drops is left for an `otherwise` sink.
    pub is_filter: bool,
    /// It is a filter that asks only whether a record is a delete.
    pub routes_deletes: bool,
    /// It decides for itself what becomes of a delete, and so may drop it.
    pub judges_deletes: bool,
    /// It takes each file or poll as all that there is, and gives what has changed, deletes included.
    pub compares_sets: bool,
    /// Making bad records is all that it is for.
    pub only_rejects: bool,
    /// It would count a delete as one more record.
    pub refuses_deletes: bool,
    /// It drops a record for an earlier one, which it takes for delivered.
    pub drops_duplicates: bool,
    /// Each of its results holds the records that it was made of.
    pub keeps_members: bool,
    /// It may give another answer when it is given the same record again.
    pub may_vary: bool,
    /// The part of its settings that names fields, if it goes on without one that is missing.
    pub naming_text: Option<String>,
    /// It turns some records into deletes.
    pub makes_deletes: bool,
    pub masks: Vec<MaskedField>,
    /// Each old name of a field, with its new one.
    pub renames: Vec<(String, String)>,
    /// The fields by which it takes two records for the same.
    pub key: Vec<String>,
    /// How records come out of it if the source gives files, and if it gives whole polls. `None`: as they went in.
    pub supply_of_files: Option<Supply>,
    pub supply_of_polls: Option<Supply>,
}

/// Where, in its scope, a stateful stage keeps the records that it has taken and not yet given out. A job that has lost
/// the stage blocks while any are there.
pub const HELD_RECORDS: &[u8] = b"members/";

pub enum Stage {
    Stateless(Box<dyn Transform>),
    /// A transform that is a `Step`.
    Step(Box<dyn Transform>),
    Stateful(Stateful),
}

impl Stage {
    pub fn pure(transform: impl PureTransform) -> Self {
        Self::Stateless(Box::new(Arc::new(transform) as Arc<dyn PureTransform>))
    }
}

/// A stage that gives one record for many. It ends a pipeline, and its results feed the next one.
///
/// A result must not change once a sink has a part of it, though the input may have by the time that it is read again. So the
/// stage is an exactly-once sink into the state, and a source out of the same scope.
pub struct Stateful {
    pub sink: Sink,
    pub source: Box<dyn Source>,
    /// Takes the place of `sink` for files and polls that can be read again, if its results end with those.
    pub gather: Option<Box<dyn Gather>>,
    /// A `Step` that its results pass first. It shares the stage's scope.
    pub step: Option<Box<dyn Transform>>,
    /// What `preview` runs in their place. It touches no state.
    pub preview: Box<dyn Transform>,
}

/// A source of a transform's own, as `[transform.sources.NAME]` gives it.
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
