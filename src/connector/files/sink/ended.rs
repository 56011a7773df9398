//! The finished files of the commit under way: their names, and their way to the volume.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use tidepoll_base::error::{Class, Error, Result};
use tidepoll_format::settings::Compression;
use tidepoll_volume::{Access, StagedFile, Staging, path, side_by_side};

use super::done_text::Checksum;
use super::naming::{StagedNames, Subject};
use super::options::SinkOptions;
use super::overflow::HeldContent;
use super::receipt::Receipt;

const COPY_BYTES: usize = 1 << 20;
/// An upload may hold this much of a file in memory, or more, so larger ones go only two at a time.
const LARGE_BYTES: u64 = 2 << 20;

/// A file's name, with its `{seq}`.
pub struct OutputName {
    pub name: Vec<u8>,
    seq: u64,
    /// The source file or table that it is made of.
    origin: String,
    replace: bool,
    /// Whether it has its number already, if it needs one.
    is_final: bool,
    /// That of a `raw` file's original.
    mode: Option<u32>,
}

impl OutputName {
    pub fn access(&self) -> Access {
        Access { original_mode: self.mode, replaced: self.replace.then(|| self.name.clone()) }
    }
}

struct EndedFile {
    staged: String,
    output: OutputName,
    /// `None` once it is staged and durable.
    content: Option<HeldContent>,
    tally: Tally,
}

/// What `done_text` says of a file.
pub struct Tally {
    pub records: u64,
    /// Of a file that has been staged. `push` adds one to a file that is still held.
    pub checksum: Option<Checksum>,
}

impl Tally {
    pub fn of(records: u64) -> Self {
        Self { records, checksum: None }
    }
}

pub struct EndedFiles {
    options: Arc<SinkOptions>,
    staging: Arc<dyn Staging>,
    files: Vec<EndedFile>,
    pub held_bytes: usize,
    /// The last `{seq}` that was given out. Only a file that will be in the next commit takes one, so none is skipped.
    seq: u64,
    /// The names of this commit that are final.
    reserved: HashSet<Vec<u8>>,
    /// The last name that needed a number, and that number, so that a fixed name is not counted up anew.
    numbered: (Vec<u8>, u64),
}

impl EndedFiles {
    pub fn new(options: &Arc<SinkOptions>, staging: &Arc<dyn Staging>, seq: u64) -> Self {
        let (options, staging) = (Arc::clone(options), Arc::clone(staging));
        Self {
            options,
            staging,
            files: Vec::new(),
            held_bytes: 0,
            seq,
            reserved: HashSet::new(),
            numbered: Default::default(),
        }
    }

    pub fn count(&self) -> usize {
        self.files.len()
    }

    /// Whether the last file was too large to be held, and has gone to the volume as it grew.
    pub fn ends_with_large(&self) -> bool {
        self.files.last().is_some_and(|file| file.content.is_none())
    }

    /// Whether the sink has ever given out a name.
    pub fn has_named_any(&self) -> bool {
        self.seq > 0
    }

    pub fn next_seq(&self) -> u64 {
        self.seq + 1
    }

    pub fn take_seq(&mut self) -> u64 {
        self.seq += 1;
        self.seq
    }

    /// The name that the next file gets, before any number.
    pub fn peek_name(&self, subject: &Subject) -> Vec<u8> {
        self.options.namer.name(subject, self.next_seq())
    }

    /// For a file that is staged before it is given its name.
    pub fn access(&self, subject: &Subject, seq: u64, replace: bool) -> Access {
        Access { original_mode: subject.mode(), replaced: replace.then(|| self.options.namer.name(subject, seq)) }
    }

    pub fn next_name(&mut self, subject: &Subject, replace: bool) -> OutputName {
        let seq = self.take_seq();
        self.name(subject, seq, replace)
    }

    pub fn name(&self, subject: &Subject, seq: u64, replace: bool) -> OutputName {
        let name = self.options.namer.name(subject, seq);
        let origin = match subject {
            Subject::Records { origin, .. } => origin.clone(),
            Subject::Raw { file, .. } => path::text(file).into_owned(),
        };
        OutputName { name, seq, origin, replace, is_final: replace || !self.options.may_number(), mode: subject.mode() }
    }

