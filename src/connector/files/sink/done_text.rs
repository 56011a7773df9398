//! `done_text`: what a marker says of its file. The size and the digest are of the very bytes that go to the volume.

use std::io::{self, Write};
use std::sync::Arc;

use chrono_tz::Tz;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tidepoll_base::error::Result;
use tidepoll_format::{JqLines, line_end};
use tidepoll_volume::{Upload, path};

pub struct DoneText {
    lines: JqLines,
    line_end: &'static [u8],
}

impl DoneText {
    pub fn new(expression: &str, crlf: bool, zone: Tz) -> Result<Self> {
        let sample = serde_json::json!({ "name": "a.txt", "count": 1, "size": 1, "sha256": "0".repeat(64) });
        Ok(Self { lines: JqLines::new("done_text", expression, zone)?.seeing(&sample)?, line_end: line_end(crlf) })
    }

    /// For the staged file that will be published as `file`, and has `count` records.
    pub fn of(&self, file: &[u8], count: u64, checksum: &Checksum) -> Result<String> {
        let (name, (digest, size)) = (path::text(path::split(file).1), checksum.0.lock().clone());
        let sha256: String = digest.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        let input = serde_json::json!({ "name": name, "count": count, "size": size, "sha256": sha256 });
        let as_json = |json: &str, out: &mut Vec<u8>| {
            out.extend([json.as_bytes(), self.line_end].concat());
            Ok(())
        };
        let lines = self.lines.run(&input.to_string(), self.line_end, as_json);
        let lines = lines.map_err(|error| error.with_help(format!("{name} is published once `done_text` is fixed")))?;
        Ok(String::from_utf8_lossy(&lines).into_owned())
    }
}

/// The digest and the size of what has been written to a file, perhaps by another thread.
#[derive(Clone, Default)]
pub struct Checksum(Arc<Mutex<(Sha256, u64)>>);

impl Checksum {
    /// Starts again, with what is written to `upload`.
    pub fn follow(&self, upload: Box<dyn Upload>) -> Box<dyn Upload> {
        *self.0.lock() = Default::default();
        Box::new(SummedUpload { upload, checksum: self.clone() })
    }
}

struct SummedUpload {
    upload: Box<dyn Upload>,
    checksum: Checksum,
}

impl Write for SummedUpload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.upload.write(bytes)?;
        let (digest, size) = &mut *self.checksum.0.lock();
        digest.update(&bytes[..written]);
        *size += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.upload.flush()
    }
}

impl Upload for SummedUpload {
    fn sync(&mut self) -> Result<()> {
        self.upload.sync()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.upload.finish()
    }
}
