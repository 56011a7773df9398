//! `group`: one record for each value of some fields, holding the records that have it.
//!
//! Files and whole polls are grouped in the pass that reads them, by `sorter`. Any other input may have changed by the time
//! it is read again, so it goes into the state through `sink`, and its groups come out through `source`.

mod block;
mod merge;
mod preview;
mod run;
pub mod settings;
mod shape;
mod sink;
mod sorter;
mod source;
mod spill;
pub mod stored;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_config::{Context, Supply};

use self::settings::Group;
use self::shape::Shape;
use super::{Stage, StageCapabilities, StageSettings, Stateful};
use crate::connector::sink::Sink;

impl StageSettings for Group {
    fn capabilities(&self) -> StageCapabilities {
        // What follows one that stores its records is polled by itself, so that may find nothing although the source is not empty.
        StageCapabilities {
            refuses_deletes: true,
            keeps_members: true,
            supply_of_polls: Some(Supply::StoredPolls),
            ..StageCapabilities::default()
        }
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        let shape = Arc::new(Shape::new(self, context.max_record_bytes)?);
        Ok(Stage::Stateful(Stateful {
            sink: Sink::ExactlyOnce(Box::new(sink::Sealer::new(Arc::clone(&shape), context))),
            source: Box::new(source::Groups::new(Arc::clone(&shape))),
            gather: context.reads_whole_sets.then(|| Box::new(sorter::GroupInPass(Arc::clone(&shape))) as _),
            step: None,
            preview: Box::new(preview::GroupPreview(shape)),
        }))
    }
}
