//! `done_file`, of sources and sinks alike.

use crate::config::template::{Piece, Template};
use crate::error::{Error, Result};
use crate::volume::path;

/// The name of the file that says that another is whole: text, or text around the other's name or stem.
pub struct Marker {
    prefix: Vec<u8>,
    slot: Option<Slot>,
    suffix: Vec<u8>,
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
        Ok(Self { prefix: prefix.into(), slot, suffix: suffix.into() })
    }

    /// The path of the marker for `file`.
    pub fn of(&self, file: &[u8]) -> Vec<u8> {
        let (folder, name) = path::split(file);
        let middle = match self.slot {
            Some(Slot::Name) => name,
            Some(Slot::Stem) => path::split_extension(name).0,
            None => b"",
        };
        path::join(folder, &[&self.prefix, middle, &self.suffix].concat())
    }

    /// Whether several files can have the same marker.
    pub fn is_shared(&self) -> bool {
        self.slot != Some(Slot::Name)
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let middle = name.strip_prefix(&*self.prefix).and_then(|rest| rest.strip_suffix(&*self.suffix));
        middle.is_some_and(|middle| middle.is_empty() == self.slot.is_none())
    }
}
