//! Real stateful stages, in chains. Each chain gives out each record as it came, unless a stage has missed one or counted one twice.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tidepoll_base::error::Result;
use tidepoll_config::{Context, Names, Period};
use tidepoll_record::{Batch, DocumentBuilder};
use tidepoll_store::{KeyRange, keys};

use super::source::item_in;
use super::two_sources::MERGE;
use crate::connector::source::Source;
use crate::engine::{Lane, Pipeline};
use crate::stage::dedupe::settings::Dedupe;
use crate::stage::group::settings::Group;
use crate::stage::sql::settings::Sql;
use crate::stage::sql::status;
use crate::stage::step::StepName;
use crate::stage::{HELD_RECORDS, Meta, Stage, StageSettings, Transform, Transformed};
use crate::state::JobState;
use crate::state::source::MAIN_SOURCE;

const NAMES: [&str; 2] = ["sql 1", "sql 2"];
const GROUP: &str = "group 1";
const TIMED: &str = "SELECT *, TIMESTAMP '2020-01-01 00:00:00' + id * INTERVAL '1' SECOND AS at FROM input";
const SLIDING: &str = "SELECT *, COUNT(*) OVER () - 1 - id AS part FROM input";
const TUMBLING: &str = "SELECT round, id, SUM(part) + COUNT(*) - 1 AS part, key FROM input
    GROUP BY round, id, key, STEP(ROWTIME BY INTERVAL '1' SECOND)";

/// Gives each record twice.
pub struct Doubler;

#[async_trait]
impl Transform for Doubler {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let inputs: Vec<usize> = (0..2 * batch.len()).map(|output| output / 2).collect();
        Ok(Transformed {
            batch: Arc::new(batch.select(&inputs)),
            inputs: Some(inputs),
            faults: Vec::new(),
            stopped_at: None,
        })
    }
}

/// A record is lost to it if it counts one that never succeeded.
pub fn dedupe(name: &str) -> Box<dyn Transform> {
    let settings = Dedupe { key: Names(["round", "id", "part"].map(str::to_owned).into()), keep_for: None };
    let Stage::Step(mut step) = settings.build(&Context::in_folder(Path::new("/"))).unwrap() else { panic!("no step") };
    *step.as_step().unwrap().name() = StepName { name: name.to_owned(), named_after: None };
    step
}

/// Gives each record a `slot`, whose order as text is that of the ids.
struct Slots;

#[async_trait]
impl Transform for Slots {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let mut documents = DocumentBuilder::default();
        for (index, record) in batch.records().enumerate() {
            let (slot, fields) = (1_000_000 + item_in(&batch, index).id, &record.document().unwrap()[1..]);
            documents.push(&format!("{{\"slot\":{slot},{fields}"));
        }
        Ok(Transformed { batch: Arc::new(documents.finish()), inputs: None, faults: Vec::new(), stopped_at: None })
    }
}

/// Gives the members of each group.
struct Ungroup;

#[async_trait]
impl Transform for Ungroup {
    async fn apply(&mut self, batch: Arc<Batch>, _: Arc<dyn Meta>) -> Result<Transformed> {
        let (mut documents, mut inputs) = (DocumentBuilder::default(), Vec::new());
        for (index, group) in batch.records().enumerate() {
            let members = group.field("records").unwrap();
            for member in tidepoll_record::json::each_item(members.as_text().unwrap()).unwrap() {
                documents.push(member.as_text().unwrap());
                inputs.push(index);
            }
        }
        let batch = Arc::new(documents.finish());
        Ok(Transformed { batch, inputs: Some(inputs), faults: Vec::new(), stopped_at: None })
    }
}

/// A group is what was made of one source record. So a record that can be read at last adds a group between the others.
pub fn group(
    source: Box<dyn Source>,
    shared: Vec<Box<dyn Transform>>,
    lanes: Vec<Lane>,
    is_in_pass: bool,
    is_last: bool,
) -> Vec<Pipeline> {
    let context = Context { reads_whole_sets: is_in_pass, ..Context::in_folder(Path::new("/")) };
    let settings = Group { by: Names(["round", "slot", "key"].map(str::to_owned).into()), into: None };
    let Stage::Stateful(stage) = settings.build(&context).unwrap() else { panic!("`group` keeps no state") };
    let (mut before, mut behind) = if is_last { (shared, Vec::new()) } else { (Vec::new(), shared) };
    before.push(Box::new(Slots));
    behind.insert(0, Box::new(Ungroup));
    let mut lane = Lane::inner(GROUP.to_owned(), Vec::new(), stage.sink);
    lane.gather = stage.gather;
    vec![
        Pipeline::from_source(MAIN_SOURCE, source, before, vec![lane]),
        Pipeline::after(GROUP, stage.source, behind, lanes),
    ]
}

pub fn windows(mut source: Box<dyn Source>, lanes: Vec<Lane>, is_whole: bool) -> Vec<Pipeline> {
    let context = Context { has_whole_sink: is_whole, ..Context::in_folder(Path::new("/")) };
    let sql = |query: &str, event_time: Option<&str>| {
        let (event_time, idle) = (event_time.map(str::to_owned), Some(Period(Duration::ZERO)));
        Sql { query: query.to_owned(), event_time, lateness: None, max_jump: None, idle }.build(&context).unwrap()
    };
    let Stage::Stateless(timed) = sql(TIMED, None) else { panic!("a query without a window keeps state") };
    let (mut pipelines, mut transforms) = (Vec::new(), vec![timed]);
    for (place, stage) in [sql(SLIDING, Some("at")), sql(TUMBLING, Some("at"))].into_iter().enumerate() {
        let Stage::Stateful(stage) = stage else { panic!("{} keeps no state", NAMES[place]) };
        let into_stage = vec![Lane::inner(NAMES[place].to_owned(), Vec::new(), stage.sink)];
        let (before, transforms) = (std::mem::replace(&mut source, stage.source), std::mem::take(&mut transforms));
        pipelines.push(match place {
            0 => Pipeline::from_source(MAIN_SOURCE, before, transforms, into_stage),
            _ => Pipeline::after(NAMES[place - 1], before, transforms, into_stage),
        });
    }
    pipelines.push(Pipeline::after(NAMES[1], source, vec![dedupe("dedupe 1")], lanes));
    pipelines
}

/// They are asked in the order in which records pass them, so none is overlooked on its way.
pub async fn are_empty(job: &JobState) -> bool {
    for name in NAMES.into_iter().chain([GROUP, MERGE]) {
        let state = job.scope().nested(&keys::sink(name));
        let has_windows = status::of_stage(&state, 0).await.unwrap().is_some_and(|windows| windows.open > 0);
        if has_windows || !state.scan(&KeyRange::prefix(HELD_RECORDS), 1).await.unwrap().is_empty() {
            return false;
        }
    }
    true
}
