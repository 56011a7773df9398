//! Folders here and on servers, behind one interface.

mod access;
mod azure;
mod braces;
mod by_rename;
mod ftp;
mod interface;
mod known_folder;
mod local;
mod messages;
mod meta;
mod objects;
mod parallel;
pub mod path;
mod remote;
mod s3;
pub mod settings;
mod sftp;
mod staging;

pub use self::access::Access;
pub use self::azure::settings::AzureKeys;
pub use self::by_rename::{ByRename, expect_visible};
pub use self::ftp::settings::FtpKeys;
pub use self::interface::{
    Download, Filter, Found, Meta, Renamed, SECOND_NS, Stamp, Volume, first_free, rename_numbered,
};
pub use self::known_folder::KnownFolder;
pub use self::local::settings::LocalKeys;
pub use self::messages::{Attachment, Content, Messages, Role};
pub use self::parallel::side_by_side;
pub use self::remote::server::ServerAddress;
pub use self::s3::settings::S3Keys;
pub use self::sftp::settings::SftpKeys;
pub use self::staging::{OWN_PREFIX, StagedFile, Staging, StagingOwner, Upload};
