//! A job file's validated content.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::{Context, Expect, OnError, Origin, Percent, Raw, Retry, Schedule, wording};

use super::holidays::Holidays;
use crate::catalog::Configured;
use crate::connector::{SinkSettings, SourceSettings};
use crate::engine::Event;
use crate::stage::StageSettings;
use crate::stage::settings::JoinedSource;

pub type StageConfig = Configured<dyn StageSettings>;

#[derive(Clone, Debug)]
pub struct JobConfig {
    pub name: String,
    /// The name of its file's jobs together, if that stands for many.
    pub family: Option<String>,
    /// The job file's folder, absolute.
    pub folder: PathBuf,
    pub origin: Origin,
    pub schedule: Schedule,
    pub start_delay: Duration,
    pub expect: Option<Expect>,
    /// `schedule` and `expect` leave them out already.
    pub holidays: Option<Holidays>,
    /// Never `Manual`.
    pub audit_every: Option<Schedule>,
    pub time_zone: chrono_tz::Tz,
    pub on_error: OnError,
    pub max_bad: Option<Percent>,
    pub retry: Retry,
    /// At least 1.
    pub concurrency: usize,
    pub ordering_key: Option<String>,
    pub keep_history: Duration,
    pub trace: Option<String>,
    pub timeout: Option<Duration>,
    /// At most 1 GiB.
    pub max_record_bytes: usize,
    pub source: SourceConfig,
    pub transforms: Vec<StageConfig>,
    /// At least one.
    pub sinks: Vec<SinkConfig>,
    pub dead_letter: Option<SinkConfig>,
    pub alerts: Vec<AlertConfig>,
}

impl JobConfig {
    /// Those of `[dead_letter]` and `[[alert]]`.
    pub fn side_sinks(&self) -> impl Iterator<Item = &SinkConfig> {
        self.dead_letter.iter().chain(self.alerts.iter().map(|alert| &alert.sink))
    }

    pub fn announces(&self, event: Event) -> bool {
        self.alerts.iter().any(|alert| alert.events.as_ref().is_none_or(|events| events.contains(&event)))
    }

    pub fn may_have_windows(&self) -> bool {
        let of_sinks = self.sinks.iter().flat_map(|sink| &sink.transforms);
        self.transforms.iter().chain(of_sinks).any(|stage| stage.settings.capabilities().may_have_windows)
    }

    /// Whether its source is a table of which a sink keeps a copy. A transform with state may still refuse the audit.
    pub fn can_be_audited(&self) -> bool {
        self.source.kind.settings.capabilities().can_be_audited
            && self.sinks.iter().any(|sink| sink.is_routed() && sink.kind.settings.capabilities().can_be_audited)
    }

    /// Whether it has a `changes` transform.
    pub fn compares_sets(&self) -> bool {
        let of_sinks = self.sinks.iter().flat_map(|sink| &sink.transforms);
        self.transforms.iter().chain(of_sinks).any(|stage| stage.settings.capabilities().compares_sets)
    }

    /// The sources of its transforms, each with the path of its table in the job file.
    pub fn joined_sources(&self) -> impl Iterator<Item = (String, &JoinedSource)> {
        let of_sinks = self.sinks.iter().enumerate().map(|(n, sink)| (format!("sink.{n}."), &sink.transforms));
        std::iter::once((String::new(), &self.transforms)).chain(of_sinks).flat_map(|(table, transforms)| {
            transforms.iter().enumerate().filter_map(move |(n, config)| {
                let source = config.settings.as_joining()?.source();
                Some((format!("{table}transform.{n}.sources.{}", source.name), source))
            })
        })
    }

    /// As `joined_sources`, for the one that someone has named.
    pub fn joined_source(&self, wanted: &str) -> Result<(String, &JoinedSource)> {
        self.joined_sources().find(|(_, source)| source.name == wanted).ok_or_else(|| {
            let names: Vec<&str> = self.joined_sources().map(|(_, source)| source.name.as_str()).collect();
            let help = if names.is_empty() { "it has only [source]".into() } else { wording::choices(wanted, &names) };
            Error::invalid(format!("job \"{}\" has no source \"{wanted}\"", self.name)).with_help(help)
        })
    }

