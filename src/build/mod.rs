//! Config in; a job's source, transforms and sinks out. Only `connect` reaches a server.

mod above;
mod backfill;
mod channels;
mod connect;
mod fit;
mod joined;
mod masks;
mod names;
mod parts;
mod pipelines;
mod plan;
mod readers;
mod routes;
mod snapshots;

pub use backfill::ranged;
pub use channels::{Channels, channels, warnings};
pub use connect::Finding;
pub use joined::named_source;
pub use parts::source;
pub use plan::JobPlan;
pub use readers::{auditable, audited, preview, scan};
