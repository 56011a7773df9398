//! A set of hashes that is too large for memory. It lies sorted in a temporary file, and all of it may block.
//!
//! Memory holds 4 MiB of buffers, and about a byte for each 30 hashes.

use std::io::{self, Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

/// The hashes are sorted in parts, which go by so many of their first bits.
const PART_BITS: u32 = 10;
/// How many hashes are written and read at a time.
const PAGE_HASHES: usize = 512;
const MEMORY_BYTES: usize = 1 << 20;

/// Full pages, one after another.
struct Pages {
    file: SpooledTempFile,
    count: u64,
}

impl Pages {
    fn new() -> Self {
        Self { file: SpooledTempFile::new(MEMORY_BYTES), count: 0 }
    }

    /// Gives the page's number. No page may have been read yet.
    fn push(&mut self, hashes: &[u64]) -> io::Result<u64> {
        self.file.write_all(&hashes.iter().flat_map(|hash| hash.to_ne_bytes()).collect::<Vec<u8>>())?;
        self.count += 1;
        Ok(self.count - 1)
    }

    fn read(&mut self, number: u64) -> io::Result<[[u8; 8]; PAGE_HASHES]> {
        let mut page = [[0; 8]; PAGE_HASHES];
        self.file.seek(SeekFrom::Start(number * 8 * PAGE_HASHES as u64))?;
        self.file.read_exact(page.as_flattened_mut()).map(|()| page)
    }
}

#[derive(Clone, Default)]
struct Part {
    pages: Vec<u64>,
    rest: Vec<u64>,
}

pub struct HashFileBuilder {
    pages: Pages,
    parts: Vec<Part>,
}

impl Default for HashFileBuilder {
    fn default() -> Self {
        Self { pages: Pages::new(), parts: vec![Part::default(); 1 << PART_BITS] }
    }
}

impl HashFileBuilder {
    pub fn add(&mut self, hash: u64) -> io::Result<()> {
        let part = &mut self.parts[(hash >> (u64::BITS - PART_BITS)) as usize];
        part.rest.push(hash);
        if part.rest.len() == PAGE_HASHES {
            part.pages.push(self.pages.push(&part.rest)?);
            part.rest.clear();
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<HashFile> {
        let mut set = HashFile { pages: Pages::new(), lasts: Vec::new(), rest: Vec::new() };
        for part in self.parts {
            set.rest.extend(part.rest);
            for number in part.pages {
                set.rest.extend(self.pages.read(number)?.map(u64::from_ne_bytes));
            }
            set.rest.sort_unstable();
            let (full, rest) = set.rest.as_chunks::<PAGE_HASHES>();
            for page in full {
                set.pages.push(page)?;
                set.lasts.push(page[PAGE_HASHES - 1]);
            }
            set.rest = rest.to_vec();
        }
        Ok(set)
    }
}

pub struct HashFile {
    pages: Pages,
    /// The highest hash of each page.
    lasts: Vec<u64>,
    /// The highest hashes of all, which fill no page.
    rest: Vec<u64>,
}

impl HashFile {
    pub fn contains(&mut self, hash: u64) -> io::Result<bool> {
        let number = self.lasts.partition_point(|last| *last < hash);
        if number == self.lasts.len() {
            return Ok(self.rest.binary_search(&hash).is_ok());
        }
        Ok(self.pages.read(number as u64)?.binary_search_by_key(&hash, |own| u64::from_ne_bytes(*own)).is_ok())
    }
}

#[cfg(test)]
#[path = "tests/hash_file.rs"]
mod tests;