    pub fn sink(&self, wanted: &str) -> Result<&SinkConfig> {
        let names: Vec<&str> = self.sinks.iter().map(|sink| sink.name.as_deref().unwrap_or(sink.kind.name)).collect();
        find_sink(&names, wanted).map(|index| &self.sinks[index])
    }

    /// The sink that `sink` follows, the one that that follows, and so on. A circle ends after a while.
    pub fn leaders_of<'a>(&'a self, sink: &'a SinkConfig) -> impl Iterator<Item = &'a SinkConfig> {
        let leader = |sink: &&'a SinkConfig| self.sinks.iter().find(|other| other.leads(sink));
        std::iter::successors(Some(sink), leader).skip(1).take(self.sinks.len())
    }

    /// As the member that has this key of `per_table`, or none.
    #[must_use]
    pub fn for_member(mut self, key: Option<&str>) -> Self {
        let mut all = std::mem::take(&mut self.source.member_transforms);
        self.transforms.splice(..0, key.and_then(|key| all.remove(key)).unwrap_or_default());
        self
    }

    /// An error names a transform by its number among those that run. Gives it the key that it has in the file.
    pub fn as_written(&self, error: Error) -> Error {
        let sinks = self.sinks.iter().chain(self.side_sinks());
        let lists = sinks.map(|sink| (format!("{}.transform.", sink.kind.path), &sink.transforms));
        let written = |(prefix, stages): (String, &Vec<StageConfig>)| {
            let numbered = error.key()?.strip_prefix(&prefix)?;
            let (number, rest) = numbered.split_at(numbered.find('.').unwrap_or(numbered.len()));
            Some(format!("{}{rest}", stages.get(number.parse::<usize>().ok()?)?.path))
        };
        let Some(key) = lists.chain([("transform.".to_owned(), &self.transforms)]).find_map(written) else {
            return error;
        };
        error.help().into_iter().fold(Error::new(error.class(), error.message()).under(&key), Error::with_help)
    }

    pub fn broken(&self, error: Error) -> Broken {
        Broken { file: self.origin.file.clone(), name: self.name.clone(), family: self.family.clone(), error }
    }

    /// `timeout` is that of the source or sink which it is for.
    pub fn context(&self, timeout: Option<Duration>) -> Context {
        let streams_files =
            |sink: &SinkConfig| sink.kind.settings.capabilities().streams_files && sink.follows.is_none();
        // A `timeout` covers a whole statement, so a short one needs short statements.
        let loads_at_leisure = |sink: &SinkConfig| {
            sink.kind.settings.capabilities().wants_large_batches && sink.timeout.or(self.timeout).is_none()
        };
        let source = self.source.kind.settings.capabilities();
        Context {
            job: self.name.clone(),
            folder: self.folder.clone(),
            timeout: timeout.or(self.timeout),
            max_record_bytes: self.max_record_bytes,
            // A table that is replaced by all but the bad records would lack their rows.
            on_error: match self.sinks.iter().any(|sink| sink.kind.settings.capabilities().replaces) {
                true => OnError::Block,
                false => self.on_error,
            },
            has_max_bad: self.max_bad.is_some(),
            ignores_start_after: false,
            raw: match (self.source.kind.settings.capabilities().is_raw, self.sinks.iter().all(streams_files)) {
                (false, _) => Raw::No,
                (true, true) => Raw::Streamed,
                (true, false) => Raw::Whole,
            },
            wants_large_batches: self.sinks.iter().any(loads_at_leisure),
            is_followed: false,
            gets_letters_by_origin: false,
            watermark_field: self
                .source
                .kind
                .settings
                .watermark_field()
                .filter(|_| self.may_have_windows())
                .map(str::to_owned),
            is_behind_windows: false,
            has_overwriting_sink: self.sinks.iter().any(|sink| sink.kind.settings.capabilities().overwrites),
            may_be_replaced: self.sinks.iter().any(|sink| sink.kind.settings.capabilities().may_replace),
            reads_whole_sets: source.gives_whole_sets && !source.is_outbox,
            compares_sets: self.compares_sets(),
            fields_of_deletes: self.fields_of_deletes(),
            has_whole_sink: self.sinks.iter().any(|sink| sink.kind.settings.capabilities().is_whole),
            is_traced: self.trace.is_some(),
            supply: self.source.kind.settings.capabilities().supply,
            time_zone: self.time_zone,
        }
    }

