//! `done_file`, of sources and sinks alike.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::template::{Piece, Template};
use tidepoll_volume::{Meta, Volume, path};

/// The name of the file that says that another is whole: text, or text around the other's name or stem.
pub struct Marker {
    /// What stands before and after the slot: as it is written, then in capitals, in small letters and capitalised.
    spellings: Vec<[Vec<u8>; 2]>,
    slot: Option<Slot>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Name,
    Stem,
}

impl Marker {
    pub fn new(text: &str) -> Result<Self> {
        let (prefix, slot, suffix) = match Template::parse_with("done_file", text, &["name", "stem"])?.pieces() {
            [Piece::Text(whole)] => (whole.clone(), None, String::new()),
            [Piece::Text(prefix), Piece::Slot(slot), Piece::Text(suffix)] => {
                (prefix.clone(), Some(if slot == "name" { Slot::Name } else { Slot::Stem }), suffix.clone())
            }
            _ => Default::default(),
        };
        if text.contains('/') || (prefix.is_empty() && suffix.is_empty()) {
            return Err(Error::setting("done_file", "`done_file` must name a marker beside the file")
                .with_help("write it as \"{name}.done\", \"{stem}.ok\" or a fixed name such as \"READY\""));
        }
        let cases: [fn(&str) -> String; 4] = [str::to_owned, str::to_uppercase, str::to_lowercase, capitalised];
        let mut spellings = Vec::new();
        for spelling in cases.map(|case| [case(&prefix).into_bytes(), case(&suffix).into_bytes()]) {
            if !spellings.contains(&spelling) {
                spellings.push(spelling);
            }
        }
        Ok(Self { spellings, slot })
    }

    /// The path of the marker for `file`, as the job spells it.
    pub fn of(&self, file: &[u8]) -> Vec<u8> {
        self.paths(file).next().unwrap_or_default()
    }

    /// The marker for `file` that is there, in any of its spellings.
    pub fn find(&self, volume: &dyn Volume, file: &[u8]) -> Result<Option<(Vec<u8>, Meta)>> {
        for path in self.paths(file) {
            if let Some(meta) = volume.stat_quickly(&path)? {
                return Ok(Some((path, meta)));
            }
        }
        Ok(None)
    }

    fn paths(&self, file: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let (folder, name) = path::split(file);
        let middle = match self.slot {
            Some(Slot::Name) => name,
            Some(Slot::Stem) => path::split_extension(name).0,
            None => b"",
        };
        self.spellings
            .iter()
            .map(move |[prefix, suffix]| path::join(folder, &[&prefix[..], middle, &suffix[..]].concat()))
    }

    /// Whether several files can have the same marker.
    pub fn is_shared(&self) -> bool {
        self.slot != Some(Slot::Name)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        self.spellings.iter().any(|[prefix, suffix]| {
            let middle = name.strip_prefix(&prefix[..]).and_then(|rest| rest.strip_suffix(&suffix[..]));
            middle.is_some_and(|middle| middle.is_empty() == self.slot.is_none())
        })
    }
}

/// `.done` as `.Done`.
fn capitalised(text: &str) -> String {
    let mut text = text.to_lowercase();
    if let Some(first) = text.find(|char: char| char.is_ascii_alphabetic()) {
        text[first..=first].make_ascii_uppercase();
    }
    text
}
