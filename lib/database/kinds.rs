//! The databases that there are. A new one is a folder, a row in `DRIVERS`, and one in `WRITERS` if it can be a sink.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Secret};
use tidepoll_net::tls::TlsKeys;
use xxhash_rust::xxh3::xxh3_128;

use super::driver::{Driver, Login};
use super::signs::Signs;
use super::target::Target;
use super::write::writer::Writer;
use super::{mysql, odbc, postgres, sqlite};

type Open = fn(&Login<'_>) -> Result<Arc<dyn Driver>>;

/// How a url starts, and its driver.
const DRIVERS: &[(&str, Open)] = &[
    ("postgres", postgres::driver::open),
    ("postgresql", postgres::driver::open),
    ("mysql", mysql::driver::open),
    ("mariadb", mysql::driver::open),
    ("sqlite", sqlite::driver::open),
    ("odbc", odbc::driver::open),
];

const WRITERS: [&dyn Writer; 3] = [&postgres::write::Postgres, &mysql::write::MySql, &sqlite::write::Sqlite];

pub fn writer_of(target: &Target) -> Option<&'static dyn Writer> {
    WRITERS.into_iter().find(|writer| writer.name() == target.scheme())
}

const SIGNS: [&dyn Signs; 2] = [&postgres::signs::Postgres, &mysql::signs::MySql];

/// `None` for a database whose tables must be read to know whether they have changed.
pub fn signs_of(target: &Target) -> Option<&'static dyn Signs> {
    SIGNS.into_iter().find(|signs| signs.name() == target.scheme())
}

impl Target {
    pub fn new(url: &Secret, password: Option<&Secret>, tls: &TlsKeys, context: &Context) -> Result<Self> {
        let (url, password) = (url.expose().trim(), password.map(Secret::expose));
        let tls = tls.resolve(context)?;
        let scheme = url.split_once(':').unwrap_or_default().0;
        let (_, open) = DRIVERS.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme)).ok_or_else(|| {
            Error::setting("url", "the url names no known kind of database")
                .with_help("start it with postgres://, mysql://, mariadb://, sqlite: or odbc:")
        })?;
        let driver = open(&Login { url, password, tls: &tls, context })?;
        let login_id = xxh3_128(format!("{:?}", (url, password, &tls, driver.file())).as_bytes());
        Ok(Self::of(driver, login_id, context))
    }
}