    /// For a file that is staged before it has ended, where that takes its name. Blocks.
    pub fn early_name(&mut self, subject: &Subject, seq: u64, replace: bool) -> Result<Option<OutputName>> {
        if !self.staging.needs_names() {
            return Ok(None);
        }
        let mut output = self.name(subject, seq, replace);
        self.make_final(&mut output, false).map(|()| Some(output))
    }

    /// Frees the early name of a file that will not be published.
    pub fn release(&mut self, output: &OutputName) {
        self.reserved.remove(&output.name);
    }

    /// `replace` may have been withdrawn since an early name was given.
    pub fn push(
        &mut self,
        staged: String,
        mut output: OutputName,
        replace: bool,
        content: Option<HeldContent>,
        mut tally: Tally,
    ) {
        if content.is_some() && self.options.done_text.is_some() {
            tally.checksum = Some(Checksum::default());
        }
        output.replace &= replace;
        self.held_bytes += content.as_ref().map_or(0, |content| content.rest.len());
        self.files.push(EndedFile { staged, output, content, tally });
    }

    fn make_final(&mut self, output: &mut OutputName, seemed_free: bool) -> Result<()> {
        let mut number = 0;
        while !output.is_final {
            let name = path::numbered(&output.name, number);
            if self.reserved.contains(&name)
                || ((number > 0 || !seemed_free) && self.options.volume.stat_quickly(&name)?.is_some())
            {
                number = 1 + if self.numbered.0 == output.name { number.max(self.numbered.1) } else { number };
            } else {
                self.numbered = (std::mem::replace(&mut output.name, name), number);
                output.is_final = true;
            }
        }
        self.reserved.insert(output.name.clone());
        Ok(())
    }

    /// Makes every file, its marker and their staged names durable.
    pub fn seal(&mut self, names: &mut StagedNames) -> Result<Option<Receipt>> {
        if self.files.is_empty() {
            return Ok(None);
        }
        let (options, mut files) = (Arc::clone(&self.options), std::mem::take(&mut self.files));
        let sealed = self.seal_files(&options, &mut files, names);
        match sealed {
            Ok(_) => (self.held_bytes, self.reserved) = Default::default(),
            Err(_) => self.files = files,
        }
        sealed.map(Some)
    }

    /// For a commit that only removes files.
    pub fn seal_none(&self) -> Result<Receipt> {
        self.staging.require_folder().map(|()| Receipt { seq: self.seq, ..Receipt::default() })
    }

    fn seal_files(
        &mut self,
        options: &SinkOptions,
        files: &mut Vec<EndedFile>,
        names: &mut StagedNames,
    ) -> Result<Receipt> {
        let SinkOptions { volume, marker, .. } = options;
        // Files appear in the order of their numbers, though a later one may have been full first.
        files.sort_by_key(|file| file.output.seq);
        // A marker's name follows from its file's, which recovery could not tell if it were numbered later.
        if self.staging.needs_names() || marker.is_some() {
            let is_free =
                |file: &EndedFile| Ok(file.output.is_final || volume.stat_quickly(&file.output.name)?.is_none());
            let free = side_by_side(volume.concurrency(), files, is_free);
            files
                .iter_mut()
                .zip(free)
                .try_for_each(|(file, free)| self.make_final(&mut file.output, free == Some(true)))?;
        }
        self.store_all(files, true)?;
        let (count, (markers, marker_of)) = (files.len(), self.markers_of(files, names)?);
        files.extend(markers);
        self.store_all(&files[count..], false)?;
        let staged = |(index, EndedFile { staged, output, content, .. }): (usize, &EndedFile)| {
            let text =
                content.as_ref().filter(|_| index >= count).map(|it| String::from_utf8_lossy(&it.rest).into_owned());
            StagedFile {
                staged: staged.clone(),
                name: output.name.clone(),
                replace: output.replace,
                upload: None,
                text: text.unwrap_or_default(),
            }
        };
        let origins = files[..count].iter().map(|file| file.output.origin.clone()).collect();
        let mut files: Vec<StagedFile> = files.iter().enumerate().map(staged).collect();
        let (folder, markers) = (self.staging.seal(&mut files)?, files.split_off(count));
        Ok(Receipt { folder, files, origins, markers, marker_of, outdated: Vec::new(), seq: self.seq })
    }

