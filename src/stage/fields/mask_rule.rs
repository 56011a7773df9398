//! What a mask does to the value of one field, at any depth.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tidepoll_base::error::{Error, Result, nearest};
use tidepoll_database::values::hex;
use tidepoll_record::{Cell, ColumnType, DataType, FieldType, NativeType, json};
use xxhash_rust::xxh3::xxh3_64;

use super::cast::Cast;
use super::settings::{self, MaskMethod};

const HASH_CHARS: u32 = 64;
pub const MOST_NESTED_LISTS: usize = 64;

#[derive(Clone)]
pub struct Rule {
    /// Without its question mark.
    pub name: String,
    pub is_optional: bool,
    /// `select` names it, and so lets it through under no other name. A document may then lack it.
    pub is_selected: bool,
    cast: Option<Cast>,
    method: Method,
    /// Changes with all that decides what becomes of a value.
    pub id: u64,
}

impl std::fmt::Debug for Rule {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.name)
    }
}

#[derive(Clone)]
enum Method {
    Hash(Box<Hmac<Sha256>>),
    Null,
    Last4,
}

pub fn is_same_name(a: &str, b: &str) -> bool {
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// What is left of `path` inside the field `name`, if it leads into that.
pub fn below<'p>(name: &str, path: &'p str) -> Option<&'p str> {
    path.match_indices('.').find(|(at, _)| is_same_name(name, &path[..*at])).map(|(at, _)| &path[at + 1..])
}

fn digest(keyed: &Hmac<Sha256>, text: &str) -> String {
    hex(&keyed.clone().chain_update(text.as_bytes()).finalize().into_bytes())
}

impl Rule {
    pub fn new(written: &str, method: MaskMethod, config: &settings::Fields) -> Result<Self> {
        let name = written.strip_suffix('?').unwrap_or(written);
        let holds_it = |other: &String| is_same_name(other, name) || below(other, name).is_some();
        let selected = config.select.as_ref().map(|names| &names.0);
        let is_kept = |other: &String| holds_it(other) || below(name, other).is_some();
        if name.is_empty() {
            return Err(Error::setting("mask", "a mask needs the name of a field"));
        } else if config.drop.0.iter().any(holds_it) || selected.is_some_and(|names| !names.iter().any(is_kept)) {
            return Err(Error::setting("mask", format!("the field {name:?} is already gone by then"))
                .with_help("`select` or `drop` comes first, then `cast`, `mask` and `rename`; all use the old names"));
        }
        let (method, tag) = match method {
            MaskMethod::Null => (Method::Null, "null".to_owned()),
            MaskMethod::Last4 => (Method::Last4, "last4".to_owned()),
            MaskMethod::Hash => {
                let key = config.mask_key.as_ref().map(|key| key.expose()).filter(|key| !key.trim().is_empty());
                let keyed =
                    key.and_then(|key| Hmac::<Sha256>::new_from_slice(key.as_bytes()).ok()).ok_or_else(|| {
                        Error::setting("mask", "\"hash\" needs a `mask_key` that is not empty")
                            .with_help("set it to a long random secret, as in mask_key = \"${MASK_KEY}\"")
                    })?;
                let tag = digest(&keyed, "tidepoll mask");
                (Method::Hash(Box::new(keyed)), tag)
            }
        };
        let cast = config.cast.iter().find(|(other, _)| is_same_name(other, name)).map(|(_, kind)| kind);
        Ok(Self {
            name: name.to_owned(),
            is_optional: name != written,
            is_selected: selected.is_some_and(|names| names.iter().any(|it| is_same_name(it, name))),
            id: xxh3_64(format!("{tag} {}", cast.map_or("", String::as_str)).as_bytes()),
            cast: cast.map(|kind| Cast::new(kind, config.decimal_mark)).transpose()?,
            method,
        })
    }

    /// Whether different values may come out as one.
    pub fn merges(&self) -> bool {
        !matches!(self.method, Method::Hash(_))
    }

