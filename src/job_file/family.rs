//! One file that stands for many jobs: a member for each row of `each`, and for each that its source's server lists.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::Value;
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::document::Document;
use tidepoll_config::each::{self, Each};
use tidepoll_config::shared::Files;
use tidepoll_config::{Context, Scalar, text};
use tidepoll_format::{Piece, ReadOptions, Reader, Start};
use tidepoll_store::keys;
use xxhash_rust::xxh3::xxh3_64;

use super::job::{Broken, JobConfig};
use super::parse::{self, JobFile, MAX_NAME_BYTES};
use crate::connector::{FamilyPast, Member};
use crate::state::State;
use crate::state::job::Identity;

const MAX_MEMBERS: usize = 10_000;

type Row = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected a file's path, or a list of tables of plain values, such as [{ name = \"a\" }]"
)]
enum List {
    File(PathBuf),
    Rows(Vec<BTreeMap<String, Field>>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Field {
    Truth(bool),
    Other(Scalar),
}

impl Field {
    fn into_text(self) -> String {
        match self {
            Self::Truth(truth) => truth.to_string(),
            Self::Other(text) => text.0,
        }
    }
}

/// The file's name for its jobs, and what each of them adds to it. A file without `each` has one job, which adds nothing.
pub fn rows(file: &JobFile) -> Result<(String, Vec<Each>)> {
    let (files, no_member) = (Files::new(&file.path, &file.text), Each::default());
    let (document, mut head) = Document::head(&files, file.environment, &no_member)?;
    let name = document.take(&mut head, "name")?.unwrap_or_else(|| parse::default_name(&file.path));
    let rows = match document.take(&mut head, "each")? {
        None => return Ok((name, vec![Each::default()])),
        Some(List::Rows(rows)) => Ok(rows
            .into_iter()
            .map(|row| row.into_iter().map(|(key, value)| (key, value.into_text())).collect())
            .collect()),
        Some(List::File(path)) => read_rows(&path, &Context::in_folder(files.job().folder())),
    };
    let members = rows.and_then(named).map_err(|error| document.origin.locate(&error.under("each")))?;
    Ok((name, members))
}

/// The file that `each` names, if it names one.
pub fn list_path(file: &JobFile) -> Option<PathBuf> {
    let (files, no_member) = (Files::new(&file.path, &file.text), Each::default());
    let (document, mut head) = Document::head(&files, file.environment, &no_member).ok()?;
    match document.take::<List>(&mut head, "each").ok()?? {
        List::File(path) => Some(Context::in_folder(files.job().folder()).path(path)),
        List::Rows(_) => None,
    }
}

fn read_rows(path: &Path, context: &Context) -> Result<Vec<Row>> {
    let path = context.path(path);
    let input = Box::new(bytes::Bytes::from(text::read_bytes(&path)?));
    let read = || {
        let options = ReadOptions::new(&Default::default(), context)?;
        let (mut reader, mut rows) =
            (Reader::open(input, &path.to_string_lossy(), &options, Start::Beginning)?, Vec::new());
        while let Some(piece) = reader.next_piece()?.filter(|_| rows.len() <= MAX_MEMBERS) {
            match piece {
                Piece::Records { batch, .. } => rows.extend(batch.records().map(|record| row(&record.to_json()))),
                Piece::Bad { line, error, .. } => return Err(error.at(format_args!("line {line}"))),
            }
        }
        Ok(rows)
    };
    read().map_err(|error| Error::invalid(error.message()).at(path.display()))
}

/// A record that is no object has only a name.
fn row(json: &str) -> Row {
    let text = |value: Value| match value {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    };
    match serde_json::from_str(json).unwrap_or_default() {
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, text(value))).collect(),
        name => Row::from([("name".to_owned(), text(name))]),
    }
}

fn named(rows: Vec<Row>) -> Result<Vec<Each>> {
    if rows.len() > MAX_MEMBERS {
        return Err(Error::invalid(format!("`each` may have {MAX_MEMBERS} rows")));
    }
    let member = |(index, listed): (usize, Row)| {
        let Some(name) = each::field_of(&listed, "name").map(|name| name.trim()).filter(|name| !name.is_empty()) else {
            return Err(Error::invalid(format!("row {} of `each` has no `name`", index + 1))
                .with_help("give each row a `name`, which its job is named by"));
        };
        Ok(Each { suffix: format!(".{name}"), listed, found: Row::new() })
    };
    rows.into_iter().enumerate().map(member).collect()
}

/// A job whose source lists its members, with the last list that it gave.
#[derive(Clone, Debug)]
pub struct Listed {
    file: Arc<JobFile>,
    each: Each,
    /// Read with no member's values in it.
    pattern: JobConfig,
    /// `Err` until the server has answered once.
    members: Result<Vec<(Member, Result<JobConfig, Broken>)>>,
    /// The list was made without the state, so no job may run from it.
    is_tentative: bool,
    /// Why the last list could not be renewed, as it was logged.
    failure: Option<String>,
}

impl Listed {
    pub fn new(file: Arc<JobFile>, each: Each, pattern: JobConfig) -> Self {
        let members = Err(Error::outage("its server has not answered yet"));
        Self { file, each, pattern, members, is_tentative: false, failure: None }
    }

    pub fn name(&self) -> &str {
        &self.pattern.name
    }

