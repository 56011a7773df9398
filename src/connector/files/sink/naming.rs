//! The names of a sink's files, staged and published. No name from a source leads out of the folder.

use chrono::Utc;
use chrono_tz::Tz;
use xxhash_rust::xxh3::xxh3_64;

use crate::config::Context;
use crate::config::template::{Piece, Template};
use crate::connector::sink::Owner;
use crate::error::{Error, Result};
use crate::state::Scope;
use crate::state::codec::pack;
use crate::volume::{OWN_PREFIX, StagingOwner, path};

/// Leaves room in a name for what `file_name` adds.
const STEM_BYTES: usize = 180;

/// What a file holds, as far as its name goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Records from this origin.
    Records(String),
    /// The `raw` file at this relative path.
    Raw(Vec<u8>),
}

/// Makes the names that files are published under.
pub struct Namer {
    template: Template,
    /// Whether the job sets `file_name`. If not, a `raw` file keeps its name.
    chosen: bool,
    job: String,
    extension: String,
    zone: Tz,
}

impl Namer {
    pub fn new(file_name: Option<&str>, extension: String, context: &Context) -> Result<Self> {
        let text = file_name.unwrap_or("{job}-{seq}.{ext}");
        let template = Template::parse_with("file_name", text, &["job", "seq", "stem", "date", "ext"])?;
        let (job, chosen) = (plain(context.job.as_bytes()), file_name.is_some());
        let namer = Self { template, chosen, job, extension, zone: context.time_zone };
        let sample = namer.name(&Subject::Records("a".into()), 1);
        let unfit = |name: &[u8]| name.starts_with(b".") || name.len() > path::NAME_BYTES;
        if !path::is_inside(&sample) || sample.split(|&byte| byte == b'/').any(unfit) || text.contains(char::is_control)
        {
            return Err(Error::setting("file_name", "`file_name` must name a file inside the sink's folder")
                .with_help(
                    "no part of it may be empty, be longer than 255 bytes, or start with a dot as unfinished files do",
                ));
        }
        Ok(namer)
    }

    pub fn uses(&self, slot: &str) -> bool {
        self.template.slots().any(|used| used == slot)
    }

    pub fn name(&self, subject: &Subject, seq: u64) -> Vec<u8> {
        let (folder, stem, extension) = match subject {
            Subject::Raw(file) if !self.chosen => return file.clone(),
            Subject::Raw(file) => {
                let (folder, name) = path::split(file);
                let (stem, extension) = path::split_extension(name);
                (folder, stem, plain(extension.get(1..).unwrap_or_default()))
            }
            Subject::Records(origin) => {
                (&b""[..], path::split_extension(path::split(origin.as_bytes()).1).0, self.extension.clone())
            }
        };
        let part = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Slot(slot) => match slot.as_str() {
                "job" => self.job.clone(),
                "seq" => format!("{seq:012}"),
                "stem" if stem.is_empty() => "_".into(),
                "stem" => plain(stem),
                "date" => Utc::now().with_timezone(&self.zone).date_naive().to_string(),
                _ => extension.clone(),
            },
        };
        let name: String = self.template.pieces().iter().map(part).collect();
        path::join(folder, name.strip_suffix('.').filter(|_| extension.is_empty()).unwrap_or(&name).as_bytes())
    }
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

    pub fn next(&mut self) -> String {
        self.count += 1;
        format!("{}-{}-{:08x}-{}", self.owner.prefix, self.owner.epoch, self.run, self.count)
    }
}
