//! `changes`: compares each source file or poll, a *set*, with the last one, and gives the records that are new or differ, and a
//! delete for each key that has gone.
//!
//! It is a stored stage. `intake` puts a set into a temporary file, and `compare` joins its keys with the `last_set`. The changes
//! and the new last set become true in one commit. `source` then gives the changes out, so they are the same on every try,
//! whatever has become of the file or the listing.

mod bad_keys;
mod compare;
mod content;
mod deletes;
mod fates;
mod fixes;
mod guards;
mod intake;
mod join;
mod key;
mod last_set;
mod output;
mod rows;
pub mod settings;
mod source;
mod spool;
pub mod stored;

use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_config::{Context, Supply};
use tidepoll_record::Batch;

use self::guards::Guards;
use self::key::KeyFields;
use self::settings::Changes;
use super::{Meta, PureTransform, Stage, StageCapabilities, StageSettings, Stateful, Transformed};
use crate::connector::sink::Sink;

impl StageSettings for Changes {
    fn capabilities(&self) -> StageCapabilities {
        StageCapabilities {
            compares_sets: true,
            key: self.key.0.clone(),
            refuses_deletes: true,
            supply_of_files: Some(Supply::Changes),
            supply_of_polls: Some(Supply::Changes),
            ..StageCapabilities::default()
        }
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        let key = Arc::new(KeyFields::new(self.key.distinct("key")?));
        let guards = Arc::new(Guards::new(&context.job, self.max_deletes.as_deref())?);
        Ok(Stage::Stateful(Stateful {
            sink: Sink::Sets(Box::new(intake::ChangesSink { key: Arc::clone(&key), guards })),
            source: Box::<source::ChangesSource>::default(),
            gather: None,
            step: Some(Box::new(fates::Fates::new(Arc::clone(&key)))),
            preview: Box::new(Arc::new(Preview(key)) as Arc<dyn PureTransform>),
        }))
    }
}

/// Passes every record that has a key, as the first set does.
struct Preview(Arc<KeyFields>);

impl PureTransform for Preview {
    fn run(&self, batch: &Arc<Batch>, _: &dyn Meta) -> Result<Transformed> {
        let (mut keys, mut kept, mut faults) = (self.0.reader(batch), Vec::new(), Vec::new());
        for index in 0..batch.len() {
            match keys.read(index) {
                Ok(_) => kept.push(index),
                Err(error) => faults.push((index, error)),
            }
        }
        Ok(super::output::selected(batch, kept, faults))
    }
}
