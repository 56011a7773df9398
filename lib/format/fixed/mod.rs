//! `fixed`: lines whose fields stand at fixed places, counted in characters.

mod columns;
mod options;
mod padding;
mod read;
mod write;

pub use options::FixedOptions;
pub use padding::padded_length;
pub use read::FixedParser;
pub use write::{FixedStyle, FixedWriter};
