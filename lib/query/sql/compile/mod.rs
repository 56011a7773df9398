//! The text of a query in, its plans out. Whatever cannot run is refused here, with its place in the text.

mod calls;
mod clauses;
mod expression;
mod join;
mod literals;
mod place;
mod relation;
mod select;
mod slots;
mod tokens;
mod window_table;

pub use relation::Setting;
pub use select::{compile, compile_join};
