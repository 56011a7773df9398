//! The columns of a sink's Parquet files, in its state. They are stored in the commit of the first file that shows them,
//! so after a crash the state and the folder agree. A reset leaves them, as it does the files.
//!
//! Where files are named after their source files, each kind of those has columns of its own.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use globset::{Glob, GlobMatcher};
use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Class, Error, Result};
use tidepoll_format::parquet::{Admitted, Rows, SinkColumns};
use tidepoll_record::Batch;
use tidepoll_store::{Scope, Txn};
use tidepoll_volume::{Filter, Found, path};
use tokio::runtime::Handle;

use super::empty;
use super::name_parts::NamePart;
use super::naming::series_of;
use super::options::SinkOptions;

/// In the sink's scope.
const KEY: &[u8] = b"parquet-columns";
/// Where the state has no columns for the folder, they are read from its first file, its largest, and so many of the newest.
const NEWEST_FILES: usize = 8;
/// A further kind of source file shares the columns of the kind that is most like it.
const MAX_KINDS: usize = 256;
/// Files are of one kind if this share of the fields of the narrower one is in the other too.
const SHARED_PERCENT: usize = 75;

#[derive(Serialize, Deserialize)]
pub struct ParquetColumns {
    /// Where the files are. Those of another folder need not agree with them.
    folder: String,
    /// Of the kind of source file at hand.
    pub columns: SinkColumns,
    /// That of the latest source file of that kind.
    #[serde(default)]
    series: Option<String>,
    /// The same two, for each other kind.
    #[serde(default)]
    other_kinds: Vec<(SinkColumns, Option<String>)>,
    /// The source file for which the kind has been chosen.
    #[serde(skip)]
    origin: Option<String>,
    /// The records that were last admitted. After a bad one, the sink is given the rest again.
    #[serde(skip)]
    admitted: Option<(Arc<Batch>, Range<usize>, Rows)>,
}

impl ParquetColumns {
    /// For files that need agree with no earlier ones.
    pub fn new(options: &SinkOptions) -> Self {
        let folder = format!("{}/{}", options.volume.location(), options.namer.fixed_folder());
        let (columns, series, other_kinds, origin, admitted) = Default::default();
        Self { folder, columns, series, other_kinds, origin, admitted }.with_settings(options)
    }

    /// Blocks. `has_written` says whether the sink has ever published a file. `table` is the origin of the records
    /// at hand, if that is a table.
    pub fn load(options: &SinkOptions, state: &Scope, has_written: bool, table: Option<&str>) -> Result<Self> {
        let (stored, mut new): (Option<Self>, _) = (Handle::current().block_on(state.load(KEY))?, Self::new(options));
        if let Some(stored) = stored.filter(|stored| stored.folder == new.folder) {
            return Ok(stored.with_settings(options));
        }
        // Otherwise a file with a matching name is another job's.
        if has_written || options.namer.uses(&NamePart::Job) {
            let last_table = empty::last_table(state)?;
            for (file, size) in earlier_files(options, table.or(last_table.as_deref()))? {
                match new.learn_from(size, |range| options.volume.read_range(&file, range)) {
                    // It may be archived, or in a drop box that takes files and gives none back.
                    Err(error) if error.class() == Class::NeedsPerson => {
                        tracing::warn!(
                            "new Parquet files may have other types than an earlier one: {}",
                            error.message()
                        );
                    }
                    learned => learned?,
                }
            }
        }
        Ok(new)
    }

    /// As `SinkColumns::learn_from`.
    fn learn_from(&mut self, size: u64, read: impl Fn(Range<u64>) -> Result<Option<Vec<u8>>>) -> Result<()> {
        if self.has_kinds() {
            let mut own = SinkColumns::default();
            own.learn_from(size, &read)?;
            self.choose_kind(None, &own.names().map(str::to_owned).collect::<Vec<_>>());
        }
        self.columns.learn_from(size, read)
    }

    fn has_kinds(&self) -> bool {
        self.columns.leaves_out_missing
    }

    /// Comes before the records of `origin`, once the files of any other have ended. `fields` gives those of its first.
    pub fn turn_to(&mut self, origin: &str, fields: impl FnOnce() -> Vec<String>) {
        if self.has_kinds() && self.origin.as_deref() != Some(origin) {
            self.origin = Some(origin.to_owned());
            self.start_next_files();
            self.choose_kind(Some(series_of(origin)), &fields());
        }
    }

