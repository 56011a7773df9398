//! MariaDB and MySQL, with TLS.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::Signal;

use super::util::{cached, is_root, program, run};
use super::{Certificate, Database, PASSWORD, Server, Session};

/// A server of MySQL's protocol.
pub struct MySql {
    pub server: Server,
}

pub(super) static SHARED_MARIADB: LazyLock<MySql> = LazyLock::new(MySql::start_mariadb);
pub(super) static SHARED_MYSQL: LazyLock<MySql> = LazyLock::new(MySql::start);

impl MySql {
    pub fn start() -> Self {
        Self::launch(|dir| {
            let mysqld = cached("mysql").join("bin/mysqld");
            run(tool(&mysqld, dir).arg("--initialize-insecure"));
            std::fs::write(dir.join("init.sql"), ROOT_OVER_TCP).unwrap();
            let mut server = tool(&mysqld, dir);
            server.args(["--mysqlx=OFF", "--skip-log-bin"]).arg(format!("--init-file={}/init.sql", dir.display()));
            server
        })
    }

    pub fn start_mariadb() -> Self {
        Self::launch(|dir| {
            let small = ["--innodb-log-file-size=8M", "--debug-no-sync"];
            let mut install = tool(&program("mariadb-install-db"), dir);
            run(install.args(small).args(["--skip-test-db", "--auth-root-authentication-method=normal"]));
            let mut server = tool(&program("mariadbd"), dir);
            server.args(small);
            server
        })
    }

    /// `install` makes the data folder, and gives the server's command.
    fn launch(install: fn(&Path) -> Command) -> Self {
        let prepare = |dir: &Path, port| {
            let (certificate, mut server) = (Certificate::create(dir), install(dir));
            server.args(["--bind-address=127.0.0.1", "--skip-name-resolve", "--max-connections=300"]).args([
                format!("--port={port}"),
                format!("--socket={}/socket", dir.display()),
                format!("--ssl-ca={}", certificate.ca_file.display()),
                format!("--ssl-cert={}", certificate.cert_file.display()),
                format!("--ssl-key={}", certificate.key_file.display()),
            ]);
            server
        };
        let server = Server::launch_with(Signal::TERM, |port| administer(port).is_ok(), prepare);
        administer(server.port).unwrap().sql(&format!(
            "create user reader@'127.0.0.1'; grant select, process on *.* to reader@'127.0.0.1';
             create user guarded@'127.0.0.1' identified by '{PASSWORD}'; grant all on *.* to guarded@'127.0.0.1'"
        ));
        Self { server }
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

/// MySQL makes root only for its socket.
const ROOT_OVER_TCP: &str =
    "create user if not exists root@'127.0.0.1';\ngrant all on *.* to root@'127.0.0.1' with grant option;\n";

fn tool(program: &Path, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.arg("--no-defaults").arg(format!("--datadir={}/data", dir.display()));
    // A starting server deletes every temporary table that it finds, so none may share a folder.
    command.arg(format!("--tmpdir={}", dir.display())).arg("--innodb-flush-log-at-trx-commit=2");
    command.args(is_root().then_some("--user=root"));
    command
}
