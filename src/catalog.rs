//! The one table of connectors and transforms. Reading a job file, its schema, `init` and building follow from it.

use std::sync::{Arc, LazyLock};

use tidepoll_base::error::Result;
use tidepoll_config::document::{Document, Table};
use tidepoll_config::keys::{Keys, With};
use tidepoll_config::values_hash;
use tidepoll_volume::{AzureKeys, FtpKeys, LocalKeys, S3Keys, SftpKeys};

use crate::connector::files::settings::{FileSink, FileSource};
use crate::connector::http::settings::{HttpSink, HttpSource};
use crate::connector::mail::settings::MailSink;
use crate::connector::queue::settings::{QueueSink, QueueSource};
use crate::connector::sql::settings::{SqlSink, SqlSource};
use crate::connector::{SinkSettings, SourceSettings, command, files, http, queue, sql, stdout, tick, webhook};
use crate::stage::lookup::settings::Lookup;
use crate::stage::stored::StoredStage;
use crate::stage::{self, StageSettings, changes, dedupe, expression, fields, group};

pub static CATALOG: LazyLock<Catalog> = LazyLock::new(|| Catalog {
    sources: vec![
        source("file", plain::<With<LocalKeys, FileSource>>, files::FILE_STARTER).also_called(&[
            "folder",
            "directory",
            "csv",
            "json",
            "xml",
        ]),
        source("sftp", plain::<With<SftpKeys, FileSource>>, files::SFTP_STARTER),
        source("ftp", plain::<With<FtpKeys, FileSource>>, files::FTP_STARTER),
        source("s3", plain::<With<S3Keys, FileSource>>, files::S3_STARTER).also_called(&["minio", "bucket"]),
        source("azure", plain::<With<AzureKeys, FileSource>>, files::AZURE_STARTER).also_called(&["blob", "adls"]),
        source("sql", |With(tls, keys)| SqlSource { tls, ..keys }, sql::STARTER).also_called(&[
            "postgres",
            "postgresql",
            "mysql",
            "mariadb",
            "sqlite",
            "odbc",
            "database",
        ]),
        source("http", |With(tls, keys)| HttpSource { tls, ..keys }, http::STARTER),
        source("queue", |With(tls, keys)| QueueSource { tls, ..keys }, queue::STARTER)
            .also_called(&["nats", "jetstream"]),
        source("mail", plain::<files::mail::MailSource>, files::MAIL_STARTER).also_called(&["imap", "email"]),
        source("webhook", plain::<webhook::settings::WebhookSource>, webhook::STARTER),
        source("tick", plain::<tick::settings::TickSource>, tick::STARTER),
    ],
    stages: vec![
        stage("fields", plain::<fields::settings::Fields>),
        stage("filter", expression::FilterSettings),
        stage("map", expression::MapSettings),
        stage("delete", expression::DeleteSettings),
        stage("validate", plain::<stage::validate::settings::Validate>),
        stage("lookup", |With(tls, keys)| Lookup { tls, ..keys }).connecting_by(&[
            "url",
            "password",
            "headers",
            "auth",
            "ca_file",
            "client_cert",
            "client_key",
        ]),
        stage("group", plain::<group::settings::Group>),
        stage("dedupe", plain::<dedupe::settings::Dedupe>),
        stage("changes", plain::<changes::settings::Changes>),
        stage("sql", plain::<stage::sql::settings::Sql>),
    ],
    sinks: vec![
        sink("stdout", plain::<stdout::settings::StdoutSink>),
        sink("file", plain::<With<LocalKeys, FileSink>>),
        sink("sftp", plain::<With<SftpKeys, FileSink>>),
        sink("ftp", plain::<With<FtpKeys, FileSink>>),
        sink("s3", plain::<With<S3Keys, FileSink>>),
        sink("azure", plain::<With<AzureKeys, FileSink>>),
        sink("http", |With(tls, keys)| HttpSink { tls, ..keys }),
        sink("sql", |With(tls, keys)| SqlSink { tls, ..keys }),
        sink("mail", |With(tls, keys)| MailSink { tls, ..keys }),
        sink("command", plain::<command::settings::CommandSink>),
        sink("queue", |With(tls, keys)| QueueSink { tls, ..keys }),
    ],
});

/// How to read the state of each transform that holds records back.
pub static STORED_STAGES: [&dyn StoredStage; 4] = [
    &changes::stored::StoredChanges,
    &group::stored::StoredGroups,
    &stage::sql::join::standing::StoredJoins,
    &stage::sql::standing::StoredWindows,
];

