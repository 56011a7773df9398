//! A server that wants a client certificate gets it, or the error names the keys to set.

use std::fs;
use std::path::Path;

use crate::support::*;

/// `sink` refuses a client without a certificate. `folder` holds what `Certificate::create` made.
fn check_sink(sink: &str, folder: &Path) {
    let (site, folder) = (Site::new(), folder.display());
    site.put("in/a.csv", csv([1]));
    let job = |keys: &str| {
        site.job(&["[retry]\nattempts = 1", FROM_FOLDER, sink, &format!("ca_file = '{folder}/ca.pem'"), keys]);
    };
    job("");
    site.try_run(&["run", "--once"]).exits(1).says("`client_cert` and `client_key`");
    job(&format!("client_cert = '{folder}/server.pem'\nclient_key = '{folder}/ca.key'"));
    site.try_run(&["check"]).exits(2).says("not the key of the certificate");
    job(&format!("client_cert = '{folder}/server.pem'\nclient_key = '{folder}/server.key'"));
    site.once().says("1 record delivered");
}

#[test]
fn http() {
    let folder = tempfile::tempdir().unwrap();
    let receiver = Receiver::start_mutual_tls(&Certificate::create(folder.path()));
    check_sink(&receiver.sink(), folder.path());
    assert_eq!(ids(&receiver.records()), [1]);
}

#[test]
fn nats() {
    let folder = tempfile::tempdir().unwrap();
    let Certificate { ca_file, cert_file, key_file } = Certificate::create(folder.path());
    let nats = Nats::start_with(&format!(
        "tls {{ cert_file: {cert_file:?}, key_file: {key_file:?}, ca_file: {ca_file:?}, verify: true }}"
    ));
    check_sink(&format!("[[sink]]\ntype = 'queue'\nqueue = 'orders'\nurl = '{}'", nats.url), folder.path());
}

fn check_database(database: &Database) {
    let url = database.reader_url.replace("reader@", "certified@");
    database.sql("create table copy(id int, name text)");
    check_sink(&format!("[[sink]]\ntype = 'sql'\ntable = 'copy'\nurl = '{url}'"), database.ca_file.parent().unwrap());
    assert_eq!(database.column("select id from copy"), ["1"]);
}

#[test]
fn postgres() {
    let postgres = Postgres::start();
    let (database, access) = (postgres.database(), postgres.server.dir.join("data/pg_hba.conf"));
    let rule = "hostssl all certified 127.0.0.1/32 trust clientcert=verify-ca\n";
    fs::write(&access, rule.to_owned() + &fs::read_to_string(&access).unwrap()).unwrap();
    for statement in [
        "create role certified login superuser",
        "alter system set ssl_ca_file = '../ca.pem'",
        "select pg_reload_conf()",
    ] {
        database.sql(statement);
    }
    wait_until("the new settings", || database.value("show ssl_ca_file") == "../ca.pem");
    check_database(&database);
}

#[test]
fn mariadb_and_mysql() {
    for database in [Database::mariadb(), Database::mysql()] {
        database.sql("create user certified@'127.0.0.1' require x509; grant all on *.* to certified@'127.0.0.1'");
        check_database(&database);
    }
}
