//! Refuses an expression that reads `$meta.above` or `$meta.mail` where that would be null for every record.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::wording;
use tidepoll_format::settings::FixedReading;

use super::parts::stage;
use crate::job_file::{JobConfig, StageConfig};
use crate::stage::Stage;

const PARENT: &str = "$meta.parent";
const ABOVE: &str = "$meta.above";
const MAIL: &str = "$meta.mail";

pub(super) fn check(job: &JobConfig) -> Result<()> {
    let lost_in_job = check_way(job, &job.transforms, "", None)?;
    for (index, sink) in job.sinks.iter().enumerate() {
        let lost = sink.follows.as_ref().map(|_| "the sink that this one follows".to_owned());
        check_way(job, &sink.transforms, &format!("sink.{index}."), lost_in_job.clone().or(lost))?;
    }
    Ok(())
}

/// `lost_at` is what has stored the records without those, before `way`. Gives the same for its end.
fn check_way(job: &JobConfig, way: &[StageConfig], table: &str, mut lost_at: Option<String>) -> Result<Option<String>> {
    for (n, config) in way.iter().enumerate() {
        let text = config.settings.capabilities().naming_text.unwrap_or_default();
        for (name, path) in
            [ABOVE, MAIL].into_iter().flat_map(|name| text.split(name).skip(1).map(move |it| (name, it)))
        {
            let checked = match &lost_at {
                Some(step) => Err(Error::setting("expr", format!("`{name}` does not pass {step}"))
                    .with_help("copy what you need of it into the record, with a `map` before that")),
                None if name == MAIL => check_mail(path, job.source.kind.settings.capabilities().reads_mail),
                None => check_path(path, job.source.kind.settings.fixed_width()),
            };
            checked.map_err(|error| error.under(&format!("{table}transform.{n}")))?;
        }
        if text.contains(PARENT) {
            check_parent(job, lost_at.as_deref()).map_err(|error| error.under(&format!("{table}transform.{n}")))?;
        }
        if lost_at.is_none() && matches!(stage(config, &job.context(None)), Ok(Stage::Stateful(_))) {
            lost_at = Some(format!("the `{}` transform", config.name));
        }
    }
    Ok(lost_at)
}

fn check_parent(job: &JobConfig, lost_at: Option<&str>) -> Result<()> {
    let why = match lost_at {
        Some(step) => format!("`{PARENT}` does not pass {step}"),
        None if job.source.kind.settings.capabilities().has_parents => return Ok(()),
        None => format!("`{PARENT}` needs an `http` source with a `parent`"),
    };
    Err(Error::setting("expr", why)
        .with_help("copy what you need of it into the record, with a `map` behind the source"))
}

/// `path` is the text that follows `$meta.above`.
fn check_path(path: &str, fixed: Option<&FixedReading>) -> Result<()> {
    let layouts = fixed
        .into_iter()
        .flat_map(|fixed| fixed.layouts.iter().filter(move |(name, _)| !fixed.records.0.contains(*name)));
    let (names, layouts): (Vec<&str>, Vec<_>) = layouts.map(|(name, layout)| (name.as_str(), layout)).unzip();
    if names.is_empty() {
        return Err(Error::setting("expr", format!("`{ABOVE}` needs a source with `layouts` that are no records"))
            .with_help("behind a queue, have the job that reads the file copy those values into the record"));
    }
    let Some((name, rest)) = member(path) else { return Ok(()) };
    let Some(index) = names.iter().position(|known| *known == name) else {
        return Err(Error::setting("expr", format!("`{ABOVE}` has no layout {name:?}"))
            .with_help(wording::choices(name, &names)));
    };
    let columns: Vec<&str> = layouts[index].columns.keys().map(String::as_str).collect();
    match member(rest) {
        Some((column, _)) if !columns.contains(&column) => {
            Err(Error::setting("expr", format!("the layout {name:?} has no column {column:?}"))
                .with_help(wording::choices(column, &columns)))
        }
        _ => Ok(()),
    }
}

/// `path` is the text that follows `$meta.mail`.
fn check_mail(path: &str, reads_mail: bool) -> Result<()> {
    const MEMBERS: [&str; 3] = ["from", "subject", "date"];
    match member(path) {
        _ if !reads_mail => Err(Error::setting("expr", format!("`{MAIL}` needs a source of type \"mail\""))
            .with_help("behind a queue, have the job that reads the mailbox copy those values into the record")),
        Some((name, _)) if !MEMBERS.contains(&name) => {
            Err(Error::setting("expr", format!("`{MAIL}` has no {name:?}")).with_help(wording::choices(name, &MEMBERS)))
        }
        _ => Ok(()),
    }
}

/// The name in a `.name` at the start of `path`, and what follows it.
fn member(path: &str) -> Option<(&str, &str)> {
    let path = path.strip_prefix('.')?;
    let end = path.find(|sign: char| !sign.is_alphanumeric() && sign != '_').unwrap_or(path.len());
    (end > 0).then(|| path.split_at(end))
}
