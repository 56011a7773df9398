//! Which kinds of value a schema speaks of at each place in a record. That decides how a cell without a type is read there.
//! Whether a record fits is for the library alone to say.

use std::collections::{BTreeSet, HashMap, HashSet};

use jsonschema::{Draft, ReferencingError, Registry, Uri};
use regex::Regex;
use serde_json::Value;

pub const NULL: u8 = 1;
pub const BOOL: u8 = 1 << 1;
pub const NUMBER: u8 = 1 << 2;
pub const TEXT: u8 = 1 << 3;
/// The empty text, as a `const` or in an `enum`.
pub const EMPTY: u8 = 1 << 4;
/// A `type` takes whole numbers, or other numbers.
pub const WHOLE: u8 = 1 << 5;
pub const FRACTION: u8 = 1 << 6;

const BOUNDS: [&str; 5] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];

#[derive(Clone, Copy, Default)]
pub struct Wanted {
    named: u8,
    /// By a `type` that always applies.
    ruled_out: u8,
    /// A bound always applies.
    is_bounded: bool,
    has_type: bool,
}

impl Wanted {
    pub fn has(self, kind: u8) -> bool {
        self.named & !self.ruled_out & kind != 0
    }

    /// Whether there is a bound and nothing else to refuse text, which JSON Schema lets past any bound.
    pub fn needs_number(self) -> bool {
        self.is_bounded && !self.has_type && !self.has(TEXT)
    }

    fn of(schema: &Value) -> Self {
        let has_any = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
        let values = list(&schema["enum"]).iter().chain(schema.get("const"));
        let mut named = values.map(kind_of).fold(0, |all, kind| all | kind);
        let is_bounded = has_any(&BOUNDS);
        let Some(types) = schema.get("type") else {
            named |= if is_bounded { NUMBER } else { 0 };
            named |= if has_any(&["pattern", "minLength", "maxLength"]) { TEXT } else { 0 };
            return Self { named, is_bounded, ..Self::default() };
        };
        let names = list(types).iter().chain([types]).filter_map(Value::as_str);
        let allowed = names.map(kind_called).fold(0, |all, kind| all | kind);
        let ruled_out = !(allowed | if allowed & TEXT != 0 { EMPTY } else { 0 });
        Self { named: (named | allowed) & !ruled_out, ruled_out, is_bounded, has_type: true }
    }

    fn and(self, other: Self, is_certain: bool) -> Self {
        let certain = if is_certain { other } else { Self::default() };
        Self {
            named: self.named | other.named,
            ruled_out: self.ruled_out | certain.ruled_out,
            is_bounded: self.is_bounded || certain.is_bounded,
            has_type: self.has_type || certain.has_type,
        }
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn kind_called(name: &str) -> u8 {
    match name {
        "null" => NULL,
        "boolean" => BOOL,
        "integer" => NUMBER | WHOLE,
        "number" => NUMBER | WHOLE | FRACTION,
        "string" => TEXT,
        _ => 0,
    }
}

fn kind_of(value: &Value) -> u8 {
    match value {
        Value::Null => NULL,
        Value::Bool(_) => BOOL,
        Value::Number(_) => NUMBER,
        Value::String(text) if text.is_empty() => EMPTY,
        Value::String(_) => TEXT,
        Value::Array(_) | Value::Object(_) => 0,
    }
}

/// A schema as a graph of its subschemas, with each `$ref` resolved. The first is the root.
pub struct Outline {
    parts: Vec<Subschema>,
    /// Every `format` that it names.
    pub formats: Vec<String>,
    /// Every key of a subschema that its draft does not know.
    pub unknown_keywords: BTreeSet<String>,
}

#[derive(Default)]
struct Subschema {
    wanted: Wanted,
    /// Those that apply to the same value, and whether they always do.
    beside: Vec<(usize, bool)>,
    properties: HashMap<String, usize>,
    /// The names of `properties`, by their lower case.
    spellings: HashMap<String, String>,
    /// `None` for a pattern that only the library can run.
    patterns: Vec<(Option<Regex>, usize)>,
    other_properties: Option<usize>,
    first_items: Vec<usize>,
    other_items: Option<usize>,
    /// Those that apply to some of its properties or items.
    inside: Vec<usize>,
}

/// How a subschema belongs to the one that holds it.
enum Link<'a> {
    Beside { is_certain: bool },
    Property(&'a str),
    Pattern(&'a str),
    OtherProperties,
    NextItem,
    OtherItems,
    Inside,
}

impl Outline {
    /// `registry` has the schema under `uri`, and all that it refers to.
    pub fn new(registry: &Registry<'_>, uri: Uri<String>, draft: Draft) -> Result<Self, ReferencingError> {
        let (root, resolver, _) = registry.resolver(uri).lookup("#")?.into_inner();
        let mut outline =
            Self { parts: vec![Subschema::default()], formats: Vec::new(), unknown_keywords: BTreeSet::new() };
        let mut known = HashMap::from([(std::ptr::from_ref(root), 0)]);
        let mut unread = vec![(0, root, resolver.in_subresource(draft.create_resource_ref(root))?, draft)];
        while let Some((own, schema, resolver, draft)) = unread.pop() {
            let mut linked = Vec::new();
            for reference in ["$ref", "$dynamicRef", "$recursiveRef"].iter().filter_map(|key| schema[key].as_str()) {
                let (target, resolver, draft) = resolver.lookup(reference)?.into_inner();
                linked.push((Link::Beside { is_certain: true }, target, resolver, draft));
            }
            // Up to draft 7, what stands beside a `$ref` has no effect.
            if linked.is_empty() || !matches!(draft, Draft::Draft4 | Draft::Draft6 | Draft::Draft7) {
                outline.parts[own].wanted = Wanted::of(schema);
                outline.formats.extend(schema["format"].as_str().map(str::to_owned));
                let keywords = schema.as_object().into_iter().flat_map(|object| object.keys());
                outline.unknown_keywords.extend(keywords.filter(|keyword| !draft.is_known_keyword(keyword)).cloned());
                for (link, inner) in links(schema) {
                    let draft = draft.detect(inner);
                    linked.push((link, inner, resolver.in_subresource(draft.create_resource_ref(inner))?, draft));
                }
            }
            for (link, inner, resolver, draft) in linked {
                let index = *known.entry(std::ptr::from_ref(inner)).or_insert_with(|| {
                    unread.push((outline.parts.len(), inner, resolver, draft));
                    outline.parts.push(Subschema::default());
                    outline.parts.len() - 1
                });
                outline.parts[own].link(link, index);
            }
        }
        Ok(outline)
    }

    pub fn root(&self) -> Place<'_> {
        Place::of(self, vec![(0, true)])
    }
}

fn links(schema: &Value) -> Vec<(Link<'_>, &Value)> {
    let mut found = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let named = value.as_object().into_iter().flatten();
        let perhaps = |inner| (Link::Beside { is_certain: false }, inner);
        match keyword.as_str() {
            "allOf" => found.extend(list(value).iter().map(|inner| (Link::Beside { is_certain: true }, inner))),
            "anyOf" | "oneOf" => found.extend(list(value).iter().map(perhaps)),
            "if" | "then" | "else" | "not" => found.push(perhaps(value)),
            "dependentSchemas" | "dependencies" => found.extend(named.map(|(_, inner)| perhaps(inner))),
            "properties" => found.extend(named.map(|(name, inner)| (Link::Property(name), inner))),
            "patternProperties" => found.extend(named.map(|(pattern, inner)| (Link::Pattern(pattern), inner))),
            "additionalProperties" => found.push((Link::OtherProperties, value)),
            "prefixItems" | "items" if value.is_array() => {
                found.extend(list(value).iter().map(|inner| (Link::NextItem, inner)));
            }
            "items" | "additionalItems" => found.push((Link::OtherItems, value)),
            "contains" | "unevaluatedItems" | "unevaluatedProperties" => found.push((Link::Inside, value)),
            _ => {}
        }
    }
    found
}

impl Subschema {
    fn link(&mut self, link: Link<'_>, index: usize) {
        match link {
            Link::Beside { is_certain } => self.beside.push((index, is_certain)),
            Link::Property(name) => {
                self.properties.insert(name.to_owned(), index);
                self.spellings.insert(name.to_lowercase(), name.to_owned());
            }
            Link::Pattern(pattern) => self.patterns.push((Regex::new(pattern).ok(), index)),
            Link::OtherProperties => self.other_properties = Some(index),
            Link::NextItem => self.first_items.push(index),
            Link::OtherItems => self.other_items = Some(index),
            Link::Inside => self.inside.push(index),
        }
    }
}

/// The subschemas that may apply to one value, each with whether it always does.
pub struct Place<'a> {
    outline: &'a Outline,
    applied: Vec<(usize, bool)>,
    pub wanted: Wanted,
}

