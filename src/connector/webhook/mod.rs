//! Requests that others send to the daemon.

pub mod settings;
mod source;

use self::settings::WebhookSource;
use super::settings::{BuiltSource, SourceSettings};
use crate::config::Context;
use crate::error::Result;

pub const STARTER: &str = include_str!("starter.toml");

impl SourceSettings for WebhookSource {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self, context)
    }
}
