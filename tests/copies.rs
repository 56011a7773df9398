//! A mirror's copy follows its source: it is loaded when it is new or gone, and takes on new keys, names and types.

mod behind_queues;
mod following;
mod history;
mod loads;
mod masked;
mod newest;
mod outlived;
mod random;
mod shrinking;

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

const ONE_TRY: &str = "[retry]\nattempts = 1";

/// A database of any kind, at either end of a mirror.
enum End {
    Server(Database),
    File(PathBuf),
}

impl End {
    /// PostgreSQL, MariaDB, SQLite or MySQL, by number.
    fn nth(kind: u64, site: &Site, file: &str) -> Self {
        match kind % 4 {
            0 => Self::Server(Database::postgres()),
            1 => Self::Server(Database::mariadb()),
            2 => Self::File(site.dir.join(file)),
            _ => Self::Server(Database::mysql()),
        }
    }

    fn postgres() -> Self {
        Self::Server(Database::postgres())
    }

    fn url(&self) -> String {
        match self {
            Self::Server(database) => database.url.clone(),
            Self::File(path) => format!("sqlite:{}", path.display()),
        }
    }

    fn try_sql(&self, sql: &str) -> Result<Vec<Vec<String>>, String> {
        let path = match self {
            Self::Server(database) => return database.session().try_sql(sql).map_err(|error| error.to_string()),
            Self::File(path) => path,
        };
        let options = ["-bail", "-nullvalue", "NULL", "-separator", "\t", "-cmd", ".timeout 30000"];
        let output = Command::new(program("sqlite3")).args(options).arg(path).arg(sql).output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into_owned());
        }
        let text = String::from_utf8(output.stdout).unwrap();
        Ok(text.lines().map(|line| line.split('\t').map(str::to_owned).collect()).collect())
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> Vec<Vec<String>> {
        self.try_sql(sql).unwrap_or_else(|error| panic!("{error}\nin: {sql}"))
    }

    /// The rows of a query in order, each as its values with `|` between them.
    #[track_caller]
    fn rows(&self, query: &str) -> Vec<String> {
        let mut rows: Vec<String> = self.sql(query).iter().map(|row| row.join("|")).collect();
        rows.sort();
        rows
    }

    #[track_caller]
    fn count(&self, table: &str) -> u64 {
        self.sql(&format!("select count(*) from {table}"))[0][0].parse().unwrap()
    }

    fn fill(&self, count: u64) {
        let rows: Vec<String> = (1..=count).map(|id| format!("({id}, 'v{id}')")).collect();
        self.sql(&format!(
            "create table t(id int primary key, v varchar(20)); insert into t values {}",
            rows.join(", ")
        ));
    }

    fn source(&self, keys: &str) -> String {
        format!("[source]\ntype = 'sql'\nurl = {:?}\n{keys}\n", self.url())
    }

    fn sink(&self, keys: &str) -> String {
        format!("[[sink]]\ntype = 'sql'\nurl = {:?}\n{keys}\n", self.url())
    }

    fn mirror(&self) -> String {
        self.sink("mode = 'mirror'")
    }
}

/// The first statement that a message tells its reader to run.
fn statement_in(message: &str) -> Option<&str> {
    let starts = ["run ALTER ", "run CREATE "].iter().filter_map(|start| message.find(start));
    message[starts.min()? + "run ".len()..].lines().next()
}
