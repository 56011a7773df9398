//! A parsed job file that remembers where each key stands, and hands out its tables as typed values.

use std::ops::Range;

use serde::de::DeserializeOwned;
use tidepoll_base::error::{Error, Result};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use xxhash_rust::xxh3::Xxh3;

use super::each::Each;
use super::origin::{Origin, Place};
use super::shared::{self, Files, Part, Value};
use super::text::{Environment, Filler, Spot};
use super::wording;

/// A table, with what messages call it.
pub struct Table<'t> {
    pub title: String,
    pub span: Range<usize>,
    pub entries: DeTable<'t>,
}

/// Changes a job's keys before variables are filled in.
pub type Narrow<'a> = &'a dyn Fn(&mut DeTable) -> Result<()>;

pub struct Document<'t> {
    files: &'t Files,
    filler: Filler<'t>,
    digest: Xxh3,
    pub origin: Origin,
    /// The last part of each key, with the span of its value.
    keys: Vec<(String, Range<usize>)>,
    /// The spans of the strings in which something was filled in.
    filled: Vec<Range<usize>>,
}

impl<'t> Document<'t> {
    fn new(files: &'t Files, environment: Environment, each: &'t Each) -> Self {
        let filler = Filler { environment, each, fillings: Vec::new(), open: Vec::new() };
        let origin = Origin::new(&files.job().path);
        Self { files, filler, digest: Xxh3::new(), origin, keys: Vec::new(), filled: Vec::new() }
    }

    /// Only `name` and `each`, which say what jobs the file stands for.
    pub fn head(files: &'t Files, environment: Environment, each: &'t Each) -> Result<(Self, Table<'t>)> {
        let mut document = Self::new(files, environment, each);
        let mut top = files.top().map_err(|(span, error)| document.mistake(&span, &error))?;
        let shared = top.get("use").and_then(|name| name.get_ref().as_str());
        if shared.is_some_and(|name| !name.contains("${each.")) {
            document.take_shared(&mut top, Part::JobAlone)?;
        }
        document.fill(top.into_iter().filter(|(key, _)| key.get_ref() == "name" || key.get_ref() == "each").collect())
    }

    /// The top table of one job, with the keys of each `use`, and with every `${...}` filled in.
    pub fn job(
        files: &'t Files,
        environment: Environment,
        each: &'t Each,
        narrow: Narrow,
    ) -> Result<(Self, Table<'t>)> {
        let mut document = Self::new(files, environment, each);
        let mut top = files.top().map_err(|(span, error)| document.mistake(&span, &error))?;
        document.take_shared(&mut top, Part::Job)?;
        top.remove("each");
        narrow(&mut top)?;
        document.fill(top)
    }

    /// Refuses a `${each.FIELD}` that had no value, unless it is one of those that a server will give.
    pub fn check_each(&self, to_come: &[&str]) -> Result<()> {
        let Some((field, key)) = self.filler.open.iter().find(|(field, _)| !to_come.contains(&field.as_str())) else {
            return Ok(());
        };
        let known: Vec<&str> =
            self.filler.each.listed.keys().map(String::as_str).chain(to_come.iter().copied()).collect();
        let help =
            if known.is_empty() { "list the jobs with `each`".to_owned() } else { wording::choices(field, &known) };
        Err(self.origin.locate(&Error::setting(key, format!("${{each.{field}}} has no value")).with_help(help)))
    }

    fn take_shared(&mut self, top: &mut DeTable<'t>, part: Part) -> Result<()> {
        let mut fill =
            |text: &str, file: &shared::File| self.filler.fill(text, Spot { key: "use", folder: file.folder() });
        let taken = self.files.take_shared(top, part, &mut fill);
        self.origin.hide(std::mem::take(&mut self.filler.fillings));
        taken.map_err(|(span, error)| self.mistake(&span, &error))
    }

    fn fill(mut self, top: DeTable<'t>) -> Result<(Self, Table<'t>)> {
        let mut top = Spanned::new(0..0, DeValue::Table(top));
        self.digest.update(self.files.job().folder().as_os_str().as_encoded_bytes());
        let visited = self.visit("", Some((Part::Job, 0)), &mut top);
        self.origin.hide(std::mem::take(&mut self.filler.fillings));
        self.origin.digest = self.digest.digest128();
        visited.map_err(|error| self.origin.locate(&error))?;
        let top = self.table("the job", top)?;
        Ok((self, top))
    }

