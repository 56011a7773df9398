//! The columns of a sink's Parquet files, in its state. They are stored in the commit of the first file that shows them,
//! so after a crash the state and the folder agree. A reset leaves them, as it does the files.

use std::collections::BTreeSet;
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
use super::options::SinkOptions;

/// In the sink's scope.
const KEY: &[u8] = b"parquet-columns";
/// Where the state has no columns for the folder, they are read from its first file, its largest, and so many of the newest.
const NEWEST_FILES: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct ParquetColumns {
    /// Where the files are. Those of another folder need not agree with them.
    folder: String,
    pub columns: SinkColumns,
    /// The records that were last admitted. After a bad one, the sink is given the rest again.
    #[serde(skip)]
    admitted: Option<(Arc<Batch>, Range<usize>, Rows)>,
}

impl ParquetColumns {
    /// For files that need agree with no earlier ones.
    pub fn new(options: &SinkOptions) -> Self {
        let folder = format!("{}/{}", options.volume.location(), options.namer.fixed_folder());
        Self { folder, columns: SinkColumns::default(), admitted: None }.with_settings(options)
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
                match new.columns.learn_from(size, |range| options.volume.read_range(&file, range)) {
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
