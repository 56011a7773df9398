//! The folder of `move_to` or `failed_to`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use chrono::Utc;
use chrono_tz::Tz;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::template::{Piece, Template};
use tidepoll_volume::{Volume, path};

pub struct MoveTarget {
    /// `move_to` or `failed_to`.
    pub key: &'static str,
    template: Template,
    /// The part of it that is the same on every day.
    pub base: Vec<u8>,
    /// Its path on the volume, normalized.
    whole: Vec<u8>,
    /// Matches it on any day, if it lies inside the source's folder.
    pub glob: Option<String>,
}

impl MoveTarget {
    pub fn new(key: &'static str, text: &str, volume: &dyn Volume) -> Result<Self> {
        let template = Template::parse_with(key, text, &["date"])?;
        if text.starts_with("~/") {
            return Err(Error::setting(key, format!("`{key}` starts at the source's folder, and cannot start with ~"))
                .with_help("give an absolute path, or one such as \"../done\""));
        }
        let whole = path::normalize(&path::join(volume.root(), text.as_bytes()));
        let glob = match path::strip_folder(&whole, volume.root()) {
            None => None,
            Some([]) => return Err(Error::setting(key, format!("`{key}` is the source's own folder"))),
            Some(inside) => Some(glob_of(key, inside)?),
        };
        let base = match template.pieces() {
            [Piece::Text(all)] => all.as_bytes(),
            [Piece::Text(start), ..] => path::split(start.as_bytes()).0,
            _ => b"",
        };
        Ok(Self { key, base: base.to_vec(), template, whole, glob })
    }

    pub fn today(&self, zone: Tz) -> Result<Vec<u8>> {
        self.on(Utc::now().with_timezone(&zone).date_naive())
    }

    pub fn on(&self, day: chrono::NaiveDate) -> Result<Vec<u8>> {
        self.template.fill(|_| Ok(day.to_string())).map(String::into_bytes)
    }

    /// What follows this folder, of any day, in a path that starts at the source's folder.
    pub fn strip_from(&self, file: &[u8], volume: &dyn Volume) -> Result<Option<Vec<u8>>> {
        let own = globset::Glob::new(&glob_of(self.key, &self.whole)?).map_err(Error::invalid)?.compile_matcher();
        let file = path::normalize(&path::join(volume.root(), file));
        let end = memchr::memchr_iter(b'/', &file).find(|&at| own.is_match(OsStr::from_bytes(&file[..at])));
        Ok(end.map(|at| file[at + 1..].to_vec()))
    }
}

fn glob_of(key: &str, folder: &[u8]) -> Result<String> {
    let part = |piece: &Piece| match piece {
        Piece::Text(text) => globset::escape(text),
        Piece::Slot(_) => "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]".to_owned(),
    };
    Ok(Template::parse(key, &path::text(folder))?.pieces().iter().map(part).collect())
}
