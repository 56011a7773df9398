//! Job files: TOML in, validated values out.

mod context;
pub mod files;
pub mod format;
pub mod http;
mod job;
pub mod load;
pub mod queue;
mod schedule;
pub mod schema;
mod settings;
pub mod simple;
pub mod sql;
pub mod template;
pub mod transform;
mod values;

pub use context::{Context, Raw};
pub use job::{JobConfig, OnError, Retry, SinkConfig, SinkKind, SourceConfig, SourceKind, TransformKind};
pub use schedule::{Cron, Expect, Schedule};
pub use values::{Names, Period, Scalar, Secret, Size};
