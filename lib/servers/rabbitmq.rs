//! RabbitMQ, with a port for TLS beside the plain one. It starts slowly, so tests share one, each with queues of its own.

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

    /// As durable. An argument that spells a number is one.
    pub fn declare(&self, arguments: &[(&str, &str)]) {
        let mut table = FieldTable::new();
        for (name, value) in arguments {
            table.insert((*name).try_into().unwrap(), value.parse().map_or_else(|_| (*value).into(), FieldValue::I));
        }
        let arguments = QueueDeclareArguments::durable_client_named(&self.name).arguments(table).finish();
        self.on_channel(|channel| async move { channel.queue_declare(arguments).await.unwrap() });
    }

    pub fn bind(&self, exchange: &str, routing_key: &str) {
        let arguments = QueueBindArguments::new(&self.name, exchange, routing_key);
        self.on_channel(|channel| async move { channel.queue_bind(arguments).await.unwrap() });
    }

    /// Persistent messages without IDs. The queue has them when it returns.
    pub fn send(&self, bodies: impl IntoIterator<Item = impl Into<Vec<u8>>>) {
        let bodies: Vec<Vec<u8>> = bodies.into_iter().map(Into::into).collect();
        self.on_channel(|channel| async move {
            channel.tx_select().await.unwrap();
            for body in bodies {
                let properties = BasicProperties::default().with_persistence(true).finish();
                channel.basic_publish(properties, body, BasicPublishArguments::new("", &self.name)).await.unwrap();
            }
            channel.tx_commit().await.unwrap();
        });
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
