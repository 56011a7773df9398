//! Lends one of the test servers to the benchmarks and the soak test: `serve postgres`.
//!
//! It prints how to reach the server as a line of JSON, then obeys `stop` and `start` on stdin and
//! echoes each once it is done. The server ends with stdin.

use serde_json::{Value, json};
use tidepoll_servers::{
    ACCESS_KEY, Dovecot, FileServer, Kafka, Minio, MySql, Nats, ObjectStore, Postgres, RabbitMq, Server,
};

fn main() {
    let kind = std::env::args().nth(1).expect("the kind of server");
    if let "kafka" | "rabbitmq" = kind.as_str() {
        return lend_broker(&kind);
    }
    let (mut server, mut details) = start(&kind);
    details["port"] = server.port.into();
    println!("{details}");
    for order in std::io::stdin().lines().map_while(Result::ok) {
        match order.as_str() {
            "stop" => server.stop(),
            "start" => server.start(),
            _ => panic!("unknown order {order:?}"),
        }
        println!("{order}");
    }
}

/// With the topic or queue `orders`. It obeys no order.
fn lend_broker(kind: &str) {
    let lend = |details: Value| {
        println!("{details}");
        std::io::stdin().lines().map_while(Result::ok).for_each(drop);
    };
    if kind == "kafka" {
        let kafka = Kafka::with_topic("orders", 256);
        lend(json!({ "keys": kafka.keys("orders"), "port": kafka.url.rsplit(':').next() }));
    } else {
        let rabbitmq = RabbitMq::start();
        let keys = rabbitmq.queue().server_keys() + "queue = 'orders'";
        let password = percent_encoding::utf8_percent_encode(&rabbitmq.password, percent_encoding::NON_ALPHANUMERIC);
        let url = rabbitmq.url.replace('@', &format!(":{password}@"));
        lend(json!({ "keys": keys, "url": url, "port": rabbitmq.server.port }));
    }
}

fn start(kind: &str) -> (Server, Value) {
    match kind {
        "postgres" => {
            let postgres = Postgres::start();
            let database = postgres.database();
            let details =
                json!({ "url": database.url, "reader_url": database.reader_url, "odbc_url": database.odbc_url() });
            (postgres.server, details)
        }
        "mariadb" | "mysql" => {
            let mysql = if kind == "mysql" { MySql::start() } else { MySql::start_mariadb() };
            let database = mysql.database();
            (mysql.server, json!({ "url": database.url, "reader_url": database.reader_url, "name": database.name }))
        }
        "minio" => {
            let minio = Minio::start();
            let (keys, endpoint, secret) = (minio.keys("files"), minio.endpoint, minio.secret);
            (minio.server, json!({ "keys": keys, "endpoint": endpoint, "access_key": ACCESS_KEY, "secret": secret }))
        }
        "dovecot" => {
            let dovecot = Dovecot::start();
            dovecot.deliver(std::iter::empty());
            let details = json!({ "keys": dovecot.keys(), "maildir": dovecot.server.dir.join("home/Maildir") });
            (dovecot.server, details)
        }
        "nats" => {
            let Nats { url, server } = Nats::start();
            (server, json!({ "url": url }))
        }
        "openssh" => describe(FileServer::openssh()),
        "vsftpd" => describe(FileServer::vsftpd()),
        "proftpd-tls" => describe(FileServer::proftpd_tls()),
        _ => panic!("unknown server {kind:?}"),
    }
}

fn describe(remote: FileServer) -> (Server, Value) {
    let details = json!({
        "keys": remote.keys(),
        "folder": remote.folder,
        "user": remote.user,
        "key_file": remote.key_file,
        "known_hosts": remote.known_hosts,
    });
    (remote.server, details)
}
