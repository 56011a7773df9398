//! A job's keys as librdkafka's settings.

use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;

use crate::connector::queue::address::{Address, Ports};
use crate::connector::queue::settings::{Connection, Sasl};

pub const PORTS: Ports = Ports { plain: 9092, tls: 9093 };

type Settings = &'static [(&'static str, &'static str)];

#[derive(Clone, Copy)]
pub struct Role {
    /// What the guarantees rest on.
    fixed: Settings,
    /// What `properties` may change.
    tuned: Settings,
}

pub const CONSUMER: Role = Role {
    fixed: &[
        ("auto.offset.reset", "error"),
        ("enable.auto.commit", "false"),
        ("enable.auto.offset.store", "false"),
        ("enable.partition.eof", "true"),
        ("isolation.level", "read_committed"),
        ("check.crcs", "true"),
        ("allow.auto.create.topics", "false"),
    ],
    // The client reads a few MiB ahead, where its default is 64, and so must not pause for long when it has them.
    tuned: &[
        ("queued.max.messages.kbytes", "8192"),
        ("queued.min.messages", "50000"),
        ("fetch.max.bytes", "2097152"),
        ("fetch.queue.backoff.ms", "5"),
        ("fetch.wait.max.ms", "100"),
    ],
};

pub const PRODUCER: Role = Role {
    fixed: &[
        ("acks", "all"),
        ("enable.idempotence", "true"),
        ("enable.gapless.guarantee", "true"),
        // As Java's client. librdkafka's default is another.
        ("partitioner", "murmur2_random"),
        ("delivery.report.only.error", "false"),
    ],
    // Small batches go out while the rest of a request is being encoded.
    tuned: &[("linger.ms", "1"), ("batch.num.messages", "1000"), ("message.max.bytes", "1000000")],
};

/// librdkafka has two names for these. The second is the one that is used here.
const ALIASES: Settings = &[
    ("request.required.acks", "acks"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("auto.commit.enable", "enable.auto.commit"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("metadata.broker.list", "bootstrap.servers"),
];

/// The starts of names that a key of the job stands for.
const KEYS: Settings = &[
    ("bootstrap.servers", "`url`"),
    ("security.protocol", "`url`, with kafkas:// for TLS"),
    ("sasl.", "a user in `url`, `password` and `sasl`"),
    ("group.id", "`group`"),
    ("message.timeout.ms", "`timeout`"),
];

/// The starts of names that turn checks off, change what an acknowledgement means, or load code.
const REFUSED: &[&str] = &[
    "enable.ssl.certificate.verification",
    "ssl.endpoint.identification.algorithm",
    "transactional.id",
    "queuing.strategy",
    "offset.store.",
    "topic.blacklist",
    "plugin.",
    "ssl.engine.",
    "ssl.providers",
];

pub fn settings(address: &Address, keys: Connection<'_>, role: Role, context: &Context) -> Result<ClientConfig> {
    if !address.path.is_empty() {
        return Err(Error::setting("url", "a Kafka address has no path").with_help("name the topic in `queue`"));
    }
    let mut config = ClientConfig::new();
    // Its errors are heard as events, and said once, as the job's.
    config.set_log_level(RDKafkaLogLevel::Emerg);
    let servers: Vec<String> = address.servers.iter().map(|(host, port)| format!("{host}:{port}")).collect();
    config.set("bootstrap.servers", servers.join(",")).set("client.id", format!("tidepoll-{}", context.job));
    config.set("socket.keepalive.enable", "true").set("reconnect.backoff.max.ms", "1000");
    config.set("enable.metrics.push", "false");
    for (name, value) in role.fixed.iter().chain(role.tuned) {
        config.set(*name, *value);
    }
    secure(address, keys, context, &mut config)?;
    for (name, value) in keys.properties {
        add_property(name, value.expose(), role, &mut config)?;
    }
    // librdkafka refuses to fetch less than one message.
    if keys.properties.contains_key("message.max.bytes") && !keys.properties.contains_key("fetch.max.bytes") {
        config.remove("fetch.max.bytes");
    }
    match config.create_native_config() {
        Ok(_) => Ok(config),
        Err(KafkaError::ClientConfig(_, why, ..)) => Err(Error::setting("properties", why)
            .with_help("CONFIGURATION.md of librdkafka lists the properties and their values")),
        Err(_) => Err(Error::invalid("a setting of the Kafka client holds a NUL")),
    }
}

fn secure(address: &Address, keys: Connection<'_>, context: &Context, config: &mut ClientConfig) -> Result<()> {
    let files = keys.tls.resolve(context)?;
    let text = |path: &Path| path.to_string_lossy().into_owned();
    if let Some(path) = &files.ca_file {
        config.set("ssl.ca.location", text(path));
    }
    if let Some((certificate, key)) = &files.identity {
        config.set("ssl.certificate.location", text(certificate)).set("ssl.key.location", text(key));
    }
    let has_tls_property = keys.properties.keys().any(|name| name.starts_with("ssl."));
    let transport = if address.is_tls || !files.is_empty() || has_tls_property { "ssl" } else { "plaintext" };
    match (&address.user, &address.password) {
        (Some(user), Some(password)) => {
            let mechanism = match keys.sasl.unwrap_or(Sasl::Plain) {
                Sasl::Plain => "PLAIN",
                Sasl::ScramSha256 => "SCRAM-SHA-256",
                Sasl::ScramSha512 => "SCRAM-SHA-512",
            };
            config.set("security.protocol", format!("sasl_{transport}")).set("sasl.mechanism", mechanism);
            config.set("sasl.username", user).set("sasl.password", password.expose());
        }
        (Some(_), None) => return Err(Error::setting("url", "the user in `url` needs a `password`")),
        (None, None) if keys.sasl.is_none() => _ = config.set("security.protocol", transport),
        (None, _) => {
            return Err(Error::setting("url", "`password` and `sasl` need a user in `url`")
                .with_help("write it as kafkas://user@host:9093"));
        }
    }
    Ok(())
}

fn add_property(given: &str, value: &str, role: Role, config: &mut ClientConfig) -> Result<()> {
    let refuse = |why: String| Err(Error::setting("properties", format!("the property {given} {why}")));
    // librdkafka takes a topic's settings with this prefix, too.
    let bare = given.trim_start_matches("topic.");
    let alias = ALIASES.iter().find(|(alias, _)| *alias == bare).map(|(_, name)| *name);
    let name = alias.unwrap_or(bare);
    if let Some((_, key)) = KEYS.iter().find(|(start, _)| name.starts_with(start)) {
        return refuse(format!("is set by {key}"));
    }
    if REFUSED.iter().any(|start| name.starts_with(start) || given.starts_with(start)) {
        return refuse("would weaken a guarantee".into());
    }
    let mut fixed = role.fixed.iter().chain(CONSUMER.fixed.iter().filter(|(own, _)| !own.starts_with("allow.")));
    match fixed.find(|(own, _)| *own == name).or_else(|| PRODUCER.fixed.iter().find(|(own, _)| *own == name)) {
        Some((_, own)) if *own == value || (name, value) == ("acks", "-1") => {}
        Some((_, own)) => return refuse(format!("would weaken a guarantee: it must stay {own}")),
        None => _ = config.set(alias.unwrap_or(given), value),
    }
    Ok(())
}
