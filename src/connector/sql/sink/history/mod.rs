//! `mode = "history"`: a mirror whose table has a row for each version of a key.
//!
//! Its primary key is the source's and `_valid_from`. The times of one key only rise, whatever the clock does, so its latest
//! version is the one with the greatest `_valid_from`, and only that one can be open.

pub mod columns;
pub mod versions;
