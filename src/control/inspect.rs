//! The operations that only look: a watermark's past, explain, preview and the tail.

use std::path::PathBuf;

use futures_util::stream::BoxStream;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{OnError, Supply};
use tidepoll_store::codec::decode;
use tidepoll_store::{KeyRange, keys};

use super::change::lone_source;
use super::views::{Explained, History, Preview};
use super::{Control, Entry, plan, relay, sources};
use crate::build;
use crate::catalog::STORED_STAGES;
use crate::connector::source::{Explanation, Verdict};
use crate::engine::Previewed;
use crate::job_file::{JobConfig, JobFiles, is_member};
use crate::stage::sql::WINDOWS_ORIGIN;
use crate::stage::stored::scope_names;
use crate::state::JobState;
use crate::state::letters::{Letter, Replay};
use crate::state::source::MAIN_SOURCE;

const TRACE_TELLS: &str = "`tidepoll trace` follows one record, in a job that sets `trace`";

impl Control {
    pub async fn positions(&self, job: &Entry, name: &str) -> Result<History> {
        job.check_source_name(name)?;
        let mut report = job.state.stored().await?.report;
        let positions = if name == MAIN_SOURCE {
            report.positions
        } else {
            report.sources.remove(name).unwrap_or_default().positions
        };
        Ok(History { job: job.name().to_owned(), resets: job.state.source(name).resets().await?, positions })
    }

    /// The source knows only whether it has moved past an item. The rest of the state knows whether
    /// the item then arrived.
    pub async fn explain(&self, job: &Entry, name: &str, item: &str) -> Result<Explained> {
        let mut source = lone_source(job, name)?;
        let (own, fingerprint) = (job.state.source(name), source.fingerprint());
        own.check_stored(fingerprint.as_deref()).await?;
        let (asked, item) = (item, &source.full_name(&own.view(), item).await?);
        let Explanation { mut verdict, mut reason } = source.explain(&own.view(), item).await?;
        let wanted = item.trim_start_matches("./");
        let config = job.config()?;
        let joined = if name == MAIN_SOURCE { None } else { Some(config.joined_source(name)?.1) };
        // Two sources may have files of one name.
        let is_own =
            |letter: &Letter| letter.item == wanted && sources::reader_of(config, &letter.point.pipeline) == name;

        let letters = find(&job.state, keys::LETTERS, is_own, |bytes| decode(bytes).map(Some)).await?;
        let parked = find(&job.state, keys::PARKED, is_own, |bytes| decode(bytes).map(Some)).await?;
        let to_replay = |bytes: &[u8]| decode(bytes).map(|replay: Replay| replay.deliver.then_some(replay.letter));
        let replays = find(&job.state, keys::REPLAYS, is_own, to_replay).await?;
        let waiting: u64 = [parked, replays].iter().flatten().map(|(_, count)| count).sum();
        match letters {
            Some((first, count)) if first.origin == first.item && first.line.is_some() => {
                reason += &format!(
                    "; {count} of its records became dead letters, the first as {}: {}",
                    first.id, first.error
                );
            }
            Some((first, _)) => {
                (verdict, reason) = (Verdict::Failed, format!("it is dead letter {}: {}", first.id, first.error))
            }
            None if waiting > 0 => {
                verdict = Verdict::Pending;
                reason =
                    format!("it was read, but {waiting} of its records wait behind a dead letter, or for a replay");
            }
            None => {}
        }

        if verdict == Verdict::Delivered {
            // A stage remembers which files it has records of, but not which rows.
            let supply = joined.map_or(&config.source.kind.settings, |it| &it.settings).capabilities().supply;
            let reads_files = matches!(supply, Supply::WholeFiles | Supply::FileParts);
            let held = match joined {
                Some(joined) => sources::held_in_join(&job.state, joined, reads_files.then_some(wanted)).await?,
                None => held_in_stage(&job.state, reads_files.then_some(wanted)).await?,
            };
            match held {
                Some(held) if reads_files => (verdict, reason) = (Verdict::Pending, held),
                Some(held) => (verdict, reason) = (Verdict::Unknown, format!("{held}; {TRACE_TELLS}")),
                None => {}
            }
            if let Some((first, count)) = failed_results(&job.state, reads_files).await? {
                let stage = first.point.pipeline;
                reason += &format!("; {count} results of \"{stage}\" are dead letters, and may hold its records");
                if verdict == Verdict::Delivered {
                    (verdict, reason) = (Verdict::Unknown, format!("{reason}; {TRACE_TELLS}"));
                }
            }
        }

        if verdict == Verdict::Pending {
            let stored = job.state.stored().await?;
            match stored.report.trouble {
                Some(trouble) if trouble.blocked && is_named(wanted, &trouble.message) => {
                    (verdict, reason) = (Verdict::Failed, trouble.message);
                }
                _ if stored.paused => reason += "; the job is paused",
                Some(trouble) => reason += &format!("; the job is held up: {}", trouble.message),
                None => {}
            }
        }
        if asked != item.as_str() {
            reason = format!("{item}: {reason}");
        }
        let verdict = format!("{verdict:?}").to_lowercase();
        Ok(Explained { job: job.name().to_owned(), item: item.to_owned(), verdict, reason })
    }

