//! ODBC connection strings, each with the `odbc:` in front that a job's `url` wants.

use std::path::Path;

use super::Database;
use super::util::library;

impl Database {
    /// This PostgreSQL database, through its ODBC driver.
    pub fn odbc_url(&self) -> String {
        assert!(self.is_postgres(), "only PostgreSQL's ODBC driver is installed");
        let (driver, port, name) = (library("odbc/psqlodbcw.so"), self.port, &self.name);
        format!("odbc:Driver={driver};Server=127.0.0.1;Port={port};Database={name};Uid=postgres")
    }
}

pub fn odbc_sqlite(file: &Path) -> String {
    format!("odbc:Driver={};Database={}", library("odbc/libsqlite3odbc.so"), file.display())
}
