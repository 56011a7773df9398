//! `fixed`: lines whose fields stand at fixed places, counted in characters.

mod columns;
mod options;
mod read;

pub use options::FixedOptions;
pub use read::FixedParser;
