//! XML.

mod element;
mod entities;
mod errors;
mod names;
mod read;
mod tokens;
mod write;

pub use read::XmlParser;
pub use write::{XmlNames, XmlWriter};
