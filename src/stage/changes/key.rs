//! A record's key for `changes`. Values count by their text, so a CSV file's 7 is a JSON file's 7.
//!
//! A key's bytes are stored, so they must not change between releases: the text of each value followed by `END`, then the kind of
//! each value, and then their number. The kinds are only there to spell a delete.

use std::borrow::Cow;

use tidepoll_base::error::{Error, Result};
use tidepoll_query::missing;
use tidepoll_record::{Batch, Cell, Kind, Record, json};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::rows::{code_of, kind_of};

/// No UTF-8 holds this byte.
const END: u8 = 0xff;
const MAX_KEY_BYTES: usize = 1024;

pub struct KeyFields {
    pub names: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Key<'a>(pub &'a [u8]);

impl<'a> Key<'a> {
    /// Its texts, and its kinds.
    #[inline]
    fn halves(self) -> (&'a [u8], &'a [u8]) {
        let Some((&count, rest)) = self.0.split_last() else { return (&[], &[]) };
        rest.split_at(rest.len().saturating_sub(count.into()))
    }

    /// What tells it from other keys.
    #[inline]
    pub fn text(self) -> &'a [u8] {
        self.halves().0
    }

    #[inline]
    pub fn hash(self) -> u64 {
        xxh3_64(self.text())
    }

    pub fn values(self) -> impl Iterator<Item = (Kind, Cow<'a, str>)> {
        let (texts, kinds) = self.halves();
        kinds.iter().map(|&code| kind_of(code)).zip(texts.split(|&byte| byte == END).map(String::from_utf8_lossy))
    }

    /// Is the same for keys that a transform or a database may take for one.
    pub fn loose_hash(self) -> u64 {
        self.values().fold(0, |hash, (_, text)| add_loosely(hash, &text))
    }
}

/// Adds a value to a `Key::loose_hash`. Letter case, spaces, punctuation and zeros in front or after a decimal mark do not count.
pub fn add_loosely(hash: u64, text: &str) -> u64 {
    let (text, is_mark) = (text.trim(), |letter| matches!(letter, '.' | ','));
    let has_fraction = text.rsplit_once(is_mark).is_some_and(|(_, end)| end.bytes().all(|byte| byte.is_ascii_digit()));
    let text = if has_fraction { text.trim_end_matches('0') } else { text };
    let letters = text.chars().filter(|letter| letter.is_alphanumeric()).flat_map(char::to_lowercase);
    xxh3_64_with_seed(letters.skip_while(|&letter| letter == '0').collect::<String>().as_bytes(), hash)
}

impl KeyFields {
    pub fn new(names: Vec<String>) -> Self {
        Self { names }
    }

    pub fn lower_case(&self) -> Vec<String> {
        self.names.iter().map(|name| name.to_lowercase()).collect()
    }

    pub fn reader<'a>(&'a self, batch: &'a Batch) -> KeyReader<'a> {
        let columns = batch.schema().and_then(|schema| {
            let names = || schema.names().iter().map(String::as_str);
            self.names.iter().map(|name| position(names(), name)).collect()
        });
        KeyReader { names: &self.names, batch, columns, bytes: Vec::new(), kinds: Vec::new() }
    }

    /// For each field, the names that lead to it, as `record` spells them.
    pub fn paths(&self, record: Record<'_>) -> Option<Vec<Vec<String>>> {
        self.names.iter().map(|name| Some(find_in_any_case(record.fields()?, name)?.0)).collect()
    }

    /// The error for a record whose `key` an earlier one has, which stands at `earlier` if that is known.
    pub fn duplicate(&self, key: Key<'_>, earlier: Option<u64>) -> Error {
        let values: Vec<String> =
            self.names.iter().zip(key.values()).map(|(name, (_, text))| format!("{name} = {text:?}")).collect();
        let place = earlier.map(|line| format!(", first on line {line}")).unwrap_or_default();
        Error::bad_record(format!("the key {} comes twice{place}", values.join(", "))).with_help(
            "`changes` needs one record for each key: remove one, or add the field that tells them apart to `key`",
        )
    }
}

