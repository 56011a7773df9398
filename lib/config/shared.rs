//! A job file and the files that it takes keys from with `use`. A span in their tables tells the file as well as the
//! place in it, so a mistake is shown where it stands.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tidepoll_base::error::Error;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::context::resolve;
use super::text::{self, MAX_FILE_BYTES};
use super::wording;

/// Of one job. Files that use each other in a circle end here too.
const MAX_FILES: usize = 64;
/// Decoding at most triples a file's size, so each file's spans lie apart.
const SPAN_STRIDE: usize = 4 * MAX_FILE_BYTES;

pub type Value<'t> = Spanned<DeValue<'t>>;
/// An empty span at the start stands for the job file as a whole.
pub type Mistake = (Range<usize>, Error);

pub struct File {
    /// Absolute.
    pub path: PathBuf,
    /// Its folder, as the job file would name it. Empty for the job file.
    pub folder_from_job: PathBuf,
    text: String,
}

impl File {
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// What a table is, which says where below it `use` may stand.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Job,
    /// The job, when only its own keys are wanted.
    JobAlone,
    Sink,
    SourceOrTransform,
    /// A transform's own, by name.
    Sources,
}

impl Part {
    pub fn below(self, key: &str) -> Option<Self> {
        match (self, key) {
            (Self::Job, "sink" | "dead_letter" | "alert") => Some(Self::Sink),
            (Self::Job, "source") | (Self::Job | Self::Sink, "transform") => Some(Self::SourceOrTransform),
            (Self::SourceOrTransform, "sources") => Some(Self::Sources),
            (Self::Sources, _) => Some(Self::SourceOrTransform),
            _ => None,
        }
    }
}

/// Fills in the variables of a `use`, which stands in that file.
pub type Fill<'a> = &'a mut dyn FnMut(&str, &File) -> tidepoll_base::error::Result<String>;

/// Only ever added to, so that tables can borrow their text. The job file comes first.
pub struct Files {
    job: File,
    shared: [OnceCell<File>; MAX_FILES],
}

impl Files {
    pub fn new(path: &Path, text: &str) -> Self {
        let job = File { path: path.to_owned(), folder_from_job: PathBuf::new(), text: text.to_owned() };
        Self { job, shared: [const { OnceCell::new() }; MAX_FILES] }
    }

    pub fn job(&self) -> &File {
        &self.job
    }

    pub fn holder(&self, span: &Range<usize>) -> &File {
        let shared = (span.start / SPAN_STRIDE).checked_sub(1).and_then(|slot| self.shared.get(slot)?.get());
        shared.unwrap_or(&self.job)
    }

    pub fn line(&self, span: &Range<usize>) -> Option<usize> {
        let before = self.holder(span).text.bytes().take(span.start % SPAN_STRIDE);
        (span.end > 0).then(|| 1 + before.filter(|&byte| byte == b'\n').count())
    }

    /// The job file's own keys.
    pub fn top(&self) -> Result<DeTable<'_>, Mistake> {
        parse(&self.job, 0)
    }

    /// Puts the keys of each `use` in and below `table` beneath the table's own.
    pub fn take_shared<'t>(&'t self, table: &mut DeTable<'t>, part: Part, fill: Fill) -> Result<(), Mistake> {
        for (key, value) in table.iter_mut() {
            let Some(part) = part.below(key.get_ref()) else { continue };
            let values = if value.get_ref().is_array() { items(value) } else { std::slice::from_mut(value) };
            for value in values {
                if let DeValue::Table(inner) = value.get_mut() {
                    self.take_shared(inner, part, fill)?;
                }
            }
        }
        let Some(named) = table.remove("use") else { return Ok(()) };
        let (file, slot) = self.open(&named, fill).map_err(|error| (named.span(), error))?;
        let mut shared = parse(file, (slot + 1) * SPAN_STRIDE)?;
        self.take_shared(&mut shared, part, fill)?;
        merge(table, shared);
        Ok(())
    }

    fn open(&self, named: &Value, fill: Fill) -> tidepoll_base::error::Result<(&File, usize)> {
        let holder = self.holder(&named.span());
        let name = named.get_ref().as_str().ok_or_else(|| Error::invalid("`use`: expected a file's path in quotes"))?;
        let name = PathBuf::from(fill(name, holder)?);
        let path = resolve(holder.folder(), &name);
        let text = text::read(&path)?;
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if is_job_file(&path) && path.parent().is_some_and(|folder| real(folder) == real(self.job.folder())) {
            return Err(Error::invalid(format!("{} stands beside the jobs, and is read as one", name.display()))
                .with_help("move it into a subfolder"));
        }
        let slot = self.shared.iter().position(|slot| slot.get().is_none()).ok_or_else(|| {
            Error::invalid(format!("a job may `use` {MAX_FILES} files")).with_help("look for files that use each other")
        })?;
        let folder_from_job = resolve(&holder.folder_from_job, name.parent().unwrap_or(&name));
        Ok((self.shared[slot].get_or_init(|| File { path, folder_from_job, text }), slot))
    }
}

