//! Requests that others send to the daemon.

pub mod settings;
mod source;

use tidepoll_base::error::Result;
use tidepoll_config::Context;

use self::settings::WebhookSource;
use super::settings::{BuiltSource, SourceSettings};

pub const STARTER: &str = include_str!("starter.toml");

impl SourceSettings for WebhookSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context)
    }
}
