//! A fresh database on a server that all tests share.

use super::{Database, Postgres, mysql};

impl Database {
    /// On the PostgreSQL that all tests share. To stop a server, start a `Postgres` of your own.
    pub fn postgres() -> Self {
        Postgres::shared().database()
    }

    /// On the MariaDB that all tests share, where other tests' transactions are visible too.
    pub fn mariadb() -> Self {
        mysql::SHARED_MARIADB.database()
    }

    /// As `mariadb`, on MySQL 9.
    pub fn mysql() -> Self {
        mysql::SHARED_MYSQL.database()
    }
}