/// The starters that come with a sink of their own.
pub const WHOLE_JOBS: [(&str, &str); 5] = [
    ("mirror", include_str!("../config/examples/mirror.toml")),
    ("lake", include_str!("../config/examples/lake.toml")),
    ("bank-drop", include_str!("../config/examples/bank-drop.toml")),
    ("partner-export", include_str!("../config/examples/partner-export.toml")),
    ("table-to-lake", include_str!("../config/examples/table-to-lake.toml")),
];

pub struct Catalog {
    pub sources: Vec<Kind<dyn SourceSettings>>,
    pub stages: Vec<Kind<dyn StageSettings>>,
    pub sinks: Vec<Kind<dyn SinkSettings>>,
}

impl Catalog {
    /// The source with this `type`, or that people call so.
    pub fn source_called(&self, name: &str) -> Option<&Kind<dyn SourceSettings>> {
        self.sources.iter().find(|kind| kind.name == name || kind.other_names.contains(&name))
    }
}

type Read<S> = dyn for<'t> Fn(&Document<'t>, Table<'t>, &[&str]) -> Result<Arc<S>> + Send + Sync;

/// One row: a `type`, and how its table is read into settings of trait `S`.
pub struct Kind<S: ?Sized> {
    pub name: &'static str,
    /// What people write for it. `init` takes these, and a job file answers them with the right `type`.
    pub other_names: &'static [&'static str],
    /// A source's part of the job that `init` writes.
    pub starter: &'static str,
    /// The keys that say how to reach a server. They may hold secrets, and a new password changes no record.
    connection_keys: &'static [&'static str],
    schema: fn() -> serde_json::Value,
    read: Box<Read<S>>,
}

impl<S: ?Sized> Kind<S> {
    fn new<T: Keys>(name: &'static str, settings: impl Fn(T) -> Arc<S> + Send + Sync + 'static) -> Self {
        let read: Box<Read<S>> =
            Box::new(move |document, table, shared| T::read(document, table, shared).map(&settings));
        Self { name, other_names: &[], starter: "", connection_keys: &[], schema: T::schema, read }
    }

    fn also_called(self, other_names: &'static [&'static str]) -> Self {
        Self { other_names, ..self }
    }

    fn connecting_by(self, connection_keys: &'static [&'static str]) -> Self {
        Self { connection_keys, ..self }
    }

    pub fn schema(&self) -> serde_json::Value {
        (self.schema)()
    }

    /// `shared` are the keys that every kind has, which were taken out of `table`.
    pub fn read<'t>(&self, document: &Document<'t>, table: Table<'t>, shared: &[&str]) -> Result<Configured<S>> {
        let values_hash = values_hash::of(self.name, &table.entries, self.connection_keys);
        Ok(Configured {
            name: self.name,
            path: String::new(),
            values_hash,
            settings: (self.read)(document, table, shared)?,
        })
    }
}

/// A table of a job file that has been read.
#[derive(Debug)]
pub struct Configured<S: ?Sized> {
    /// Its `type`.
    pub name: &'static str,
    /// For a transform or a sink: where it stands in its file, such as `sink.0.transform.1`.
    pub path: String,
    /// For a transform: changes with each value that may change its records.
    pub values_hash: u64,
    pub settings: Arc<S>,
}

impl<S: ?Sized> Clone for Configured<S> {
    fn clone(&self) -> Self {
        Self { path: self.path.clone(), settings: Arc::clone(&self.settings), ..*self }
    }
}

/// For a kind whose keys are all its settings.
fn plain<T>(keys: T) -> T {
    keys
}

fn source<T: Keys, S: SourceSettings>(
    name: &'static str,
    settings: impl Fn(T) -> S + Send + Sync + 'static,
    starter: &'static str,
) -> Kind<dyn SourceSettings> {
    Kind { starter, ..Kind::<dyn SourceSettings>::new(name, move |keys| Arc::new(settings(keys))) }
}

fn stage<T: Keys, S: StageSettings>(
    name: &'static str,
    settings: impl Fn(T) -> S + Send + Sync + 'static,
) -> Kind<dyn StageSettings> {
    Kind::<dyn StageSettings>::new(name, move |keys| Arc::new(settings(keys)))
}

fn sink<T: Keys, S: SinkSettings>(
    name: &'static str,
    settings: impl Fn(T) -> S + Send + Sync + 'static,
) -> Kind<dyn SinkSettings> {
    Kind::<dyn SinkSettings>::new(name, move |keys| Arc::new(settings(keys)))
}
