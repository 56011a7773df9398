//! Lists one folder: every file in it is given once, or else a gap says that some may be missing.
//!
//! `LIST` has no fixed form. Where a line leaves its name in doubt, `NLST` gives the bare names, and each of those that
//! is news is asked about on its own.

use std::collections::HashSet;

use tidepoll_base::error::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::connection::Ftp;
use super::control::can_name;
use super::lines::{ListingGap, names};
use super::listing::ListingLine;
use crate::interface::Stamp;
use crate::path;
use crate::remote::link::{LinkResult, Listed, Wanted, answered};

/// Of one folder: the wanted files that each need a command of their own.
const MAX_UNDATED_FILES: usize = 1_000_000;

type Each<'e> = dyn FnMut(Listed<'_>) -> Result<()> + 'e;

/// What must wait until the listing has ended, since it takes further commands.
#[derive(Default)]
struct Unfinished {
    /// A hash of each name so far.
    seen: HashSet<u64>,
    /// Files without an exact time, with their sizes if those are known, and links.
    unclear: Vec<(Box<[u8]>, Option<u64>)>,
    /// Listed as files, but unknown to the server under that name.
    missing: HashSet<Box<[u8]>>,
    /// Why the first line that was not understood may hide a file.
    doubt: Option<String>,
    /// How many of those lines could be a wanted folder.
    possible_folders: usize,
    /// Whether a name starts with a space, which may only be the padding of a column.
    may_be_padded: bool,
}

pub fn list(ftp: &mut Ftp, folder: &[u8], wanted: &Wanted<'_>, each: &mut Each<'_>) -> LinkResult<()> {
    let mut rest = Unfinished::default();
    ftp.lister.lines(&mut ftp.control, folder, wanted.hidden, &mut |line| match line {
        Ok(line) => rest.take_line(line, wanted, each),
        Err(ListingGap::UnknownLine(line)) => {
            rest.possible_folders +=
                usize::from((wanted.folder)(line.rsplit(|&byte| byte == b' ').next().unwrap_or(line)));
            let shown = path::text(&line[..line.len().min(200)]);
            rest.doubt.get_or_insert_with(|| format!("the line {shown:?} is not understood"));
            Ok(())
        }
        Err(ListingGap::CutShort(count)) => each(Listed::Gap(format!("the server cut it short after {count} entries"))),
    })?;
    for (name, size) in std::mem::take(&mut rest.unclear) {
        match ask_about(ftp, folder, &name, size, wanted, each)? {
            true => {}
            false if size.is_some() => drop(rest.missing.insert(name)),
            false if (wanted.folder)(&name) && is_folder(ftp, folder, &name)? => each(Listed::LinkedFolder(&name))?,
            false => {}
        }
    }
    if rest.doubt.is_some() || rest.may_be_padded || !rest.missing.is_empty() {
        rest.compare_with_names(ftp, folder, wanted, each)?;
    }
    Ok(())
}

impl Unfinished {
    fn take_line(&mut self, line: ListingLine<'_>, wanted: &Wanted<'_>, each: &mut Each<'_>) -> Result<()> {
        let (ListingLine::File { name, .. } | ListingLine::Folder(name) | ListingLine::Link(name)) = line else {
            return Ok(());
        };
        if !self.seen.insert(xxh3_64(name)) {
            self.doubt.get_or_insert_with(|| format!("two lines seem to name {:?}", path::text(name)));
            return Ok(());
        }
        self.may_be_padded |= name.starts_with(b" ");
        match line {
            ListingLine::File { size: Some(size), modified_ns: modified_ns @ Some(_), .. } if (wanted.file)(name) => {
                each(Listed::File(name, Stamp::new(size, modified_ns).into()))?;
            }
            ListingLine::File { size, .. } if (wanted.file)(name) => self.ask_later(name, size, each)?,
            ListingLine::Link(_) if (wanted.file)(name) || (wanted.folder)(name) => self.ask_later(name, None, each)?,
            ListingLine::Folder(_) if (wanted.folder)(name) => each(Listed::Folder(name))?,
            _ => {}
        }
        Ok(())
    }

