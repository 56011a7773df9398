//! What a sink's settings come to, once it is known that they go together.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Raw};
use tidepoll_database::kinds::writer_of;
use tidepoll_database::table::TableName;
use tidepoll_database::write::shape::Change;
use tidepoll_database::write::writer::Writer;
use tidepoll_database::{Role, Target};
use tidepoll_record::{Batch, SourceTable};

use super::history::columns::check_field;
use crate::connector::shrinking;
use crate::connector::sink::Wholeness;
use crate::connector::sql::settings::{CheckpointTable, OnDelete, SqlSink, WriteMode};

pub const DEFAULT_CHECKPOINT_TABLE: &str = "tidepoll_checkpoints";

pub struct WritePlan {
    pub job: String,
    pub target: Target,
    pub writer: &'static dyn Writer,
    pub mode: WriteMode,
    /// A mirror without one goes by its source's.
    pub table: Option<TableName>,
    key: Vec<String>,
    pub version: Option<String>,
    /// As in `SqlSink`.
    pub is_repair: bool,
    pub creates: bool,
    pub adds_columns: bool,
    pub marks_deletes: bool,
    /// As in `Context`.
    compares_sets: bool,
    pub is_whole: bool,
    pub max_deletes_percent: Option<f64>,
    rounds: bool,
    pub checkpoint_table: Option<TableName>,
}

impl WritePlan {
    pub fn new(config: &SqlSink, context: &Context) -> Result<Self> {
        let (mode, is_mirror) = (config.mode, matches!(config.mode, WriteMode::Mirror | WriteMode::History));
        let creates = config.create || is_mirror;
        let target = config.target(context)?.with_role(if creates { Role::Creator } else { Role::Writer });
        let writer = writer_of(&target).ok_or_else(|| {
            Error::setting("url", "a sql sink writes to PostgreSQL, MySQL, MariaDB or SQLite, not through ODBC")
        })?;
        let key = config.key.as_ref().map(|key| key.distinct("key")).transpose()?.unwrap_or_default();
        let finds_rows = !matches!(mode, WriteMode::Insert | WriteMode::Replace);
        if context.raw != Raw::No {
            return Err(Error::setting("type", "a sql sink takes records, not raw files"));
        } else if config.table.is_none() && !is_mirror {
            return Err(Error::setting("type", "`table` is missing").with_help("only a mirror takes its source's name"));
        } else if finds_rows && !is_mirror && key.is_empty() {
            let what = if mode == WriteMode::Upsert { "an upsert" } else { "an update" };
            return Err(Error::setting("mode", format!("{what} needs `key`, the columns that find the row to update")));
        } else if !finds_rows && !creates && !key.is_empty() {
            return Err(Error::setting("key", "key does nothing for an insert")
                .with_help("add mode = \"upsert\", or remove it"));
        } else if (!finds_rows || mode == WriteMode::History) && config.on_delete.is_some() {
            return Err(Error::setting("on_delete", "on_delete applies to the modes mirror, upsert and update"));
        } else if config.add_columns && !is_mirror && !matches!(mode, WriteMode::Insert | WriteMode::Upsert) {
            return Err(Error::setting("add_columns", "add_columns applies to the modes insert and upsert"));
        } else if config.max_deletes.is_some() && !matches!(mode, WriteMode::Replace | WriteMode::Mirror) {
            return Err(Error::setting("max_deletes", "a sink's max_deletes applies to the modes replace and mirror")
                .with_help("to bound the deletes of a comparison, set it on the source"));
        } else if config.version.is_some() && mode != WriteMode::Upsert {
            return Err(Error::setting("version", "version applies to the mode upsert"));
        } else if let Some(version) = &config.version
            && (version.is_empty() || key.iter().any(|name| name.eq_ignore_ascii_case(version)))
        {
            return Err(Error::setting("version", "version must name a column that is no part of the key"));
        } else if config.create && mode == WriteMode::Update {
            return Err(
                Error::setting("create", "a new table has no rows to update").with_help("use mode = \"upsert\"")
            );
        }
        let checkpoint_table = match &config.checkpoint_table {
            Some(CheckpointTable::Wanted(false)) => None,
            Some(CheckpointTable::Named(name)) => Some(TableName::parse("checkpoint_table", name)?),
            _ => Some(TableName::parse("checkpoint_table", DEFAULT_CHECKPOINT_TABLE)?),
        };
        Ok(Self {
            job: context.job.clone(),
            target,
            writer,
            mode,
            table: config.table.as_deref().map(|table| TableName::parse("table", table)).transpose()?,
            key,
            version: config.version.clone(),
            is_repair: config.is_repair,
            creates,
            adds_columns: config.add_columns || is_mirror,
            marks_deletes: config.on_delete == Some(OnDelete::Mark),
            compares_sets: context.compares_sets,
            is_whole: config.whole,
            max_deletes_percent: config.max_deletes.as_deref().map(shrinking::percent).transpose()?,
            rounds: config.round,
            checkpoint_table,
        })
    }

