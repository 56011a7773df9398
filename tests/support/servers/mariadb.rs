//! MariaDB, with TLS.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::Signal;

use super::util::{is_root, program, run};
use super::{Certificate, Database, PASSWORD, Server, Session};

pub struct MariaDb {
    pub server: Server,
}

impl MariaDb {
    pub fn start() -> Self {
        let server = Server::launch_with(Signal::TERM, |port| administer(port).is_ok(), prepare);
        administer(server.port).unwrap().sql(&format!(
            "create user reader@'127.0.0.1'; grant select, process on *.* to reader@'127.0.0.1';
             create user guarded@'127.0.0.1' identified by '{PASSWORD}'; grant all on *.* to guarded@'127.0.0.1'"
        ));
        Self { server }
    }

    pub(super) fn shared() -> &'static Self {
        static SHARED: LazyLock<MariaDb> = LazyLock::new(MariaDb::start);
        &SHARED
    }

    pub fn database(&self) -> Database {
        let port = self.server.port;
        let database = Database::next("mysql", "root", port, Certificate::within(&self.server.dir).ca_file);
        administer(port).unwrap().sql(&format!("create database {} character set utf8mb4", database.name));
        database
    }
}

fn administer(port: u16) -> sqlx::Result<Session> {
    Session::open(&format!("mysql://root@127.0.0.1:{port}/mysql"))
}

fn prepare(dir: &Path, port: u16) -> Command {
    let certificate = Certificate::create(dir);
    let tool = |name| {
        let mut command = Command::new(program(name));
        command.arg("--no-defaults").arg(format!("--datadir={}/data", dir.display()));
        // A starting server deletes every temporary table that it finds, so none may share a folder.
        command.arg(format!("--tmpdir={}", dir.display()));
        command.args(["--innodb-log-file-size=8M", "--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]);
        command.args(is_root().then_some("--user=root"));
        command
    };
    run(tool("mariadb-install-db").args(["--skip-test-db", "--auth-root-authentication-method=normal"]));
    let mut server = tool("mariadbd");
    server.args(["--bind-address=127.0.0.1", "--skip-name-resolve", "--max-connections=300"]).args([
        format!("--port={port}"),
        format!("--socket={}/socket", dir.display()),
        format!("--ssl-cert={}", certificate.cert_file.display()),
        format!("--ssl-key={}", certificate.key_file.display()),
    ]);
    server
}
