//! A parsed job file that remembers where each key stands, and hands out its tables as typed values.

use std::ops::Range;
use std::path::Path;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use xxhash_rust::xxh3::Xxh3;

use super::text::{Environment, Filler};
use super::{Origin, wording};
use crate::error::{Error, Result};

pub type Value<'t> = Spanned<DeValue<'t>>;

/// A table, with what messages call it.
pub struct Table<'t> {
    pub title: String,
    pub span: Range<usize>,
    pub entries: DeTable<'t>,
}

pub struct Document<'t> {
    text: &'t str,
    pub origin: Origin,
    /// The last part of each key, with the span of its value.
    keys: Vec<(String, Range<usize>)>,
    /// The spans of the strings in which something was filled in.
    filled: Vec<Range<usize>>,
}

impl<'t> Document<'t> {
    /// Gives the top table too, with every `${...}` filled in.
    pub fn parse(text: &'t str, file: &Path, folder: &Path, environment: Environment) -> Result<(Self, Table<'t>)> {
        let mut document = Self { text, origin: Origin::new(file), keys: Vec::new(), filled: Vec::new() };
        let top = DeTable::parse(text).map_err(|error| {
            let line = error.span().map(|span| document.line(&span));
            let content = line.and_then(|line| text.lines().nth(line - 1)).unwrap_or_default();
            document.origin.at_line(line, &wording::syntax(error.message(), content))
        })?;
        let mut top = Spanned::new(0..0, DeValue::Table(top.into_inner()));
        let (mut filler, mut digest) = (Filler { environment, folder, fillings: Vec::new() }, Xxh3::new());
        digest.update(folder.as_os_str().as_encoded_bytes());
        let visited = document.visit("", &mut top, &mut filler, &mut digest);
        document.origin.hide(filler.fillings);
        document.origin.digest = digest.digest128();
        visited.map_err(|error| document.origin.locate(&error))?;
        let top = document.table("the job", top)?;
        Ok((document, top))
    }

    fn visit(&mut self, path: &str, value: &mut Value<'t>, filler: &mut Filler, digest: &mut Xxh3) -> Result<()> {
        let span = value.span();
        let below = |part: &str| if path.is_empty() { part.to_owned() } else { format!("{path}.{part}") };
        match value.get_mut() {
            DeValue::Table(table) if !table.is_empty() => {
                for (key, value) in table.iter_mut() {
                    let mut path = below(key.get_ref());
                    self.origin.lines.push((path.clone(), self.line(&key.span())));
                    self.keys.push((key.get_ref().to_string(), value.span()));
                    // `[sink]` stands for a list of one.
                    if matches!(key.get_ref().as_ref(), "sink" | "transform") && value.get_ref().is_table() {
                        path.push_str(".0");
                    }
                    self.visit(&path, value, filler, digest)?;
                }
            }
            DeValue::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter_mut().enumerate() {
                    let path = below(&index.to_string());
                    self.origin.lines.push((path.clone(), self.line(&item.span())));
                    self.visit(&path, item, filler, digest)?;
                }
            }
            leaf => {
                if let DeValue::String(text) = leaf
                    && text.contains("${")
                {
                    *text = filler.fill(text).map_err(|error| error.under(path))?.into();
                    self.filled.push(span);
                }
                digest.update(format!("{path}={leaf:?}\n").as_bytes());
            }
        }
        Ok(())
    }

    fn line(&self, span: &Range<usize>) -> usize {
        1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
    }

    /// An empty span at the start stands for the file as a whole.
    pub fn mistake(&self, span: &Range<usize>, error: &Error) -> Error {
        self.origin.at_line((span.end > 0).then(|| self.line(span)), error)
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
