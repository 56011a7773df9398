//! Turns a job file's tables into a `JobConfig`, refusing what makes no sense.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use chrono_tz::Tz;
use tidepoll_base::error::{Error, Result, nearest};
use tidepoll_config::document::{Document, Narrow, Table};
use tidepoll_config::each::Each;
use tidepoll_config::schedule::host_zone;
use tidepoll_config::settings::{RetrySettings, Settings};
use tidepoll_config::shared::Files;
use tidepoll_config::text::{self, Environment};
use tidepoll_config::{Context, Expect, OnError, Period, Retry, Schedule, wording};
use xxhash_rust::xxh3::xxh3_128;

use super::holidays::Holidays;
use super::job::{AlertConfig, JobConfig, SinkConfig, SourceConfig, StageConfig};
use super::joined;
use crate::catalog::{CATALOG, Configured, Kind};
use crate::engine::Event;

const MAX_CONCURRENCY: usize = 4096;
pub const MAX_NAME_BYTES: usize = 128;

#[derive(Debug)]
pub struct JobFile {
    /// Absolute.
    pub path: PathBuf,
    pub text: String,
    pub environment: Environment,
}

impl JobFile {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { path: path.to_owned(), text: text::read(path)?, environment: |name| std::env::var(name).ok() })
    }
}

pub fn default_name(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into_owned()
}

/// The file's job, or the member of its family that `each` describes.
pub fn job(file: &JobFile, each: &Each) -> Result<JobConfig> {
    narrowed(file, each, &|_| Ok(()))
}

pub fn narrowed(file: &JobFile, each: &Each, narrow: Narrow) -> Result<JobConfig> {
    static HOST_ZONE: LazyLock<Tz> = LazyLock::new(host_zone);
    let files = Files::new(&file.path, &file.text);
    let (document, mut top) = Document::job(&files, file.environment, each, narrow)?;
    let mut single =
        |key: &str| top.entries.remove(key).map(|value| document.table(&format!("[{key}]"), value)).transpose();
    let (source, dead_letter) = (single("source")?, single("dead_letter")?);
    let alerts = document.tables(&mut top, "alert")?;
    let (transforms, sinks) = (read_transforms(&document, &mut top, "")?, document.tables(&mut top, "sink")?);
    let settings: Settings =
        document.rest(top, &["source", "transform", "sink", "dead_letter", "alert", "each", "use"])?;

    let located = |error: Error| document.origin.locate(&error);
    let missing = |table: &str| {
        located(
            Error::invalid(format!("the job has no {table}")).with_help("`tidepoll init` writes a job to start from"),
        )
    };
    let time_zone = settings.time_zone.as_deref().map_or(Ok(*HOST_ZONE), zone).map_err(located)?;
    let schedule = Schedule::parse(settings.schedule.as_ref().map_or("10s", |text| &text.0), time_zone);
    let source = read_source(&document, source.ok_or_else(|| missing("[source]"))?, &[])?;
    let family = source.kind.settings.family();
    document.check_each(family.map_or(&[], |family| family.variables()))?;
    let name = settings.name.unwrap_or_else(|| default_name(&file.path));
    let mut job = JobConfig {
        name: name.clone() + &each.suffix,
        family: (family.is_some() || !each.suffix.is_empty()).then_some(name),
        folder: files.job().folder().to_owned(),
        schedule: schedule.map_err(|error| located(error.under("schedule")))?,
        start_delay: settings.start_delay.map_or(Duration::ZERO, |delay| delay.0),
        expect: settings.expect.map(|settings| Expect::new(settings, time_zone)).transpose().map_err(located)?,
        holidays: None,
        audit_every: settings.audit_every.map(|text| audit_every(&text.0, time_zone)).transpose().map_err(located)?,
        time_zone,
        on_error: settings.on_error.unwrap_or_default(),
        max_bad: settings.max_bad,
        retry: retry(settings.retry.unwrap_or_default()).map_err(|error| located(error.under("retry")))?,
        concurrency: settings.concurrency.unwrap_or(1),
        ordering_key: settings.ordering_key,
        keep_history: settings.keep_history.map_or(Duration::from_secs(90 * 86_400), |keep| keep.0),
        trace: settings.trace,
        timeout: settings.timeout.map(|timeout| timeout.0),
        max_record_bytes: settings.max_record_size.map_or(16 << 20, |size| size.0.try_into().unwrap_or(usize::MAX)),
        source,
        transforms,
        sinks: (sinks.into_iter().enumerate())
            .map(|(index, table)| read_sink(&document, table, format!("sink.{index}"), &[]))
            .collect::<Result<_>>()?,
        dead_letter: dead_letter.map(|table| read_sink(&document, table, "dead_letter".into(), &[])).transpose()?,
        alerts: (alerts.into_iter().enumerate())
            .map(|(index, table)| read_alert(&document, table, format!("alert.{index}")))
            .collect::<Result<_>>()?,
        origin: document.origin.clone(),
    };
    if job.sinks.is_empty() {
        return Err(missing("[[sink]]"));
    }
    if let Some(path) = settings.holidays {
        add_holidays(&mut job, &path).map_err(|error| located(error.under("holidays")))?;
    }
    validate(&job).map_err(located)?;
    Ok(job)
}

