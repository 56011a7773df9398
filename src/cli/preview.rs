//! The `preview` command: a job's next records, or those of a sample file.

use std::path::Path;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::OnError;
use tokio_util::sync::CancellationToken;

use super::exit::{DONE, FAILED};
use super::output::{self, print, tame, tell};
use super::places::Places;
use super::session;
use crate::api::Route;
use crate::control::views::Preview;
use crate::engine::Previewed;
use crate::state::Location;
use crate::{build, control, job_file};

pub async fn next_records(places: &Places, job: &str, sink: Option<String>, limit: u32) -> Result<u8> {
    // The daemon may not have the job yet, so only the job files can say what `job` means.
    let loaded = job_file::load(&places.jobs).await.unwrap_or_default();
    let meant = job_file::Selection(vec![job.to_owned()]).of(&loaded.names());
    let mut status = DONE;
    for job in if meant.is_empty() { vec![job] } else { meant } {
        let route =
            Route::new("/local/preview").with("config", places.jobs.display()).with("job", job).with("limit", limit);
        let preview: Preview =
            session::get(places, sink.iter().fold(route, |route, sink| route.with("sink", sink))).await?;
        preview.records.iter().try_for_each(print)?;
        preview.problems.iter().for_each(output::warn);
        if preview.records.is_empty() && preview.problems.is_empty() {
            tell(format!("job \"{job}\" has nothing new to deliver"));
        } else if preview.has_left_out {
            output::warn("the sinks' own transforms are left out; --sink NAME applies those of one");
        }
        status = status.max(if preview.would_block { FAILED } else { DONE });
    }
    Ok(status)
}

/// The real engine runs, on a state that is thrown away, so that a stateful stage sees the whole file.
pub async fn sample(places: &Places, name: &str, file: &Path, sink: Option<&str>) -> Result<u8> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let scratch = tempfile::Builder::new().permissions(private).tempdir().map_err(|error| {
        Error::needs_person(format!("cannot make a temporary folder: {error}"))
            .with_help("point TMPDIR at a folder that this user may write")
    })?;
    let folder = scratch.path().join("in");
    let copy = || {
        std::fs::create_dir(&folder)?;
        let mut to = std::fs::File::create(folder.join(file.file_name().unwrap_or("sample".as_ref())))?;
        std::io::copy(&mut std::fs::File::open(file)?, &mut to)
    };
    copy().map_err(|error| Error::invalid(format!("cannot read {}: {error}", file.display())))?;
    let mut config = job_file::sample(&places.jobs, name, &folder, sink)?;
    // So that every bad record is shown, and not only the first.
    let blocks = std::mem::replace(&mut config.on_error, OnError::DeadLetter) == OnError::Block;
    let state = session::own(&Location::Folder(scratch.path().join("state")), false).await?;
    let plan = control::plan(&config)?;
    if config.joined_sources().next().is_some() {
        // The engine would move, delete or acknowledge what it reads of the second source.
        let mut status = DONE;
        for shown in build::preview(&config, &state, usize::MAX).await? {
            match shown {
                Previewed::Record(json) => print(json)?,
                Previewed::Bad(error) => {
                    output::warn(tame(&error.to_string()));
                    status = if blocks && !error.is_past_mending() { FAILED } else { status };
                }
            }
        }
        return Ok(status);
    }
    let outcome = plan.into_job(&state).drain(&CancellationToken::new()).await;
    let mut after = 0;
    while let Some(page) = Some(state.job(&config.name).letters(after, 256).await?).filter(|page| !page.is_empty()) {
        for letter in page {
            let line = letter.line.map(|line| format!(", line {line}")).unwrap_or_default();
            output::warn(tame(&format!("{}{line}: {}", letter.origin, letter.error)));
            after = letter.id;
        }
    }
    outcome.error.map_or(Ok(if blocks && outcome.dead_letters > 0 { FAILED } else { DONE }), Err)
}
