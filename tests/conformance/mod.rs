//! What every connector must do, through the real binary and on its real server. A new connector adds a row to
//! `sources` or `sinks`, and a test fails until it has.

mod sinks;
mod sources;

use std::collections::BTreeSet;

use crate::support::*;

/// Gives each row a module with a test for each check, and lists the rows' types in `TYPES`.
macro_rules! suite {
    ($checks:tt $($row:ident: $kind:literal => $make:expr,)+) => {
        const TYPES: &[&str] = &[$($kind),+];
        $(super::suite!(@row $row, $make, $checks);)+
    };
    (@row $row:ident, $make:expr, [$($check:ident),+ $(,)?]) => {
        mod $row {
            use super::*;
            $(#[test]
            fn $check() {
                let site = Site::new();
                super::$check(&site, &$make(&site));
            })+
        }
    };
}
use suite;

/// The `type`s that a job file's `table` may have.
fn types_of(table: &str) -> BTreeSet<String> {
    let schema: serde_json::Value = serde_json::from_str(&Site::new().run(&["schema"]).stdout).unwrap();
    let kinds = schema["$defs"][table]["oneOf"].as_array().unwrap();
    kinds.iter().map(|kind| kind["title"].as_str().unwrap().to_owned()).collect()
}

fn up_to(last: i64) -> Vec<i64> {
    (1..=last).collect()
}

type RunSql = dyn Fn(&str) -> Vec<String>;

/// A database with the table `t(id, name)`.
struct Table {
    url: String,
    run: Box<RunSql>,
}

impl Table {
    fn new(url: String, run: impl Fn(&str) -> Vec<String> + 'static) -> Self {
        run("create table t(id int primary key, name varchar(100))");
        Self { url, run: Box::new(run) }
    }

    fn on(database: Database) -> Self {
        Self::new(database.url.clone(), move |sql| database.column(sql))
    }

    fn through_odbc(database: Database) -> Self {
        Self::new(database.odbc_url(), move |sql| database.column(sql))
    }

    fn in_sqlite(site: &Site) -> Self {
        let file = site.dir.join("data.db");
        Self::new(format!("sqlite:{}", file.display()), move |sql| {
            let output = std::process::Command::new(program("sqlite3")).arg(&file).arg(sql).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect()
        })
    }

    fn keys(&self) -> String {
        format!("type = 'sql'\nurl = {:?}\ntable = 't'", self.url)
    }
}

fn queue_keys(nats: Option<&Nats>) -> String {
    format!("type = 'queue'\nqueue = 'q'\n{}", nats.map(|nats| format!("url = {:?}", nats.url)).unwrap_or_default())
}
