//! Creates a file with the readers that its `Access` allows.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::XattrFlags;

use crate::access::Access;

const ACL: &str = "system.posix_acl_access";
/// Room for 500 entries.
const ACL_BYTES: usize = 4096;

/// `replaced` is `access.replaced` as a path on this machine.
pub fn create(path: &Path, access: &Access, replaced: Option<&Path>) -> io::Result<File> {
    let old = replaced.and_then(|replaced| Some((replaced, fs::metadata(replaced).ok().filter(Metadata::is_file)?)));
    let mode = if old.is_some() { 0o600 } else { access.limit(0o666) };
    let file = File::options().write(true).create(true).truncate(true).mode(mode).open(path)?;
    if let Some((old_path, old)) = old {
        inherit(&file, old_path, &old, access);
    }
    Ok(file)
}

/// A step that the file system or this user's rights do not allow leaves the file with fewer readers.
fn inherit(file: &File, old_path: &Path, old: &Metadata, access: &Access) {
    let has_same_group = fchown(file, None, Some(old.gid())).is_ok();
    let mut acl = [0; ACL_BYTES];
    let has_same_acl = match rustix::fs::getxattr(old_path, ACL, &mut acl[..]) {
        Ok(length) => rustix::fs::fsetxattr(file, ACL, &acl[..length], XattrFlags::empty()).is_ok(),
        Err(error) => error != rustix::io::Errno::RANGE,
    };
    let _ = file.set_permissions(Permissions::from_mode(access.inherited(old.mode(), has_same_group && has_same_acl)));
    let _ = fchown(file, Some(old.uid()), None);
}
