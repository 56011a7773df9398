//! The keys of sources and sinks of files.

use schemars::JsonSchema;
use serde::Deserialize;
use tidepoll_config::{Names, Period, Scalar, Size};
use tidepoll_format::settings::{
    Compression, CsvReading, CsvWriting, FixedReading, FixedWriting, Format, OutputFormat, ReadFormat, SheetChoice,
    WriteFormat, XmlReading, XmlWriting,
};

/// Reads the files of a folder. See [Files](files.md) and [Formats](formats.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSource {
    /// Globs of the files to read, such as `"*.csv"`. They ignore case, and one without `/` matches the name at any
    /// depth. Default: all.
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
    /// Which files count as new, and the order in which they are read. Default: `modified`.
    #[serde(default)]
    pub watermark: Watermark,
    /// Only files after this time are read, or after this path with `watermark = "name"`. `"now"` skips what the first
    /// poll finds. Default: none.
    pub start_after: Option<Scalar>,
    /// How long a file must stay unchanged before it is read. Default: `"5s"` for a local folder, `"30s"` on SFTP and
    /// FTP, and `"0s"` on S3 and Azure or with `on_change = "append"`.
    pub settle: Option<Period>,
    /// In place of `settle`: a file is read once this marker file exists, such as `"{name}.done"` or `"{stem}.ok"`.
    /// Default: none.
    pub done_file: Option<String>,
    /// What is delivered when a file changes after it was delivered. Default: `reread`.
    #[serde(default)]
    pub on_change: OnChange,
    /// What happens to a file whose bytes were delivered before under another name. Default: `deliver`.
    #[serde(default)]
    pub duplicates: Duplicates,
    /// A regular expression whose group is the number in a file's name, such as `'orders_(\d+)'`. Files are read in
    /// that order, and a missing number blocks the job. Default: none.
    pub sequence: Option<String>,
    /// What happens to a file once all its records have succeeded. Default: `keep`.
    #[serde(default)]
    pub after: After,
    /// The folder for `after = "move"`, relative to the source's folder. May hold `{date}`. Default: none.
    pub move_to: Option<String>,
    /// With `on_error = "dead-letter"`: the folder to which a file is moved if it cannot be read to its end. Default:
    /// the file stays.
    pub failed_to: Option<String>,
    /// Whether a local folder is also polled as soon as it changes. Default: false.
    #[serde(default)]
    pub watch: bool,
    /// `true` parses the whole file before delivering any of it, so that one unreadable record holds back all. `false`
    /// delivers records as they are read. Default: records are delivered as they are read, unless [another
    /// key](files.md#changed-and-unfinished-files), such as `footer_check`, needs the whole file to be checked first.
    pub atomic: Option<bool>,
    /// The file's [format](formats.md): `csv`, `json`, `jsonl`, `xml`, `lines`, `parquet`, `fixed` (fixed width),
    /// `xlsx` (also for xls and ods), or `raw` (not parsed). Default: by extension, else by content.
    pub format: Option<Format>,
    /// The text's encoding, such as `"windows-1252"`. Default: detected.
    pub encoding: Option<String>,
    /// A command that each file is piped through before it is parsed or copied, such as `["base64", "-d"]`. For PGP,
    /// see [Bank files](bank-files.md#pgp). Default: none.
    pub decode_command: Option<Vec<String>>,
    /// Environment variables to pass to `decode_command` although they count as secrets, because a job file names them
    /// or they hold the API token. Default: none.
    #[serde(default)]
    pub pass_env: Names,
    /// The dotted path to the records in JSON or XML. Default: the top-level array of JSON, or the children of XML's
    /// root element.
    pub records: Option<String>,
    /// Whether a document that lacks the last part of the `records` path counts as empty, rather than unreadable.
    /// Default: false, except for an XML file once that path has given this job a record.
    pub allow_empty: Option<bool>,
    /// How CSV is read. Default: detected.
    #[serde(default)]
    pub csv: CsvReading,
    /// How XML is read.
    #[serde(default)]
    pub xml: XmlReading,
    /// With `format = "fixed"`: the positions of the fields.
    pub fixed: Option<FixedReading>,
    /// The sheet of a workbook: a name, or a position from 1. Default: the only visible one with data.
    pub sheet: Option<SheetChoice>,
    /// Globs of the files to read inside a zip file. They ignore case. Default: all.
    #[serde(default)]
    pub members: Names,
}

