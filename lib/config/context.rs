//! What a source, transform or sink knows of its job when it is built.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::OnError;

#[derive(Clone, Debug)]
pub struct Context {
    pub job: String,
    /// The job file's folder, absolute. Relative paths start here.
    pub folder: PathBuf,
    /// The connector's own `timeout`, else the job's.
    pub timeout: Option<Duration>,
    pub max_record_bytes: usize,
    pub on_error: OnError,
    /// The job sets `max_bad`.
    pub has_max_bad: bool,
    pub raw: Raw,
    /// For a query, which reads all that a source holds.
    pub ignores_start_after: bool,
    /// Whether a sink pays so much for each batch that larger ones are worth their memory.
    pub wants_large_batches: bool,
    /// For a sink: whether another follows it, and so wants its replies.
    pub is_followed: bool,
    /// For a sink: it is `[dead_letter]`, and gets all the letters of one origin together.
    pub gets_letters_by_origin: bool,
    /// The column that is the source's watermark, if the job may have windows that go by it.
    pub watermark_field: Option<String>,
    /// For a transform: windows before it hold rows back, so its input lags behind the source's time.
    pub is_behind_windows: bool,
    /// A sink of the job may take a poll for all that there is, so a source must not leave out what it sent before.
    pub may_be_replaced: bool,
    /// A sink of the job may write one source file over another.
    pub has_overwriting_sink: bool,
    /// Each file or poll of the source is all that there is, and is the same when it is read again.
    pub reads_whole_sets: bool,
    /// The job has a `changes` transform, which takes a record that a file or poll lacks as gone.
    pub compares_sets: bool,
    /// The fields that the job reads of a delete: keys, versions, and those that make it one.
    pub fields_of_deletes: Vec<String>,
    /// A sink of the job takes all of a file or none of it.
    pub has_whole_sink: bool,
    /// The job sets `trace`.
    pub is_traced: bool,
    /// For a sink: how its records come.
    pub supply: Supply,
    /// The zone of `{date}`, and of local times in jq.
    pub time_zone: chrono_tz::Tz,
}

/// Whether the job carries `raw` files, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Raw {
    No,
    /// Every sink writes files, so a file of any size goes part by part.
    Streamed,
    /// Some sink needs a file in one part, so a file above `max_record_size` is a bad record.
    Whole,
}

/// Whether the records that come together can take the place of those that came before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Supply {
    /// Each poll gives all that there is, so one without records says that there is nothing.
    WholePolls,
    /// Whole polls that have waited in the state. Each comes as a file does, even one without records.
    StoredPolls,
    /// Each file or tick stands by itself, and a poll without records says nothing.
    WholeFiles,
    /// Parts of files: the new lines of a log, or the records that failed.
    FileParts,
    /// Only what is new or has changed.
    #[default]
    Changes,
}

impl Context {
    /// The longest silence from a server.
    pub fn idle_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(30))
    }

    /// The longest wait for a query or a command.
    pub fn call_timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(600))
    }

    /// Resolves a path from the job file. `~/` is the user's home.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        resolve(&self.folder, path.as_ref())
    }

    /// For work outside any job, with every default.
    pub fn in_folder(folder: &Path) -> Self {
        Self {
            job: "job".into(),
            folder: folder.to_owned(),
            timeout: None,
            max_record_bytes: 16 << 20,
            on_error: OnError::Block,
            has_max_bad: false,
            raw: Raw::No,
            ignores_start_after: false,
            wants_large_batches: false,
            is_followed: false,
            gets_letters_by_origin: false,
            watermark_field: None,
            is_behind_windows: false,
            may_be_replaced: false,
            has_overwriting_sink: false,
            reads_whole_sets: false,
            compares_sets: false,
            fields_of_deletes: Vec::new(),
            has_whole_sink: false,
            is_traced: false,
            supply: Supply::WholeFiles,
            time_zone: chrono_tz::UTC,
        }
    }
}

pub(super) fn resolve(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}