    /// A history is a mirror too.
    pub fn is_mirror(&self) -> bool {
        matches!(self.mode, WriteMode::Mirror | WriteMode::History)
    }

    pub fn is_history(&self) -> bool {
        self.mode == WriteMode::History
    }

    /// Whether its table has rows that the source no longer has, and that no load brings back.
    pub fn keeps_old_rows(&self) -> bool {
        self.marks_deletes || self.is_history()
    }

    /// Whether it mirrors what `changes` gives. No other records of such a job have a `compared_key`.
    pub fn follows_snapshots(&self, source: Option<&SourceTable>) -> bool {
        self.is_mirror() && self.compares_sets && source.is_some_and(|source| !source.compared_key.is_empty())
    }

    pub fn is_replace(&self) -> bool {
        self.mode == WriteMode::Replace
    }

    /// Whether its table can be filled by giving it every row again.
    pub fn takes_loads(&self) -> bool {
        self.is_mirror() || self.mode == WriteMode::Upsert
    }

    /// Where the rows of `source` go.
    pub fn table_for(&self, source: Option<&SourceTable>) -> Result<TableName> {
        if let Some(table) = &self.table {
            return Ok(table.clone());
        }
        let source = source.filter(|source| !source.name.is_empty()).ok_or_else(|| {
            Error::needs_person("the records come from no table whose name the mirror could take")
                .with_help("set `table`")
        })?;
        let quoted = |part: &str| format!("\"{}\"", part.replace('"', "\"\""));
        let name = match &source.schema {
            None => quoted(&source.name),
            Some(schema) if self.writer.has_schemas() => format!("{}.{}", quoted(schema), quoted(&source.name)),
            Some(schema) => quoted(&format!("{schema}_{}", source.name)),
        };
        TableName::parse("table", &name)
    }

    /// The primary key of a table that is made for the rows of `source`.
    pub fn primary_key<'a>(&'a self, source: Option<&'a SourceTable>) -> &'a [String] {
        source.filter(|_| self.is_mirror() && self.key.is_empty()).map_or(&self.key, |source| &source.key)
    }

    /// The fields by which a record finds its row, if it does.
    pub fn key_for<'a>(&'a self, source: Option<&'a SourceTable>) -> &'a [String] {
        if matches!(self.mode, WriteMode::Insert | WriteMode::Replace) { &[] } else { self.primary_key(source) }
    }

    /// Whether the file or poll that `batch` is part of takes the place of all rows.
    pub fn replaces(&self, batch: &Batch) -> bool {
        let source = batch.source_table().map(|source| &**source);
        let is_whole_table = source.is_some_and(|source| source.is_whole && source.key.is_empty());
        self.mode == WriteMode::Replace || (self.mode == WriteMode::Mirror && is_whole_table)
    }

    /// Refuses records of which no history can be kept.
    pub fn check_history(&self, batch: &Batch) -> Result<()> {
        if !self.is_history() {
            Ok(())
        } else if self.key_for(batch.source_table().map(|source| &**source)).is_empty() {
            Err(Error::needs_person("a history needs a key, to tell which row a record is a version of")
                .with_help("set `key` on the sink or the source, or leave the table out with `exclude`"))
        } else {
            batch.schema().iter().flat_map(|schema| schema.names()).try_for_each(|name| check_field(name))
        }
    }

    pub fn change_for(&self, batch: &Batch) -> Result<Change> {
        let has_key = !self.key_for(batch.source_table().map(|source| &**source)).is_empty();
        self.check_history(batch)?;
        if self.is_mirror() && !has_key && !self.replaces(batch) {
            return Err(Error::needs_person("a mirror needs a key, or all of a table's rows in each poll")
                .with_help("set the sink's `key`, or give the source `compare` and no `watermark`"));
        }
        match (batch.is_deletes(), self.mode) {
            (true, _) if has_key => Ok(Change::Delete),
            (true, _) => Err(Error::bad_record("a delete needs a sink that finds rows by key")
                .with_help("use the mode mirror, upsert or update")),
            (false, WriteMode::Update) => Ok(Change::Update),
            (false, _) => Ok(if has_key { Change::Upsert } else { Change::Insert }),
        }
    }

    /// Whether a value is refused where its column would round or cut it.
    pub fn is_exact(&self) -> bool {
        !self.rounds
    }

    pub fn wholeness(&self, batch: &Batch) -> Wholeness {
        match self.replaces(batch) {
            true => Wholeness::Replacing,
            false if self.is_whole => Wholeness::Whole,
            false => Wholeness::Parts,
        }
    }
}
