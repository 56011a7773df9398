//! What a message's bytes say: who sent it, and what is attached.

mod given_name;
pub mod heading;
mod mime;
mod names;
pub mod parts;
mod uuencoded;
