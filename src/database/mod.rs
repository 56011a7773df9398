//! Connections, dialects and values of the databases.

pub mod lookup;
