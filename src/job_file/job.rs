//! A job file's validated content.

use std::path::PathBuf;
use std::time::Duration;

use crate::catalog::Configured;
use crate::config::{Expect, OnError, Origin, Retry, Schedule};
use crate::connector::{SinkSettings, SourceSettings};
use crate::stage::StageSettings;

pub type StageConfig = Configured<dyn StageSettings>;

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
    pub transforms: Vec<StageConfig>,
    /// At least one.
    pub sinks: Vec<SinkConfig>,
    pub dead_letter: Option<SinkConfig>,
    pub alert: Option<SinkConfig>,
}

#[derive(Clone, Debug)]
pub struct SourceConfig {
    pub timeout: Option<Duration>,
    pub kind: Configured<dyn SourceSettings>,
}

#[derive(Clone, Debug)]
pub struct SinkConfig {
    pub name: Option<String>,
    pub timeout: Option<Duration>,
    pub transforms: Vec<StageConfig>,
    pub kind: Configured<dyn SinkSettings>,
}
