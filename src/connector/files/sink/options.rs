//! A sink's checked settings.

use std::sync::Arc;

use chrono_tz::Tz;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, OnError, Raw, Supply};
use tidepoll_format::settings::{Compression, OutputFormat, WriteFormat};
use tidepoll_format::{FilterCommand, WriteOptions};
use tidepoll_volume::settings::VolumeSettings;
use tidepoll_volume::{Volume, path};

use super::done_text::DoneText;
use super::name_parts::NamePart;
use super::naming::{Namer, Subject};
use super::replacing::Replacing;
use crate::connector::files::marker::Marker;
use crate::connector::files::settings::{FileSink, IfExists};
use crate::connector::sink::Wholeness;

pub struct SinkOptions {
    pub volume: Arc<dyn Volume>,
    pub format: Arc<WriteOptions>,
    pub namer: Namer,
    pub marker: Option<Marker>,
    pub done_text: Option<DoneText>,
    /// In which a workbook shows its times.
    pub time_zone: Tz,
    pub if_exists: Option<IfExists>,
    pub replacing: Replacing,
    pub max_records: Option<u64>,
    pub max_bytes: Option<u64>,
    pub wholeness: Wholeness,
    pub write_empty: bool,
    /// Whether a poll without records empties the file that the last one wrote.
    pub follows_emptied_source: bool,
    /// For a snapshot in partitions, from which those without records are removed: the folder and the `file_name`.
    pub partition_layout: Option<String>,
    /// Whether ending a file may take long.
    pub is_packed: bool,
    /// What `format` leaves to be done as a file is stored, since thousands of compressors would not fit in memory.
    pub compress_later: Option<Compression>,
    pub command: Option<FilterCommand>,
}

impl SinkOptions {
    pub fn new(place: &dyn VolumeSettings, config: &FileSink, context: &Context) -> Result<Self> {
        let volume = place.open(context)?;
        let raw = context.raw != Raw::No;
        let mut format =
            WriteOptions::new(&if raw { WriteFormat::default() } else { config.write_format(context.time_zone) })?;
        let extension = format.extension();
        let namer = Namer::new(config.file_name.as_deref(), extension.clone(), context)?;
        refuse_senseless(config, &namer, raw)?;
        let compress_later = config.compress.filter(|_| namer.uses_fields() && extension.contains('.'));
        if compress_later.is_some() {
            format = WriteOptions::new(&WriteFormat { compress: None, ..config.write_format(context.time_zone) })?;
        }
        let marker = config.done_file.as_deref().map(Marker::new).transpose()?;
        if marker.as_ref().is_some_and(|marker| marker.of(&namer.sample()) == namer.sample()) {
            return Err(Error::setting("done_file", "`done_file` names the file itself"));
        }
        let crlf = config.fixed.as_ref().map_or(config.csv.crlf, |fixed| fixed.crlf);
        let done_text = config
            .done_text
            .as_deref()
            .map(|expression| DoneText::new(expression, crlf, context.time_zone))
            .transpose()?;
        let command = config.encode_command.as_ref().map(|words| FilterCommand::new("encode_command", words, context));
        let replacing = Replacing::new(config.if_exists, &namer, context)?;
        // Half a snapshot must not take the place of a whole one.
        let is_snapshot =
            replacing == Replacing::Snapshots && (context.supply == Supply::WholePolls || !namer.names_file_by_field());
        let is_of_polls = is_snapshot && context.supply == Supply::WholePolls;
        // When another sink has the poll read again, only all of its rows make a true snapshot.
        let wholeness = if is_of_polls && context.on_error == OnError::Block && !context.is_followed {
            Wholeness::Replacing
        } else if is_of_polls {
            Wholeness::Snapshot
        } else if config.whole || is_snapshot || context.gets_letters_by_origin {
            Wholeness::Whole
        } else {
            Wholeness::Parts
        };
        let has_all_partitions = is_of_polls || (is_snapshot && context.supply == Supply::StoredPolls);
        Ok(Self {
            replacing,
            follows_emptied_source: is_of_polls,
            // The files of another day are no part of today's snapshot.
            partition_layout: (has_all_partitions && namer.uses_fields() && !namer.uses_date())
                .then(|| format!("{}/{}", volume.location(), config.file_name.as_deref().unwrap_or_default())),
            volume,
            is_packed: format.is_compressed(),
            format,
            namer,
            marker,
            done_text,
            time_zone: context.time_zone,
            if_exists: config.if_exists,
            max_records: config.max_records,
            max_bytes: config.max_size.map(|size| size.0),
            wholeness,
            write_empty: config.write_empty,
            compress_later,
            command: command.transpose()?.map(|command| command.with_pass_env(&config.pass_env)),
        })
    }

    /// A reader that goes by `{seq}` would take `PAY000007-1.txt` for a second file with the number 7.
    pub fn may_number(&self) -> bool {
        self.if_exists.map_or(!self.namer.sets_seq_digits(), |if_exists| if_exists != IfExists::Error)
    }