    /// The markers of staged files, each once, and for each file the index of its own. One that files share has the
    /// `done_text` of each.
    fn markers_of(&self, files: &[EndedFile], names: &mut StagedNames) -> Result<(Vec<EndedFile>, Vec<usize>)> {
        let SinkOptions { marker: Some(marker), done_text, .. } = &*self.options else { return Ok(Default::default()) };
        let (mut markers, mut marker_of, mut indexes) = (Vec::new(), Vec::new(), HashMap::new());
        // Of files that replace each other, only the last stays.
        let last_of_name: HashMap<&[u8], usize> = files.iter().map(|file| &*file.output.name).zip(0..).collect();
        for (index, EndedFile { output, tally, .. }) in files.iter().enumerate() {
            let own = *indexes.entry(marker.of(&output.name)).or_insert_with_key(|name| {
                markers.push((name.clone(), String::new()));
                markers.len() - 1
            });
            marker_of.push(own);
            if let (Some(done_text), Some(checksum)) = (done_text, &tally.checksum)
                && last_of_name[&*output.name] == index
            {
                markers[own].1.push_str(&done_text.of(&output.name, tally.records, checksum)?);
            }
        }
        let ended = |(name, text): (Vec<u8>, String)| EndedFile {
            staged: names.next(),
            output: OutputName { name, seq: 0, origin: String::new(), replace: true, is_final: true, mode: None },
            content: Some(HeldContent { rest: text.into(), ..HeldContent::default() }),
            tally: Tally::of(0),
        };
        Ok((markers.into_iter().map(ended).collect(), marker_of))
    }

    /// Stages those that are still held, side by side.
    fn store_all(&self, files: &[EndedFile], is_data: bool) -> Result<()> {
        let held: Vec<_> = files.iter().filter(|file| file.content.is_some()).collect();
        let store = |file: &&EndedFile| self.store(file, is_data);
        let any_large = files.iter().any(|file| file.content.as_ref().is_some_and(|it| it.size() > LARGE_BYTES));
        let threads = self.options.volume.concurrency().min(if any_large { 2 } else { usize::MAX });
        for (file, _) in held.iter().zip(side_by_side(threads, &held, store)).filter(|(_, done)| done.is_none()) {
            if held.len() > 1 && self.staging.needs_names() {
                self.staging.discard(&file.staged)?;
            }
            store(file)?;
        }
        Ok(())
    }

    fn store(&self, file: &EndedFile, is_data: bool) -> Result<()> {
        let SinkOptions { compress_later, command, .. } = &*self.options;
        let content = file.content.clone().unwrap_or_default();
        let size = content.size();
        let mut bytes: Box<dyn Read + Send> = match compress_later.filter(|_| is_data) {
            None => Box::new(content),
            Some(Compression::Gzip) => Box::new(flate2::read::GzEncoder::new(content, flate2::Compression::default())),
            Some(_) => {
                let mut packer = zstd::stream::read::Encoder::new(content, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                packer.include_checksum(true)?;
                Box::new(packer)
            }
        };
        if let Some(command) = command.as_ref().filter(|_| is_data) {
            bytes = Box::new(command.start(bytes, &path::text(&file.output.name))?);
        }
        let mut upload = self.staging.stage(&file.staged, &file.output.name, &file.output.access())?;
        if let Some(checksum) = &file.tally.checksum {
            upload = checksum.follow(upload);
        }
        let buffer_bytes = usize::try_from(size).unwrap_or(COPY_BYTES).clamp(8192, COPY_BYTES);
        let copied = io::copy(&mut BufReader::with_capacity(buffer_bytes, bytes), &mut upload).map_err(Error::from);
        match copied {
            // No record is to blame for a command that fails.
            Err(error) if error.class() == Class::BadRecord => Err(error.with_class(Class::NeedsPerson)),
            Ok(0) if is_data && command.is_some() && size > 0 => {
                Err(Error::needs_person("`encode_command` wrote nothing")
                    .with_help("it must write the encoded file to its standard output"))
            }
            copied => copied.and_then(|_| upload.finish()),
        }
    }

    pub fn into_staged(self) -> impl Iterator<Item = String> {
        self.files.into_iter().map(|file| file.staged)
    }
}
