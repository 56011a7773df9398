//! What a source or sink can do with the settings that it has. A connector names only what differs from the default.

use tidepoll_config::Supply;

#[derive(Clone, Copy, Debug, Default)]
pub struct SourceCapabilities {
    pub supply: Supply,
    /// Each of its files or polls is all that there is, and not just what is new.
    pub gives_whole_sets: bool,
    /// If they are not: the key that makes it so, and what to do about it.
    pub only_news_by: Option<(&'static str, &'static str)>,
    /// It deletes each row that has succeeded, so a retry may find further rows beside those of the first try.
    pub is_outbox: bool,
    /// It compares its rows with those that it has delivered, and so gives deletes.
    pub compares: bool,
    /// A record is a version of a row with a key, so that a later record of that key takes its place.
    pub gives_versions: bool,
    /// It gives files as they are, and no records.
    pub is_raw: bool,
    /// Its files have numbers, and a gap in those blocks it.
    pub has_sequence: bool,
    /// Its records have a `$meta.parent`.
    pub has_parents: bool,
    /// Its records have a `$meta.mail`.
    pub reads_mail: bool,
    /// Another job's sink can feed it through a queue.
    pub reads_queue: bool,
    /// Reading its first records is sure to change nothing, so `check --connect` may do that.
    pub can_be_sampled: bool,
    /// A hash of the settings that choose which of a table's rows it gives. `None` unless that and `SourceTable::place` tell
    /// its rows from those of every other installation.
    pub row_choice: Option<u64>,
    /// An audit can read all its records.
    pub can_be_audited: bool,
}

#[derive(Clone, Debug, Default)]
pub struct SinkCapabilities {
    /// Every poll makes an output, even one with no records.
    pub writes_empty: bool,
    /// It takes a `raw` file part by part.
    pub streams_files: bool,
    /// It pays so much for each batch that larger ones are worth their memory.
    pub wants_large_batches: bool,
    /// It has columns that a record may not fit, and so has something to say of a sample.
    pub has_columns: bool,
    /// It knows a delete for what it is. Any other sink gets a delete as a record with the field `_deleted`.
    pub takes_deletes: bool,
    /// It only adds rows, and has no way to show a delete.
    pub refuses_deletes: bool,
    /// The pattern of its files' names, if they are numbered.
    pub series: Option<String>,
    /// It names each file by the fields of a record.
    pub has_file_for_each_record: bool,
    /// It names each file after the origin of its records.
    pub has_file_for_each_origin: bool,
    /// The first records of each of its files decide that file's columns.
    pub writes_tables: bool,
    /// Each source file or poll lands whole or not at all.
    pub is_whole: bool,
    /// Each source file or poll takes the place of all that it holds.
    pub replaces: bool,
    /// As `replaces`, but perhaps only for a table without a key.
    pub may_replace: bool,
    /// What one source file gives it may overwrite what one of another name gave.
    pub overwrites: bool,
    /// It is a copy of the source's table that nothing else writes to.
    pub is_mirror: bool,
    /// An audit can look its rows up.
    pub can_be_audited: bool,
    /// The fields by which it finds a record's row, if its settings name them.
    pub row_key: Vec<String>,
    /// The field by which it tells the newer of two records with that key.
    pub version: Option<String>,
    /// For an at-least-once sink: the fields that name what a record overwrites at the target, if it does.
    pub key_fields: Vec<String>,
}
