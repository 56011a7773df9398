//! RabbitMQ, with a port for TLS beside the plain one. It starts slowly, so tests share one, each with queues of its own.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use amqprs::channel::{BasicGetArguments, BasicPublishArguments, Channel, QueueBindArguments, QueueDeclareArguments};
use amqprs::connection::{Connection, OpenConnectionArguments};
use amqprs::{BasicProperties, FieldTable, FieldValue};

use super::util::{block_on, cached, free_port, listening, random_password, wait_until};
use super::{Certificate, Server};

const USER: &str = "tester";

static SHARED: LazyLock<RabbitMq> = LazyLock::new(RabbitMq::start);

pub struct RabbitMq {
    /// Without the password.
    pub url: String,
    pub tls_url: String,
    pub password: String,
    pub ca_file: PathBuf,
    /// Stopping it is a crash.
    pub server: Server,
    /// Erlang's name server, which would otherwise start itself on every address, and stay.
    _names: Server,
}

impl RabbitMq {
    pub fn shared() -> &'static Self {
        &SHARED
    }

    pub fn start() -> Self {
        let (home, password, tls_port) = (cached("rabbitmq"), random_password(), free_port());
        let names = Server::launch(|_, port| {
            let mut epmd = Command::new(home.join("bin/epmd"));
            epmd.args(["-address", "127.0.0.1", "-port", &port.to_string()]);
            epmd
        });
        let server = Server::launch(|dir, port| {
            let Certificate { ca_file, cert_file, key_file } = Certificate::create(dir);
            let settings = [
                format!("listeners.tcp.plain = 127.0.0.1:{port}\nlisteners.ssl.secure = 127.0.0.1:{tls_port}"),
                format!("ssl_options.cacertfile = {}\nssl_options.verify = verify_none", ca_file.display()),
                format!("ssl_options.certfile = {}\nssl_options.keyfile = {}", cert_file.display(), key_file.display()),
                format!("default_user = {USER}\ndefault_pass = {password}"),
                "distribution.listener.interface = 127.0.0.1\nmax_message_size = 2000000\n".into(),
            ];
            super::put(dir.join("rabbitmq.conf"), settings.join("\n"));
            super::put(dir.join("plugins"), "[].\n");
            let mut rabbit = Command::new(home.join("lib/rabbitmq/sbin/rabbitmq-server"));
            rabbit.env("PATH", format!("{}/bin:/usr/bin:/bin", home.display())).env("HOME", dir).env("LANG", "C.UTF-8");
            rabbit.env("ERL_EPMD_ADDRESS", "127.0.0.1").env("ERL_EPMD_PORT", names.port.to_string());
            rabbit.env("RABBITMQ_NODENAME", "tests@localhost").env("RABBITMQ_DIST_PORT", free_port().to_string());
            let files =
                [("CONFIG_FILE", "rabbitmq.conf"), ("ENABLED_PLUGINS_FILE", "plugins"), ("MNESIA_BASE", "data")];
            rabbit.envs(files.map(|(name, file)| (format!("RABBITMQ_{name}"), dir.join(file))));
            rabbit.env("RABBITMQ_LOG_BASE", dir).env("RABBITMQ_LOGS", "-");
            let only_loopback = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}";
            rabbit.env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", only_loopback);
            rabbit
        });
        wait_until("RabbitMQ's port for TLS", || listening(tls_port));
        let (url, tls_url) =
            (format!("amqp://{USER}@127.0.0.1:{}", server.port), format!("amqps://{USER}@localhost:{tls_port}"));
        Self { url, tls_url, password, ca_file: server.dir.join("ca.pem"), server, _names: names }
    }

    /// With a name of its own. It is not declared yet.
    pub fn queue(&self) -> RabbitQueue {
        let (url, password, name) = (self.url.clone(), self.password.clone(), format!("q{}", fastrand::u64(..)));
        RabbitQueue { name, url, password, port: self.server.port }
    }
}

pub struct RabbitQueue {
    pub name: String,
    url: String,
    password: String,
    port: u16,
}

impl RabbitQueue {
    /// The lines of a `[source]` or `[[sink]]` for this queue, starting with its `type`.
    pub fn keys(&self) -> String {
        format!("{}queue = {:?}\n", self.server_keys(), self.name)
    }

    pub fn server_keys(&self) -> String {
        format!("type = 'queue'\nurl = {:?}\npassword = {:?}\n", self.url, self.password)
    }

    fn on_channel<T: Send, F: Future<Output = T> + Send>(&self, work: impl FnOnce(Channel) -> F + Send) -> T {
        block_on(async {
            let arguments = OpenConnectionArguments::new("127.0.0.1", self.port, USER, &self.password);
            let connection = Connection::open(&arguments).await.unwrap();
            let channel = connection.open_channel(None).await.unwrap();
            let outcome = work(channel.clone()).await;
            channel.close().await.unwrap();
            connection.close().await.unwrap();
            outcome
        })
    }

