//! Places in a file, of every format. Outside `format` they are opaque.
//!
//! All of this is stored in the state: rename nothing, and give each new field a default.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A place between two records, with all that is needed to go on from it, and a checksum of what
/// came before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    pub(super) place: Place,
    /// How many records come before it, bad ones included.
    pub(super) records: u64,
    pub(super) storage: Storage,
    /// `None` before the first record.
    pub(super) layout: Option<Arc<Layout>>,
}

impl Bookmark {
    pub(super) fn beginning() -> Self {
        Self { place: Place::START, records: 0, storage: Storage::default(), layout: None }
    }

    /// In a format that is not text.
    pub(super) fn new(layout: &Arc<Layout>, records: u64, offset: u64, checksum: u32) -> Self {
        let place = Place { offset, checksum, ..Place::START };
        Self { place, records, storage: Storage::default(), layout: Some(Arc::clone(layout)) }
    }

    /// The layout of text, and the lines above it.
    pub(super) fn text_layout(&self) -> Option<(&Layout, Option<&Arc<[String]>>)> {
        match self.layout.as_deref()? {
            Layout::Titled { lines, layout } => Some((layout, Some(lines))),
            Layout::Sheet | Layout::Parquet | Layout::Zip { .. } => None,
            layout => Some((layout, None)),
        }
    }
}

/// In text, it counts bytes as UTF-8, whatever the file is stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub offset: u64,
    pub line: u64,
    /// A CRC-32, because its whole state is its value: it can be stored and carried on.
    pub checksum: u32,
}

impl Place {
    pub const START: Self = Self { offset: 0, line: 1, checksum: 0 };

    /// The place after `text`, which ends on `line`.
    pub fn after(self, text: &[u8], line: u64) -> Self {
        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        checksum.update(text);
        Self { offset: self.offset + text.len() as u64, line, checksum: checksum.finalize() }
    }
}

/// How a file's text is stored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Storage {
    /// `None` while all has been ASCII.
    pub encoding: Option<String>,
    /// The length of the byte order mark, if the rest of the file is the text itself.
    pub text_starts_at: Option<u8>,
}

/// What was detected about a file, and how deep inside it a reader stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Layout {
    Csv(CsvLayout),
    Json(JsonPosition),
    JsonLines,
    Lines,
    Xml(XmlPosition),
    Fixed,
    /// Fixed width, with no line ends between its lines.
    FixedBlocks,
    /// Fixed width without a `length`, whose first records are all padded to this one.
    FixedPadded(usize),
    /// A format of text, below these `lines`.
    Titled {
        lines: Arc<[String]>,
        layout: Arc<Layout>,
    },
    /// The place's checksum is that of the rows before it.
    Sheet,
    /// The place has the length and checksum of the whole file.
    Parquet,
    /// The place's checksum is that of the members before this one, and its offset a digest of this one.
    Zip {
        member: String,
        inside: Box<Bookmark>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CsvLayout {
    pub dialect: Dialect,
    pub names: Vec<String>,
    /// How many cells a row has. Those past `names` are empty: the rows end in delimiters.
    pub width: usize,
    /// How many cells the header has. A value in one that it left unnamed adds that column.
    pub header_width: usize,
}

/// These are ASCII or whole characters, so a cell always starts and ends between two characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub trim: bool,
    /// A delimiter of several bytes, of which `delimiter` is the first. It is only ever set, never detected.
    #[serde(skip)]
    pub long_delimiter: Option<ShortText>,
    #[serde(skip)]
    pub comment: Option<ShortText>,
}

/// From 1 to 15 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShortText(u8, [u8; 15]);

impl ShortText {
    pub fn new(text: &str) -> Option<Self> {
        let mut bytes = [0; 15];
        bytes.get_mut(..text.len()).filter(|room| !room.is_empty())?.copy_from_slice(text.as_bytes());
        Some(Self(text.len() as u8, bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.1[..usize::from(self.0)]
    }
}

/// Where a parser stands in the document.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JsonPosition {
    /// What it is inside of, the outermost first. Each object is one step of the path.
    pub open: Vec<Container>,
    pub next: Expected,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Container {
    Array,
    Object,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Expected {
    /// An array's item, an object's name, or the closing bracket.
    #[default]
    Entry,
    Comma,
    /// The value of the name that the path asks for.
    Wanted,
    /// The value of any other name.
    Unwanted,
}

/// Where a parser stands in the document.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct XmlPosition {
    /// The elements that it is inside of, the root first.
    pub open: Vec<String>,
    pub entities: Entities,
}

/// Those that the document declares: each name with its text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entities(pub Vec<(String, String)>);
