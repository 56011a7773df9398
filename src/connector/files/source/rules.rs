//! Which files of a folder are data, by name and size alone.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use tidepoll_base::error::{Error, Result};
use tidepoll_volume::{Filter, OWN_PREFIX, path};

use super::log_names;
use super::temporary::{is_system_folder, is_temporary_file, is_temporary_folder};
use crate::connector::files::marker::Marker;
use crate::connector::files::settings::{FileSource, OnChange};

pub struct Rules {
    include: Option<GlobSet>,
    /// Those of `include` that ask for a temporary name in so many words, such as `*.partial`.
    included_anyway: Option<GlobSet>,
    exclude: Option<GlobSet>,
    excluded_folders: Option<GlobSet>,
    /// The folders of `move_to` and `failed_to`.
    move_targets: Option<GlobSet>,
    default_excludes: bool,
    recursive: bool,
    follows_logs: bool,
    min_size: u64,
    max_size: u64,
    pub marker: Option<Marker>,
    /// In a mailbox: only an attachment's own name counts, and a message has none.
    pub judges_attachments: bool,
}

/// Why a file is not data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    Own,
    Nested,
    MovedAway,
    Temporary,
    System,
    Marker,
    Excluded,
    NotIncluded,
    TooSmall,
    TooLarge,
}

impl fmt::Display for SkipReason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Own => "it is one of tidepoll's own files",
            Self::Nested => "it is in a subfolder, and `recursive` is false",
            Self::MovedAway => "it is in the folder of `move_to` or `failed_to`",
            Self::Temporary => "its name is that of a hidden or temporary file, and `default_excludes` is true",
            Self::System => "it is in a folder that the file system keeps for itself",
            Self::Marker => "it is a `done_file` marker",
            Self::Excluded => "it matches `exclude`",
            Self::NotIncluded => "it does not match `include`",
            Self::TooSmall => "it is smaller than `min_size`",
            Self::TooLarge => "it is larger than `max_size`",
        })
    }
}

impl Rules {
    /// `move_targets` are globs of the folders that files are moved to.
    pub fn new(config: &FileSource, move_targets: &[String]) -> Result<Self> {
        let (min_size, max_size) = (config.min_size.map_or(0, |it| it.0), config.max_size.map_or(u64::MAX, |it| it.0));
        if min_size > max_size {
            return Err(Error::setting("min_size", "`min_size` is above `max_size`, so no file could match"));
        }
        let (include, exclude) = (&config.include.0, &config.exclude.0);
        let nested = |glob: &&String| !glob.starts_with("**/") && anchored(glob).is_some_and(|glob| glob.contains('/'));
        if let Some(glob) = include.iter().find(nested).filter(|_| !config.recursive) {
            return Err(Error::setting("include", format!("\"{glob}\" names a subfolder, but `recursive` is false"))
                .with_help("set recursive = true"));
        }
        // A wildcard such as `*old*` is meant for files, and must not hide a whole folder by chance.
        let folders = exclude.iter().filter_map(|glob| match widen(glob) {
            wide if wide.ends_with("/**") => wide.strip_suffix("/**").map(str::to_owned),
            wide => (!glob.contains(['*', '?', '['])).then_some(wide),
        });
        let asks_for_temporary = |glob: &&String| {
            let name = path::split(glob.as_bytes()).1;
            !name.starts_with(b".") && is_temporary_file(name)
        };
        Ok(Self {
            included_anyway: compile(
                "include",
                include.iter().filter(asks_for_temporary).map(|glob| widen(glob)),
                true,
            )?,
            include: compile("include", include.iter().map(|glob| widen(glob)), true)?,
            exclude: compile("exclude", exclude.iter().map(|glob| widen(glob)), true)?,
            excluded_folders: compile("exclude", folders, true)?,
            move_targets: compile("move_to", move_targets.iter().cloned(), false)?,
            default_excludes: config.default_excludes.unwrap_or(true),
            recursive: config.recursive,
            follows_logs: config.on_change == OnChange::Append,
            min_size,
            max_size,
            marker: config.done_file.as_deref().map(Marker::new).transpose()?,
            judges_attachments: false,
        })
    }