    pub fn has_list(&self) -> bool {
        self.members.is_ok()
    }

    /// Asks the server, and says whether anything has changed. After a failure the last list still counts.
    pub async fn list(&mut self, stored: Option<(&State, &[(String, Identity)])>) -> bool {
        let Some(family) = self.pattern.source.kind.settings.family() else { return false };
        let (context, past) =
            (self.pattern.context(self.pattern.source.timeout), stored.map(|(state, jobs)| self.past(state, jobs)));
        let listed = family.members(&context, past.as_ref()).await.and_then(|members| {
            let too_many = || Error::needs_person(format!("it would have more than {MAX_MEMBERS} jobs"));
            if members.len() > MAX_MEMBERS { Err(too_many().with_help("choose fewer tables")) } else { Ok(members) }
        });
        let was_tentative = std::mem::replace(&mut self.is_tentative, stored.is_none());
        let logged = self.failure.take();
        match (listed, &self.members) {
            (Ok(members), Ok(known)) if members.iter().eq(known.iter().map(|(member, _)| member)) => return false,
            (Ok(members), known) => {
                let known = known.as_deref().unwrap_or_default();
                let job = |member: Member| match known.iter().find(|(known, _)| *known == member) {
                    Some(same) => same.clone(),
                    None => {
                        let job = self.job(&member, &suffix(self.name(), &member.name));
                        // The file is sound, so the fault lies in a name that the server gave, and stops no other job.
                        (member, job.map_err(|job| Broken { error: job.error.with_class(Class::NeedsPerson), ..job }))
                    }
                };
                self.members = Ok(members.into_iter().map(job).collect());
            }
            (Err(error), Ok(_)) if was_tentative => self.members = Err(error),
            // The members report an outage themselves.
            (Err(error), Ok(_)) if error.class() == Class::Outage => {
                tracing::debug!(job = self.name(), "no new members can be found: {error}");
                return false;
            }
            (Err(error), Ok(_)) => {
                self.failure = Some(error.message().to_owned());
                if self.failure == logged {
                    return false;
                }
                tracing::error!(job = self.name(), "no new members can be found: {error}");
            }
            (Err(error), Err(known)) => {
                let is_new = error.message() != known.message();
                self.members = Err(error);
                return is_new;
            }
        }
        true
    }

    /// `jobs` are all that have state.
    fn past(&self, state: &State, jobs: &[(String, Identity)]) -> FamilyPast {
        let member = |(job, identity): &(String, Identity)| {
            let name = job.strip_prefix(self.name())?.strip_prefix('.')?;
            Some((percent_decode_str(name).decode_utf8_lossy().into_owned(), identity.fingerprint.clone()?))
        };
        let of_sinks = self.pattern.sinks.iter().flat_map(|sink| &sink.transforms);
        FamilyPast {
            state: state.root().nested(&keys::family(self.name())),
            fingerprints: jobs.iter().filter_map(member).collect(),
            transforms: self
                .pattern
                .transforms
                .iter()
                .chain(of_sinks)
                .map(|stage| format!("{:?}", stage.settings))
                .collect(),
        }
    }

    /// Stands one made-up member, under the family's own name, in the place of the server's list.
    pub fn use_sample(&mut self) {
        if let Some(member) = self.pattern.source.kind.settings.family().map(|family| family.sample()) {
            self.members = Ok(vec![(member.clone(), self.job(&member, ""))]);
        }
    }

    pub fn jobs(&self) -> Vec<Result<JobConfig, Broken>> {
        match &self.members {
            Ok(members) => members.iter().map(|(_, job)| job.clone()).collect(),
            Err(error) if error.class() == Class::Invalid => {
                vec![Err(self.pattern.broken(self.pattern.origin.locate(&error.clone().under("source"))))]
            }
            Err(error) => vec![Err(self.pattern.broken(error.clone().at(format!("job \"{}\"", self.name()))))],
        }
    }

    fn job(&self, member: &Member, suffix: &str) -> Result<JobConfig, Broken> {
        let each =
            Each { suffix: self.each.suffix.clone() + suffix, found: member.variables.clone(), ..self.each.clone() };
        let broken = |error| Broken { name: self.name().to_owned() + suffix, ..self.pattern.broken(error) };
        let mut job = parse::job(&self.file, &each).map_err(broken)?;
        if let Some(family) = job.source.kind.settings.family() {
            let (settings, key) = (family.settings_of(member), family.key_of(member));
            job.source.kind.settings = settings;
            // The made-up member keeps the transforms of all, for `check` to try.
            if !suffix.is_empty() {
                job = job.for_member(key.as_deref());
            }
        }
        for sink in &mut job.sinks {
            if let Some(own) = sink.kind.settings.for_table(&member.name) {
                sink.kind.settings = own;
            }
        }
        job.origin.digest ^= u128::from(xxh3_64(member.detail.as_bytes()));
        Ok(job)
    }
}

/// What a member adds to its family's name. One that is too long for a job's name ends in its hash.
fn suffix(family: &str, member: &str) -> String {
    let (name, room) = (each::as_one_name(member), MAX_NAME_BYTES.saturating_sub(family.len() + 1));
    if name.len() <= room {
        return format!(".{name}");
    }
    format!(".{}-{:016x}", &name[..name.floor_char_boundary(room.saturating_sub(17))], xxh3_64(member.as_bytes()))
}
