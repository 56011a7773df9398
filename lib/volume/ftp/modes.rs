//! Gives an upload the mode that its `Access` asks for, where the server tells modes and has `SITE CHMOD`.
//!
//! FTP has no standard way to do either, and no way to do it before the upload.

use super::connection::Ftp;
use crate::access::Access;
use crate::remote::link::LinkResult;

pub fn apply(ftp: &mut Ftp, path: &[u8], access: &Access) -> LinkResult<()> {
    let old = access.replaced.as_deref().map(|old| mode_of(ftp, old)).transpose()?.flatten();
    if old.is_none() && access.limit(0o777) == 0o777 {
        return Ok(());
    }
    let Some(given) = mode_of(ftp, path)? else { return Ok(()) };
    // The group cannot be changed here, so it may keep only such rights as the server gave it.
    let wanted = old.map_or(access.limit(given), |old| access.inherited(old, true) & (given | 0o707));
    if wanted != given {
        ftp.control.ask(&format!("SITE CHMOD {wanted:03o}"), path)?;
    }
    Ok(())
}

/// From the facts of `MLST`, or from the line like that of `ls -l` with which `STAT` answers.
fn mode_of(ftp: &mut Ftp, path: &[u8]) -> LinkResult<Option<u32>> {
    let reply = ftp.control.ask(if ftp.lister.has_facts { "MLST" } else { "STAT" }, path)?;
    let Some(line) = reply.text.lines().nth(1).filter(|_| reply.code < 300) else { return Ok(None) };
    let line = line.trim_start().to_ascii_lowercase();
    if let Some(mode) = line.split(';').find_map(|fact| fact.strip_prefix("unix.mode=")) {
        // That is the mode of a link, and not of its file.
        return Ok(u32::from_str_radix(mode, 8).ok().map(|mode| mode & 0o777).filter(|mode| *mode != 0o777));
    }
    let rights = line.strip_prefix('-').and_then(|rest| rest.get(..9));
    Ok(rights.map(|rights| rights.bytes().fold(0, |mode, right| mode << 1 | u32::from(right != b'-'))))
}
