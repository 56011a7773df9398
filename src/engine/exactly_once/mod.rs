//! Delivery to a sink that can hold records back until a commit.

mod commit;
pub mod intent;
pub mod lane;
mod newer_rows;
mod outputs;
