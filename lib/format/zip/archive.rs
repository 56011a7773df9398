//! The members of a zip file. None is used before all of it has been checked against its size and checksum.

use std::io::{self, BufReader, Cursor, Read};
use std::sync::Arc;

use parking_lot::Mutex;
use tidepoll_base::error::{Error, Result};
use zip::ZipArchive;
use zip::result::ZipError;

use super::names;
use crate::input::Input;
use crate::producer::Producer;
use crate::seekable::{Seekable, damaged};

const MAX_MEMBERS: usize = 100_000;
const MAX_DEPTH: usize = 3;
/// Past this size, an archive may unpack to `MAX_RATIO` times its own, the archives in it included.
const ANY_RATIO_BYTES: u64 = 256 << 20;
const MAX_RATIO: u64 = 500;
const BLOCK_BYTES: u64 = 256 * 1024;

/// What an archive shares with those inside it.
#[derive(Clone, Default)]
pub struct Nesting {
    depth: usize,
    /// How much may still be unpacked. The outermost archive sets it.
    allowance: Arc<Mutex<Option<u64>>>,
}

impl Nesting {
    pub fn deeper(&self) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            return Err(Error::bad_record(format!("archives are nested more than {MAX_DEPTH} deep"))
                .with_help("have the files sent in one archive"));
        }
        Ok(Self { depth: self.depth + 1, allowance: Arc::clone(&self.allowance) })
    }
}

#[derive(Clone)]
pub struct Archive {
    zip: ZipArchive<Seekable>,
    pub file: Seekable,
    /// The files, in the order of their names.
    pub members: Arc<[Member]>,
}

#[derive(Clone)]
pub struct Member {
    index: usize,
    pub name: String,
    /// What the name is in other code pages, if it is not UTF-8.
    pub other_names: Vec<String>,
    /// For bookmarks and the order of members, neither of which may depend on a guess.
    pub stored_name: String,
    /// Unpacked.
    pub size: u64,
    pub checksum: u32,
    is_encrypted: bool,
}

impl Archive {
    pub fn open(file: Seekable) -> Result<Self> {
        let zip = ZipArchive::new(file.at(0)).map_err(refusal)?;
        if zip.len() > MAX_MEMBERS || zip.has_duplicate_names() {
            let what = if zip.len() > MAX_MEMBERS { "more than 100,000 members" } else { "two members of one name" };
            return Err(Error::bad_record(format!("the zip file has {what}")).with_help("have it packed again"));
        }
        let mut members = Vec::new();
        for index in 0..zip.len() {
            let entry = zip.by_index_data(index).map_err(refusal)?;
            let standard = entry.name().map_err(refusal)?;
            let mut other_names = names::readings(entry.name_raw(), &standard);
            let name = other_names.remove(0);
            // Neither a folder nor a link holds data.
            let is_folder = name.ends_with('/') && entry.size() == 0;
            if !is_folder && !entry.is_symlink() {
                members.push(Member {
                    index,
                    name,
                    other_names,
                    stored_name: standard.replace('\\', "/"),
                    size: entry.size(),
                    checksum: entry.crc32(),
                    is_encrypted: entry.encrypted(),
                });
            }
        }
        members.sort_by(|one, other| one.stored_name.cmp(&other.stored_name));
        Ok(Self { zip, file, members: members.into() })
    }

    pub fn find(&self, name: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.name.eq_ignore_ascii_case(name))
    }

    /// Refuses `members` if they would unpack past the limit.
    pub fn admit(&self, members: &[Member], nesting: &Nesting) -> Result<()> {
        let size = members.iter().fold(0_u64, |size, member| size.saturating_add(member.size));
        let mut allowance = nesting.allowance.lock();
        let left = allowance.unwrap_or(ANY_RATIO_BYTES.max(self.file.length().saturating_mul(MAX_RATIO)));
        *allowance = Some(left.checked_sub(size).ok_or_else(|| {
            Error::bad_record(format!(
                "it unpacks to over {} MiB, and over {MAX_RATIO} times its size",
                ANY_RATIO_BYTES >> 20
            ))
            .with_help("if that is right, have it sent as gzip, or unpacked")
        })?);
        Ok(())
    }

    /// Unpacks each of `members` once, so that nothing of a damaged one is ever given.
    pub fn verify(&self, members: &[Member]) -> Result<()> {
        let mut zip = self.zip.clone();
        let mut verify = |member: &Member| {
            if member.is_encrypted {
                return Err(Error::bad_record("it is encrypted")
                    .with_help("have it sent without a password, or unpack it with `decode_command`"));
            }
            let mut content = zip.by_index(member.index).map_err(refusal)?.take(member.size.saturating_add(1));
            match io::copy(&mut content, &mut io::sink()).map_err(|error| damaged("zip file", error))? {
                size if size == member.size => Ok(()),
                _ => Err(damaged("zip file", "a member's size is not what the directory says")),
            }
        };
        members.iter().try_for_each(|member| verify(member).map_err(|error| error.at(&member.name)))
    }

    pub fn input(&self, member: &Member) -> MemberInput {
        MemberInput { zip: self.zip.clone(), file: self.file.clone(), member: member.clone() }
    }

    pub fn with_content<T>(&self, member: &Member, read: impl FnOnce(&mut dyn io::BufRead) -> Result<T>) -> Result<T> {
        let mut zip = self.zip.clone();
        read(&mut BufReader::new(zip.by_index(member.index).map_err(refusal)?))
    }
}

fn refusal(error: ZipError) -> Error {
    match error {
        ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
            Error::bad_record(format!("this kind of zip file cannot be read: {error}"))
                .with_help("have it packed with deflate, or unpack it with `decode_command`")
        }
        _ => damaged("zip file", error),
    }
}

#[derive(Clone)]
pub struct MemberInput {
    zip: ZipArchive<Seekable>,
    file: Seekable,
    member: Member,
}

impl MemberInput {
    fn each_block(mut self, offset: u64, mut take: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let checked = |outcome: io::Result<u64>| self.file.vouch(outcome.map_err(|error| damaged("zip file", error)));
        let mut content = self.file.vouch(self.zip.by_index(self.member.index).map_err(refusal))?;
        checked(io::copy(&mut content.by_ref().take(offset), &mut io::sink()))?;
        loop {
            let mut block = Vec::with_capacity(self.member.size.min(BLOCK_BYTES) as usize);
            if checked(content.by_ref().take(BLOCK_BYTES).read_to_end(&mut block).map(|length| length as u64))? == 0 {
                return Ok(());
            }
            take(block)?;
        }
    }
}

impl Input for MemberInput {
    fn open_at(&mut self, offset: u64) -> Result<Box<dyn Read + Send>> {
        let input = self.clone();
        if self.member.size <= BLOCK_BYTES {
            let mut content = Vec::new();
            input.each_block(offset, |block| {
                content.extend(block);
                Ok(())
            })?;
            return Ok(Box::new(Cursor::new(content)));
        }
        let blocks = Producer::start(move |outlet| input.each_block(offset, |block| outlet.give(block)))?;
        Ok(Box::new(Blocks { blocks, block: Cursor::default() }))
    }
}

struct Blocks {
    blocks: Producer<Vec<u8>>,
    block: Cursor<Vec<u8>>,
}

impl Read for Blocks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.block.position() == self.block.get_ref().len() as u64 {
            self.block = Cursor::new(self.blocks.next()?.unwrap_or_default());
        }
        self.block.read(buffer)
    }
}