/// The file that `holidays` names, for a job that cannot be read as a whole.
pub fn holidays_path(file: &JobFile, each: &Each) -> Option<PathBuf> {
    let files = Files::new(&file.path, &file.text);
    let (document, mut top) = Document::job(&files, file.environment, each, &|_| Ok(())).ok()?;
    let path: PathBuf = document.take(&mut top, "holidays").ok()??;
    Some(Context::in_folder(files.job().folder()).path(path))
}

fn add_holidays(job: &mut JobConfig, path: &Path) -> Result<()> {
    if !matches!(job.schedule, Schedule::Cron(_)) && job.expect.is_none() {
        return Err(Error::invalid("`holidays` would have no effect: it applies to a cron `schedule` and to `expect`")
            .with_help("write the schedule as a cron expression, such as \"*/5 * * * *\", or remove `holidays`"));
    }
    let holidays = Holidays::read(Context::in_folder(&job.folder).path(path), job.time_zone)?;
    if let Schedule::Cron(cron) = &mut job.schedule {
        cron.set_holidays(Arc::clone(&holidays.days));
    }
    if let Some(expect) = &mut job.expect {
        expect.set_holidays(Arc::clone(&holidays.days));
    }
    // A reload restarts a job only if its digest has changed.
    job.origin.digest ^= xxh3_128(format!("{:?}", holidays.days).as_bytes());
    job.holidays = Some(holidays);
    Ok(())
}

fn audit_every(text: &str, zone: Tz) -> Result<Schedule> {
    match Schedule::parse(text, zone) {
        Ok(Schedule::Manual) | Err(_) => {
            Err(Error::setting("audit_every", format!("\"{text}\" does not say when to audit"))
                .with_help("write an interval such as \"24h\", or a cron expression such as \"30 2 * * *\""))
        }
        schedule => schedule,
    }
}

/// A name goes into URLs, file names and the state's keys.
pub fn check_name(name: &str) -> Result<()> {
    let unfit = |letter: char| letter.is_control() || matches!(letter, '/' | '\\');
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.starts_with('.') || name.contains(unfit) {
        return Err(Error::setting("name", format!("{name:?} cannot be a name")).with_help(format!(
            "a name has 1 to {MAX_NAME_BYTES} bytes, no slash or control character, and no dot at its start"
        )));
    }
    Ok(())
}

