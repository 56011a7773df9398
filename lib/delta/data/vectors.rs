//! Deletion vectors: the numbers of a file's rows that no longer count. One file holds all vectors of a commit.

use roaring::RoaringTreemap;
use tidepoll_base::error::{Error, Result};
use uuid::Uuid;

use crate::folder::Folder;
use crate::log::actions::{Add, Vector};
use crate::log::features::refusal;

const MAGIC: [u8; 4] = 1_681_511_377_u32.to_le_bytes();
const FILE_VERSION: u8 = 1;
const UUID_CHARS: usize = 20;
pub const FILE_PREFIX: &str = "deletion_vector_";

/// `None` unless it is in a file inside the table's folder.
pub fn file_of(vector: &Vector) -> Option<String> {
    let text = Some(&vector.path_or_inline_dv).filter(|_| vector.storage_type == "u")?;
    let (folder, id) = text.split_at_checked(text.len().checked_sub(UUID_CHARS)?)?;
    let name = format!("{FILE_PREFIX}{}.bin", Uuid::from_slice(&z85::decode(id).ok()?).ok()?);
    let file = if folder.is_empty() { name } else { format!("{folder}/{name}") };
    tidepoll_volume::path::is_inside(file.as_bytes()).then_some(file)
}

pub fn read(folder: &Folder, add: &Add) -> Result<RoaringTreemap> {
    let Some(vector) = &add.deletion_vector else { return Ok(RoaringTreemap::new()) };
    let (name, bytes) = if vector.storage_type == "i" {
        (add.file(), z85::decode(&vector.path_or_inline_dv).ok())
    } else {
        let name = file_of(vector).ok_or_else(|| refusal(folder.location(), "a deletion vector outside its folder"))?;
        // Its size stands before it, and its checksum after it.
        let start = u64::from(vector.offset.unwrap_or(1)) + 4;
        let bytes = folder.read_range(&name, start..start + u64::from(vector.size_in_bytes) + 4)?;
        let bytes = bytes.ok_or_else(|| folder.missing(&name))?;
        let sound = bytes.split_last_chunk::<4>().filter(|(data, sum)| crc32fast::hash(data).to_be_bytes() == **sum);
        (name, sound.map(|(data, _)| data.to_vec()))
    };
    let rows = bytes.and_then(|bytes| RoaringTreemap::deserialize_from(bytes.strip_prefix(&MAGIC)?).ok());
    rows.filter(|rows| rows.len() == vector.cardinality)
        .ok_or_else(|| folder.damaged(&name, "a deletion vector cannot be read"))
}

pub struct VectorFile {
    id: Uuid,
    bytes: Vec<u8>,
}

impl VectorFile {
    pub fn new() -> Self {
        Self { id: Uuid::new_v4(), bytes: vec![FILE_VERSION] }
    }

    pub fn push(&mut self, mut rows: RoaringTreemap) -> Result<Vector> {
        rows.optimize();
        let mut data = MAGIC.to_vec();
        rows.serialize_into(&mut data)?;
        let fit = |size: usize| {
            i32::try_from(size)
                .map(i32::cast_unsigned)
                .map_err(|_| Error::needs_person("the deletion vectors pass 2 GiB"))
        };
        let (offset, size) = (fit(self.bytes.len())?, fit(data.len())?);
        self.bytes.extend(size.to_be_bytes());
        self.bytes.extend_from_slice(&data);
        self.bytes.extend(crc32fast::hash(&data).to_be_bytes());
        Ok(Vector {
            storage_type: "u".into(),
            path_or_inline_dv: z85::encode(self.id.as_bytes()),
            offset: Some(offset),
            size_in_bytes: size,
            cardinality: rows.len(),
        })
    }

    /// Gives its name, unless it is empty.
    pub fn store(self, folder: &Folder) -> Result<Option<String>> {
        if self.bytes.len() == 1 {
            return Ok(None);
        }
        let name = format!("{FILE_PREFIX}{}.bin", self.id);
        let mut upload = folder.create(&name)?;
        upload.write_all(&self.bytes)?;
        upload.finish().map(|()| Some(name))
    }
}
