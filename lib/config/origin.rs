//! Where a job's settings were written, so that a mistake can be shown with its file and line.
//! No message quotes the file's text, and a value that came from `${...}` is shown as that reference.

use std::path::{Path, PathBuf};

use tidepoll_base::error::{Class, Error};

use super::text::Filling;
use crate::Secret;

#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub file: PathBuf,
    /// Equal for equal settings, whatever their comments and layout. For this process only.
    pub digest: u128,
    /// Dotted paths, such as `sink.0.url`, with their places.
    pub(super) places: Vec<(String, Place)>,
    hidden: Vec<(Secret, String)>,
}

/// A line of the job file, or of a file that it shares.
#[derive(Clone, Debug, Default)]
pub(super) struct Place {
    pub shared_file: Option<PathBuf>,
    pub line: Option<usize>,
}

impl Origin {
    pub(super) fn new(file: &Path) -> Self {
        Self { file: file.to_owned(), ..Self::default() }
    }

    pub(super) fn hide(&mut self, fillings: Vec<Filling>) {
        let fillings = fillings.into_iter().filter(|filling| !filling.value.trim().is_empty());
        self.hidden.extend(fillings.map(|filling| (Secret::new(filling.value), filling.reference)));
        self.hidden.sort_by_key(|(value, _)| std::cmp::Reverse(value.expose().len()));
    }

    /// Gives an error from reading or building the job the file and line of its `key`.
    pub fn locate(&self, error: &Error) -> Error {
        let mut paths = std::iter::successors(error.key(), |key| key.rsplit_once('.').map(|(table, _)| table));
        let place = paths.find_map(|key| self.places.iter().find(|(path, _)| path == key));
        self.at(&place.map(|(_, place)| place.clone()).unwrap_or_default(), error)
    }

    pub(super) fn at(&self, place: &Place, error: &Error) -> Error {
        let line = place.line.map_or_else(String::new, |line| format!(", line {line}"));
        let file = place.shared_file.as_ref().unwrap_or(&self.file).display();
        let located = Error::new(Class::Invalid, self.redact(error.message())).at_public(format!("{file}{line}"));
        match error.help() {
            Some(help) => located.with_help(self.redact(help)),
            None => located,
        }
    }

    fn redact(&self, text: &str) -> String {
        self.hidden.iter().fold(text.to_owned(), |text, (value, reference)| {
            let value = value.expose().trim();
            if value.len() < 4 {
                // So short a value also occurs in ordinary words.
                text.replace(&format!("\"{value}\""), &format!("\"{reference}\""))
                    .replace(&format!("`{value}`"), &format!("`{reference}`"))
            } else {
                text.replace(value, reference).replace(&value.escape_debug().to_string(), reference)
            }
        })
    }
}