impl<'a> Place<'a> {
    fn of(outline: &'a Outline, mut applied: Vec<(usize, bool)>) -> Self {
        let (mut wanted, mut next, mut added) = (Wanted::default(), 0, HashSet::new());
        while let Some(&(index, is_certain)) = applied.get(next) {
            let part = &outline.parts[index];
            wanted = wanted.and(part.wanted, is_certain);
            let beside = part.beside.iter().map(|&(other, always)| (other, always && is_certain));
            applied.extend(beside.filter(|other| added.insert(*other)));
            next += 1;
        }
        Self { outline, applied, wanted }
    }

    pub fn property(&self, name: &str) -> Self {
        self.inner(|part, found| {
            found.extend(part.properties.get(name).map(|index| (*index, true)));
            for (pattern, index) in &part.patterns {
                if pattern.as_ref().is_none_or(|pattern| pattern.is_match(name)) {
                    found.push((*index, pattern.is_some()));
                }
            }
            if !found.iter().any(|(_, is_certain)| *is_certain) {
                let is_certain = found.is_empty();
                found.extend(part.other_properties.map(|index| (index, is_certain)));
            }
        })
    }

    /// The name in `properties` that differs from this one only in case, unless they have this one too.
    pub fn other_spelling(&self, name: &str) -> Option<&'a str> {
        let outline = self.outline;
        let mut parts = self.applied.iter().map(move |(index, _)| &outline.parts[*index]);
        if parts.clone().any(|part| part.properties.contains_key(name)) {
            return None;
        }
        let lower = name.to_lowercase();
        parts.find_map(|part| part.spellings.get(&lower)).map(String::as_str)
    }

    pub fn item(&self, position: usize) -> Self {
        self.inner(|part, found| {
            found.extend(part.first_items.get(position).copied().or(part.other_items).map(|index| (index, true)));
        })
    }

    /// `find` adds to an empty list those of a subschema's own that apply.
    fn inner(&self, find: impl Fn(&Subschema, &mut Vec<(usize, bool)>)) -> Self {
        let (mut applied, mut found) = (Vec::new(), Vec::new());
        for &(index, is_certain) in &self.applied {
            let part = &self.outline.parts[index];
            find(part, &mut found);
            applied.extend(found.drain(..).map(|(inner, always)| (inner, always && is_certain)));
            applied.extend(part.inside.iter().map(|inner| (*inner, false)));
        }
        applied.sort_unstable();
        applied.dedup();
        Self::of(self.outline, applied)
    }
}
