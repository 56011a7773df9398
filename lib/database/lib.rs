//! Connections, dialects and values of the databases.
//!
//! Every value travels as the database's own text, in both directions, so none passes through a narrower type.
//! All that is particular to a database lies in its folder: a `Syntax`, a `Driver` and a `Connection`, and
//! for one that can be written to, a `Writer`.

pub mod connection;
pub mod dialect;
mod driver;
mod encryption;
mod failure;
pub mod kinds;
mod locks;
pub mod lookup;
pub mod mysql;
mod odbc;
mod pool;
pub mod postgres;
pub mod questions;
mod relay;
mod rows;
pub mod schema;
mod session;
pub mod signs;
pub mod sqlite;
pub mod statement;
pub mod table;
mod target;
pub mod transactions;
pub mod values;
pub mod write;

pub use dialect::Dialect;
pub use driver::Role;
pub use encryption::lacking_tls;
pub use failure::not_a_record;
pub use rows::{Raw, Rows, Spool, Value};
pub use session::Database;
pub use table::Column;
pub use target::Target;
pub use values::Type;
