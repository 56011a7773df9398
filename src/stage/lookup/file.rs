//! A lookup's file, held in memory and read again when it changes. It is used whole or not at all.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_config::Context;
use tidepoll_format::settings::{Format, ReadFormat};
use tidepoll_format::{Input, Piece, ReadOptions, Reader, Start};
use tidepoll_query::missing::no_such_field;
use tidepoll_record::FieldType;
use tokio::sync::oneshot;

use super::cache::Row;

const MAX_BYTES: usize = 512 << 20;
/// A file that changed more recently may be half written, and would then give null for the keys that it lacks.
const SETTLE: Duration = Duration::from_secs(1);

pub struct Rows {
    pub by_key: HashMap<Box<str>, Row>,
    pub row_type: FieldType,
}

/// The inode, the size and the time of the last change.
type Version = (u64, u64, i64, i64);

type Loaded = (Version, Arc<Rows>);

pub struct FileTable {
    file: TableFile,
    timeout: Duration,
    /// A read that has timed out. It is awaited again, so that a file that hangs costs one thread.
    pending: Option<oneshot::Receiver<Result<Loaded>>>,
}

#[derive(Clone)]
struct TableFile {
    path: Arc<Path>,
    key: Arc<str>,
    options: Arc<ReadOptions>,
    loaded: Option<Loaded>,
}

impl FileTable {
    pub fn new(path: PathBuf, key: &str, config: &super::settings::Lookup, context: &Context) -> Result<Self> {
        if config.format == Some(Format::Raw) {
            return Err(Error::setting("format", "a `raw` file has no rows to look up"));
        }
        let format = ReadFormat {
            format: config.format,
            encoding: config.encoding.clone(),
            records: config.records.clone(),
            csv: config.csv.clone().unwrap_or_default(),
            fixed: config.fixed.clone(),
            sheet: config.sheet.clone(),
            members: config.members.clone(),
            ..ReadFormat::default()
        };
        let options = ReadOptions::new(&format, context)?;
        let file = TableFile { path: path.into(), key: key.into(), options, loaded: None };
        Ok(Self { file, timeout: context.call_timeout(), pending: None })
    }

    pub async fn rows(&mut self) -> Result<Arc<Rows>> {
        let (version, rows) = self.read().await.map_err(|error| {
            // A fault in this file is not the fault of the record that is looked up.
            let class = if error.class() == Class::BadRecord { Class::NeedsPerson } else { error.class() };
            error.with_class(class).at(format_args!("the lookup file {}", self.file.path.display()))
        })?;
        self.file.loaded = Some((version, Arc::clone(&rows)));
        Ok(rows)
    }

    async fn read(&mut self) -> Result<Loaded> {
        // What an earlier read has found by now may be out of date.
        self.pending.take_if(|pending| !pending.is_empty());
        let file = self.file.clone();
        let pending = match &mut self.pending {
            Some(pending) => pending,
            none => none.insert(tidepoll_base::blocking::detach(move || file.current())?),
        };
        let outcome = tokio::time::timeout(self.timeout, pending).await.map_err(|_| {
            Error::outage(format!("it was not read within {}", humantime::format_duration(self.timeout)))
                .with_help("check its mount, or raise `timeout`")
        })?;
        self.pending = None;
        outcome.unwrap_or_else(|_| Err(Error::outage("its reader has stopped")))
    }
}

impl TableFile {
    fn version(&self) -> Result<Version> {
        let about = fs::metadata(&self.path).map_err(|error| Error::needs_person(error).with_help("check `file`"))?;
        Ok((about.ino(), about.len(), about.ctime(), about.ctime_nsec()))
    }

    fn current(&self) -> Result<Loaded> {
        let version = self.version()?;
        if let Some(loaded) = self.loaded.as_ref().filter(|(loaded, _)| *loaded == version) {
            return Ok(loaded.clone());
        }
        let age = fs::metadata(&self.path).and_then(|about| about.modified()).ok().and_then(|at| at.elapsed().ok());
        std::thread::sleep(SETTLE.saturating_sub(age.unwrap_or(SETTLE)));
        let rows = self.load();
        if self.version()? != version {
            return Err(Error::outage("it changed while it was read"));
        }
        Ok((version, Arc::new(rows?)))
    }

    fn load(&self) -> Result<Rows> {
        let input = Box::new(LocalFile(Arc::clone(&self.path)));
        let mut reader = Reader::open(input, &self.path.to_string_lossy(), &self.options, Start::Beginning)?;
        let (mut rows, mut bytes, mut first_names) = (HashMap::new(), 0, None);
        let mut row_type = FieldType::Null;
        while let Some(piece) = reader.next_piece()? {
            let batch = match piece {
                Piece::Records { batch, .. } => batch,
                Piece::Bad { line, error, .. } => {
                    return Err(reader.member().iter().fold(error.at(format_args!("line {line}")), Error::at));
                }
            };
            row_type = row_type.or(&batch.record_type());
            for (index, record) in batch.records().enumerate() {
                let Some(key) = record.field(&self.key) else {
                    let names = || record.fields().into_iter().flatten().map(|(name, _)| name.into_owned()).collect();
                    first_names.get_or_insert_with(names);
                    continue;
                };
                let Some(key) = key.as_text().filter(|key| !key.is_empty()) else { continue };
                let row: Row = record.to_json().into();
                bytes += key.len() + row.len();
                if rows.insert(key.into(), row.clone()).is_some_and(|earlier| earlier != row) {
                    let line = batch.line(index).unwrap_or(0);
                    return Err(Error::needs_person(format!("line {line}: an earlier row has the same key"))
                        .with_help("keep one row for each key"));
                }
            }
            if bytes > MAX_BYTES {
                return Err(Error::needs_person("its rows take more than 512 MiB")
                    .with_help("load them into a database, and look them up with `url` and `query`"));
            }
        }
        match first_names.filter(|_| rows.is_empty()) {
            Some::<Vec<String>>(names) => Err(no_such_field("key", &self.key, &names)),
            None => Ok(Rows { by_key: rows, row_type }),
        }
    }
}

struct LocalFile(Arc<Path>);

impl Input for LocalFile {
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let mut file = File::open(&self.0)?;
        file.seek(SeekFrom::Start(offset))?;
        Ok(Box::new(file))
    }

    fn local_file(&mut self) -> Result<Option<File>> {
        Ok(Some(File::open(&self.0)?))
    }
}