    /// Reads the job from `path` anew, so that an edit can be tried before the daemon is reloaded.
    pub async fn preview(&self, path: PathBuf, name: &str, sink: Option<&str>, limit: usize) -> Result<Preview> {
        let load = async {
            let mut files = JobFiles::read(&path).await?;
            files
                .list(|family| name == family || is_member(name, family), Some(&self.state))
                .await
                .map(|_| files.jobs())
        };
        let (loaded, running) = (load.await, self.job(name));
        let config = match &loaded {
            Ok(loaded) if let Some(config) = loaded.jobs.iter().find(|job| job.name == name) => config,
            Ok(loaded) if let Some(file) = loaded.broken.iter().find(|file| file.name == name) => {
                return Err(file.error.clone());
            }
            // The command may know the daemon's state, but not where its job files are.
            _ => running.as_ref().map_err(Error::clone)?.config()?,
        };
        plan(config)?;
        let config = &match sink {
            Some(name) => JobConfig { sinks: vec![config.sink(name)?.clone()], ..config.clone() },
            None => config.clone(),
        };
        let has_left_out = config.sinks.len() > 1 && config.sinks.iter().any(|sink| !sink.transforms.is_empty());
        let mut preview = Preview { records: Vec::new(), problems: Vec::new(), would_block: false, has_left_out };
        for shown in build::preview(config, &self.state, limit).await? {
            match shown {
                Previewed::Record(json) => preview.records.push(json),
                Previewed::Bad(error) => preview.problems.push(error.to_string()),
            }
        }
        preview.would_block = config.on_error == OnError::Block && !preview.problems.is_empty();
        Ok(preview)
    }

    /// A sample of the records being delivered, as JSON. It ends when the job stops here.
    pub fn tail(&self, job: &Entry) -> Result<BoxStream<'static, String>> {
        Ok(match self.runner(job)? {
            Some(live) => live.sample(),
            None => relay::tail(self.state.clone(), job.name().to_owned()),
        })
    }
}

/// Why the sinks behind a stateful stage still lack something of `item`, if they do.
async fn held_in_stage(job: &JobState, item: Option<&str>) -> Result<Option<String>> {
    let generation = job.fence().await?.unwrap_or_default().generation;
    for name in scope_names(job.scope()).await? {
        for kind in STORED_STAGES {
            if let Some(held) = kind.holds(&job.scope().nested(&keys::sink(&name)), generation, item).await? {
                return Ok(Some(format!("it was read into \"{name}\", where {held}")));
            }
        }
    }
    Ok(None)
}

/// The first dead letter that is a stage's result and names no item, and their number. A group names its file.
async fn failed_results(job: &JobState, reads_files: bool) -> Result<Option<(Letter, u64)>> {
    let is_result = |letter: &Letter| {
        let kind = letter.point.pipeline.split(' ').next().unwrap_or_default();
        STORED_STAGES.iter().any(|stage| stage.kind() == kind) && (!reads_files || letter.origin == WINDOWS_ORIGIN)
    };
    find(job, keys::LETTERS, is_result, |bytes| decode(bytes).map(Some)).await
}

/// The first of the records under `prefix` that are wanted, and their number.
async fn find(
    job: &JobState,
    prefix: &[u8],
    is_wanted: impl Fn(&Letter) -> bool,
    read: impl Fn(&[u8]) -> Result<Option<Letter>>,
) -> Result<Option<(Letter, u64)>> {
    let (mut pages, mut found) = (job.scope().pages(KeyRange::prefix(prefix)), None);
    while let Some(page) = pages.next().await? {
        for (_, bytes) in page {
            if let Some(letter) = read(&bytes)?.filter(&is_wanted) {
                found.get_or_insert((letter, 0)).1 += 1;
            }
        }
    }
    Ok(found)
}

/// Whether `item` is in the place with which a message starts, as in `a.csv, line 4: ...`.
fn is_named(item: &str, message: &str) -> bool {
    let is_place = |rest: &str| rest.starts_with([',', ':']);
    let mut starts = std::iter::once(0).chain(
        [": ", "key ", "row "]
            .into_iter()
            .flat_map(|lead| message.match_indices(lead).map(|(at, lead)| at + lead.len())),
    );
    starts.any(|start| message[start..].strip_prefix(item).is_some_and(is_place))
}
