//! Real servers on loopback, for the unit tests and the tests of the binary alike.
//!
//! Each runs in a scratch folder on a free port, as root or as an ordinary user, and none outlives
//! the test process. Every call blocks, and may be made inside a tokio test. A server that is not
//! installed fails the test: `scripts/test` installs them all.

mod azurite;
mod certificate;
mod database;
mod dovecot;
mod file_server;
mod ftp;
mod http;
mod kafka;
mod lend;
mod minio;
mod mysql;
mod nats;
mod object_store;
mod odbc;
mod pooler;
mod postgres;
mod process;
mod proxy;
mod rabbitmq;
mod shared;
mod smtp;
mod ssh;
mod util;

pub use azurite::Azurite;
pub use certificate::Certificate;
pub use database::{Database, PASSWORD, Session};
pub use dovecot::Dovecot;
pub use file_server::FileServer;
pub use http::{Receiver, Reply, Request, request};
pub use kafka::{Kafka, KafkaMessage};
pub use lend::lend;
pub use minio::{ACCESS_KEY, Minio};
pub use mysql::MySql;
pub use nats::Nats;
pub use object_store::ObjectStore;
pub use odbc::odbc_sqlite;
pub use pooler::Pooler;
pub use postgres::Postgres;
pub use process::{Process, Scratch, Server};
pub use proxy::{Direction, Proxy};
pub use rabbitmq::{RabbitMq, RabbitQueue};
pub use smtp::Smtp;
pub use util::{cached, free_port, is_root, noise, program, put, wait_for, wait_until};
