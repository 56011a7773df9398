//! What a Delta sink's settings come to, once it is known that they go together.

use std::sync::Arc;
use std::time::Duration;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};
use tidepoll_delta::{Draft, Folder, Snapshot, Table, Writing};
use tidepoll_format::settings::{Compression, CsvWriting, XmlWriting};
use tidepoll_record::Batch;
use tidepoll_volume::settings::{Protocol, VolumeSettings};

use crate::connector::capabilities::SinkCapabilities;
use crate::connector::files::settings::{FileSink, TableMode};

const DEFAULT_COMMIT_EVERY: Duration = Duration::from_secs(60);
/// The property that names the job whose mirror a table is.
const MIRROR_OF: &str = "tidepoll.mirrorOf";
const ESCAPED_IN_SUBFOLDER: &AsciiSet = &CONTROLS.add(b'/').add(b'\\').add(b'%');

pub struct DeltaPlan {
    pub job: String,
    pub folder: Arc<Folder>,
    /// Names the table's folder in a way that survives a move of the job with its folders.
    pub place: String,
    pub writing: Writing,
    key: Vec<String>,
    pub is_whole: bool,
    pub commit_every: Duration,
    /// As in `Context`.
    pub compares_sets: bool,
}

impl DeltaPlan {
    pub fn new(volume: &dyn VolumeSettings, keys: &FileSink, context: &Context) -> Result<Self> {
        let (protocol, is_mirror) = (volume.protocol(), keys.mode == Some(TableMode::Mirror));
        if protocol != Protocol::Local && !protocol.has_objects() {
            let why =
                "a Delta table needs a server that lets only one writer make a file, which SFTP and FTP do not promise";
            return Err(Error::setting("format", why)
                .with_help("use a sink of type file, s3 or azure, or format = \"parquet\""));
        } else if context.raw != Raw::No {
            return Err(Error::setting("format", "a Delta table takes records, not raw files"));
        } else if keys.key.is_some() && !is_mirror {
            return Err(Error::setting("key", "key does nothing for a table that is only added to")
                .with_help("add mode = \"mirror\", or remove it"));
        } else if keys.whole && is_mirror {
            return Err(Error::setting(
                "whole",
                "a Delta mirror holds a commit's keys in memory, so it must be free to commit",
            ));
        }
        refuse_keys_of_files(keys)?;
        let partition_by = keys.partition_by.as_ref().map(|names| names.distinct("partition_by")).transpose()?;
        let opened = volume.open(context)?;
        let (root, name) = (protocol.lasting_name(&*opened, context), keys.subfolder.clone().unwrap_or_default());
        Ok(Self {
            job: context.job.clone(),
            place: if name.is_empty() { root } else { format!("{root}/{name}") },
            folder: Folder::new(opened, name),
            writing: Writing {
                removes_rows: is_mirror,
                partition_by: partition_by.unwrap_or_default(),
                compression: keys.compress.unwrap_or(Compression::Zstd),
            },
            key: keys.key.as_ref().map(|key| key.distinct("key")).transpose()?.unwrap_or_default(),
            is_whole: keys.whole,
            commit_every: keys.commit_every.map_or(DEFAULT_COMMIT_EVERY, |period| period.0),
            compares_sets: context.compares_sets,
        })
    }

    pub fn is_mirror(&self) -> bool {
        self.writing.removes_rows
    }

    pub fn location(&self) -> &str {
        self.folder.location()
    }

    /// Whether the poll that `batch` is part of takes the place of all rows.
    pub fn replaces(&self, batch: &Batch) -> bool {
        self.is_mirror() && batch.source_table().is_some_and(|source| source.is_whole && source.key.is_empty())
    }

    /// The fields by which a record finds its row, if it does.
    pub fn key_for<'a>(&'a self, batch: &'a Batch) -> &'a [String] {
        match batch.source_table() {
            _ if !self.is_mirror() || self.replaces(batch) => &[],
            Some(source) if self.key.is_empty() => &source.key,
            _ => &self.key,
        }
    }

    /// As `key_for`. Fails if a mirror has no way to find a row.
    pub fn required_key<'a>(&'a self, batch: &'a Batch) -> Result<&'a [String]> {
        match self.key_for(batch) {
            [] if self.is_mirror() && !self.replaces(batch) => {
                Err(Error::needs_person("a mirror needs a key, or all of a table's rows in each poll")
                    .with_help("set the sink's `key`, or give the source `compare` and no `watermark`"))
            }
            key => Ok(key),
        }
    }

