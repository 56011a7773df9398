//! The names of a sink's files, staged and published. No name or value from a source leads out of the folder.

use std::ops::Range;

use chrono_tz::Tz;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Context;
use tidepoll_record::Record;
use tidepoll_store::Scope;
use tidepoll_store::codec::pack;
use tidepoll_volume::{OWN_PREFIX, StagingOwner, path};
use xxhash_rust::xxh3::xxh3_64;

use super::name_parts::{self, FieldSlot, NamePart};
use crate::connector::sink::Owner;

/// Leaves room in a name for what `file_name` adds.
const STEM_BYTES: usize = 180;
/// Of a plain `{seq}`.
const SEQ_DIGITS: usize = 12;

/// What a file holds, as far as its name goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// `partition` is the name from its first field to its last, with a NUL for each part that is neither field nor text.
    /// So values that spell the same name share a file.
    /// The dot in the name of a table starts no extension.
    Records { origin: String, is_table: bool, partition: String },
    /// The `raw` file at this relative path. The others are as in `FilePart`.
    Raw { file: Vec<u8>, mode: Option<u32>, is_moved: bool },
}

impl Subject {
    pub fn mode(&self) -> Option<u32> {
        if let Self::Raw { mode, .. } = self { *mode } else { None }
    }
}

/// Makes the names that files are published under.
pub struct Namer {
    parts: Vec<NamePart>,
    /// Whether the job sets `file_name`. If not, a `raw` file keeps its name.
    chosen: bool,
    job: String,
    extension: String,
    zone: Tz,
    /// The fields of folders that are spelled `NAME={.NAME}`, if the files are to leave those out.
    folder_fields: Vec<String>,
}

impl Namer {
    pub fn new(file_name: Option<&str>, extension: String, context: &Context) -> Result<Self> {
        let text = file_name.unwrap_or("{job}-{seq}.{ext}");
        let (job, chosen) = (plain(context.job.as_bytes()), file_name.is_some());
        let parts = name_parts::parse(text)?;
        let folder_fields = if extension == "parquet" { folder_fields(&parts) } else { Vec::new() };
        let namer = Self { parts, chosen, job, extension, zone: context.time_zone, folder_fields };
        let sample = namer.sample();
        let unfit = |name: &[u8]| name.starts_with(b".") || name.len() > path::NAME_BYTES;
        if !path::is_inside(&sample)
            || sample.split(|&byte| byte == b'/').any(unfit)
            || path::text(&sample).contains(char::is_control)
        {
            return Err(Error::setting("file_name", "`file_name` must name a file inside the sink's folder")
                .with_help(
                    "no part of it may be empty, be longer than 255 bytes, or start with a dot as unfinished files do",
                ));
        }
        Ok(namer)
    }

    pub fn uses(&self, part: &NamePart) -> bool {
        self.parts.contains(part)
    }

