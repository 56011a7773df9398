//! Reads an archive's members in the order of their names, each in its own format. Their records are
//! numbered through, as those of one file.

use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use tidepoll_base::error::{Error, Result};

use super::archive::{Archive, Member, Nesting};
use crate::bookmark::{Bookmark, Layout};
use crate::input::Input;
use crate::reading::{Bookmarks, FormatReader, Piece, Start};
use crate::shape::is_one_of;

/// Opens a member, given its name.
pub type OpenMember = Box<dyn Fn(&mut dyn Input, &str, Start) -> Result<Box<dyn FormatReader>> + Send>;

/// The globs of `members`.
#[derive(Clone)]
pub struct MemberFilter(Vec<GlobMatcher>);

impl MemberFilter {
    pub fn new(globs: &[String]) -> Result<Self> {
        let matcher = |glob: &String| {
            let anywhere = if glob.contains('/') { glob.clone() } else { format!("**/{glob}") };
            let built = GlobBuilder::new(&anywhere).case_insensitive(true).literal_separator(true).build();
            built
                .map(|glob| glob.compile_matcher())
                .map_err(|error| Error::setting("members", format!("{glob:?}: {}", error.kind())))
        };
        globs.iter().map(matcher).collect::<Result<_>>().map(Self)
    }

    fn choose(&self, members: &[Member]) -> Result<Vec<Member>> {
        let files = || members.iter().filter(|member| !is_litter(&member.name));
        // As in a shell, only a dot in the glob matches the one that starts a name.
        let is_match = |glob: &GlobMatcher, member: &Member| {
            (is_hidden(glob.glob().glob()) || !is_hidden(&member.name))
                && (glob.is_match(&member.name) || member.other_names.iter().any(|name| glob.is_match(name)))
        };
        let is_wanted = |member: &&Member| match &self.0[..] {
            [] => !is_hidden(&member.name),
            globs => globs.iter().any(|glob| is_match(glob, member)),
        };
        let may_hold_records = |member: &&Member| is_hidden(&member.name) && member.size > 0 && is_data(&member.name);
        if let Some(Member { name, .. }) = files().find(may_hold_records).filter(|_| self.0.is_empty()) {
            return Err(Error::bad_record(format!("the member {name:?} is hidden by a dot, but may hold records"))
                .with_help(
                    "set members = \"*\" to leave it out, or members = [\"*\", \".*\", \"**/.*/**\"] to read it",
                ));
        }
        let chosen: Vec<Member> = files().filter(is_wanted).cloned().collect();
        if chosen.is_empty() && files().any(|member| !is_hidden(&member.name)) {
            let names: Vec<&str> = files().take(12).map(|member| member.name.as_str()).collect();
            return Err(Error::bad_record("no member of the zip file matches `members`").with_help(format!(
                "change `members`, or leave the file out with `exclude`; it has: {}",
                names.join(", ")
            )));
        }
        Ok(chosen)
    }
}

/// What systems and editors leave in a folder.
fn is_litter(path: &str) -> bool {
    path.split('/').any(|part| {
        ["._", "~$", ".~lock."].iter().any(|start| part.starts_with(start))
            || is_one_of(part, &["__MACOSX", ".DS_Store", "Thumbs.db", "desktop.ini"])
    })
}

fn is_hidden(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with('.') && !matches!(part, "." | ".."))
}

fn is_data(path: &str) -> bool {
    const EXTENSIONS: &[&str] = &[
        "csv", "tsv", "psv", "txt", "dat", "json", "jsonl", "ndjson", "xml", "xlsx", "xls", "ods", "parquet", "zip",
        "gz", "zst",
    ];
    path.rsplit_once('.').is_some_and(|(_, extension)| is_one_of(extension, EXTENSIONS))
}

pub struct ZipReader {
    archive: Archive,
    members: Vec<Member>,
    open_member: OpenMember,
    /// The member that is open, or is the next to be.
    index: usize,
    reader: Option<Box<dyn FormatReader>>,
    /// Of the members before that one.
    earlier_records: u64,
    earlier_checksum: u32,
    given: Bookmark,
    resumed: bool,
    lacked_records: bool,
}

