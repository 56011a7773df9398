//! Numbers, times and types: how each is read from text, spelled and compared. Nothing here knows of records or jobs.
//!
//! A value travels as the text that its source gave, so that it comes out with the same digits. Its type says how to
//! read that text when the value is compared or calculated with.

mod compare;
mod data_type;
mod decimal;
mod digits;
mod error;
pub mod iso;
mod number;
pub mod read;
mod span;
#[cfg(test)]
mod tests;
mod text;
pub mod time;

pub use data_type::DataType;
pub use decimal::{Arithmetic, Decimal, Rounding};
pub use digits::Digits;
pub use error::{Refusal, ValueError};
pub use number::Number;
pub use text::{Text, TextType, TypedStr};
pub use time::{Interval, Time};
