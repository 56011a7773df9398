//! When a file may take the place of an earlier one: only if it stands for all that the earlier one held.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw, Supply};
use tidepoll_format::MAX_SHEET_RECORDS;
use tidepoll_record::Batch;

use super::naming::{Namer, Subject};
use crate::connector::files::settings::IfExists;

/// What a sink does about a name that is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Replacing {
    Never,
    /// The default for `raw`: a file that stays in its source replaces its own earlier copy.
    OwnCopy,
    /// Each name has a `{seq}` of its own, or the files are `raw`.
    Always,
    /// A whole source file or poll replaces the one before it.
    Snapshots,
    /// Each file is named by the fields of one record, whose latest version it holds.
    Versions,
}

impl Replacing {
    pub fn new(if_exists: Option<IfExists>, namer: &Namer, context: &Context) -> Result<Self> {
        Ok(match (if_exists, context.supply) {
            (None, _) if namer.keeps_raw_files_apart() => Self::OwnCopy,
            (None | Some(IfExists::Number | IfExists::Error), _) => Self::Never,
            _ if namer.uses_seq() || context.raw != Raw::No => Self::Always,
            (_, Supply::WholePolls | Supply::StoredPolls | Supply::WholeFiles) => Self::Snapshots,
            _ if namer.names_file_by_field() => Self::Versions,
            (_, Supply::Changes) if !namer.uses_date() && !namer.uses_fields() => {
                let why =
                    "each file would replace the one before it, but this sink gets only what is new or has changed";
                return Err(Error::setting("if_exists", why).with_help(
                    "for a snapshot, read all rows at each poll with watermark = \"none\". To keep the changes, remove `if_exists`",
                ));
            }
            (_, Supply::Changes | Supply::FileParts) => Self::Never,
        })
    }

    /// `is_fragment` says that an earlier file of the same name may hold records that this one lacks.
    pub fn replaces(self, subject: &Subject, is_fragment: bool) -> bool {
        match self {
            Self::Never => false,
            Self::OwnCopy => matches!(subject, Subject::Raw { is_moved: false, .. }),
            Self::Always => true,
            Self::Snapshots | Self::Versions => !is_fragment,
        }
    }
}

/// The key of the batch's table, unless a transform has renamed or dropped it.
fn known_key(batch: &Batch) -> Option<&[String]> {
    let key = &batch.source_table()?.key;
    let is_kept = |field: &String| batch.len() == 0 || batch.record(0).field(field).is_some();
    (!key.is_empty() && key.iter().all(is_kept)).then_some(key.as_slice())
}

/// The batch's key, if each row replaces a file of its own by it.
pub fn row_key<'a>(replacing: Replacing, namer: &Namer, batch: &'a Batch) -> Option<&'a [String]> {
    let replaces = matches!(replacing, Replacing::Snapshots | Replacing::Versions) && namer.names_file_by_field();
    known_key(batch).filter(|key| replaces && key.iter().all(|field| namer.uses_field(field)))
}

/// Under `Versions` and without a `row_key`, fails if different records get one name. `in_file` is how many the file at
/// hand has.
pub fn require_name_for_each_record(batch: &Batch, in_file: u64) -> Result<()> {
    if known_key(batch).is_none() && in_file <= 1 {
        return Ok(());
    }
    let message = "several records get the same `file_name`, and this sink gets only what is new or has changed, \
                   so if_exists = \"replace\" would drop the earlier ones";
    Err(Error::needs_person(message).with_help(
        "remove `if_exists`, name each file by its record's key, or read all rows at each poll with watermark = \"none\"",
    ))
}

pub fn snapshot_would_split() -> Error {
    Error::needs_person(
        "a record has other fields or types than the file's first ones, and one file must replace the last",
    )
    .with_help("that file stays as it was. Give all records the same fields with a `map`, or use format = \"jsonl\"")
}

pub fn snapshot_outgrows_sheet() -> Error {
    Error::needs_person(format!(
        "there are more than the {MAX_SHEET_RECORDS} records or 16384 fields that a sheet holds, and one workbook must replace the last"
    ))
    .with_help("that file stays as it was. Put {seq} in `file_name`, or use format = \"csv\"")
}

pub fn snapshot_too_wide(most: usize) -> Error {
    Error::needs_person(format!("the records go to {most} files or more, which is too many to replace at once"))
        .with_help(
            "the earlier files stay as they were. Use fields with fewer values in `file_name`, or remove `if_exists`",
        )
}
