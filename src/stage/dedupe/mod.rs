//! `dedupe`: passes the first record of each key, across files, polls and crashes.

mod key;
mod seen;
pub mod settings;
mod step;

use std::time::Duration;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Supply};

use self::settings::Dedupe;
use self::step::DedupeStep;
use super::settings::{Stage, StageCapabilities, StageSettings};

const KEEP_FOR: Duration = Duration::from_secs(90 * 86_400);

impl StageSettings for Dedupe {
    fn capabilities(&self) -> StageCapabilities {
        let (supply_of_files, supply_of_polls) = (Some(Supply::FileParts), Some(Supply::Changes));
        StageCapabilities {
            drops_duplicates: true,
            key: self.key.0.clone(),
            supply_of_files,
            supply_of_polls,
            ..StageCapabilities::default()
        }
    }

    fn build(&self, _context: &Context) -> Result<Stage> {
        let keep_for = self.keep_for.map_or(KEEP_FOR, |period| period.0);
        if keep_for.is_zero() {
            return Err(Error::setting("keep_for", "with `keep_for` at zero, no key would be remembered"));
        }
        Ok(Stage::Step(Box::new(DedupeStep::new(self.key.distinct("key")?.into(), keep_for.as_micros() as i64))))
    }
}
