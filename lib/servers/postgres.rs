//! PostgreSQL, with TLS and prepared transactions.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use rustix::process::Signal;

use super::util::{is_root, missing, run};
use super::{Certificate, Database, PASSWORD, Server, Session};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
max_connections = 300
max_prepared_transactions = 10
shared_buffers = 32MB
dynamic_shared_memory_type = mmap
fsync = off
ssl = on
ssl_cert_file = '../server.pem'
ssl_key_file = '../server.key'
";

pub struct Postgres {
    pub server: Server,
}

impl Postgres {
    pub fn start() -> Self {
        let server = Server::launch_with(Signal::INT, |port| administer(port).is_ok(), prepare);
        administer(server.port)
            .unwrap()
            .sql(&format!("create role reader login; create role guarded login superuser password '{PASSWORD}'"));
        Self { server }
    }

    /// A streaming standby of this server, with the databases that it has now.
    pub fn standby(&self) -> Server {
        let primary = format!("postgres://postgres@127.0.0.1:{}/postgres?sslmode=disable", self.server.port);
        Server::launch_with(
            Signal::INT,
            |port| administer(port).is_ok(),
            |dir, port| {
                own_folder(dir);
                run(tool("pg_basebackup", dir).args(["-N", "-R", "-c", "fast", "-d", &primary, "-D", "data"]));
                serve(dir, port)
            },
        )
    }

    pub(super) fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    pub fn database(&self) -> Database {
        let port = self.server.port;
        let database = Database::next("postgres", "postgres", port, Certificate::within(&self.server.dir).ca_file);
        administer(port).unwrap().sql(&format!("create database {}", database.name));
        database.sql(
            "alter default privileges grant select on tables to reader;
             alter default privileges grant usage on schemas to reader",
        );
        database
    }
}

fn administer(port: u16) -> sqlx::Result<Session> {
    Session::open(&format!("postgres://postgres@127.0.0.1:{port}/postgres"))
}

/// Gives the server its folder, with a certificate in it.
fn own_folder(dir: &Path) {
    let certificate = Certificate::create(dir);
    if is_root() {
        for path in [dir, &certificate.key_file, &certificate.cert_file] {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
}

fn prepare(dir: &Path, port: u16) -> Command {
    own_folder(dir);
    run(tool("initdb", dir).args(["--no-sync", "--username=postgres", "--encoding=UTF8", "--locale=C.UTF-8", "data"]));
    fs::write(dir.join("data/postgresql.auto.conf"), SETTINGS).unwrap();
    let access = "host all guarded 127.0.0.1/32 scram-sha-256\nhost all,replication all 127.0.0.1/32 trust\n";
    fs::write(dir.join("data/pg_hba.conf"), access).unwrap();
    serve(dir, port)
}

fn serve(dir: &Path, port: u16) -> Command {
    let mut postgres = tool("postgres", dir);
    postgres.args(["-D", "data", "-p", &port.to_string()]);
    postgres
}

fn tool(name: &str, dir: &Path) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest: Option<PathBuf> =
        versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max();
    let mut command = Command::new(newest.unwrap_or_else(|| missing("PostgreSQL")).join(name));
    command.current_dir(dir);
    if is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
