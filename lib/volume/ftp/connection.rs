//! One logged-in connection, and what it can find out about a single file or folder.

use super::control::{ControlConnection, narrow};
use super::lines::{Lister, ListingGap};
use super::listing::{ListingLine, number, parse_facts, parse_time};
use crate::interface::{Meta, Stamp};
use crate::path;
use crate::remote::link::LinkResult;

pub struct Ftp {
    pub control: ControlConnection,
    pub home: Option<Vec<u8>>,
    pub lister: Lister,
}

impl Ftp {
    pub fn may_be_listed(&mut self, path: &[u8]) -> LinkResult<bool> {
        let ((folder, wanted), mut found) = (path::split(path), false);
        if self.enter(folder)? {
            self.lister.lines(&mut self.control, folder, wanted.starts_with(b"."), &mut |line| {
                found |= match line {
                    Ok(ListingLine::File { name, .. }) => name == wanted,
                    Ok(_) => false,
                    Err(ListingGap::UnknownLine(line)) => line.ends_with(wanted),
                    Err(ListingGap::CutShort(_)) => true,
                };
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// `None` if the server cannot tell.
    pub fn modified(&mut self, path: &[u8]) -> LinkResult<Option<i64>> {
        let answer = self.control.ask("MDTM", path)?;
        match answer.code {
            213 => Ok(parse_time(answer.value())),
            500.. => Ok(None),
            _ => Err(answer.refusal()),
        }
    }

    /// `None` unless it is a file.
    fn size(&mut self, path: &[u8]) -> LinkResult<Option<u64>> {
        let answer = self.control.ask("SIZE", path)?;
        match answer.code {
            213 if let Some(size) = number(answer.value().trim().as_bytes()) => return Ok(Some(size)),
            _ if answer.is_missing() => return Ok(None),
            213 | 500.. => {}
            _ => return Err(answer.refusal()),
        }
        let ((folder, wanted), mut found) = (path::split(path), None);
        if self.enter(folder)? {
            self.lister.lines(&mut self.control, folder, wanted.starts_with(b"."), &mut |line| {
                if let Ok(ListingLine::File { name, size, .. }) = line
                    && name == wanted
                {
                    found = size;
                }
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// False if there is no such folder.
    pub fn enter(&mut self, path: &[u8]) -> LinkResult<bool> {
        let answer = self.control.ask("CWD", path)?;
        if (200..300).contains(&answer.code) || answer.is_missing() {
            Ok(answer.code < 300)
        } else {
            Err(answer.refusal())
        }
    }

    /// `None` if there is no such file, or it is in use.
    pub fn describe(&mut self, path: &[u8]) -> LinkResult<Option<Meta>> {
        // It must agree with the listing, and some servers' MDTM is in another zone than their MLSD.
        if self.lister.has_facts {
            let answer = self.control.ask("MLST", path)?;
            if answer.is_missing() {
                return Ok(None);
            }
            let facts = narrow(answer.text.lines().nth(1).unwrap_or("").trim_start());
            match parse_facts(&facts) {
                ListingLine::File { size: Some(size), modified_ns: modified_ns @ Some(_), .. } => {
                    return Ok(Some(Stamp::new(size, modified_ns).into()));
                }
                ListingLine::Folder(_) => return Ok(None),
                _ => {}
            }
        }
        let Some(size) = self.size(path)? else { return Ok(None) };
        Ok(Some(Stamp::new(size, self.modified(path)?).into()))
    }
}
