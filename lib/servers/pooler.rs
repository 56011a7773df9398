//! PgBouncer, which may give each transaction another session.

use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::util::{is_root, program};
use super::{Database, Server, Session};

pub struct Pooler {
    server: Server,
}

impl Pooler {
    /// In front of every database of the PostgreSQL at this port.
    pub fn start(postgres_port: u16) -> Self {
        let prepare = |dir: &Path, port: u16| {
            let settings = format!(
                "[databases]\n* = host=127.0.0.1 port={postgres_port} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
                 listen_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
                 ignore_startup_parameters = extra_float_digits\nserver_reset_query_always = 1\n"
            );
            std::fs::write(dir.join("pgbouncer.ini"), settings).unwrap();
            let mut command = Command::new(program("pgbouncer"));
            command.current_dir(dir).args(is_root().then_some("--user=nobody")).arg("pgbouncer.ini");
            command
        };
        let is_up = |port| Session::open(&format!("postgres://postgres@127.0.0.1:{port}/postgres")).is_ok();
        Self { server: Server::launch_with(Signal::KILL, is_up, prepare) }
    }

    pub fn url(&self, database: &Database) -> String {
        format!("postgres://postgres@127.0.0.1:{}/{}", self.server.port, database.name)
    }
}
