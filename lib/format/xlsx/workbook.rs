//! Tells a workbook from an archive, and keeps what must be held whole within limits.

use std::io::Read;

use tidepoll_base::error::{Error, Result};

use super::rows::RowRun;
use super::{excel, ods};
use crate::producer::Producer;
use crate::seekable::{Seekable, damaged};
use crate::settings::SheetChoice;
use crate::zip::{Archive, Member, Nesting};

/// Of an xls file, and of the shared strings or the styles of an xlsx file.
const MAX_HELD_BYTES: u64 = 128 << 20;

#[derive(Clone)]
pub enum Workbook {
    Xlsx(Archive),
    Xls(Seekable),
    Ods(Archive, Member),
}

impl Workbook {
    /// `None` if the zip file is an archive. Any other Office document is refused.
    pub fn in_zip(archive: &Archive, nesting: &Nesting) -> Result<Option<Self>> {
        let has = |end: &str| archive.members.iter().any(|member| member.name.to_ascii_lowercase().ends_with(end));
        let is_microsoft = archive.find("[Content_Types].xml").is_some();
        let open_document = archive.find("mimetype").zip(archive.find("content.xml"));
        if !is_microsoft && open_document.is_none() {
            return Ok(None);
        }
        archive.admit(&archive.members, nesting)?;
        archive.verify(&archive.members)?;
        if let Some((mimetype, content)) = open_document {
            let mut kind = Vec::new();
            archive.with_content(mimetype, |text| {
                text.take(100).read_to_end(&mut kind).map_err(|error| damaged("workbook", error))
            })?;
            if kind.starts_with(b"application/vnd.oasis.opendocument.spreadsheet") {
                return Ok(Some(Self::Ods(archive.clone(), content.clone())));
            }
        } else if has("workbook.xml") {
            let is_held = |member: &&Member| {
                ["strings.xml", "styles.xml", "workbook.xml", ".rels"]
                    .iter()
                    .any(|end| member.name.to_ascii_lowercase().ends_with(end))
            };
            archive.members.iter().filter(is_held).try_for_each(|member| check_held(member.size, &member.name))?;
            return Ok(Some(Self::Xlsx(archive.clone())));
        }
        let what = if has("workbook.bin") { "a binary workbook (xlsb)" } else { "an Office document, but no workbook" };
        Err(Error::bad_record(format!("this is {what}"))
            .with_help("have it saved as xlsx or CSV, or leave it out with `exclude`"))
    }

    pub fn file(&self) -> &Seekable {
        match self {
            Self::Xls(file) => file,
            Self::Xlsx(archive) | Self::Ods(archive, _) => &archive.file,
        }
    }

    /// Gives nothing if no sheet has data.
    pub fn rows(&self, choice: Option<SheetChoice>) -> Result<Producer<RowRun>> {
        let workbook = self.clone();
        Producer::start(move |outlet| match workbook {
            Self::Xlsx(archive) => excel::read_xlsx(&archive, choice.as_ref(), outlet),
            Self::Xls(file) => {
                check_held(file.length(), "an xls file")?;
                excel::read_xls(file, choice.as_ref(), outlet)
            }
            Self::Ods(archive, content) => ods::read(&archive, &content, choice.as_ref(), outlet),
        })
    }
}

fn check_held(bytes: u64, what: &str) -> Result<()> {
    match bytes > MAX_HELD_BYTES {
        true => {
            Err(Error::bad_record(format!("{what} must be held in memory, and has over {} MiB", MAX_HELD_BYTES >> 20))
                .with_help("have it sent as CSV, or in several workbooks"))
        }
        false => Ok(()),
    }
}