    pub fn mask(&self, cell: &Cell<'_>) -> Result<Cell<'static>> {
        let mut scratch = String::new();
        let cast = match self.cast.as_ref().filter(|_| !matches!(self.method, Method::Null)) {
            // The cast's own error would quote the value.
            Some(cast) => Some(cast.apply(cell, &mut scratch).map_err(|_| {
                Error::bad_record(format!("the masked field {:?} has a value that its `cast` does not take", self.name))
                    .with_help("fix the value, or mask it without a `cast`")
            })?),
            None => None,
        };
        let text = cast.as_ref().map_or(cell.as_text(), Cell::as_text);
        Ok(match (&self.method, text) {
            (Method::Null, _) | (_, None) => Cell::Null,
            // Its hash would pass for a key, and `dedupe` would take all records that have none for one.
            (_, Some("")) => Cell::Text("".into()),
            (Method::Hash(keyed), Some(text)) => Cell::Text(digest(keyed, text).into()),
            (Method::Last4, Some(text)) => {
                let hidden = text.chars().count().saturating_sub(4);
                Cell::Text(std::iter::repeat_n('*', hidden).chain(text.chars().skip(hidden)).collect::<String>().into())
            }
        })
    }

    /// A database's column stays one, so that a mirror declares it before it has seen a value.
    pub fn masked_type(&self, own: &FieldType) -> FieldType {
        let data = match (&self.method, own.data()) {
            (Method::Null, _) => return self.cast.as_ref().map_or_else(|| FieldType::Null.or(own), Cast::field_type),
            (Method::Hash(_), _) => DataType::Text { max_chars: Some(HASH_CHARS) },
            (Method::Last4, Some(text @ DataType::Text { .. })) if self.cast.is_none() => text.clone(),
            (Method::Last4, _) => DataType::TEXT,
        };
        let native = own.column().and_then(ColumnType::in_database).map(|native| NativeType {
            database: native.database.clone(),
            spelling: None,
            loose_collation: None,
            text_type: None,
        });
        FieldType::Column(ColumnType { data, is_required: false, native })
    }

    /// Appends `cell`, with the field at `path` inside it masked. In a list, that is the field of each item.
    pub fn mask_inside(&self, path: &str, cell: &Cell<'_>, lookup: Lookup, out: &mut Vec<u8>) -> Result<()> {
        match cell {
            Cell::Json(list) if list.starts_with('[') && lookup.lists < MOST_NESTED_LISTS => {
                out.push(b'[');
                for (index, item) in json::each_item(list).into_iter().flatten().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    self.mask_inside(path, &item, Lookup { lists: lookup.lists + 1, ..lookup }, out)?;
                }
                out.push(b']');
            }
            Cell::Json(object) if let Some(members) = json::members(object) => {
                let mut is_found = self.is_optional || self.is_selected || lookup.is_delete;
                out.push(b'{');
                for (index, (name, member)) in members.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    json::write_string(name, out);
                    out.push(b':');
                    if is_same_name(name, path) {
                        json::write_cell(&self.mask(member)?, out);
                    } else if let Some(rest) = below(name, path) {
                        self.mask_inside(rest, member, lookup, out)?;
                    } else {
                        json::write_cell(member, out);
                        continue;
                    }
                    is_found = true;
                }
                out.push(b'}');
                if !is_found {
                    return Err(self.not_found(members.iter().map(|(name, _)| &**name)));
                }
            }
            _ if cell.as_text().is_none_or(str::is_empty) => json::write_cell(cell, out),
            _ => {
                let message = format!("`mask` names {:?}, but finds no object on the way to that field", self.name);
                return Err(Error::needs_person(message)
                    .with_help("mask the outer field as a whole, or parse its text with `fromjson` in a `map` first"));
            }
        }
        Ok(())
    }

    pub fn not_found<'a>(&self, known: impl Iterator<Item = &'a str>) -> Error {
        let name = &self.name;
        let guess = nearest(name, known).first().map(|near| format!("did you mean {near:?}? ")).unwrap_or_default();
        Error::needs_person(format!("`mask` names the field {name:?}, which the record does not have")).with_help(format!(
            "{guess}Its value may be there under another name, so nothing goes on. If records may lack it, write \"{name}?\""
        ))
    }
}

/// Where a search for a nested field stands.
#[derive(Clone, Copy)]
pub struct Lookup {
    /// As `Mask::is_bare_delete`.
    pub is_delete: bool,
    pub lists: usize,
}
