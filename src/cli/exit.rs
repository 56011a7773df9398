//! The exit statuses.

pub const DONE: u8 = 0;
/// A job failed or is blocked.
pub const FAILED: u8 = 1;
/// A wrong argument or job file.
pub const WRONG_USAGE: u8 = 2;