    /// The job whose mirror the table is, unless that is this one.
    pub fn other_owner<'a>(&self, snapshot: Option<&'a Snapshot>) -> Option<&'a str> {
        snapshot?.property(MIRROR_OF).filter(|job| *job != self.job)
    }

    pub fn is_claimed(&self, snapshot: Option<&Snapshot>) -> bool {
        snapshot.and_then(|snapshot| snapshot.property(MIRROR_OF)) == Some(&self.job)
    }

    /// `has_written` says that the sink has, perhaps under an earlier name of its job.
    pub fn draft(&self, table: &Table, has_written: bool) -> Result<Draft> {
        let mut draft = Draft::new(table, &self.writing)?;
        if let Some(job) = self.other_owner(table.snapshot()).filter(|_| !has_written) {
            let message = format!("the Delta table {} is the mirror of job \"{job}\"", self.location());
            return Err(Error::needs_person(message)
                .with_help("give this sink another folder; if that job is gone, remove the table's folder"));
        } else if draft.repartitions() && !has_written && !self.is_claimed(table.snapshot()) {
            // Two jobs would write it anew in turn.
            return Err(Error::needs_person(format!(
                "another job has given the Delta table {} other partitions",
                self.location()
            ))
            .with_help("remove `partition_by`, or give this sink another folder"));
        } else if self.is_mirror() {
            draft.set_property(MIRROR_OF, &self.job);
        }
        Ok(draft)
    }
}

pub fn capabilities(keys: &FileSink) -> SinkCapabilities {
    let is_mirror = keys.mode == Some(TableMode::Mirror);
    SinkCapabilities {
        has_columns: true,
        takes_deletes: true,
        refuses_deletes: !is_mirror,
        is_whole: keys.whole,
        may_replace: is_mirror,
        row_key: keys.key.clone().unwrap_or_default().0,
        is_mirror,
        can_be_audited: is_mirror,
        ..Default::default()
    }
}

/// For one table of a family. The name is a server's, and must not lead elsewhere.
pub fn subfolder(table: &str) -> String {
    let escape = |letter: char| match letter.is_ascii() {
        true => utf8_percent_encode(letter.encode_utf8(&mut [0; 4]), ESCAPED_IN_SUBFOLDER).to_string(),
        false => letter.to_string(),
    };
    let name: String = table.chars().map(escape).collect();
    // Azure cuts a dot off the end of a name.
    let name = name.strip_suffix('.').map_or_else(|| name.clone(), |rest| format!("{rest}%2E"));
    name.strip_prefix('.').map_or_else(|| name.clone(), |rest| format!("%2E{rest}"))
}

/// For a sink that writes plain files.
pub fn refuse_its_keys(keys: &FileSink) -> Result<()> {
    let given = [
        ("mode", keys.mode.is_some()),
        ("key", keys.key.is_some()),
        ("partition_by", keys.partition_by.is_some()),
        ("commit_every", keys.commit_every.is_some()),
    ];
    refuse_any(&given, "applies only to format = \"delta\"")
}

fn refuse_keys_of_files(keys: &FileSink) -> Result<()> {
    let given = [
        ("file_name", keys.file_name.is_some()),
        ("done_file", keys.done_file.is_some()),
        ("done_text", keys.done_text.is_some()),
        ("write_empty", keys.write_empty),
        ("encode_command", keys.encode_command.is_some()),
        ("if_exists", keys.if_exists.is_some()),
        ("max_records", keys.max_records.is_some()),
        ("max_size", keys.max_size.is_some()),
        ("encoding", keys.encoding.is_some()),
        ("root", keys.root.is_some()),
        ("element", keys.element.is_some()),
        ("csv", keys.csv != CsvWriting::default()),
        ("fixed", keys.fixed.is_some()),
        ("xml", keys.xml != XmlWriting::default()),
    ];
    refuse_any(&given, "has no meaning for a Delta table, which makes its own files")
}

fn refuse_any(given: &[(&str, bool)], why: &str) -> Result<()> {
    let first = given.iter().find(|(_, is_given)| *is_given);
    first.map_or(Ok(()), |(key, _)| Err(Error::setting(key, format!("`{key}` {why}"))))
}
