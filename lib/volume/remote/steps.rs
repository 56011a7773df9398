//! What takes several requests on one connection.

use tidepoll_base::error::Result;

use super::link::{Link, LinkError, LinkResult, Listed, Wanted, answered};
use crate::interface::{Filter, Found, Renamed};
use crate::path;
use crate::staging::OWN_PREFIX;

/// Only a server that hides a loop of links has folders this deep.
const MAX_DEPTH: usize = 40;
const MAX_UNLISTED_FOLDERS: usize = 1_000_000;

/// Whether a path stays inside its folder, on a Windows server too.
pub fn is_plain(path: &[u8]) -> bool {
    path::is_inside(path) && !path.split(|byte| b"/\\".contains(byte)).any(|name| name == b"..")
}

/// False if `root` does not exist.
pub fn walk<L: Link>(
    link: &mut L,
    root: &[u8],
    filter: &dyn Filter,
    found: &mut dyn FnMut(Found<'_>) -> Result<()>,
) -> LinkResult<bool> {
    let mut folders = vec![(Vec::new(), 0)];
    while let Some((folder, depth)) = folders.pop() {
        let inside = |name: &[u8]| path::join(&folder, name);
        let usable = |name: &[u8]| !name.contains(&b'/') && is_plain(name) && L::can_name(name);
        let wanted = Wanted {
            // Some servers list whole paths, which the filter cannot judge.
            file: &|name| name.contains(&b'/') || filter.wants(&inside(name)),
            folder: &|name| filter.enters(&inside(name)),
            hidden: filter.wants_hidden(),
        };
        let mut each = |item: Listed<'_>| match item {
            Listed::File(name, _) | Listed::Folder(name) if !usable(name) => {
                found(Found::Gap(format!("the server lists {:?}, which is no usable name", path::text(name))))
            }
            Listed::File(name, meta) => found(Found::File(&inside(name), meta)),
            Listed::Folder(_) if depth == MAX_DEPTH => {
                found(Found::Gap(format!("{:?} is nested {MAX_DEPTH} deep", path::text(&folder))))
            }
            Listed::Folder(_) if folders.len() == MAX_UNLISTED_FOLDERS => {
                found(Found::Gap(format!("there are more than {MAX_UNLISTED_FOLDERS} subfolders")))
            }
            Listed::Folder(name) => {
                folders.push((inside(name), depth + 1));
                Ok(())
            }
            Listed::LinkedFolder(name) => found(Found::LinkedFolder(&inside(name))),
            Listed::Gap(gap) => found(Found::Gap(gap)),
        };
        match answered(link.list(&path::join(root, &folder), &wanted, &mut each))? {
            Ok(()) => {}
            Err(_) if folder.is_empty() && !link.is_folder(root)? => return Ok(false),
            Err(error) if folder.is_empty() => return Err(LinkError::Refused(error)),
            // It has been removed since its parent was listed.
            Err(_) if has_left(link, &path::join(root, &folder))? => {}
            Err(error) => {
                found(Found::Gap(format!("{:?} cannot be listed: {}", path::text(&folder), error.message())))?
            }
        }
    }
    Ok(true)
}

/// Whether the folder's parent no longer lists it. A refusal to enter it does not tell that.
fn has_left<L: Link>(link: &mut L, folder: &[u8]) -> LinkResult<bool> {
    let ((parent, own), mut may_be_there) = (path::split(folder), false);
    let wanted = Wanted { file: &|_| false, folder: &|name| name == own, hidden: own.starts_with(b".") };
    let listed = link.list(parent, &wanted, &mut |_| {
        may_be_there = true;
        Ok(())
    });
    Ok(answered(listed)?.is_ok() && !may_be_there)
}

/// Servers refuse a missing file and a forbidden one with the same code, so it takes a second look.
pub fn unless_gone<L: Link>(link: &mut L, path: &[u8], fault: LinkError) -> LinkResult<()> {
    if matches!(fault, LinkError::Refused(_)) && link.stat(path)?.is_none() { Ok(()) } else { Err(fault) }
}

pub fn rename<L: Link>(link: &mut L, from: &[u8], to: &[u8], replace: bool) -> LinkResult<Renamed> {
    if !replace && link.stat_quickly(to)?.is_some() {
        return Ok(if link.stat(from)?.is_some() { Renamed::Taken } else { Renamed::Gone });
    }
    let Err(refusal) = answered(link.rename(from, to, replace))? else { return Ok(Renamed::Done) };
    if link.stat(from)?.is_none() {
        return Ok(Renamed::Gone);
    }
    if link.stat(to)?.is_none() {
        return Err(LinkError::Refused(refusal));
    }
    if !replace {
        return Ok(Renamed::Taken);
    }
    // This server cannot replace a file. The old one is set aside rather than deleted, because someone
    // else may have renamed `from` meanwhile, so that the file in the way is the very one to keep.
    let (folder, name) = path::split(from);
    let own = if name.starts_with(OWN_PREFIX.as_bytes()) { &b""[..] } else { OWN_PREFIX.as_bytes() };
    let aside = path::join(folder, &[own, name, format!("-{:08x}", fastrand::u32(..)).as_bytes()].concat());
    link.rename(to, &aside, false)?;
    match answered(link.rename(from, to, false))? {
        Ok(()) => link.remove(&aside).map(|()| Renamed::Done),
        Err(refusal) => {
            link.rename(&aside, to, false)?;
            unless_gone(link, from, LinkError::Refused(refusal)).map(|()| Renamed::Gone)
        }
    }
}

pub fn make_folders<L: Link>(link: &mut L, folder: &[u8]) -> LinkResult<()> {
    let parent = path::split(folder).0;
    if parent == folder || link.is_folder(folder)? {
        return Ok(());
    }
    make_folders(link, parent)?;
    match answered(link.make_folder(folder))? {
        Err(refusal) if !link.is_folder(folder)? => Err(LinkError::Refused(refusal)),
        _ => link.sync_folder(parent),
    }
}
