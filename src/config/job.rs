//! A job file's validated content.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::load::Origin;
use super::{Expect, Schedule, files, http, queue, simple, sql, transform};

#[derive(Clone, Debug)]
pub struct JobConfig {
    pub name: String,
    /// The job file's folder, absolute.
    pub folder: PathBuf,
    pub origin: Origin,
    pub schedule: Schedule,
    pub start_delay: Duration,
    pub expect: Option<Expect>,
    pub time_zone: chrono_tz::Tz,
    pub on_error: OnError,
    pub retry: Retry,
    /// At least 1.
    pub concurrency: usize,
    pub ordering_key: Option<String>,
    pub timeout: Option<Duration>,
    /// At most 1 GiB.
    pub max_record_bytes: usize,
    pub source: SourceConfig,
    pub transforms: Vec<TransformKind>,
    /// At least one.
    pub sinks: Vec<SinkConfig>,
    pub dead_letter: Option<SinkConfig>,
    pub alert: Option<SinkConfig>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnError {
    /// Deliver all before the bad record, and keep trying it.
    #[default]
    Block,
    /// Keep the bad record as a dead letter, and go on.
    DeadLetter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retry {
    /// At least 1.
    pub attempts: u32,
    pub backoff: Duration,
    pub max_backoff: Duration,
}

impl Retry {
    /// The wait after `failures` failures in a row: it doubles from `backoff` up to `max_backoff`.
    pub fn delay(&self, failures: u32) -> Duration {
        self.backoff.saturating_mul(1 << failures.saturating_sub(1).min(30)).min(self.max_backoff)
    }
}

#[derive(Clone, Debug)]
pub struct SourceConfig {
    pub timeout: Option<Duration>,
    pub kind: SourceKind,
}

#[derive(Clone, Debug)]
pub enum SourceKind {
    File(files::FileSource),
    Sftp(files::FileSource),
    Ftp(files::FileSource),
    Sql(sql::SqlSource),
    Http(http::HttpSource),
    Queue(queue::QueueSource),
    Webhook(simple::WebhookSource),
    Tick(simple::TickSource),
}

impl SourceKind {
    /// Its `type` in a job file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::File(_) => "file",
            Self::Sftp(_) => "sftp",
            Self::Ftp(_) => "ftp",
            Self::Sql(_) => "sql",
            Self::Http(_) => "http",
            Self::Queue(_) => "queue",
            Self::Webhook(_) => "webhook",
            Self::Tick(_) => "tick",
        }
    }
}

#[derive(Clone, Debug)]
pub struct SinkConfig {
    pub name: Option<String>,
    pub timeout: Option<Duration>,
    pub transforms: Vec<TransformKind>,
    pub kind: SinkKind,
}

#[derive(Clone, Debug)]
pub enum SinkKind {
    Stdout(simple::StdoutSink),
    File(files::FileSink),
    Sftp(files::FileSink),
    Ftp(files::FileSink),
    Http(http::HttpSink),
    Sql(sql::SqlSink),
    Command(simple::CommandSink),
    Queue(queue::QueueSink),
}

impl SinkKind {
    /// Its `type` in a job file.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Stdout(_) => "stdout",
            Self::File(_) => "file",
            Self::Sftp(_) => "sftp",
            Self::Ftp(_) => "ftp",
            Self::Http(_) => "http",
            Self::Sql(_) => "sql",
            Self::Command(_) => "command",
            Self::Queue(_) => "queue",
        }
    }
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a job has only a few, and they are read once")]
pub enum TransformKind {
    Fields(transform::Fields),
    Filter(transform::Expression),
    Map(transform::Expression),
    Lookup(transform::Lookup),
    Group(transform::Group),
}
