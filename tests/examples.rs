//! Each job of `config/examples`, run against real servers. Those for hosted services are in `saas/examples.rs`.
//!
//! A test puts in addresses and secrets, and takes out the wait for files to settle. It changes nothing else.

mod databases;
mod files;
mod messages;

use std::fs;
use std::path::Path;

use regex::Regex;
use toml::{Table, Value};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
/// The value of each `${NAME}`.
const SECRET: &str = "the-secret-of-the-test";
const ADDRESS_KEYS: [&str; 13] = [
    "url",
    "endpoint",
    "region",
    "account",
    "queue",
    "known_hosts",
    "ca_file",
    "key_file",
    "password",
    "access_key",
    "access_key_id",
    "secret_access_key",
    "sas_token",
];

struct Example {
    name: &'static str,
    job: Table,
}

impl Example {
    fn of(name: &'static str) -> Self {
        let text = fs::read_to_string(format!("{ROOT}/config/examples/{name}.toml")).unwrap();
        Self { name, job: toml::from_str(&text).unwrap() }
    }

    /// Of several, the first.
    fn table(&mut self, name: &str) -> &mut Table {
        match self.job.get_mut(name).unwrap() {
            Value::Array(tables) => tables[0].as_table_mut().unwrap(),
            table => table.as_table_mut().unwrap(),
        }
    }

    /// Gives the table those of a server's `keys` that say where it is and how to sign in.
    fn at(mut self, table: &str, keys: &str) -> Self {
        let keys: Table = toml::from_str(keys).unwrap();
        self.table(table).extend(keys.into_iter().filter(|(key, _)| ADDRESS_KEYS.contains(&key.as_str())));
        self
    }

    fn at_url(self, table: &str, url: &str) -> Self {
        self.at(table, &format!("url = {url:?}"))
    }

    /// Keeps the URL's path and query.
    fn at_api(mut self, table: &str, api: &Receiver) -> Self {
        let url = self.table(table)["url"].as_str().unwrap();
        let url = Regex::new("^.*?://[^/]*").unwrap().replace(url, api.url.as_str()).into_owned();
        self.at_url(table, &url)
    }

    fn site(self) -> Site {
        self.added_to(Site::new())
    }

    fn added_to(mut self, mut site: Site) -> Site {
        skip_settling(self.table("source"));
        let joined =
            self.job.get_mut("transform").and_then(|list| list.get_mut(0)).and_then(|first| first.get_mut("sources"));
        for (_, source) in joined.and_then(Value::as_table_mut).into_iter().flatten() {
            skip_settling(source.as_table_mut().unwrap());
        }
        assert_on_loopback(&Value::Table(self.job.clone()));
        let text = toml::to_string(&self.job).unwrap();
        for variable in Regex::new(r"\$\{([A-Z_]+)\}").unwrap().captures_iter(&text) {
            site = site.with_env(&variable[1], SECRET);
        }
        site.named_job(self.name, &[&text]);
        site
    }
}

fn skip_settling(source: &mut Table) {
    if ["file", "sftp", "ftp"].contains(&source["type"].as_str().unwrap()) {
        source.insert("settle".into(), "0s".into());
    }
}

fn assert_on_loopback(value: &Value) {
    match value {
        Value::Array(items) => items.iter().for_each(assert_on_loopback),
        Value::Table(table) => {
            if let Some(address) = table.get("endpoint").or(table.get("url")).and_then(Value::as_str) {
                assert!(address.contains("127.0.0.1"), "{address} is not a server of this test");
            }
            table.values().for_each(assert_on_loopback);
        }
        _ => {}
    }
}

/// The second poll must add nothing to what the test then finds.
#[track_caller]
fn poll_twice(site: &Site) {
    site.once();
    site.once();
}

/// The names of the files under a folder.
fn names(site: &Site, folder: impl AsRef<Path>) -> Vec<String> {
    site.files(folder).iter().map(|file| file.file_name().unwrap().to_string_lossy().into_owned()).collect()
}

/// Each row, with `|` between its values.
#[track_caller]
fn rows(database: &Database, query: &str) -> Vec<String> {
    database.sql(query).iter().map(|row| row.join("|")).collect()
}

#[test]
fn every_example_has_a_recipe_and_a_test() {
    let (site, root) = (Site::new(), Path::new(ROOT));
    let recipes = fs::read_to_string(root.join("docs/recipes.md")).unwrap();
    let tests = site.text(root.join("tests/examples")) + &site.text(root.join("tests/saas/examples.rs"));
    let examples = names(&site, root.join("config/examples"));
    for file in &examples {
        let name = file.strip_suffix(".toml").unwrap();
        assert!(recipes.contains(&format!("](../config/examples/{file})")), "docs/recipes.md lacks {file}");
        assert!(tests.contains(&format!("of(\"{name}\"")), "no test runs {file}");
    }
    for link in recipes.split("](../config/examples/").skip(1) {
        let file = link.split(')').next().unwrap();
        assert!(examples.iter().any(|example| example == file), "a recipe names {file}, which is gone");
    }
}
