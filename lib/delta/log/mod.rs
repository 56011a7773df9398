//! The log in `_delta_log`: what each version of a table is made of.

pub mod actions;
mod checkpoint;
pub mod commit;
pub mod features;
pub mod names;
pub mod snapshot;
pub mod table;
pub mod trail;