/// Editors leave dot files behind.
pub fn is_job_file(path: &Path) -> bool {
    let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml")) && !path.is_dir()
}

fn items<'v, 't>(value: &'v mut Value<'t>) -> &'v mut [Value<'t>] {
    match value.get_mut() {
        DeValue::Array(items) => items,
        _ => &mut [],
    }
}

fn parse(file: &File, offset: usize) -> Result<DeTable<'_>, Mistake> {
    let table = DeTable::parse(&file.text).map_err(|error| {
        let at = error.span().map(|span| span.start);
        let line = at.and_then(|at| file.text.lines().nth(file.text.get(..at)?.matches('\n').count()));
        let span = at.map_or(offset..offset, |at| offset + at..offset + at + 1);
        (span, wording::syntax(error.message(), line.unwrap_or_default()))
    })?;
    Ok(shift_table(table.into_inner(), offset))
}

fn shift_table(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    let entry =
        |(key, value): (Spanned<_>, _)| (Spanned::new(shifted(key.span(), by), key.into_inner()), shift(value, by));
    table.into_iter().map(entry).collect()
}

fn shift(value: Value<'_>, by: usize) -> Value<'_> {
    let span = shifted(value.span(), by);
    let value = match value.into_inner() {
        DeValue::Table(table) => DeValue::Table(shift_table(table, by)),
        DeValue::Array(items) => DeValue::Array(items.into_iter().map(|item| shift(item, by)).collect()),
        leaf => leaf,
    };
    Spanned::new(span, value)
}

fn shifted(span: Range<usize>, by: usize) -> Range<usize> {
    span.start + by..span.end + by
}

/// Tables are merged key by key, unless each names a `type` of its own. Of any other value, the `own` one counts.
fn merge<'t>(own: &mut DeTable<'t>, shared: DeTable<'t>) {
    let kind = |table: &DeTable| table.get("type").and_then(|kind| kind.get_ref().as_str().map(str::to_owned));
    for (key, value) in shared {
        match (own.get_mut(&key).map(Spanned::get_mut), value.span(), value.into_inner()) {
            (None, span, value) => drop(own.insert(key, Spanned::new(span, value))),
            (Some(DeValue::Table(own)), _, DeValue::Table(shared))
                if kind(own).zip(kind(&shared)).is_none_or(|(own, shared)| own == shared) =>
            {
                merge(own, shared);
            }
            _ => {}
        }
    }
}

/// Makes a relative path that stands in a shared file, as the value of `key`, start at that file's folder.
pub fn rebase(key: &str, text: &str, file: &File) -> Option<String> {
    const PATHS: [&str; 9] =
        ["each", "holidays", "path", "file", "key_file", "known_hosts", "ca_file", "client_cert", "client_key"];
    let moved = |path: &str| resolve(&file.folder_from_job, Path::new(path)).to_string_lossy().into_owned();
    match key {
        _ if file.folder_from_job.as_os_str().is_empty() => None,
        _ if PATHS.contains(&key) => Some(moved(text)),
        "url" => text
            .strip_prefix("sqlite:")
            .map(|path| format!("sqlite:{}", moved(path.strip_prefix("//").unwrap_or(path)))),
        _ => (key.ends_with("command.0") && text.contains('/')).then(|| moved(text)),
    }
}
