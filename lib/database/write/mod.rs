//! Writing records to tables, as far as it is the same on every database. What differs is behind [`writer::Writer`].

pub mod alter;
pub mod convert;
pub mod declared;
pub mod destination;
pub mod exact;
pub mod guess;
pub mod inspect;
pub mod keys;
pub mod quirk;
pub mod refusal;
pub mod shape;
pub mod statements;
pub mod version;
pub mod writer;