    pub fn uses_seq(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, NamePart::Seq(_)))
    }

    /// Whether the job says how many digits `{seq}` has, as it does for a reader that goes by the number.
    pub fn sets_seq_digits(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, NamePart::Seq(Some(_))))
    }

    pub fn job(&self) -> &str {
        &self.job
    }

    pub fn uses_fields(&self) -> bool {
        !self.partition_parts().is_empty()
    }

    pub fn uses_date(&self) -> bool {
        self.parts.iter().any(|part| matches!(part, NamePart::Date { .. }))
    }

    pub fn uses_field(&self, field: &str) -> bool {
        self.parts.iter().any(|part| matches!(part, NamePart::Field(slot) if slot.field == field))
    }

    /// Whether a field is part of the file's own name, and not only of its folders.
    pub fn names_file_by_field(&self) -> bool {
        let ends_folder = |part: &&NamePart| matches!(part, NamePart::Text(text) if text.contains('/'));
        self.parts.iter().rev().take_while(|part| !ends_folder(part)).any(|part| matches!(part, NamePart::Field(_)))
    }

    /// Whether a `raw` file always gets the same name, and no other file gets that.
    pub fn keeps_raw_files_apart(&self) -> bool {
        !self.chosen || (self.uses(&NamePart::Stem) && self.uses(&NamePart::Ext) && !self.uses_seq())
    }

    /// The folders at the start of every name.
    pub fn fixed_folder(&self) -> &str {
        let Some(NamePart::Text(start)) = self.parts.first() else { return "" };
        start.rsplit_once('/').map_or("", |(folder, _)| folder)
    }

    /// Matches the names that it gives to files of records, or only to those of `table`.
    pub fn glob(&self, table: Option<&str>) -> String {
        let mut glob = String::new();
        for part in &self.parts {
            match part {
                NamePart::Text(text) => glob += &globset::escape(text).replace('\\', "?"),
                NamePart::Job => glob += &globset::escape(&self.job),
                NamePart::Ext => glob += &self.extension,
                NamePart::Seq(None) => glob += &"[0-9]".repeat(SEQ_DIGITS),
                NamePart::Seq(Some(digits)) => glob += &("[0-9]".repeat(*digits) + "*"),
                NamePart::Stem if let Some(table) = table => glob += &globset::escape(&plain(table.as_bytes())),
                _ if glob.ends_with('*') => {}
                NamePart::Stem | NamePart::Date { .. } | NamePart::Field(_) => glob.push('*'),
            }
        }
        glob
    }

    pub fn folder_fields(&self) -> &[String] {
        &self.folder_fields
    }

    /// Puts the record's `Subject::Records::partition` in the place of what `out` holds.
    pub fn partition(&self, record: Record<'_>, out: &mut String) -> Result<()> {
        out.clear();
        self.write_partition(out, |slot, out| {
            let start = out.len();
            slot.write(record, self.zone, out)?;
            if !self.folder_fields.is_empty() && own_folders(&self.parts).any(|own| own == slot) {
                slot.require_whole(record, &out[start..])?;
            }
            Ok(())
        })
    }

    fn write_partition(&self, out: &mut String, write: impl Fn(&FieldSlot, &mut String) -> Result<()>) -> Result<()> {
        for part in &self.parts[self.partition_parts()] {
            match part {
                NamePart::Field(slot) => write(slot, out)?,
                NamePart::Text(text) => out.push_str(text),
                _ => out.push('\0'),
            }
        }
        Ok(())
    }

    fn partition_parts(&self) -> Range<usize> {
        let is_field = |part: &NamePart| matches!(part, NamePart::Field(_));
        let (first, last) = (self.parts.iter().position(is_field), self.parts.iter().rposition(is_field));
        first.zip(last).map_or(0..0, |(first, last)| first..last + 1)
    }

    pub fn sample(&self) -> Vec<u8> {
        let mut partition = String::new();
        let _ = self.write_partition(&mut partition, |slot, out| {
            slot.write_sample(self.zone, out);
            Ok(())
        });
        self.name(&Subject::Records { origin: "a".into(), is_table: false, partition }, 1)
    }

    pub fn name(&self, subject: &Subject, seq: u64) -> Vec<u8> {
        let (folder, stem, extension, partition) = match subject {
            Subject::Raw { file, .. } if !self.chosen => return file.clone(),
            Subject::Raw { file, .. } => {
                let (folder, name) = path::split(file);
                let (stem, extension) = path::split_extension(name);
                (folder, stem, plain(extension.get(1..).unwrap_or_default()), "")
            }
            Subject::Records { origin, is_table: true, partition } => {
                (&b""[..], origin.as_bytes(), self.extension.clone(), &**partition)
            }
            Subject::Records { origin, partition, .. } => (
                &b""[..],
                path::split_extension(path::split(origin.as_bytes()).1).0,
                self.extension.clone(),
                &**partition,
            ),
        };
        let (mut name, mut stretches, inside) = (String::new(), partition.split('\0'), self.partition_parts());
        for (place, part) in self.parts.iter().enumerate() {
            match part {
                NamePart::Text(_) | NamePart::Field(_) if inside.contains(&place) && place > inside.start => continue,
                NamePart::Field(_) => {}
                NamePart::Text(text) => name += text,
                NamePart::Job => name += &self.job,
                NamePart::Seq(digits) => name += &format!("{seq:0width$}", width = digits.unwrap_or(SEQ_DIGITS)),
                NamePart::Stem if stem.is_empty() => name += "_",
                NamePart::Stem => name += &plain(stem),
                NamePart::Ext => name += &extension,
                NamePart::Date { shift, pattern } => pattern.write_now(*shift, self.zone, &mut name),
            }
            if inside.contains(&place) {
                name += stretches.next().unwrap_or_default();
            }
        }
        path::join(folder, name.strip_suffix('.').filter(|_| extension.is_empty()).unwrap_or(&name).as_bytes())
    }
}

/// The slots of the folders that are spelled `NAME={.NAME}`.
fn own_folders(parts: &[NamePart]) -> impl Iterator<Item = &FieldSlot> {
    parts.windows(3).filter_map(|parts| match parts {
        [NamePart::Text(before), NamePart::Field(slot), NamePart::Text(after)] if after.starts_with('/') => {
            let name = before.rsplit('/').next()?.strip_suffix('=')?;
            (name == slot.field).then_some(slot)
        }
        _ => None,
    })
}

fn folder_fields(parts: &[NamePart]) -> Vec<String> {
    own_folders(parts).map(|slot| slot.field.clone()).collect()
}

/// What the names of source files have in common if they differ only in their dates or numbers.
pub fn series_of(origin: &str) -> String {
    origin.replace(|char: char| char.is_ascii_digit(), "")
}

/// Bytes as part of one visible name. If that changes them, a hash keeps them apart from others.
fn plain(bytes: &[u8]) -> String {
    let text = path::text(bytes);
    let unfit = |at: usize, char: char| char.is_control() || matches!(char, '/' | '\\') || (at == 0 && char == '.');
    let kept = &text[..text.floor_char_boundary(STEM_BYTES)];
    let safe: String = kept.char_indices().map(|(at, char)| if unfit(at, char) { '_' } else { char }).collect();
    if safe.as_bytes() == bytes { safe } else { format!("{safe}-{:08x}", xxh3_64(bytes) as u32) }
}

/// Makes the names `.tidepoll-OWNER-EPOCH-RUN-N`, none of them twice.
pub struct StagedNames {
    pub owner: StagingOwner,
    /// Keeps an upload that a dead process left running away from this one's files.
    run: u32,
    count: u64,
}

impl StagedNames {
    pub fn new(owner: &Owner, state: &Scope) -> Self {
        let hash = xxh3_64(&pack(&(&owner.state, &owner.job, &owner.sink)));
        let owner =
            StagingOwner { prefix: format!("{OWN_PREFIX}{hash:016x}"), epoch: owner.epoch, state: state.clone() };
        Self { owner, run: fastrand::u32(..), count: 0 }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn next(&mut self) -> String {
        self.count += 1;
        format!("{}-{}-{:08x}-{}", self.owner.prefix, self.owner.epoch, self.run, self.count)
    }
}