/// Writes files into a folder. See [Files](files.md#sinks) and [Formats](formats.md).
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSink {
    /// The [name of each file](files.md#naming-files). It may hold `{job}`, `{seq}`, `{seq:6}`, `{stem}`, `{ext}`,
    /// `{date}`, `{date-1d:%Y%m%d}`, a field as `{.shop}` or `{.at:%Y-%m-%d}`, and folders. Default:
    /// `"{job}-{seq}.{ext}"`; a `raw` file keeps its name.
    pub file_name: Option<String>,
    /// A marker file to write after each file, such as `"{name}.done"` or `"{stem}.ok"`. Default: none.
    pub done_file: Option<String>,
    /// A jq expression over the file's `{name, count, size, sha256}`. Each result is a line of `done_file`. Default: it
    /// is empty.
    pub done_text: Option<String>,
    /// Whether the records of each source file or poll are published all together, or not at all. Default: false.
    #[serde(default)]
    pub whole: bool,
    /// Whether a poll that gives this sink no record still writes a file. Default: false.
    #[serde(default)]
    pub write_empty: bool,
    /// A command that each finished file is piped through, such as `["gpg", "--batch", "-e", "-r", "partner"]`.
    /// Default: none.
    pub encode_command: Option<Vec<String>>,
    /// Environment variables to pass to `encode_command` although they count as secrets, because a job file names them
    /// or they hold the API token. Default: none.
    #[serde(default)]
    pub pass_env: Names,
    /// What to do when the name is taken. Default: `number`; but `error` for a name with a width, such as `{seq:6}`,
    /// and [usually](files.md#replacing) `replace` for a `raw` file that stays in its source.
    pub if_exists: Option<IfExists>,
    /// The most records in one file. Default: no limit.
    pub max_records: Option<u64>,
    /// The most bytes in one file, before compression. Default: no limit.
    pub max_size: Option<Size>,
    /// How records are written. Default: `jsonl`.
    pub format: Option<OutputFormat>,
    /// The text's encoding, such as `"windows-1252"`. A character that it lacks makes a bad record. Default: UTF-8.
    pub encoding: Option<String>,
    /// How files are compressed: `gzip`, `zstd`, or only for Parquet `snappy`. Default: not at all; inside a Parquet
    /// file, `zstd`.
    pub compress: Option<Compression>,
    /// XML: the name of the root element. Default: `"records"`.
    pub root: Option<String>,
    /// XML: the name of each record's element. Default: `"record"`.
    pub element: Option<String>,
    /// How CSV is written.
    #[serde(default)]
    pub csv: CsvWriting,
    /// With `format = "fixed"`: the positions of the fields, and the header and footer.
    pub fixed: Option<FixedWriting>,
    /// How XML is written.
    #[serde(default)]
    pub xml: XmlWriting,
    /// Delta: what a record does to the table. Default: `append`.
    pub mode: Option<TableMode>,
    /// Delta, for a mirror: the fields that identify a row. Default: the source's key.
    pub key: Option<Names>,
    /// Delta: the partition columns. The table has a folder for each of their values. Default: those of a table that
    /// exists, else none.
    pub partition_by: Option<Names>,
    /// Delta: how long the daemon waits after a poll that delivered records, so that the table gets fewer, larger
    /// commits. Default: `"1m"`.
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
    /// New and changed files, oldest first, then by path.
    #[default]
    Modified,
    /// Each file once, in order of creation. Only for a local folder.
    Created,
    /// Each path once, in order of the paths.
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
    /// None of its records is delivered, and `after` applies to it.
    Skip,
    /// The job blocks at it.
    Block,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum IfExists {
    /// Replace the other file, atomically.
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
