//! SQL Server, Oracle, Db2 and anything else that has an ODBC driver.

mod connection;
pub(super) mod dialects;
pub(super) mod driver;
mod form;
mod manager;
mod numbers;
mod product;
