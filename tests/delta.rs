//! Delta Lake tables, as delta-rs reads, compacts and damages them.

mod append;
mod mirror;
mod others;
mod random;

use std::process::Command;

use serde_json::Value;

use crate::support::*;

const APPEND: &str = "[[sink]]\ntype = 'file'\npath = 'out'\nformat = 'delta'\n";
const MIRROR: &str = "[[sink]]\ntype = 'file'\npath = 'out'\nformat = 'delta'\nmode = 'mirror'\n";

/// `q` queries the table `t`, and `show` prints what `python` gives back. delta-rs may crash as Python ends, so it never does.
const PRELUDE: &str = "
import json, os, sys, pyarrow as pa
from deltalake import DeltaTable, QueryBuilder, write_deltalake
def q(table, sql='select * from t', **options):
    found = QueryBuilder().register('t', DeltaTable(table, **options)).execute(sql).read_all()
    return [list(row.values()) for row in pa.table(found).to_pylist()]
def types(table):
    return {field['name']: field['type'] for field in json.loads(DeltaTable(table).schema().to_json())['fields']}
def show(value):
    print(json.dumps(value, default=str))
";

/// Runs a script in the site's folder, and gives what it has shown.
fn python(site: &Site, script: &str) -> Value {
    let script = format!("{PRELUDE}{script}\nsys.stdout.flush()\nos._exit(0)");
    let output = Command::new(cached("python-delta/bin/python")).args(["-c", &script]).current_dir(&*site.dir).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

/// The rows of a table, by `id`.
pub fn rows(site: &Site, table: &str) -> Value {
    python(site, &format!("show(q('{table}', 'select * from t order by id'))"))
}

fn source(database: &Database, keys: &str) -> String {
    format!("[source]\ntype = 'sql'\nurl = {:?}\n{keys}\n", database.reader_url)
}

/// A mirror into `out/t` of a table with so many rows.
fn mirrored(count: u32) -> (Site, Database) {
    let (site, database) = (Site::new(), Database::postgres());
    database.sql(&format!(
        "create table t(id int primary key, v text); insert into t select g, 'v' || g from generate_series(1, {count}) g"
    ));
    site.job(&[&source(&database, "tables = ['*']"), MIRROR]);
    site.once();
    (site, database)
}

/// As `rows`, of PostgreSQL's table.
fn rows_at_source(database: &Database, table: &str) -> Value {
    let rows = database.column(&format!("select row_to_json(t)::text from {table} t order by id"));
    let values = |row: &String| {
        serde_json::from_str::<Value>(row).unwrap().as_object().unwrap().values().cloned().collect::<Value>()
    };
    rows.iter().map(values).collect()
}

#[track_caller]
fn assert_equal(site: &Site, database: &Database) {
    assert_eq!(rows(site, "out/t"), rows_at_source(database, "t"));
}

/// How many entries a table's log has.
fn versions(site: &Site, table: &str) -> usize {
    site.files(format!("{table}/_delta_log"))
        .iter()
        .filter(|file| file.extension().is_some_and(|it| it == "json"))
        .count()
}
