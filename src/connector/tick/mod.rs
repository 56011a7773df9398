//! A record for each poll.

pub mod settings;
mod source;

use tidepoll_base::error::Result;
use tidepoll_config::{Context, Supply};

use self::settings::TickSource;
use super::capabilities::SourceCapabilities;
use super::settings::{BuiltSource, SourceSettings};

pub const STARTER: &str = include_str!("starter.toml");

impl SourceSettings for TickSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context).map(BuiltSource::from)
    }

    fn capabilities(&self) -> SourceCapabilities {
        SourceCapabilities { supply: Supply::WholeFiles, ..Default::default() }
    }
}
