//! The databases that can be told apart behind a driver.

use super::dialects::{DB2, ORACLE, SQL_SERVER, STANDARD};
use crate::dialect::Dialect;
use crate::postgres::session_settings;
use crate::{mysql, postgres, sqlite};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Product {
    Postgres,
    MySql,
    Sqlite,
    SqlServer,
    Oracle,
    Db2,
    Standard,
}

impl Product {
    pub fn named(product: &str) -> Self {
        let names = [
            ("postgresql", Self::Postgres),
            ("mysql", Self::MySql),
            ("mariadb", Self::MySql),
            ("sqlite", Self::Sqlite),
            ("sql server", Self::SqlServer),
            ("oracle", Self::Oracle),
            ("db2", Self::Db2),
        ];
        let product = product.to_lowercase();
        names.into_iter().find(|(name, _)| product.contains(name)).map_or(Self::Standard, |(_, product)| product)
    }

    pub fn dialect(self) -> Dialect {
        match self {
            Self::Postgres => postgres::dialect::DIALECT,
            Self::MySql => mysql::dialect::DIALECT,
            Self::Sqlite => sqlite::dialect::DIALECT,
            Self::SqlServer => &SQL_SERVER,
            Self::Oracle => &ORACLE,
            Self::Db2 => &DB2,
            Self::Standard => &STANDARD,
        }
    }

    /// A query for the schema that need not be named.
    pub fn default_schema(self) -> Option<&'static str> {
        match self {
            Self::SqlServer => Some("SELECT SCHEMA_NAME()"),
            Self::Oracle => Some("SELECT SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') FROM DUAL"),
            Self::Db2 => Some("SELECT RTRIM(CURRENT SCHEMA) FROM SYSIBM.SYSDUMMY1"),
            Self::Postgres | Self::MySql | Self::Sqlite | Self::Standard => None,
        }
    }

    /// Puts the session in UTC, and has it spell times and numbers in full.
    pub fn settings(self) -> Option<String> {
        match self {
            Self::Postgres => Some(session_settings::statements("SESSION", &session_settings::FIXED)),
            Self::MySql => Some(format!("SET time_zone = '+00:00', {}", mysql::session_settings::FIXED)),
            Self::Oracle => Some(
                "ALTER SESSION SET TIME_ZONE = '+00:00' NLS_NUMERIC_CHARACTERS = '.,' NLS_SORT = BINARY NLS_COMP = BINARY \
             NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'".into(),
            ),
            Self::Sqlite | Self::SqlServer | Self::Db2 | Self::Standard => None,
        }
    }
}
