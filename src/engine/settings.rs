//! What the engine needs of a job file.

use std::sync::Arc;
use std::time::Duration;

use tidepoll_config::{Expect, OnError, Retry};

use crate::stage::stored::StoredStage;

pub struct JobSettings {
    pub job: Arc<str>,
    pub on_error: OnError,
    pub retry: Retry,
    pub concurrency: usize,
    pub ordering_key: Option<String>,
    pub keep_history: Duration,
    pub trace: Option<String>,
    pub expect: Option<Expect>,
    /// Whether there is a `[dead_letter]` sink.
    pub pushes_letters: bool,
    /// Whether an `[[alert]]` takes `dead-letters`.
    pub announces_letters: bool,
    /// The settings in which its transforms name fields that they would not miss.
    pub naming_text: String,
    /// Whether its source is files, whose records are the same when they are read again.
    pub reads_files: bool,
    /// Every kind of stage that the job may once have had.
    pub stored_stages: &'static [&'static dyn StoredStage],
}
