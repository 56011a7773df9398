//! One interface to a fresh database of each kind, for the conformance tests of sources and sinks.

use tidepoll_config::{Context, Secret};
use tidepoll_database::{Database, Role, Target};
use tidepoll_servers::{self as servers, Scratch};

pub struct Fixture {
    /// That of `url`: `postgres`, `mysql` or `sqlite`.
    pub scheme: &'static str,
    /// May do everything.
    pub url: String,
    /// How a source reaches it.
    pub source_url: String,
    pub server: Option<servers::Database>,
    pub folder: Scratch,
}

impl Fixture {
    fn on(server: servers::Database, scheme: &'static str) -> Self {
        let (url, source_url) = (server.url.clone(), server.reader_url.clone());
        Self { scheme, url, source_url, server: Some(server), folder: Scratch::new() }
    }

    pub fn postgres() -> Self {
        Self::on(servers::Database::postgres(), "postgres")
    }

    pub fn mariadb() -> Self {
        Self::on(servers::Database::mariadb(), "mysql")
    }

    pub fn mysql() -> Self {
        Self::on(servers::Database::mysql(), "mysql")
    }

    pub fn sqlite() -> Self {
        let url = "sqlite:test.db".to_owned();
        Self { scheme: "sqlite", source_url: url.clone(), url, server: None, folder: Scratch::new() }
    }

    pub fn odbc_postgres() -> Self {
        let server = servers::Database::postgres();
        Self { source_url: server.odbc_url(), ..Self::on(server, "postgres") }
    }

    pub fn odbc_sqlite() -> Self {
        let fixture = Self::sqlite();
        Self { source_url: servers::odbc_sqlite(&fixture.folder.join("test.db")), ..fixture }
    }

    pub fn context(&self) -> Context {
        Context::in_folder(&self.folder)
    }

    /// A session of its own.
    pub fn session(&self) -> Database {
        let target = Target::new(&Secret::new(&self.url), None, &Default::default(), &self.context()).unwrap();
        Database::new(target.without_pool().with_role(Role::Creator))
    }

    /// Names are in double quotes whatever the dialect, and `TIME` is a time with microseconds.
    pub async fn run(&self, statements: &str) {
        let time = if self.scheme == "mysql" { "datetime(6)" } else { "timestamp" };
        let mode =
            if self.scheme == "mysql" { "set sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'" } else { "select 1" };
        let mut session = self.session();
        session.execute(mode).await.unwrap();
        session.execute(&statements.replace("TIME", time)).await.unwrap();
        session.disconnect().await;
    }

    /// Each row's values, joined by `|`.
    pub async fn rows(&self, query: &str) -> Vec<String> {
        let rows = self.session().rows(query).await.unwrap();
        let text = |row, column| rows.text(row, column).map_or("NULL".into(), std::borrow::Cow::into_owned);
        (0..rows.len())
            .map(|row| (0..rows.width()).map(|column| text(row, column)).collect::<Vec<_>>().join("|"))
            .collect()
    }
}

/// Makes a test of each async function for each of the named fixtures.
macro_rules! on_each {
    ([$($fixture:ident),+] $tests:tt) => {
        $(crate::connector::sql::fixture::on_each!($fixture $tests);)+
    };
    ($fixture:ident [$($test:ident),+ $(,)?]) => {
        mod $fixture {
            $(#[tokio::test]
            async fn $test() {
                super::$test(&crate::connector::sql::fixture::Fixture::$fixture()).await;
            })+
        }
    };
}
pub(crate) use on_each;