    fn ask_later(&mut self, name: &[u8], size: Option<u64>, each: &mut Each<'_>) -> Result<()> {
        if self.unclear.len() == MAX_UNDATED_FILES {
            return each(Listed::Gap(format!("it has more than {MAX_UNDATED_FILES} files without exact times")));
        }
        self.unclear.push((name.into(), size));
        Ok(())
    }

    /// A missing name that is not among the bare names was misread, or its file has left since.
    fn compare_with_names(
        mut self,
        ftp: &mut Ftp,
        folder: &[u8],
        wanted: &Wanted<'_>,
        each: &mut Each<'_>,
    ) -> LinkResult<()> {
        ftp.control.order("CWD", folder)?;
        let mut news = 0;
        let listed = answered(names(&mut ftp.control, wanted.hidden, &mut |line| match line {
            Ok(ListingLine::File { name, .. }) if self.missing.contains(name) || self.seen.insert(xxh3_64(name)) => {
                news += 1;
                if (wanted.file)(name) || (wanted.folder)(name) { self.ask_later(name, None, each) } else { Ok(()) }
            }
            Ok(_) => Ok(()),
            Err(_) => each(Listed::Gap("the server's list of names is incomplete".into())),
        }))?;
        for (name, _) in std::mem::take(&mut self.unclear) {
            if ask_about(ftp, folder, &name, None, wanted, each)? {
                continue;
            }
            if is_folder(ftp, folder, &name)? {
                if (wanted.folder)(&name) {
                    each(Listed::Folder(&name))?;
                }
            } else if (wanted.file)(&name) && !is_in_use(ftp, folder, &name)? {
                each(no_such_file(&name))?;
            }
        }
        // Some servers leave folders out of the bare names.
        let is_explained = matches!(listed, Ok(1..)) && news >= self.possible_folders;
        match (self.doubt, self.missing.iter().next()) {
            (Some(doubt), _) if !is_explained => each(Listed::Gap(doubt))?,
            (_, Some(name)) if listed.is_err() => each(no_such_file(name))?,
            _ => {}
        }
        Ok(())
    }
}

/// Gives the file if it is wanted. False if the server knows no file of that name.
fn ask_about(
    ftp: &mut Ftp,
    folder: &[u8],
    name: &[u8],
    listed_size: Option<u64>,
    wanted: &Wanted<'_>,
    each: &mut Each<'_>,
) -> LinkResult<bool> {
    let path = path::join(folder, name);
    if !can_name(name) || name.contains(&b'/') {
        each(Listed::Gap(format!("the server lists {:?}, which is no usable name", path::text(name))))?;
    } else if let Some(size) = listed_size
        && let modified_ns @ Some(_) = ftp.modified(&path)?
    {
        each(Listed::File(name, Stamp::new(size, modified_ns).into()))?;
    } else {
        let Some(meta) = ftp.describe(&path)? else { return Ok(false) };
        if (wanted.file)(name) {
            each(Listed::File(name, meta))?;
        }
    }
    Ok(true)
}

fn is_folder(ftp: &mut Ftp, folder: &[u8], name: &[u8]) -> LinkResult<bool> {
    Ok(answered(ftp.enter(&path::join(folder, name)))?.is_ok_and(|is| is))
}

/// IIS does not describe a file while it is being uploaded. Such a file is not ready, and a later poll finds it.
fn is_in_use(ftp: &mut Ftp, folder: &[u8], name: &[u8]) -> LinkResult<bool> {
    Ok(ftp.control.ask("SIZE", &path::join(folder, name))?.says_any(&[
        "process cannot access",
        "another process",
        "in use",
    ]))
}

fn no_such_file(name: &[u8]) -> Listed<'static> {
    Listed::Gap(format!("the server lists {:?}, but has no file of that name", path::text(name)))
}
