//! Delivery to a sink that can hold records back until a commit.

mod commit;
mod delete_keys;
mod dropped_rows;
mod empty_files;
pub mod intent;
pub mod lane;
mod outputs;
mod staging;
