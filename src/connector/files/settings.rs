//! The keys of sources and sinks of files.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Period, Scalar, Size};
use tidepoll_format::settings::{
    Compression, CsvReading, CsvWriting, FixedReading, FixedWriting, Format, OutputFormat, ReadFormat, SheetChoice,
    WriteFormat, XmlReading, XmlWriting,
};

/// Reads the files of a folder.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSource {
    /// Globs of the files to take, blind to case. One without `/` matches the name at any depth. Default: all.
    #[serde(default)]
    pub include: Names,
    /// Globs of the files to leave out. Default: none.
    #[serde(default)]
    pub exclude: Names,
    /// Whether dot files, unfinished uploads such as `*.tmp` and `*.part`, and markers such as `_SUCCESS` are left out
    /// too. Default: true.
    pub default_excludes: Option<bool>,
    /// Whether subfolders are polled. Default: false.
    #[serde(default)]
    pub recursive: bool,
    /// Smaller files are left out. Default: none.
    pub min_size: Option<Size>,
    /// Larger files are left out. Default: none.
    pub max_size: Option<Size>,
    /// Which files are new, and their order. Default: `modified`.
    #[serde(default)]
    pub watermark: Watermark,
    /// Only files after this time (or name) are taken; `"now"` skips what the first poll finds. Default: none.
    pub start_after: Option<Scalar>,
    /// A file is ready once unchanged this long. Default: `"5s"` local, `"30s"` remote, `"0s"` with `append`
    /// and on S3 and Azure.
    pub settle: Option<Period>,
    /// Instead, a file is ready once this marker exists, such as `"{name}.done"` or `"{stem}.ok"`. Default: none.
    pub done_file: Option<String>,
    /// What a delivered file gives when it changes. Default: `reread`.
    #[serde(default)]
    pub on_change: OnChange,
    /// What happens to a file whose bytes were delivered before under another name. Default: `deliver`.
    #[serde(default)]
    pub duplicates: Duplicates,
    /// A regular expression whose group is the number in a file's name, such as `'orders_(\d+)'`. Files go in that order,
    /// and a gap blocks. Default: none.
    pub sequence: Option<String>,
    /// What happens to a file once all its records have succeeded. Default: `keep`.
    #[serde(default)]
    pub after: After,
    /// The folder for `after = "move"`, from the source's folder. May hold `{date}`. Default: none.
    pub move_to: Option<String>,
    /// Under `dead-letter`, the folder for a file that is unreadable as a whole. Default: the file stays.
    pub failed_to: Option<String>,
    /// Local: also poll at once when the folder changes. Default: false.
    #[serde(default)]
    pub watch: bool,
    /// `true` parses the whole file before delivering any of it, so that one unreadable record holds back all. `false`
    /// delivers records as they are read. Default: under `decode_command`, `footer_check`, `sequence` or a `whole`
    /// sink, nothing is delivered before the file's end, command and trailer prove good.
    pub atomic: Option<bool>,
    /// How bytes become records. Default: by extension, else by content.
    pub format: Option<Format>,
    /// The text's encoding, such as `"windows-1252"`. Default: detected.
    pub encoding: Option<String>,
    /// A filter that the bytes pass through first, such as `["base64", "-d"]`, also for `raw` files. For PGP, see
    /// [Bank files](bank-files.md#pgp). Default: none.
    pub decode_command: Option<Vec<String>>,
    /// Variables that `decode_command` gets although a job file names them, or they hold the API token. Default: none.
    #[serde(default)]
    pub pass_env: Names,
    /// The dotted path to the records in JSON or XML. Default: the top array, or the root's children.
    pub records: Option<String>,
    /// Whether a document that lacks the last step of `records` has no records, rather than being unreadable.
    /// Default: false, except for an XML file once that path has given this job a record.
    pub allow_empty: Option<bool>,
    /// How CSV is read. Default: detected.
    #[serde(default)]
    pub csv: CsvReading,
    /// How XML is read.
    #[serde(default)]
    pub xml: XmlReading,
    /// With format = "fixed": where its fields stand.
    pub fixed: Option<FixedReading>,
    /// The sheet of a workbook: a name, or a position from 1. Default: the only visible one with data.
    pub sheet: Option<SheetChoice>,
    /// Globs of the members of a zip file to read, blind to case. Default: all.
    #[serde(default)]
    pub members: Names,
}

