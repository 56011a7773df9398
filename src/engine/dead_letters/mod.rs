//! Bad records: keeping them, parking later records of their key, and replaying both.

pub mod by_origin;
pub mod deferred;
pub mod outbox;
pub mod replay;
pub mod writer;