    /// `within` is the job, source, sink or transform that `value` is or stands directly in, with the length of its path.
    fn visit(&mut self, path: &str, within: Option<(Part, usize)>, value: &mut Value<'t>) -> Result<()> {
        let span = value.span();
        let below = |part: &str| if path.is_empty() { part.to_owned() } else { format!("{path}.{part}") };
        let is_part = within.is_some_and(|(_, length)| length == path.len());
        match value.get_mut() {
            DeValue::Table(table) if !table.is_empty() => {
                for (key, value) in table.iter_mut() {
                    let mut path = below(key.get_ref());
                    self.origin.places.push((path.clone(), self.place(&key.span())));
                    self.keys.push((key.get_ref().to_string(), value.span()));
                    // `[sink]` stands for a list of one.
                    if matches!(key.get_ref().as_ref(), "sink" | "transform" | "alert") && value.get_ref().is_table() {
                        path.push_str(".0");
                    }
                    let within = within.filter(|_| is_part);
                    let inner = within.and_then(|(part, _)| part.below(key.get_ref())).map(|part| (part, path.len()));
                    self.visit(&path, inner.or(within), value)?;
                }
            }
            DeValue::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter_mut().enumerate() {
                    let path = below(&index.to_string());
                    self.origin.places.push((path.clone(), self.place(&item.span())));
                    self.visit(
                        &path,
                        within.map(|(part, length)| (part, if is_part { path.len() } else { length })),
                        item,
                    )?;
                }
            }
            leaf => {
                if let DeValue::String(text) = leaf {
                    let file = self.files.holder(&span);
                    if text.contains("${") {
                        let filled = self.filler.fill(text, Spot { key: path, folder: file.folder() });
                        *text = filled.map_err(|error| error.under(path))?.into();
                        self.filled.push(span);
                    }
                    let key = within.map(|(_, length)| path[length..].trim_start_matches('.'));
                    if let Some(moved) = key.and_then(|key| shared::rebase(key, text, file)) {
                        *text = moved.into();
                    }
                }
                self.digest.update(format!("{path}={leaf:?}\n").as_bytes());
            }
        }
        Ok(())
    }

    fn place(&self, span: &Range<usize>) -> Place {
        let file = &self.files.holder(span).path;
        Place { shared_file: (*file != self.origin.file).then(|| file.clone()), line: self.files.line(span) }
    }

    /// An empty span at the start stands for the job file as a whole.
    pub fn mistake(&self, span: &Range<usize>, error: &Error) -> Error {
        self.origin.at(&self.place(span), error)
    }

    pub fn table(&self, title: &str, value: Value<'t>) -> Result<Table<'t>> {
        let span = value.span();
        match value.into_inner() {
            DeValue::Table(entries) => Ok(Table { title: title.to_owned(), span, entries }),
            DeValue::Array(_) => Err(self.mistake(
                &span,
                &Error::invalid(format!("a job takes one {title}, not a list")).with_help("use single brackets"),
            )),
            _ => Err(self.mistake(&span, &Error::invalid(format!("expected a table: write {title} above its keys")))),
        }
    }

    /// Takes `key` out of `table`, as one table or a list of them.
    pub fn tables(&self, table: &mut Table<'t>, key: &str) -> Result<Vec<Table<'t>>> {
        let Some(value) = table.entries.remove(key) else { return Ok(Vec::new()) };
        let items = value.get_ref().as_array().map_or_else(|| vec![value.clone()], |items| items.to_vec());
        items.into_iter().map(|item| self.table(&format!("[[{key}]]"), item)).collect()
    }

    /// Takes `key` out of `table`.
    pub fn take<T: DeserializeOwned>(&self, table: &mut Table<'t>, key: &str) -> Result<Option<T>> {
        table.entries.remove(key).map(|value| self.read(value, &table.title, &[])).transpose()
    }

    /// Reads what is left of `table`. `shared` are the keys that were taken out.
    pub fn rest<T: DeserializeOwned>(&self, table: Table<'t>, shared: &[&str]) -> Result<T> {
        self.read(Spanned::new(table.span, DeValue::Table(table.entries)), &table.title, shared)
    }

    fn read<T: DeserializeOwned>(&self, mut value: Value<'t>, title: &str, shared: &[&str]) -> Result<T> {
        loop {
            let error = match T::deserialize(ValueDeserializer::from(value.clone())) {
                Ok(read) => return Ok(read),
                Err(error) => error,
            };
            let span = error.span().unwrap_or_else(|| value.span());
            if error.message().starts_with("invalid type") && self.filled.contains(&span) && unquote(&mut value, &span)
            {
                continue;
            }
            let around = self.keys.iter().filter(|(_, value)| value.start <= span.start && span.end <= value.end);
            let key = around.min_by_key(|(_, value)| value.len()).map(|(key, _)| key.as_str());
            let nested = holder(&value, &span).map(|name| format!("`{name}`"));
            let (title, shared) = nested.as_deref().map_or((title, shared), |name| (name, &[]));
            return Err(self.mistake(&span, &wording::serde(error.message(), key, title, shared)));
        }
    }
}

/// The key of the table inside `value` that is, or has a key, at `span`.
fn holder<'v>(value: &'v Value, span: &Range<usize>) -> Option<&'v str> {
    value.get_ref().as_table()?.iter().find_map(|(name, inner)| {
        let holds = inner.get_ref().as_table()?.keys().any(|key| key.span() == *span) || inner.span() == *span;
        holds.then_some(name.get_ref().as_ref())
    })
}

/// Turns the string at `span` into the number or boolean that it spells, so that `"${WORKERS}"` can
/// stand where one is wanted. Says whether it did.
fn unquote(value: &mut Value, span: &Range<usize>) -> bool {
    let here = value.span() == *span;
    match value.get_mut() {
        DeValue::Table(table) => table.iter_mut().any(|(_, value)| unquote(value, span)),
        DeValue::Array(items) => items.iter_mut().any(|item| unquote(item, span)),
        DeValue::String(text) if here => {
            let plain = match DeValue::parse(text.trim()).map(Spanned::into_inner) {
                Ok(DeValue::Boolean(truth)) => DeValue::Boolean(truth),
                Ok(DeValue::Integer(number)) if number.radix() == 10 => {
                    // The parsed number borrows its digits, and must outlive the string that it replaces.
                    match DeValue::parse(number.as_str().to_owned().leak()) {
                        Ok(number) => number.into_inner(),
                        Err(_) => return false,
                    }
                }
                _ => return false,
            };
            *value.get_mut() = plain;
            true
        }
        _ => false,
    }
}
