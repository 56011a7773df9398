//! Job files: TOML in, validated jobs out.

mod family;
mod holidays;
mod job;
mod joined;
mod list_file;
mod load;
mod parse;
mod routing;
mod sample;
pub mod schema;
mod selection;
#[cfg(test)]
mod tests;

pub use job::{Broken, JobConfig, SinkConfig, StageConfig};
pub use load::{JobFiles, Loaded, load};
pub use parse::check_name;
pub use sample::sample;
pub use selection::{Fault, Named, Selection, blame_broken_file, is_member, unknown_job};
