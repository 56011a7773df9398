//! Folders here and on servers, behind one interface.

mod access;
mod by_rename;
mod ftp;
mod interface;
mod known_folder;
mod local;
mod parallel;
pub mod path;
mod remote;
mod s3;
pub mod settings;
mod sftp;
mod staging;

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;

pub use self::access::Access;
pub use self::by_rename::expect_visible;
pub use self::interface::{
    Download, Filter, Found, Meta, Renamed, SECOND_NS, Stamp, Volume, first_free, rename_numbered,
};
pub use self::known_folder::KnownFolder;
pub use self::parallel::side_by_side;
use self::settings::{Protocol, VolumeKeys};
pub use self::staging::{OWN_PREFIX, StagedFile, Staging, StagingOwner, Upload};

/// Checks the keys, and connects to nothing.
pub fn open(protocol: Protocol, place: VolumeKeys<'_>, context: &Context) -> Result<Arc<dyn Volume>> {
    let (local, sftp, ftp) = (protocol == Protocol::Local, protocol == Protocol::Sftp, protocol == Protocol::Ftp);
    let (s3, certificates) = (protocol == Protocol::S3, place.certificates.first_given());
    let keys = [
        ("path", place.path.is_some(), local),
        ("url", place.url.is_some(), !local),
        ("password", place.password.is_some(), sftp || ftp),
        ("connections", place.connections.is_some(), !local),
        ("max_connections", place.max_connections.is_some(), sftp || ftp),
        ("key_file", place.key_file.is_some(), sftp),
        ("key_passphrase", place.key_passphrase.is_some(), sftp),
        ("known_hosts", place.known_hosts.is_some(), sftp),
        ("host_key", place.host_key.is_some(), sftp),
        (certificates.unwrap_or_default(), certificates.is_some(), ftp || s3),
        ("endpoint", place.endpoint.is_some(), s3),
        ("region", place.region.is_some(), s3),
        ("access_key_id", place.access_key_id.is_some(), s3),
        ("secret_access_key", place.secret_access_key.is_some(), s3),
        ("session_token", place.session_token.is_some(), s3),
        ("credentials", place.credentials.is_some(), s3),
        ("tls", place.tls.is_some(), ftp),
    ];
    if let Some((key, ..)) = keys.iter().find(|(_, given, fits)| *given && !fits) {
        return Err(Error::setting(key, format!("`{key}` does not go with type = \"{}\"", type_name(protocol)))
            .with_help(
                "type = \"file\" takes a `path`; \"sftp\", \"ftp\" and \"s3\" take a `url` and the keys to log in",
            ));
    }
    match protocol {
        Protocol::Local => {
            let path = place.path.filter(|path| !path.as_os_str().is_empty());
            let path = path.ok_or_else(|| Error::setting("path", "`path` must name a folder"))?;
            Ok(Arc::new(local::Local::new(&context.path(path))))
        }
        Protocol::Sftp => sftp::open(place, context),
        Protocol::S3 => s3::open(place, context),
        Protocol::Ftp => ftp::open(place, context),
    }
}

/// For `check --connect`. `path` and `url` are no templates, though `file_name` and `move_to` are.
pub fn warn_of_braces(volume: &dyn Volume, instead: &str) -> Option<String> {
    let has_slot = volume.root().split(|&byte| byte == b'{').skip(1).any(|rest| rest.contains(&b'}'));
    has_slot.then(|| {
        format!("the braces in {} are part of the folder's name, and are not filled in; {instead}", volume.location())
    })
}

/// The `type` that a job file gives.
pub fn type_name(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Local => "file",
        Protocol::Sftp => "sftp",
        Protocol::Ftp => "ftp",
        Protocol::S3 => "s3",
    }
}

/// Names the folder in a way that survives a new host name, and a move of the job with its folders.
pub fn lasting_name(protocol: Protocol, volume: &dyn Volume, context: &Context) -> String {
    let root = volume.root();
    let within = match protocol {
        Protocol::Local => path::strip_folder(root, &path::normalize(context.folder.as_os_str().as_encoded_bytes())),
        Protocol::S3 => volume.location().strip_prefix("s3://").map(str::as_bytes),
        _ if !root.starts_with(b"/") => return path::text(&path::join(b"~", root)).into_owned(),
        _ => None,
    };
    match within.unwrap_or(root) {
        b"" => ".".into(),
        name => path::text(name).into_owned(),
    }
}