    /// Takes the kind that has had a file of that `series`, or else most of the `fields`, or else starts a new one.
    fn choose_kind(&mut self, series: Option<String>, fields: &[String]) {
        let fields: HashSet<String> = fields.iter().map(|name| name.to_lowercase()).collect();
        let likeness = |(columns, theirs): &(SinkColumns, Option<String>)| {
            let shared = columns.names().filter(|name| fields.contains(&name.to_lowercase())).count();
            let percent = (100 * shared).checked_div(columns.names().count().min(fields.len())).unwrap_or(100);
            (series.is_some() && *theirs == series, percent, shared)
        };
        let kinds = &mut self.other_kinds;
        kinds.push((std::mem::take(&mut self.columns), self.series.take()));
        let best = kinds.iter().map(likeness).zip(0..).max();
        let fits = |((is_of_series, percent, _), _): &((bool, usize, usize), usize)| {
            *is_of_series || *percent >= SHARED_PERCENT || kinds.len() >= MAX_KINDS
        };
        let (columns, last_series) = best.filter(fits).map(|(_, at)| kinds.remove(at)).unwrap_or_default();
        (self.columns, self.series) = (columns, series.or(last_series));
        self.columns.leaves_out_missing = true;
    }

    /// A file that is named after its source file has only the columns of that.
    fn with_settings(mut self, options: &SinkOptions) -> Self {
        self.columns.leaves_out_missing = options.namer.uses(&NamePart::Stem);
        self
    }

    pub fn save(&self, txn: &mut Txn) {
        txn.save(KEY, self);
    }

    /// As `SinkColumns::admit`.
    pub fn admit(&mut self, batch: &Arc<Batch>, records: Range<usize>) -> Result<Admitted> {
        if let Some((last, range, rows)) = &self.admitted
            && Arc::ptr_eq(last, batch)
            && range.contains(&records.start)
        {
            return Ok(Admitted { rows: rows.clone(), count: range.end.min(records.end) - records.start, stop: None });
        }
        let admitted = self.columns.admit(batch, records.clone())?;
        self.admitted = Some((Arc::clone(batch), records.start..records.start + admitted.count, admitted.rows.clone()));
        Ok(admitted)
    }

    /// Notes that all files under way have ended.
    pub fn start_next_files(&mut self) {
        self.admitted = None;
        self.columns.start_next_files();
    }
}

/// Finds the files that `file_name` can give.
struct OwnFiles {
    names: GlobMatcher,
    depth: usize,
}

impl Filter for OwnFiles {
    fn enters(&self, folder: &[u8]) -> bool {
        folder.split(|&byte| byte == b'/').count() <= self.depth
    }

    fn wants(&self, file: &[u8]) -> bool {
        !path::split(file).1.starts_with(b".") && self.names.is_match(&*path::text(file))
    }

    fn wants_hidden(&self) -> bool {
        false
    }
}

/// Each with its size: the first by name, and then the largest and the newest, in the order of their times. The largest
/// has rows even where `write_empty` has made all the others.
fn earlier_files(options: &SinkOptions, table: Option<&str>) -> Result<Vec<(Vec<u8>, u64)>> {
    if options.volume.identity()?.is_none() {
        return Ok(Vec::new());
    }
    let names = Glob::new(&options.namer.glob(table)).map_err(Error::needs_person)?.compile_matcher();
    let depth = options.namer.sample().split(|&byte| byte == b'/').count() - 1;
    let (mut first, mut largest, mut newest) = (None::<(Vec<u8>, u64)>, None, BTreeSet::new());
    options.volume.list(&OwnFiles { names, depth }, &mut |found| {
        if let Found::File(file, meta) = found {
            if first.as_ref().is_none_or(|(name, _)| file < name.as_slice()) {
                first = Some((file.to_vec(), meta.stamp.size));
            }
            let dated = (meta.stamp.modified_ns, file.to_vec(), meta.stamp.size);
            if largest.as_ref().is_none_or(|(_, _, size)| meta.stamp.size > *size) {
                largest = Some(dated.clone());
            }
            newest.insert(dated);
            if newest.len() > NEWEST_FILES {
                newest.pop_first();
            }
        }
        Ok(())
    })?;
    newest.extend(largest);
    let newest: Vec<_> = newest.into_iter().map(|(_, file, size)| (file, size)).collect();
    Ok(first.filter(|first| !newest.contains(first)).into_iter().chain(newest).collect())
}
