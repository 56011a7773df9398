//! A commit under way: the table's next columns, the files that are written for it, and the keys that it touches.
//!
//! Nobody sees any of it until its `Commit` has landed. A draft that is dropped before it is prepared removes its files.

mod columns;
mod prepare;
mod rows;
mod state;

pub use self::rows::Staged;
pub use self::state::{Draft, Writing};
