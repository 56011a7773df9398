//! Files in a folder, on any kind of volume.

mod delta;
pub mod mail;
mod marker;
pub mod settings;
mod sink;
mod source;
#[cfg(test)]
mod volume_tests;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use tidepoll_base::error::Result;
use tidepoll_config::keys::With;
use tidepoll_config::{Context, Supply};
use tidepoll_format::settings::{FixedReading, OutputFormat};
use tidepoll_store::Scope;
use tidepoll_volume::settings::{Protocol, VolumeSettings};

use self::settings::{FileSink, FileSource, IfExists, OnChange};
use self::sink::name_parts::{self, NamePart};
pub use self::source::GAP_ALLOWANCES;
use super::audit::AuditedSink;
use super::capabilities::{SinkCapabilities, SourceCapabilities};
use super::channel::Channel;
use super::ranged::{Ranged, WatermarkRange};
use super::settings::{BuiltSource, SinkSettings, SourceSettings, as_format, at_server};
use super::sink::Built;

pub const FILE_STARTER: &str = include_str!("starters/file.toml");
pub const SFTP_STARTER: &str = include_str!("starters/sftp.toml");
pub const S3_STARTER: &str = include_str!("starters/s3.toml");
pub const AZURE_STARTER: &str = include_str!("starters/azure.toml");
pub const MAIL_STARTER: &str = include_str!("starters/mail.toml");
pub const FTP_STARTER: &str = include_str!("starters/ftp.toml");

impl<V: VolumeSettings> SourceSettings for With<V, FileSource> {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        let With(volume, keys) = self;
        source::build(volume, keys, context).map(BuiltSource::from)
    }

    fn channel(&self, context: &Context) -> Option<Channel> {
        let With(volume, keys) = self;
        folder(volume, keys.recursive, context)
    }

    fn ranged(&self, context: &Context, range: WatermarkRange) -> Result<Box<dyn Ranged>> {
        let With(volume, keys) = self;
        source::ranged(volume, keys, context, range)
    }

    fn fixed_width(&self) -> Option<&FixedReading> {
        let With(_, keys) = self;
        keys.fixed.as_ref()
    }

    fn would_take(&self, context: &Context, file: &[u8]) -> Result<bool> {
        let With(volume, keys) = self;
        Ok(volume.protocol() == Protocol::Local && source::would_take(volume, keys, context, file)?)
    }

    fn capabilities(&self) -> SourceCapabilities {
        let With(volume, keys) = self;
        let gives_whole_sets = keys.on_change != OnChange::Append;
        SourceCapabilities {
            supply: if gives_whole_sets { Supply::WholeFiles } else { Supply::FileParts },
            gives_whole_sets,
            only_news_by: Some(("on_change", "remove it, so that a file which changes is read whole")),
            is_raw: keys.is_raw(),
            has_sequence: keys.sequence.is_some(),
            // A server may remove a file once it has been fetched.
            can_be_sampled: volume.protocol() == Protocol::Local,
            ..Default::default()
        }
    }
}

impl<V: VolumeSettings + Clone> SinkSettings for With<V, FileSink> {
    fn build(&self, context: &Context) -> Result<Built> {
        let With(volume, keys) = self;
        if keys.is_delta() {
            return delta::build(volume, keys, context);
        }
        delta::refuse_its_keys(keys)?;
        sink::build(volume, keys, context)
    }

    fn for_table(&self, table: &str) -> Option<Arc<dyn SinkSettings>> {
        let With(volume, keys) = self;
        let own = keys.is_delta().then(|| FileSink { subfolder: Some(delta::subfolder(table)), ..keys.clone() })?;
        Some(Arc::new(With(volume.clone(), own)))
    }

    fn audited(&self, context: &Context, _state: &Scope) -> Result<Option<Box<dyn AuditedSink>>> {
        let With(volume, keys) = self;
        if keys.is_delta() { delta::audited(volume, keys, context) } else { Ok(None) }
    }

    fn distinction(&self) -> String {
        let With(volume, keys) = self;
        let format = as_format(keys.format);
        if volume.protocol() == Protocol::Local { format } else { format!("{} {format}", at_server(volume.url())) }
    }

    fn channel(&self, context: &Context) -> Option<Channel> {
        let With(volume, keys) = self;
        let makes_folders = keys.file_name.as_ref().is_some_and(|name| name.contains('/'));
        folder(volume, makes_folders, context)
    }

    fn sample_file(&self, context: &Context) -> Result<Option<Vec<u8>>> {
        let With(volume, keys) = self;
        let sample = || match keys.is_delta() {
            true => Ok(tidepoll_volume::path::join(volume.open(context)?.root(), b"part-0.parquet")),
            false => sink::sample_path(volume, keys, context),
        };
        (volume.protocol() == Protocol::Local).then(sample).transpose()
    }

    fn capabilities(&self) -> SinkCapabilities {
        let With(_, keys) = self;
        if keys.is_delta() {
            return delta::capabilities(keys);
        }
        let parts = keys.file_name.as_deref().and_then(|name| name_parts::parse(name).ok());
        let has = |wanted: fn(&NamePart) -> bool| parts.iter().flatten().any(wanted);
        let is_numbered = has(|part| matches!(part, NamePart::Seq(_)));
        let repeats_names = keys.file_name.is_some() && !is_numbered;
        let last_part = keys.file_name.as_deref().and_then(|name| name.rsplit('/').next());
        let has_stem = has(|part| *part == NamePart::Stem);
        let replaces_files = repeats_names && keys.if_exists == Some(IfExists::Replace);
        SinkCapabilities {
            has_file_for_each_record: last_part.is_some_and(|name| name.contains("{.")),
            series: keys.file_name.clone().filter(|_| is_numbered),
            has_file_for_each_origin: has_stem,
            overwrites: replaces_files && !has_stem,
            writes_tables: !matches!(
                keys.format,
                None | Some(OutputFormat::Json | OutputFormat::Jsonl | OutputFormat::Xml)
            ),
            writes_empty: keys.write_empty,
            streams_files: true,
            is_whole: keys.whole || replaces_files,
            ..Default::default()
        }
    }
}

fn folder(volume: &dyn VolumeSettings, is_deep: bool, context: &Context) -> Option<Channel> {
    let server = at_server(volume.url());
    let path = PathBuf::from(OsStr::from_bytes(volume.open(context).ok()?.root()));
    Some(if volume.protocol() == Protocol::Local {
        Channel::local_folder(&path, is_deep)
    } else {
        Channel::Folder { server, path, is_deep }
    })
}
