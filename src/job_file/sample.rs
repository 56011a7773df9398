//! A job as `preview --input` runs it: from one file, in the job's format and through its transforms, to stdout. The
//! rest of the job file is dropped before variables are filled in, so no secret or server is needed.

use std::path::Path;

use tidepoll_base::error::Result;
use tidepoll_config::shared::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::job::{JobConfig, find_sink};
use super::parse::{self, JobFile};
use super::selection::{blame_broken_file, is_member, unknown_job};
use super::{family, load};

const JOB_KEYS: &[&str] = &["name", "time_zone", "on_error", "max_record_size", "source", "transform"];
const FORMAT_KEYS: &[&str] =
    &["format", "encoding", "records", "decode_command", "csv", "xml", "fixed", "sheet", "members", "allow_empty"];

/// The job `name` of the job files at `path`, reading all of `folder`, with the transforms of `sink` if one is named.
pub fn sample(path: &Path, name: &str, folder: &Path, sink: Option<&str>) -> Result<JobConfig> {
    let (mut known, mut broken) = (Vec::new(), Vec::new());
    for path in load::job_files(path)? {
        let read = JobFile::read(&path).and_then(|file| Ok((family::rows(&file)?, file)));
        let ((family, rows), file) = match read {
            Err(error) if load::likely_name(&path) == name || is_member(name, &load::likely_name(&path)) => {
                return Err(error);
            }
            Err(error) => {
                broken.push((load::likely_name(&path), path, error));
                continue;
            }
            Ok(read) => read,
        };
        // Any member shows what its family does, so the family's own name stands for the first.
        match rows.iter().find(|row| family == name || family.clone() + &row.suffix == name) {
            Some(row) => return parse::narrowed(&file, row, &|top| narrow(top, folder, sink)),
            None => known.extend(rows.iter().map(|row| family.clone() + &row.suffix)),
        }
    }
    let faults = broken.iter().map(|(name, file, error)| (name.as_str(), file.as_path(), error));
    Err(blame_broken_file(name, unknown_job(name, known.iter().map(String::as_str)), faults))
}

fn narrow(top: &mut DeTable, folder: &Path, sink: Option<&str>) -> Result<()> {
    let sinks = top.remove("sink").map(Spanned::into_inner);
    let mut sink = match (sink, sinks) {
        (Some(name), Some(DeValue::Array(sinks))) => named(sinks.into_iter().map(Spanned::into_inner).collect(), name)?,
        (Some(name), sinks) => named(sinks.into_iter().collect(), name)?,
        (None, _) => DeTable::new(),
    };
    keep(&mut sink, &["transform"]);
    set(&mut sink, "type", DeValue::String("stdout".into()));
    keep(top, JOB_KEYS);
    set(top, "sink", DeValue::Table(sink));
    if let Some(DeValue::Table(source)) = top.get_mut("source").map(Spanned::get_mut) {
        keep(source, FORMAT_KEYS);
        set(source, "type", DeValue::String("file".into()));
        set(source, "path", DeValue::String(folder.to_string_lossy().replace("${", "$${").into()));
        set(source, "settle", DeValue::String("0s".into()));
        set(source, "default_excludes", DeValue::Boolean(false));
    }
    Ok(())
}

/// The sink with this `name`, or the only one of this `type`.
fn named<'t>(sinks: Vec<DeValue<'t>>, wanted: &str) -> Result<DeTable<'t>> {
    let word = |sink: &DeValue, key: &str| sink.get(key).and_then(|word| word.get_ref().as_str().map(str::to_owned));
    let names: Vec<String> =
        sinks.iter().map(|sink| word(sink, "name").or(word(sink, "type")).unwrap_or_default()).collect();
    let index = find_sink(&names.iter().map(String::as_str).collect::<Vec<_>>(), wanted)?;
    Ok(sinks[index].as_table().cloned().unwrap_or_else(DeTable::new))
}

fn keep(table: &mut DeTable, keys: &[&str]) {
    *table = table.clone().into_iter().filter(|(key, _)| keys.iter().any(|kept| key.get_ref() == kept)).collect();
}

fn set<'t>(table: &mut DeTable<'t>, key: &'static str, value: DeValue<'t>) {
    table.insert(Spanned::new(0..0, key.into()), Value::new(0..0, value));
}