    /// Judges the folders on the way too, which a listing has already done.
    pub fn refuse_path(&self, file: &[u8]) -> Option<SkipReason> {
        if self.judges_attachments {
            let (message, name) = path::split(file);
            return self.refuse_file(name).filter(|_| !message.is_empty());
        }
        let mut folders = memchr::memchr_iter(b'/', file).map(|at| &file[..at]);
        folders.find_map(|folder| self.refuse_folder(folder)).or_else(|| self.refuse_file(file))
    }

    /// Whether the globs leave it out, but it may hold the last lines of a log that they take.
    pub fn is_rotated_log(&self, file: &[u8]) -> bool {
        self.follows_logs
            && matches!(self.refuse_file(file), Some(SkipReason::NotIncluded | SkipReason::Excluded))
            && log_names::parse(file).is_some_and(|name| self.refuse_file(&name.live).is_none())
    }

    pub fn has_include(&self) -> bool {
        self.include.is_some()
    }

    pub fn refuse_size(&self, size: u64) -> Option<SkipReason> {
        first([(size < self.min_size, SkipReason::TooSmall), (size > self.max_size, SkipReason::TooLarge)])
    }

    fn is_included_anyway(&self, file: &[u8]) -> bool {
        matches(&self.included_anyway, file) && !path::split(file).1.starts_with(b".")
    }

    fn refuse_folder(&self, folder: &[u8]) -> Option<SkipReason> {
        first([
            (matches(&self.move_targets, folder), SkipReason::MovedAway),
            (!self.recursive, SkipReason::Nested),
            (is_system_folder(path::split(folder).1), SkipReason::System),
            (self.default_excludes && is_temporary_folder(path::split(folder).1), SkipReason::Temporary),
            (matches(&self.excluded_folders, folder), SkipReason::Excluded),
        ])
    }

    fn refuse_file(&self, file: &[u8]) -> Option<SkipReason> {
        let name = path::split(file).1;
        first([
            (name.starts_with(OWN_PREFIX.as_bytes()), SkipReason::Own),
            (self.marker.as_ref().is_some_and(|marker| marker.matches(name)), SkipReason::Marker),
            (self.default_excludes && is_temporary_file(name) && !self.is_included_anyway(file), SkipReason::Temporary),
            (matches(&self.exclude, file), SkipReason::Excluded),
            (self.include.is_some() && !matches(&self.include, file), SkipReason::NotIncluded),
        ])
    }
}

impl Filter for Rules {
    fn enters(&self, folder: &[u8]) -> bool {
        self.refuse_folder(folder).is_none()
    }

    fn wants(&self, file: &[u8]) -> bool {
        self.refuse_file(file).is_none() || self.is_rotated_log(file)
    }

    fn wants_hidden(&self) -> bool {
        !self.default_excludes
    }
}

fn first<const N: usize>(tests: [(bool, SkipReason); N]) -> Option<SkipReason> {
    tests.into_iter().find_map(|(applies, refusal)| applies.then_some(refusal))
}

fn matches(globs: &Option<GlobSet>, path: &[u8]) -> bool {
    globs.as_ref().is_some_and(|globs| globs.is_match(OsStr::from_bytes(path)))
}

/// A glob that starts at the source's folder, without a leading `./` or `/`. `None` for a bare name.
fn anchored(glob: &str) -> Option<&str> {
    glob.contains('/').then(|| glob.strip_prefix("./").or_else(|| glob.strip_prefix('/')).unwrap_or(glob))
}

/// The glob over whole relative paths that a user's glob stands for.
fn widen(glob: &str) -> String {
    match anchored(glob) {
        Some(folder) if folder.ends_with('/') => format!("{folder}**"),
        Some(path) => path.to_owned(),
        None => format!("**/{glob}"),
    }
}

fn compile(key: &str, globs: impl Iterator<Item = String>, any_case: bool) -> Result<Option<GlobSet>> {
    let wrong = |error: globset::Error| Error::setting(key, format!("`{key}` holds a wrong glob: {}", error.kind()));
    let (mut set, mut any) = (GlobSetBuilder::new(), false);
    for glob in globs {
        // globset folds the case of ASCII letters only.
        let mut spellings = vec![glob.clone()];
        if any_case && !glob.is_ascii() {
            spellings.extend([glob.to_lowercase(), glob.to_uppercase()]);
        }
        for glob in spellings {
            set.add(GlobBuilder::new(&glob).case_insensitive(any_case).literal_separator(true).build().map_err(wrong)?);
        }
        any = true;
    }
    any.then(|| set.build().map_err(wrong)).transpose()
}