/// Writes files into a folder.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSink {
    /// May hold `{job}`, `{seq}`, `{seq:6}`, `{stem}`, `{ext}`, `{date}`, `{date-1d:%Y%m%d}`, a field as `{.shop}` or
    /// `{.at:%Y-%m-%d}`, and folders. Default: `"{job}-{seq}.{ext}"`; a `raw` file keeps its name.
    pub file_name: Option<String>,
    /// A marker that appears after each file, such as `"{name}.done"` or `"{stem}.ok"`. Default: none.
    pub done_file: Option<String>,
    /// jq over the file's `{name, count, size, sha256}`. Each result is a line of `done_file`. Default: it is empty.
    pub done_text: Option<String>,
    /// Whether each source file or poll lands in one commit, or not at all. Default: false.
    #[serde(default)]
    pub whole: bool,
    /// Whether a poll that gives this sink no record still writes a file. Default: false.
    #[serde(default)]
    pub write_empty: bool,
    /// A filter that each finished file passes through, such as `["gpg", "--batch", "-e", "-r", "partner"]`.
    /// Default: none.
    pub encode_command: Option<Vec<String>>,
    /// Variables that `encode_command` gets although a job file names them, or they hold the API token. Default: none.
    #[serde(default)]
    pub pass_env: Names,
    /// What to do when the name is taken. Default: `replace` for a `raw` file that stays in its source, `error` for
    /// a name with `{seq:6}` or the like, else `number`.
    pub if_exists: Option<IfExists>,
    /// The most records in one file. Default: no limit.
    pub max_records: Option<u64>,
    /// The most bytes in one file, before compression. Default: no limit.
    pub max_size: Option<Size>,
    /// How records are written. Default: `jsonl`.
    pub format: Option<OutputFormat>,
    /// The text's encoding, such as `"windows-1252"`. A character that it lacks makes a bad record. Default: UTF-8.
    pub encoding: Option<String>,
    /// How files are compressed. Default: not at all; inside a Parquet file, `zstd`.
    pub compress: Option<Compression>,
    /// XML: the name of the root element. Default: `"records"`.
    pub root: Option<String>,
    /// XML: the name of each record's element. Default: `"record"`.
    pub element: Option<String>,
    /// How CSV is written.
    #[serde(default)]
    pub csv: CsvWriting,
    /// With format = "fixed": where its fields stand, and its header and footer.
    pub fixed: Option<FixedWriting>,
    /// How XML is written.
    #[serde(default)]
    pub xml: XmlWriting,
    /// Delta: what a record does to the table. Default: `append`.
    pub mode: Option<TableMode>,
    /// Delta, for a mirror: the fields that tell the rows apart. Default: the source's key.
    pub key: Option<Names>,
    /// Delta: the columns for each of whose values the table has a folder. Default: those of a table that exists, else none.
    pub partition_by: Option<Names>,
    /// Delta: how long the daemon lets the job wait after a poll that has delivered records. Default: `"1m"`.
    pub commit_every: Option<Period>,
    /// Under `tables`: where inside the folder this job's Delta table is.
    #[serde(skip)]
    pub subfolder: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TableMode {
    /// It adds a row.
    Append,
    /// It takes the place of the row with its key, and a delete removes that row.
    Mirror,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Watermark {
    /// New and changed files, oldest first, then by name.
    #[default]
    Modified,
    /// Local: each file once, by birth time.
    Created,
    /// Each name once, in name order.
    Name,
    /// All files on every poll.
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnChange {
    /// All its records.
    #[default]
    Reread,
    /// If it grew, only its new, complete records. A log is followed through its rotations.
    Append,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum After {
    #[default]
    Keep,
    Delete,
    Move,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Duplicates {
    /// It is a file like any other.
    #[default]
    Deliver,
    /// It gives no record, and `after` applies to it.
    Skip,
    /// The job stops at it.
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IfExists {
    /// Take the other file's place, atomically.
    Replace,
    /// Add a number to the name.
    Number,
    /// Block the job until the name is free.
    Error,
}

impl FileSource {
    pub fn is_raw(&self) -> bool {
        self.format == Some(Format::Raw)
    }

    pub fn read_format(&self) -> ReadFormat {
        ReadFormat {
            format: self.format,
            encoding: self.encoding.clone(),
            records: self.records.clone(),
            allow_empty: self.allow_empty,
            decode_command: self.decode_command.clone(),
            pass_env: self.pass_env.clone(),
            csv: self.csv.clone(),
            xml: self.xml.clone(),
            fixed: self.fixed.clone(),
            sheet: self.sheet.clone(),
            members: self.members.clone(),
            growing: self.on_change == OnChange::Append,
        }
    }
}

impl FileSink {
    pub fn is_delta(&self) -> bool {
        self.format == Some(OutputFormat::Delta)
    }

    pub fn write_format(&self, time_zone: chrono_tz::Tz) -> WriteFormat {
        WriteFormat {
            time_zone,
            format: self.format,
            encoding: self.encoding.clone(),
            xml: self.xml.clone(),
            compress: self.compress,
            root: self.root.clone(),
            element: self.element.clone(),
            fixed: self.fixed.clone(),
            csv: self.csv.clone(),
        }
    }
}