impl ZipReader {
    pub fn open(
        archive: Archive,
        filter: &MemberFilter,
        nesting: &Nesting,
        start: Start,
        open_member: OpenMember,
    ) -> Result<Self> {
        let members = filter.choose(&archive.members)?;
        archive.admit(&members, nesting)?;
        let mut zip = Self {
            archive,
            members,
            open_member,
            index: 0,
            reader: None,
            earlier_records: 0,
            earlier_checksum: 0,
            given: Bookmark::beginning(),
            resumed: false,
            lacked_records: false,
        };
        if let Start::Resume { bookmark, .. } = start
            && let Some(Layout::Zip { member, inside }) = bookmark.layout.as_deref()
            && let Some(index) = zip.members.iter().position(|known| known.stored_name == *member)
            && zip.members[..index].iter().fold(0, chain) == bookmark.place.checksum
        {
            zip.archive.verify(&zip.members[index..])?;
            (zip.index, zip.earlier_checksum) = (index, bookmark.place.checksum);
            zip.earlier_records = bookmark.records.saturating_sub(inside.records);
            // A member that differs before the bookmark starts again, and those before it do not.
            let unchanged = digest(&zip.members[index]) == bookmark.place.offset;
            zip.reader = Some(zip.open_current(Start::Resume { bookmark: Bookmark::clone(inside), unchanged })?);
            (zip.given, zip.resumed) = (bookmark, true);
        } else {
            zip.archive.verify(&zip.members)?;
        }
        Ok(zip)
    }

    fn open_current(&self, start: Start) -> Result<Box<dyn FormatReader>> {
        let member = &self.members[self.index];
        (self.open_member)(&mut self.archive.input(member), &member.name, start).map_err(|error| self.locate(error))
    }

    fn locate(&self, error: Error) -> Error {
        let help = error.help().map(|help| help.replace("`exclude`", "`members`"));
        help.into_iter().fold(error, Error::with_help).at_public(&self.members[self.index].name)
    }

    /// Turns a place in the current member into one in the archive.
    fn outer(&self) -> impl Fn(Bookmark) -> Bookmark + Send + Sync + use<> {
        let (member, records, checksum) =
            (self.members[self.index].clone(), self.earlier_records, self.earlier_checksum);
        move |inside| {
            let records = records + inside.records;
            let layout = Arc::new(Layout::Zip { member: member.stored_name.clone(), inside: Box::new(inside) });
            Bookmark::new(&layout, records, digest(&member), checksum)
        }
    }
}

fn digest(member: &Member) -> u64 {
    member.size << 32 | u64::from(member.checksum)
}

fn chain(checksum: u32, member: &Member) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    hasher.update(member.stored_name.as_bytes());
    hasher.update(&digest(member).to_le_bytes());
    hasher.finalize()
}

impl FormatReader for ZipReader {
    fn next_piece(&mut self) -> Result<Option<Piece>> {
        while self.index < self.members.len() {
            let mut reader = self.reader.take().map_or_else(|| self.open_current(Start::Beginning), Ok)?;
            let (piece, outer) = (reader.next_piece(), self.outer());
            let inside = reader.bookmark();
            self.lacked_records |= reader.lacked_records();
            self.reader = Some(reader);
            let Some(piece) = piece.map_err(|error| self.locate(error))? else {
                self.earlier_records += inside.records;
                self.earlier_checksum = chain(self.earlier_checksum, &self.members[self.index]);
                (self.index, self.reader) = (self.index + 1, None);
                continue;
            };
            self.given = outer(inside);
            return Ok(Some(match piece {
                Piece::Records { batch, first, bookmarks } => Piece::Records {
                    batch,
                    first: self.earlier_records + first,
                    bookmarks: Bookmarks::new(move |index| outer(bookmarks.after(index))),
                },
                Piece::Bad { line, raw, is_excerpt, error, after } => {
                    Piece::Bad { line, raw, is_excerpt, error, after: outer(after) }
                }
            }));
        }
        Ok(None)
    }

    fn bookmark(&self) -> Bookmark {
        self.given.clone()
    }

    fn resumed(&self) -> bool {
        self.resumed
    }

    fn member(&self) -> Option<String> {
        let name = &self.members.get(self.index)?.name;
        Some(self.reader.as_ref()?.member().map_or_else(|| name.clone(), |inner| format!("{name}/{inner}")))
    }

    fn title_lines(&self) -> Option<Arc<[String]>> {
        self.reader.as_ref()?.title_lines()
    }

    fn lacked_records(&self) -> bool {
        self.lacked_records
    }
}