fn validate(job: &JobConfig) -> Result<()> {
    check_name(&job.name)?;
    if !(1..=MAX_CONCURRENCY).contains(&job.concurrency) {
        return Err(Error::setting("concurrency", format!("`concurrency` must be from 1 to {MAX_CONCURRENCY}")));
    }
    if !(1..=1 << 30).contains(&job.max_record_bytes) {
        return Err(Error::setting("max_record_size", "`max_record_size` must be from 1 byte to 1GiB"));
    }
    if job.ordering_key.as_deref() == Some("") {
        return Err(Error::setting("ordering_key", "`ordering_key` must name a field"));
    }
    if job.dead_letter.is_some() && job.on_error != OnError::DeadLetter && !job.may_have_windows() {
        return Err(Error::setting("dead_letter", "[dead_letter] would never get a record")
            .with_help("set on_error = \"dead-letter\" above the first [table], or remove it"));
    }
    if job.max_bad.is_some() && job.on_error != OnError::DeadLetter {
        return Err(Error::setting("max_bad", "`max_bad` needs on_error = \"dead-letter\"")
            .with_help("set that too; without it, the first bad record blocks the job"));
    }
    check_timeout(job.timeout)?;
    check_timeout(job.source.timeout).map_err(|error| error.under("source"))?;
    for sink in job.sinks.iter().chain(job.side_sinks()) {
        let checked = check_timeout(sink.timeout).and_then(|()| sink.name.as_deref().map_or(Ok(()), check_name));
        checked.map_err(|error| error.under(&sink.kind.path))?;
    }
    joined::validate(job)?;
    super::routing::validate(job)
}

fn check_timeout(timeout: Option<Duration>) -> Result<()> {
    match timeout {
        Some(Duration::ZERO) => Err(Error::setting("timeout", "`timeout` must be longer than 0s")),
        _ => Ok(()),
    }
}

fn zone(name: &str) -> Result<Tz> {
    name.parse().map_err(|_| {
        let names = || chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name());
        let by_city = names().find(|zone| zone.rsplit('/').next().is_some_and(|city| city.eq_ignore_ascii_case(name)));
        let help = match by_city.or_else(|| nearest(name, names()).first().copied()) {
            Some(zone) => format!("did you mean \"{zone}\"?"),
            None => "write an IANA name such as \"Europe/Berlin\"".to_owned(),
        };
        Error::setting("time_zone", format!("\"{name}\" is not a time zone")).with_help(help)
    })
}

fn retry(settings: RetrySettings) -> Result<Retry> {
    // A default gives way to what was written, so that one key alone is never a contradiction.
    let longest = settings.max_backoff.map(|period| period.0);
    let usual = Duration::from_millis(200);
    let backoff = settings.backoff.map_or(usual.min(longest.unwrap_or(usual)), |period| period.0);
    let max_backoff = longest.unwrap_or(backoff.max(Duration::from_secs(30)));
    let attempts = settings.attempts.unwrap_or(3);
    if attempts == 0 {
        Err(Error::setting("attempts", "`attempts` counts the first try too, so it must be at least 1"))
    } else if max_backoff < backoff {
        Err(Error::setting("max_backoff", "`max_backoff` is shorter than `backoff`"))
    } else if max_backoff.is_zero() {
        Err(Error::setting("max_backoff", "`max_backoff` must be longer than 0s"))
    } else {
        // No wait at all would never double, and an outage would be tried in a tight loop.
        Ok(Retry { attempts, backoff: backoff.max(Duration::from_millis(1)), max_backoff })
    }
}

/// `taken` are the keys that were taken out of `table` already.
fn read_source<'t>(document: &Document<'t>, mut table: Table<'t>, taken: &[&str]) -> Result<SourceConfig> {
    let timeout = document.take::<Period>(&mut table, "timeout")?.map(|timeout| timeout.0);
    let per_table = table.entries.get("per_table").and_then(|tables| tables.get_ref().as_table()).cloned();
    let kind = by_type(document, table, &CATALOG.sources, &[&["type", "use", "timeout"], taken].concat())?;
    let mut member_transforms = BTreeMap::new();
    for (key, own) in per_table.into_iter().flatten() {
        let path = format!("source.per_table.{}", key.get_ref());
        let mut own = document.table(&format!("[{path}]"), own)?;
        member_transforms.insert(key.get_ref().to_string(), read_transforms(document, &mut own, &format!("{path}."))?);
    }
    Ok(SourceConfig { timeout, kind, member_transforms })
}

