//! What a message's bytes say: who sent it, and what is attached.

pub mod heading;
mod mime;
mod names;
pub mod parts;
mod uuencoded;
