//! `[transform.sources.NAME]`: the source that a transform joins with its input.

use serde_json::json;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::document::{Document, Table};
use tidepoll_config::shared::Value;

use super::job::{JobConfig, SourceConfig, StageConfig};
use crate::stage::settings::JoinedSource;

pub const KEY: &str = "sources";
const MAX_NAME_BYTES: usize = 64;
/// The keys that it has beyond those of a source, with their meanings.
const OWN_KEYS: [(&str, &str); 3] = [
    ("event_time", "The field that this source's `ROWTIME` stands for. Default: a `sql` source's watermark."),
    ("lateness", "How far out of order this source's rows may come. Default: `0s`."),
    ("max_jump", "As the transform's `max_jump`, for this source. Default: `1d`, or its `lateness` if that is more."),
];

/// Gives `config` the source in `sources`. `read_rest` reads a source's table and its transforms, given the keys that were taken
/// out of it.
pub fn read<'t>(
    document: &Document<'t>,
    config: StageConfig,
    sources: Value<'t>,
    read_rest: impl FnOnce(Table<'t>, &[&str]) -> Result<(Vec<StageConfig>, SourceConfig)>,
) -> Result<StageConfig> {
    let sources = document.table("[transform.sources.NAME]", sources)?;
    let mistake = |error: Error| document.mistake(&sources.span, &error);
    let mut entries = sources.entries.clone().into_iter();
    let (Some((name, table)), None) = (entries.next(), entries.next()) else {
        return Err(mistake(
            Error::invalid("a transform joins one source, written as [transform.sources.NAME]")
                .with_help("for a further source, feed its rows to a second `sql` transform"),
        ));
    };
    let name = name.into_inner().into_owned();
    let is_word = name.starts_with(char::is_alphabetic) && name.chars().all(|it| it.is_alphanumeric() || it == '_');
    if !is_word || name.len() > MAX_NAME_BYTES || name.eq_ignore_ascii_case("input") {
        return Err(mistake(Error::invalid(format!("{name:?} cannot be the name of a source")).with_help(format!(
            "a name is a letter, and then letters, digits and _, up to {MAX_NAME_BYTES} bytes; `input` is taken"
        ))));
    }
    let mut table = document.table(&format!("[transform.sources.{name}]"), table)?;
    let event_time = document.take(&mut table, "event_time")?;
    let (lateness, max_jump) = (document.take(&mut table, "lateness")?, document.take(&mut table, "max_jump")?);
    let taken: Vec<&str> = OWN_KEYS.iter().map(|(key, _)| *key).chain(["transform"]).collect();
    let (transforms, SourceConfig { timeout, kind, .. }) = read_rest(table, &taken)?;
    let transforms = transforms.into_iter().map(|own| (own.path, own.settings)).collect();
    let source = JoinedSource {
        name,
        kind: kind.name,
        settings: kind.settings,
        timeout,
        event_time,
        lateness,
        max_jump,
        transforms,
    };
    let settings = config.settings.with_source(source).ok_or_else(|| {
        mistake(Error::invalid(format!("a `{}` transform takes no `{KEY}`", config.name)).with_help("only `sql` joins"))
    })?;
    Ok(StageConfig { settings, ..config })
}

pub fn validate(job: &JobConfig) -> Result<()> {
    let mut names = Vec::new();
    for (table, source) in job.joined_sources() {
        let can = source.settings.capabilities();
        let (key, why, help) = match () {
            () if names.contains(&&source.name) => ("", "two sources have this name", "rename one"),
            () if source.settings.family().is_some() => (".tables", "a join takes one table", "use `table`"),
            () if can.is_raw => (".format", "a `raw` file has no fields to join", "read it in its own format"),
            () if can.compares => {
                (".compare", "compare delivers deletes, which a join cannot take", "set compare = false")
            }
            () if source.timeout.is_some_and(|timeout| timeout.is_zero()) => {
                (".timeout", "`timeout` must be longer than 0s", "leave it out")
            }
            () => {
                names.push(&source.name);
                continue;
            }
        };
        return Err(Error::setting(&format!("{table}{key}"), why).with_help(help));
    }
    let mut of_side_sinks = job.side_sinks().flat_map(|sink| &sink.transforms);
    match of_side_sinks.any(|config| config.settings.as_joining().is_some()) {
        true => Err(Error::invalid("[dead_letter] and [alert] cannot join their records")),
        false => Ok(()),
    }
}

/// `transforms` is the schema of a source's own.
pub fn schema(transforms: serde_json::Value) -> serde_json::Value {
    let described =
        |(key, meaning): (&str, &str)| (key.to_owned(), json!({ "type": "string", "description": meaning }));
    let keys: serde_json::Map<_, _> =
        OWN_KEYS.into_iter().map(described).chain([("transform".to_owned(), transforms)]).collect();
    json!({
        "type": "object",
        "maxProperties": 1,
        "description": "One source that the query joins with `input`, under the name that the query calls it. It takes the keys \
                        of any source. Default: none.",
        "additionalProperties": { "type": "object", "properties": keys },
    })
}