fn read_alert<'t>(document: &Document<'t>, mut table: Table<'t>, path: String) -> Result<AlertConfig> {
    let events: Option<Vec<Event>> = document.take(&mut table, "events")?;
    if events.as_ref().is_some_and(Vec::is_empty) {
        let error = Error::setting("events", "`events` is empty, so this sink would never get an alert");
        return Err(document.origin.locate(&error.with_help("list some, or remove the key to get all").under(&path)));
    }
    Ok(AlertConfig { events, sink: read_sink(document, table, path, &["events"])? })
}

/// `taken` are the keys that were taken out of `table` already.
fn read_sink<'t>(document: &Document<'t>, mut table: Table<'t>, path: String, taken: &[&str]) -> Result<SinkConfig> {
    let name = document.take(&mut table, "name")?;
    let follows = document.take(&mut table, "follows")?;
    let otherwise = document.take(&mut table, "otherwise")?.unwrap_or(false);
    let timeout = document.take::<Period>(&mut table, "timeout")?.map(|timeout| timeout.0);
    let transforms = read_transforms(document, &mut table, &format!("{path}."))?;
    let kind = by_type(
        document,
        table,
        &CATALOG.sinks,
        &[&["type", "use", "name", "follows", "otherwise", "timeout", "transform"], taken].concat(),
    )?;
    Ok(SinkConfig { name, follows, otherwise, timeout, transforms, kind: Configured { path, ..kind } })
}

/// `prefix` is the path of `owner`, with a dot after it.
fn read_transforms<'t>(document: &Document<'t>, owner: &mut Table<'t>, prefix: &str) -> Result<Vec<StageConfig>> {
    let mut stages = Vec::new();
    for (index, mut table) in document.tables(owner, "transform")?.into_iter().enumerate() {
        let sources = table.entries.remove(joined::KEY);
        let mut read = by_type(document, table, &CATALOG.stages, &["type", "use"])?;
        if let Some(sources) = sources {
            read = joined::read(document, read, sources, |mut table, taken| {
                Ok((read_transforms(document, &mut table, "")?, read_source(document, table, taken)?))
            })?;
        }
        let whole = Configured { path: format!("{prefix}transform.{index}"), ..read };
        match whole.settings.parts() {
            Some(parts) => stages.extend(parts.into_iter().map(|settings| Configured { settings, ..whole.clone() })),
            None => stages.push(whole),
        }
    }
    Ok(stages)
}

/// Reads the rest of `table` as the kind that its `type` names. `shared` are the keys that every kind has.
fn by_type<'t, S: ?Sized>(
    document: &Document<'t>,
    mut table: Table<'t>,
    kinds: &[Kind<S>],
    shared: &[&str],
) -> Result<Configured<S>> {
    let known: Vec<&str> = kinds.iter().map(|kind| kind.name).collect();
    let span = table.entries.get("type").map_or(table.span.clone(), toml::Spanned::span);
    let Some(name) = document.take::<String>(&mut table, "type")? else {
        let error = Error::invalid(format!("{} needs the key `type`", table.title));
        return Err(document.mistake(&span, &error.with_help(wording::choices("", &known))));
    };
    let Some(kind) = kinds.iter().find(|kind| kind.name == name) else {
        let meant = CATALOG.source_called(&name.to_lowercase()).map_or(name.as_str(), |kind| kind.name);
        let error = Error::invalid(format!("\"{name}\" is not a type of {}", table.title));
        return Err(document.mistake(&span, &error.with_help(wording::choices(meant, &known))));
    };
    table.title = format!("a {} of type \"{name}\"", table.title);
    kind.read(document, table, shared)
}
