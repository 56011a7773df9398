//! Job files: TOML in, validated jobs out.

mod job;
mod load;
mod parse;
pub mod schema;
#[cfg(test)]
mod tests;

pub use job::{JobConfig, SinkConfig, StageConfig};
pub use load::{Broken, Loaded, load};
pub use parse::check_name;
