//! MySQL and MariaDB, over the text protocol, which keeps zero dates and every digit.

mod alter;
pub(super) mod catalog;
mod connection;
pub(super) mod dialect;
pub(super) mod driver;
mod refusal;
mod row_size;
pub(super) mod session_settings;
pub(super) mod signs;
mod transactions;
mod types;
pub(super) mod write;
