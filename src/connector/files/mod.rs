//! Files in a folder, on any kind of volume.

mod marker;
pub mod settings;
mod sink;
mod source;
#[cfg(test)]
mod volume_tests;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use tidepoll_base::error::Result;
use tidepoll_config::{Context, Supply};
use tidepoll_volume::settings::{Protocol, VolumeKeys};

use self::settings::{FileSink, FileSource, IfExists, OnChange};
use super::capabilities::{SinkCapabilities, SourceCapabilities};
use super::channel::Channel;
use super::settings::{BuiltSource, SinkSettings, SourceSettings, as_format, at_server};
use super::sink::Built;

pub const FILE_STARTER: &str = include_str!("starters/file.toml");
pub const SFTP_STARTER: &str = include_str!("starters/sftp.toml");
pub const S3_STARTER: &str = include_str!("starters/s3.toml");
pub const FTP_STARTER: &str = include_str!("starters/ftp.toml");

/// The keys of a source or sink, with the protocol that its `type` names.
#[derive(Debug)]
pub struct OnVolume<T> {
    protocol: Protocol,
    keys: T,
}

pub fn source_on(protocol: Protocol) -> impl Fn(FileSource) -> OnVolume<FileSource> {
    move |keys| OnVolume { protocol, keys }
}

pub fn sink_on(protocol: Protocol) -> impl Fn(FileSink) -> OnVolume<FileSink> {
    move |keys| OnVolume { protocol, keys }
}

impl SourceSettings for OnVolume<FileSource> {
    fn build(&self, context: &Context) -> Result<BuiltSource> {
        source::build(self.protocol, &self.keys, context).map(BuiltSource::from)
    }

    fn channel(&self, context: &Context) -> Option<Channel> {
        folder(self.protocol, self.keys.place(), self.keys.recursive, context)
    }

    fn would_take(&self, context: &Context, file: &[u8]) -> Result<bool> {
        Ok(self.protocol == Protocol::Local && source::would_take(&self.keys, context, file)?)
    }

    fn capabilities(&self) -> SourceCapabilities {
        let gives_whole_sets = self.keys.on_change != OnChange::Append;
        SourceCapabilities {
            supply: if gives_whole_sets { Supply::WholeFiles } else { Supply::FileParts },
            gives_whole_sets,
            is_raw: self.keys.is_raw(),
            // A server may remove a file once it has been fetched.
            can_be_sampled: self.protocol == Protocol::Local,
            ..Default::default()
        }
    }
}

impl SinkSettings for OnVolume<FileSink> {
    fn build(&self, context: &Context) -> Result<Built> {
        sink::build(self.protocol, &self.keys, context)
    }

    fn distinction(&self) -> String {
        let format = as_format(self.keys.format);
        if self.protocol == Protocol::Local {
            format
        } else {
            format!("{} {format}", at_server(self.keys.url.as_ref()))
        }
    }

    fn channel(&self, context: &Context) -> Option<Channel> {
        let makes_folders = self.keys.file_name.as_ref().is_some_and(|name| name.contains('/'));
        folder(self.protocol, self.keys.place(), makes_folders, context)
    }

    fn sample_file(&self, context: &Context) -> Result<Option<Vec<u8>>> {
        (self.protocol == Protocol::Local).then(|| sink::sample_path(&self.keys, context)).transpose()
    }

    fn capabilities(&self) -> SinkCapabilities {
        let repeats_names = self.keys.file_name.as_ref().is_some_and(|name| !name.contains("{seq}"));
        SinkCapabilities {
            writes_empty: self.keys.write_empty,
            streams_files: true,
            is_whole: self.keys.whole || (repeats_names && self.keys.if_exists == Some(IfExists::Replace)),
            ..Default::default()
        }
    }
}

fn folder(protocol: Protocol, place: VolumeKeys<'_>, is_deep: bool, context: &Context) -> Option<Channel> {
    let server = at_server(place.url);
    let path = PathBuf::from(OsStr::from_bytes(tidepoll_volume::open(protocol, place, context).ok()?.root()));
    Some(if protocol == Protocol::Local {
        Channel::local_folder(&path, is_deep)
    } else {
        Channel::Folder { server, path, is_deep }
    })
}
