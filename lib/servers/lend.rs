//! Lends a server to the benchmarks and the soak test, which are in Python.

use serde_json::{Value, json};

use super::object_store::escaped;
use super::{
    ACCESS_KEY, Azurite, Dovecot, FileServer, Kafka, Minio, MySql, Nats, ObjectStore, Postgres, Proxy, RabbitMq,
    Server, Smtp,
};

/// Prints how to reach the server as a line of JSON, then obeys `stop` and `start` on stdin and echoes each once it is done.
/// The server ends with stdin.
pub fn lend(kind: &str) {
    match kind {
        "kafka" => {
            let kafka = Kafka::with_topic("orders", 256);
            kafka.create("read", 4);
            kafka.create("written", 4);
            let details = json!({ "keys": kafka.keys("orders"), "port": kafka.url.rsplit(':').next() });
            obey(&details, |is_up| kafka.set_up(is_up));
        }
        "rabbitmq" => {
            let mut rabbitmq = RabbitMq::start();
            let keys = rabbitmq.queue().server_keys() + "queue = 'orders'";
            let url = rabbitmq.url.replace('@', &format!(":{}@", escaped(&rabbitmq.password).replace('/', "%2F")));
            let details = json!({ "keys": keys, "url": url, "port": rabbitmq.server.port });
            obey(&details, |is_up| set_up(&mut rabbitmq.server, is_up));
        }
        // Unlike Azure, the emulator forgets blobs when it is stopped. So its connections are cut instead.
        "azurite" => {
            let azurite = Azurite::start();
            let proxy = Proxy::to(azurite.server.port);
            obey(&json!({ "keys": proxy.reroute(&azurite.keys("files")), "port": proxy.port }), |_| proxy.cut_all());
        }
        _ => {
            let (mut server, mut details) = start(kind);
            details["port"] = server.port.into();
            obey(&details, |is_up| set_up(&mut server, is_up));
        }
    }
}

fn obey(details: &Value, mut set_up: impl FnMut(bool)) {
    println!("{details}");
    for order in std::io::stdin().lines().map_while(Result::ok) {
        assert!(order == "start" || order == "stop", "unknown order {order:?}");
        set_up(order == "start");
        println!("{order}");
    }
}

fn set_up(server: &mut Server, is_up: bool) {
    if is_up {
        server.start();
    } else {
        server.stop();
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
        "smtp" => {
            let smtp = Smtp::start();
            let details = json!({ "keys": smtp.keys(), "mails": smtp.server.dir.join("mails.jsonl") });
            (smtp.server, details)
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
