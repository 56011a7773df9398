//! `group`: one record for each value of some fields, holding the records that have it.

mod merge;
mod preview;
mod run;
pub mod settings;
mod shape;
mod sink;
mod source;
pub mod stored;
#[cfg(test)]
mod tests;

use tidepoll_base::error::Result;
use tidepoll_config::Context;

use self::settings::Group;
use super::{Stage, StageSettings, Stateful};

impl StageSettings for Group {
    fn takes_deletes(&self) -> bool {
        false
    }

    fn build(&self, context: &Context) -> Result<Stage> {
        let preview = preview::Grouping::new(self)?;
        Ok(Stage::Stateful(Stateful {
            sink: Box::new(sink::Sealer::new(&self.by.0, context)),
            source: Box::new(source::Groups::new(preview.into.clone(), context.max_record_bytes)),
            preview: Box::new(preview),
        }))
    }
}
