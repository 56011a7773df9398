//! Where records come from and where they go. Each connector is one folder, and knows no other.

pub mod above;
pub mod audit;
pub mod body;
pub mod capabilities;
pub mod channel;
pub mod command;
pub mod comparison;
pub mod files;
pub mod hook;
pub mod http;
mod key_spelling;
pub mod mail;
mod member;
mod message;
pub mod queue;
pub mod ranged;
pub mod sets;
mod settings;
pub mod shrinking;
pub mod sink;
pub mod source;
pub mod sql;
pub mod stdout;
pub mod table_context;
pub mod tick;
pub mod webhook;

pub use member::{FamilyPast, Member};
pub use settings::{BuiltSource, SinkSettings, SourceSettings};