    /// As durable.
    pub fn declare(&self, arguments: &[(&str, &str)]) {
        let arguments = QueueDeclareArguments::durable_client_named(&self.name).arguments(table(arguments)).finish();
        self.on_channel(|channel| async move { channel.queue_declare(arguments).await.unwrap() });
    }

    pub fn bind(&self, exchange: &str, routing_key: &str) {
        let arguments = QueueBindArguments::new(&self.name, exchange, routing_key);
        self.on_channel(|channel| async move { channel.queue_bind(arguments).await.unwrap() });
    }

    /// Persistent messages without IDs. The queue has them when it returns.
    pub fn send(&self, bodies: impl IntoIterator<Item = impl Into<Vec<u8>>>) {
        self.send_with_headers(bodies, &[]);
    }

    pub fn send_with_headers(&self, bodies: impl IntoIterator<Item = impl Into<Vec<u8>>>, headers: &[(&str, &str)]) {
        let mut properties = BasicProperties::default().with_persistence(true).finish();
        if !headers.is_empty() {
            properties.with_headers(table(headers));
        }
        let bodies: Vec<Vec<u8>> = bodies.into_iter().map(Into::into).collect();
        self.on_channel(|channel| async move {
            channel.tx_select().await.unwrap();
            for body in bodies {
                let arguments = BasicPublishArguments::new("", &self.name);
                channel.basic_publish(properties.clone(), body, arguments).await.unwrap();
            }
            channel.tx_commit().await.unwrap();
        });
    }

    /// An empty message whose `correlation_id` is not UTF-8. amqprs can neither send nor read one, so this spells the frames.
    pub fn send_unreadable(&self) {
        let frame = |kind: u8, channel: u8, parts: &[&[u8]]| {
            let payload = parts.concat();
            let size = u32::try_from(payload.len()).unwrap().to_be_bytes();
            [&[kind, 0, channel][..], &size[..], &payload[..], &[0xce][..]].concat()
        };
        let login = format!("\0{USER}\0{}", self.password);
        let login_size = u32::try_from(login.len()).unwrap().to_be_bytes();
        let name_size = u8::try_from(self.name.len()).unwrap();
        let start_ok = frame(1, 0, &[b"\0\x0a\0\x0b\0\0\0\0\x05PLAIN", &login_size, login.as_bytes(), b"\x05en_US"]);
        let tune_ok = frame(1, 0, &[b"\0\x0a\0\x1f\0\x01\0\x02\0\0\0\0"]);
        let open = frame(1, 0, &[b"\0\x0a\0\x28\x01/\0\0"]);
        let open_channel = frame(1, 1, &[b"\0\x14\0\x0a\0"]);
        let confirm = frame(1, 1, &[b"\0\x55\0\x0a\0"]);
        let publish = frame(1, 1, &[b"\0\x3c\0\x28\0\0\0", &[name_size], self.name.as_bytes(), b"\0"]);
        let header = frame(2, 1, &[b"\0\x3c\0\0", &[0; 8], b"\x04\0\x02\xff\xfe"]);
        let (greeting, message) = (b"AMQP\0\0\x09\x01".to_vec(), [publish, header].concat());
        let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", self.port)).unwrap(), Vec::new());
        for request in [greeting, start_ok, [tune_ok, open].concat(), open_channel, confirm, message] {
            let mut head = [0_u8; 7];
            stream.write_all(&request).unwrap();
            stream.read_exact(&mut head).unwrap();
            answer.resize(u32::from_be_bytes([head[3], head[4], head[5], head[6]]) as usize + 1, 0_u8);
            stream.read_exact(&mut answer).unwrap();
        }
        assert!(answer.starts_with(b"\0\x3c\0\x50"), "the server confirms it");
    }

    /// How many messages it has that no consumer holds.
    pub fn ready(&self) -> u32 {
        let arguments = QueueDeclareArguments::new(&self.name).passive(true).finish();
        self.on_channel(|channel| async move { channel.queue_declare(arguments).await.unwrap().unwrap().1 })
    }

    /// Takes all those.
    pub fn drain(&self) -> Vec<String> {
        self.on_channel(|channel| async move {
            let (arguments, mut bodies) = (BasicGetArguments::new(&self.name).no_ack(true).finish(), Vec::new());
            while let Some((.., body)) = channel.basic_get(arguments.clone()).await.unwrap() {
                bodies.push(String::from_utf8(body).unwrap());
            }
            bodies
        })
    }
}

/// A value that spells a number is one.
fn table(fields: &[(&str, &str)]) -> FieldTable {
    let mut table = FieldTable::new();
    for (name, value) in fields {
        table.insert((*name).try_into().unwrap(), value.parse().map_or_else(|_| (*value).into(), FieldValue::I));
    }
    table
}