    fn fields_of_deletes(&self) -> Vec<String> {
        let mut fields = Vec::from_iter(self.ordering_key.clone());
        for sink in self.sinks.iter().map(|sink| sink.kind.settings.capabilities()) {
            fields.extend(sink.row_key.into_iter().chain(sink.key_fields).chain(sink.version));
        }
        for config in self.transforms.iter().chain(self.sinks.iter().flat_map(|sink| &sink.transforms)) {
            let stage = config.settings.capabilities();
            let test = stage.naming_text.as_deref().filter(|_| stage.makes_deletes).unwrap_or_default();
            let words = test.split(|letter: char| !letter.is_alphanumeric() && !['_', '.'].contains(&letter));
            fields.extend(words.filter_map(|word| word.strip_prefix('.')).map(str::to_owned).chain(stage.key));
        }
        fields
    }
}

/// `names` has each sink's `name`, or else its `type`.
pub(super) fn find_sink(names: &[&str], wanted: &str) -> Result<usize> {
    let mut matching = (0..names.len()).filter(|index| names[*index] == wanted);
    match (matching.next(), matching.next()) {
        (Some(only), None) => Ok(only),
        (Some(_), Some(_)) => {
            Err(Error::invalid(format!("several sinks are of type \"{wanted}\"")).with_help("give each a `name`"))
        }
        (None, _) => {
            Err(Error::invalid(format!("the job has no sink \"{wanted}\"")).with_help(wording::choices(wanted, names)))
        }
    }
}

/// A job, or a whole file, that cannot be run. Its error is of class `Invalid`, unless a server could not list it.
#[derive(Clone, Debug)]
pub struct Broken {
    pub file: PathBuf,
    /// As far as that can be told.
    pub name: String,
    pub family: Option<String>,
    pub error: Error,
}

impl Broken {
    /// Whether nothing is wrong with its file, and only a server's list of its members is missing.
    pub fn is_unlisted(&self) -> bool {
        self.error.class() != Class::Invalid
    }
}

#[derive(Clone, Debug)]
pub struct SourceConfig {
    pub timeout: Option<Duration>,
    pub kind: Configured<dyn SourceSettings>,
    /// Of a family: by each key of `per_table`, the transforms for that member alone.
    pub member_transforms: BTreeMap<String, Vec<StageConfig>>,
}

#[derive(Clone, Debug)]
pub struct AlertConfig {
    /// `None` stands for all.
    pub events: Option<Vec<Event>>,
    pub sink: SinkConfig,
}

#[derive(Clone, Debug)]
pub struct SinkConfig {
    pub name: Option<String>,
    /// The `name` of its leader.
    pub follows: Option<String>,
    pub otherwise: bool,
    pub timeout: Option<Duration>,
    pub transforms: Vec<StageConfig>,
    pub kind: Configured<dyn SinkSettings>,
}

impl SinkConfig {
    pub fn leads(&self, other: &Self) -> bool {
        self.name.is_some() && self.name == other.follows
    }

    /// Whether it is offered every record, so that its filters decide what is left for `otherwise`.
    pub fn is_routed(&self) -> bool {
        self.follows.is_none() && !self.otherwise
    }

    /// Its transforms up to and with its last filter.
    pub fn route(&self) -> &[StageConfig] {
        let filters = self.transforms.iter().rposition(|stage| stage.settings.capabilities().is_filter);
        &self.transforms[..filters.map_or(0, |last| last + 1)]
    }
}
