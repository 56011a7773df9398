//! What the engine needs of a job file.

use std::sync::Arc;

use crate::config::{OnError, Retry};

pub struct JobSettings {
    pub job: Arc<str>,
    pub on_error: OnError,
    pub retry: Retry,
    pub concurrency: usize,
    pub ordering_key: Option<String>,
    /// Whether there is a `[dead_letter]` sink.
    pub pushes_letters: bool,
}
