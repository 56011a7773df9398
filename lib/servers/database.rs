//! One test's own database, and blocking SQL on it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row};

use super::util::block_on;

/// The password of the user in `Database::guarded_url`.
pub const PASSWORD: &str = "p@ss w/rd";

/// A fresh, empty database. Its server offers TLS but does not insist on it.
#[derive(Clone)]
pub struct Database {
    pub name: String,
    pub port: u16,
    /// May do everything, with no password.
    pub url: String,
    /// May only SELECT and see open transactions, with no password.
    pub reader_url: String,
    /// May do everything, but must give `PASSWORD`, which the URL does not hold.
    pub guarded_url: String,
    pub ca_file: PathBuf,
}

impl Database {
    pub(super) fn next(scheme: &str, owner: &str, port: u16, ca_file: PathBuf) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("test{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let url = |user: &str| format!("{scheme}://{user}@127.0.0.1:{port}/{name}");
        Self { url: url(owner), reader_url: url("reader"), guarded_url: url("guarded"), name, port, ca_file }
    }

    pub fn is_postgres(&self) -> bool {
        self.url.starts_with("postgres")
    }

    /// A connection of its own, which can hold a transaction open: `session.sql("begin; insert …")`.
    #[track_caller]
    pub fn session(&self) -> Session {
        Session::open(&self.url).unwrap()
    }

    /// As `Session::sql`, on a new connection.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> Vec<Vec<String>> {
        self.session().sql(statements)
    }

    /// The first value of each row.
    #[track_caller]
    pub fn column(&self, query: &str) -> Vec<String> {
        self.sql(query).into_iter().map(|mut row| row.swap_remove(0)).collect()
    }

    /// The value of a query that gives one row.
    #[track_caller]
    pub fn value(&self, query: &str) -> String {
        let [value] = self.column(query).try_into().expect("one row");
        value
    }
}

/// One connection, in UTC. Dropping it rolls back what is open.
pub enum Session {
    Postgres(PgConnection),
    MySql(MySqlConnection),
}

impl Session {
    pub fn open(url: &str) -> sqlx::Result<Self> {
        block_on(async {
            if url.starts_with("postgres") {
                PgConnection::connect(&format!("{url}?sslmode=disable")).await.map(Self::Postgres)
            } else {
                MySqlConnection::connect(&format!("{url}?ssl-mode=disabled")).await.map(Self::MySql)
            }
        })
    }

    /// Runs statements separated by `;`. Gives their rows as the server's text, with `NULL` spelled out.
    #[track_caller]
    pub fn sql(&mut self, statements: &str) -> Vec<Vec<String>> {
        match self.try_sql(statements) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {statements}"),
        }
    }

    pub fn try_sql(&mut self, statements: &str) -> sqlx::Result<Vec<Vec<String>>> {
        let query = sqlx::raw_sql(AssertSqlSafe(statements.to_owned()));
        Ok(match self {
            Self::Postgres(connection) => block_on(query.fetch_all(connection))?.iter().map(texts).collect(),
            Self::MySql(connection) => block_on(query.fetch_all(connection))?.iter().map(texts).collect(),
        })
    }
}

fn texts<R: Row>(row: &R) -> Vec<String>
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> &'r str: sqlx::Decode<'r, R::Database>,
{
    let text = |index| row.try_get_unchecked::<Option<&str>, _>(index).expect("text: select binary values as hex");
    (0..row.len()).map(|index| text(index).unwrap_or("NULL").to_owned()).collect()
}
