//! What all settings share: a TOML document that knows where each key stands, the kinds of value, and the job's own keys.

mod context;
pub mod document;
pub mod each;
mod expect;
mod failures;
pub mod keys;
mod origin;
pub mod schedule;
pub mod schema;
pub mod settings;
pub mod shared;
pub mod template;
pub mod text;
mod values;
pub mod values_hash;
pub mod wording;

pub use context::{Context, Raw, Supply};
pub use expect::{Expect, parse_shift};
pub use failures::{OnError, Retry};
pub use origin::Origin;
pub use schedule::{Cron, Schedule};
pub use values::{Names, Percent, Period, Scalar, Secret, Size};
