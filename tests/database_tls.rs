//! A database whose certificate is its own authority.

use std::path::Path;
use std::process::Command;

use crate::support::*;

/// As the servers' manuals make one. Files that are there keep their owner.
fn sign_itself(dir: &Path) {
    let arguments = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=127.0.0.1 -keyout server.key -out server.pem \
                     -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:TRUE";
    assert!(
        Command::new(program("openssl")).current_dir(dir).args(arguments.split(' ')).output().unwrap().status.success()
    );
}

#[test]
fn a_self_signed_certificate_is_its_own_ca_file_and_no_other_is() {
    let (postgres, mysql) = (Postgres::start(), MySql::start());
    for (database, dir, reload, insist) in [
        (postgres.database(), &postgres.server.dir, "select pg_reload_conf()", "sslmode=require"),
        (mysql.database(), &mysql.server.dir, "alter instance reload tls", "ssl-mode=required"),
    ] {
        let site = Site::new();
        sign_itself(dir);
        sign_itself(&site.dir);
        database.sql(reload);
        database.sql("create table t(id int primary key); insert into t values (7)");
        for (dir, status) in [(&*site.dir, 1), (&**dir, 0)] {
            let (url, ca_file) = (format!("{}?{insist}", database.guarded_url), dir.join("server.pem"));
            let keys = format!("url = {url:?}\npassword = {PASSWORD:?}\nca_file = {ca_file:?}");
            site.job(&[&format!("[source]\ntype = 'sql'\ntable = 't'\nwatermark = 'id'\n{keys}"), TO_FOLDER]);
            site.try_run(&["run", "--once"]).exits(status);
        }
        assert_eq!(site.ids(), [7]);
    }
}
