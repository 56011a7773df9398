//! Zip archives. Workbooks are stored as such too.

mod archive;
mod names;
mod read;

pub use archive::{Archive, Member, Nesting};
pub use read::{MemberFilter, ZipReader};
