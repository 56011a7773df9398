//! Writes a large file on a thread of its own, so that encoding and writing overlap in bounded memory.

use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::JoinHandle;

use tidepoll_base::error::{Error, Result};
use tidepoll_volume::Upload;

const BUFFERS_AHEAD: usize = 2;

/// Dropping it leaves the file unfinished.
pub struct Spool {
    /// `None` ends the file.
    full: SyncSender<Option<Vec<u8>>>,
    emptied: Receiver<Vec<u8>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl Spool {
    pub fn start(mut upload: Box<dyn Upload>) -> Result<Self> {
        let ((full, to_write), (written, emptied)) = (sync_channel::<Option<Vec<u8>>>(BUFFERS_AHEAD), channel());
        let thread = std::thread::Builder::new().name("spool".into()).spawn(move || {
            for buffer in to_write {
                let Some(mut buffer) = buffer else { return upload.finish() };
                upload.write_all(&buffer)?;
                buffer.clear();
                let _ = written.send(buffer);
            }
            Ok(())
        })?;
        Ok(Self { full, emptied, thread: Some(thread) })
    }

    /// Takes the content of `buffer`, and leaves an empty one in its place.
    pub fn write(&mut self, buffer: &mut Vec<u8>) -> Result<()> {
        let capacity = buffer.capacity();
        if self.full.send(Some(std::mem::take(buffer))).is_err() {
            return self.outcome().and(Err(stopped()));
        }
        *buffer = self.emptied.try_recv().unwrap_or_else(|_| Vec::with_capacity(capacity));
        Ok(())
    }

    /// Writes `rest`, and waits until the whole file is durable.
    pub fn finish(mut self, rest: Vec<u8>) -> Result<()> {
        // If the thread has stopped, its outcome says why.
        let _ = self.full.send(Some(rest)).and_then(|()| self.full.send(None));
        self.outcome()
    }

    fn outcome(&mut self) -> Result<()> {
        self.thread.take().ok_or_else(stopped)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

fn stopped() -> Error {
    Error::outage("the file's writer has stopped")
}
