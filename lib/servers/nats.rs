//! NATS with JetStream. Streams survive a restart.

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::Signal;

use super::Server;
use super::util::program;

pub struct Nats {
    pub url: String,
    pub server: Server,
}

impl Nats {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// With more lines for the server's configuration, such as `authorization` or `tls`.
    pub fn start_with(settings: &str) -> Self {
        let server = Server::launch_with(Signal::INT, greets, |dir, port| {
            let config = format!("listen: 127.0.0.1:{port}\njetstream {{ store_dir: {dir:?} }}\n{settings}\n");
            std::fs::write(dir.join("nats.conf"), config).unwrap();
            let mut nats = Command::new(program("nats-server"));
            nats.args(["--config", "nats.conf"]);
            nats
        });
        Self { url: format!("nats://127.0.0.1:{}", server.port), server }
    }
}

fn greets(port: u16) -> bool {
    TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| stream.read_exact(&mut [0; 4])).is_ok()
}
