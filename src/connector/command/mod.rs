//! A program that takes records.

pub mod settings;
mod sink;

use tidepoll_base::error::Result;
use tidepoll_config::{Context, Secret};
use xxhash_rust::xxh3::xxh3_64;

use self::settings::CommandSink;
use super::settings::SinkSettings;
use super::sink::Built;

impl SinkSettings for CommandSink {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self, context)
    }

    fn distinction(&self) -> String {
        // Arguments may hold secrets, so only a short hash of them is shown.
        let words: Vec<_> = self.command.iter().map(Secret::expose).collect();
        format!("#{:04x}", xxh3_64(words.join("\0").as_bytes()) >> 48)
    }
}