    /// Whether files grow on this machine, and go to the volume only at the commit.
    pub fn stores_late(&self) -> bool {
        self.command.is_some() || self.namer.uses_fields() || self.format.is_workbook()
    }

    /// Whether the copy of a `raw` file can go on where it stopped. A checksum needs all of it in one go.
    pub fn may_resume(&self) -> bool {
        !self.stores_late() && self.done_text.is_none()
    }

    pub fn is_parquet(&self) -> bool {
        self.format.parquet_compression().is_some()
    }

    /// Whether a snapshot leaves no file of an earlier one in the folder.
    pub fn snapshot_replaces_all(&self) -> bool {
        let namer = &self.namer;
        !namer.uses(&NamePart::Stem) && !namer.uses_date() && (!namer.uses_fields() || self.partition_layout.is_some())
    }

    pub fn writes_empty(&self) -> bool {
        self.write_empty || self.follows_emptied_source
    }

    /// A bad record unless the file and its marker can be made.
    pub fn check_name(&self, subject: &Subject) -> Result<()> {
        let name = self.namer.name(subject, 0);
        let is_inside = !matches!(subject, Subject::Raw { file, .. } if !path::is_inside(file));
        if is_inside
            && self
                .marker
                .iter()
                .map(|marker| marker.of(&name))
                .chain([name.clone()])
                .all(|it| self.volume.can_name(&it))
        {
            return Ok(());
        }
        let (shown, help) = match subject {
            Subject::Raw { file, .. } => (file, "rename the file"),
            Subject::Records { .. } => (&name, "shorten the values that `file_name` uses"),
        };
        let why = format!("{:?} cannot be the name of a file in {}", path::text(shown), self.volume.location());
        Err(Error::bad_record(why).with_help(help))
    }
}

fn refuse_senseless(config: &FileSink, namer: &Namer, raw: bool) -> Result<()> {
    let (max_records, max_bytes) = (config.max_records, config.max_size.map(|size| size.0));
    let (has_seq, has_fields) = (namer.uses_seq(), namer.uses_fields());
    let is_split = max_records.is_some() || max_bytes.is_some();
    let as_is = "a `raw` file is copied as it is, so this key has no use";
    let name = config.file_name.as_deref().unwrap_or_default().to_lowercase();
    let is_named =
        |format: &&str| name.rsplit('/').next().is_some_and(|last| last.split('.').skip(1).any(|it| it == *format));
    if let Some(format) = ["csv", "xml", "xlsx", "parquet"].into_iter().find(is_named)
        && !raw
        && config.format.is_none()
        && !name.contains("{ext}")
        && !name.contains(".json")
    {
        return Err(Error::setting(
            "file_name",
            format!("the name says {format}, but the sink would write JSON Lines"),
        )
        .with_help(format!("set format = \"{format}\", or \"jsonl\" if that is meant")));
    }
    let conflicts = [
        ("format", raw && config.format.is_some_and(|format| format != OutputFormat::Raw), as_is),
        ("encoding", raw && config.encoding.is_some(), as_is),
        ("xml", raw && !config.xml.namespaces.is_empty(), as_is),
        ("fixed", raw && config.fixed.is_some(), as_is),
        ("csv", raw && (config.csv.footer.is_some() || !config.csv.totals.0.is_empty()), as_is),
        ("compress", raw && config.compress.is_some(), as_is),
        ("root", raw && config.root.is_some(), as_is),
        ("element", raw && config.element.is_some(), as_is),
        ("max_records", raw && max_records.is_some(), as_is),
        ("max_size", raw && max_bytes.is_some(), as_is),
        ("write_empty", raw && config.write_empty, as_is),
        ("file_name", raw && has_fields, "a `raw` file has no fields"),
        ("max_records", max_records == Some(0), "`max_records` must be at least 1"),
        ("max_size", max_bytes == Some(0), "`max_size` must be above 0"),
        (
            "max_size",
            max_bytes.is_some() && config.format == Some(OutputFormat::Xlsx),
            "a workbook's size is known only once it has ended: use `max_records`",
        ),
        (
            "done_text",
            config.done_text.is_some() && config.done_file.is_none(),
            "`done_text` is what `done_file` holds: set that too, such as \"{stem}.ctl\"",
        ),
        (
            "whole",
            config.whole && is_split,
            "`whole` makes one file, and `max_records` or `max_size` would make several",
        ),
        ("whole", config.whole && has_fields, "`whole` makes one file, and a field in `file_name` would make several"),
        (
            "write_empty",
            config.write_empty && has_fields,
            "an empty file has no record to fill the fields of `file_name`",
        ),
        (
            "file_name",
            is_split && !has_seq && config.if_exists == Some(IfExists::Replace),
            "each file would replace the one before it: put {seq} in `file_name`",
        ),
    ];
    conflicts.iter().find(|(_, applies, _)| *applies).map_or(Ok(()), |(key, _, why)| Err(Error::setting(key, why)))
}