pub struct KeyReader<'a> {
    names: &'a [String],
    batch: &'a Batch,
    /// If the batch is a table that has a column for each field.
    columns: Option<Vec<usize>>,
    bytes: Vec<u8>,
    kinds: Vec<u8>,
}

impl KeyReader<'_> {
    /// The error is that of a bad record.
    #[inline]
    pub fn read(&mut self, index: usize) -> Result<Key<'_>> {
        let record = self.batch.record(index);
        self.bytes.clear();
        self.kinds.clear();
        for (at, name) in self.names.iter().enumerate() {
            let cell = match &self.columns {
                Some(columns) => record.cell(columns[at]),
                None => find(record, name).ok_or_else(|| no_field(record, name))?,
            };
            self.bytes.extend_from_slice(cell.as_text().unwrap_or("").as_bytes());
            self.bytes.push(END);
            self.kinds.push(code_of(cell.kind()));
        }
        let count = u8::try_from(self.names.len()).ok().filter(|_| self.bytes.len() <= MAX_KEY_BYTES);
        let Some(count) = count else { return Err(too_long()) };
        if self.bytes.iter().all(|&byte| byte == END || byte.is_ascii_whitespace()) {
            return Err(blank(self.names));
        }
        self.bytes.extend_from_slice(&self.kinds);
        self.bytes.push(count);
        Ok(Key(&self.bytes))
    }
}

/// As `Record::field`, but the name may be in another letter case.
pub fn find<'a>(record: Record<'a>, name: &str) -> Option<Cell<'a>> {
    record.field(name).or_else(|| Some(find_in_any_case(record.fields()?, name)?.1))
}

/// Gives the field with the names that lead to it.
fn find_in_any_case<'a>(mut fields: Vec<(Cow<'a, str>, Cell<'a>)>, path: &str) -> Option<(Vec<String>, Cell<'a>)> {
    let mut take = |wanted: &str| {
        let at = position(fields.iter().map(|(name, _)| &**name), wanted)?;
        Some(fields.swap_remove(at))
    };
    if let Some((name, cell)) = take(path) {
        return Some((vec![name.into_owned()], cell));
    }
    let (outer, inner) = path.split_once('.')?;
    let (name, Cell::Json(nested)) = take(outer)? else { return None };
    let (mut names, cell) = find_in_any_case(json::members(nested)?, inner)?;
    names.insert(0, name.into_owned());
    Some((names, cell))
}

/// The same for a name in any letter case. By way of capitals, since `Größe` is `GRÖSSE` in those.
pub fn folded(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

/// The very name, or else one in another letter case.
pub fn position<'n>(mut names: impl Iterator<Item = &'n str> + Clone, wanted: &str) -> Option<usize> {
    names.clone().position(|name| name == wanted).or_else(|| {
        let wanted = folded(wanted);
        names.position(|name| folded(name) == wanted)
    })
}

#[cold]
fn no_field(record: Record<'_>, name: &str) -> Error {
    let Some(fields) = record.fields() else { return missing::not_an_object("changes") };
    missing::no_such_field("key", name, &Vec::from_iter(fields.into_iter().map(|(name, _)| name.into_owned())))
}

#[cold]
fn too_long() -> Error {
    Error::bad_record(format!("the record's key for `changes` is longer than {MAX_KEY_BYTES} bytes, or 255 fields"))
        .with_help("use a shorter key, such as a `sha256` of it that a `map` makes")
}

#[cold]
fn blank(names: &[String]) -> Error {
    Error::bad_record(format!("the record has no value in {}, the key of `changes`", names.join(" or ")))
        .with_help("it cannot be told from others without one; give it a value, or drop it with a `filter`")
}
