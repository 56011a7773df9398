//! Reads from the XML of an xlsx file what calamine does not give: whether its formulas were calculated, and a
//! number as it is written.

use std::io::{BufRead, Read};

use quick_xml::XmlVersion;
use quick_xml::events::{BytesStart, Event};
use tidepoll_base::error::Result;

use super::rows::unreadable;
use crate::zip::{Archive, Member};

const BLOCK_BYTES: u64 = 64 * 1024;

pub struct SheetPart<'a> {
    pub member: &'a Member,
    /// The workbook asks to be calculated when it is opened, as those do that a program has written.
    pub awaits_calculation: bool,
}

impl<'a> SheetPart<'a> {
    /// `index` counts all sheets of the workbook, from 0.
    pub fn find(archive: &'a Archive, index: usize) -> Result<Self> {
        let with_relations = |book: &'a Member| {
            let (folder, name) = book.name.split_at(book.name.rfind('/').map_or(0, |slash| slash + 1));
            Some((book, folder, archive.find(&format!("{folder}_rels/{name}.rels"))?))
        };
        let mut books = archive.members.iter().filter(|it| it.name.to_ascii_lowercase().ends_with("workbook.xml"));
        let (book, folder, relations) =
            books.find_map(with_relations).ok_or_else(|| unreadable("it lists no sheets"))?;

        let (mut sheets, mut id, mut awaits_calculation) = (0, None, false);
        each_tag(archive, book, |tag| match tag.local_name().as_ref() {
            "sheet" => {
                if sheets == index {
                    id = attribute(tag, "id");
                }
                sheets += 1;
            }
            "calcPr" => awaits_calculation = matches!(attribute(tag, "fullCalcOnLoad").as_deref(), Some("1" | "true")),
            _ => {}
        })?;
        let mut path = String::new();
        each_tag(archive, relations, |tag| {
            if let Some(target) = attribute(tag, "Target").filter(|_| attribute(tag, "Id") == id) {
                path = target.strip_prefix('/').map_or_else(|| format!("{folder}{target}"), str::to_owned);
            }
        })?;
        let member = archive.find(&path.replace('\\', "/")).ok_or_else(|| unreadable("a sheet is missing"))?;
        Ok(Self { member, awaits_calculation })
    }

    /// Far quicker than parsing the sheet for them. The word comes at least three times, so one that lies across two
    /// blocks does not matter.
    pub fn may_have_merged_cells(&self, archive: &Archive) -> Result<bool> {
        archive.with_content(self.member, |xml| {
            let mut block = Vec::new();
            while (&mut *xml).take(BLOCK_BYTES).read_to_end(&mut block).map_err(unreadable)? > 0 {
                if memchr::memmem::find(&block, b"mergeCell").is_some() {
                    return Ok(true);
                }
                block.clear();
            }
            Ok(false)
        })
    }
}

fn each_tag(archive: &Archive, member: &Member, mut take: impl FnMut(&BytesStart<'_>)) -> Result<()> {
    archive.with_content(member, |xml| {
        let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(xml), Vec::new());
        reader.config_mut().check_end_names = false;
        loop {
            buffer.clear();
            match reader.read_event_into(&mut buffer).map_err(unreadable)? {
                Event::Start(tag) | Event::Empty(tag) => take(&tag),
                Event::Eof => return Ok(()),
                _ => {}
            }
        }
    })
}

/// Under any prefix.
fn attribute(tag: &BytesStart<'_>, name: &str) -> Option<String> {
    let found = tag.attributes().flatten().find(|attribute| attribute.key.local_name().as_ref() == name)?;
    Some(found.normalized_value(XmlVersion::Implicit1_0).ok()?.into_owned())
}

/// Follows calamine through a sheet, but only as far as a value is asked for.
pub struct WrittenValues<'a> {
    reader: quick_xml::Reader<&'a mut dyn BufRead>,
    buffer: Vec<u8>,
    cells_started: u64,
}

impl<'a> WrittenValues<'a> {
    pub fn new(xml: &'a mut dyn BufRead) -> Self {
        let mut reader = quick_xml::Reader::from_reader(xml);
        reader.config_mut().check_end_names = false;
        Self { reader, buffer: Vec::new(), cells_started: 0 }
    }

    /// The text of a cell that has a value. `ordinal` counts the sheet's cells from 1, and rises with each call.
    pub fn get(&mut self, ordinal: u64) -> Result<String> {
        let mut is_in_value = false;
        loop {
            self.buffer.clear();
            match self.reader.read_event_into(&mut self.buffer).map_err(unreadable)? {
                Event::Start(tag) | Event::Empty(tag) => {
                    self.cells_started += u64::from(tag.local_name().as_ref() == "c");
                    is_in_value = self.cells_started == ordinal && tag.local_name().as_ref() == "v";
                }
                Event::Text(text) if is_in_value => return Ok(text.xml10_content().into_owned()),
                Event::Eof => return Err(unreadable("a cell has no value")),
                _ => {}
            }
        }
    }
}
