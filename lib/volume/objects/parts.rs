//! One upload in parts, which go out side by side, in bounded memory.

use std::collections::VecDeque;
use std::io::{self, Write};

use bytes::Bytes;
use tidepoll_base::error::{Error, Result};
use tokio::task::JoinHandle;

use super::client::RUNTIME;
use crate::staging::Upload;

const MAX_PARTS: usize = 10_000;
/// R2 wants all parts but the last to be of one size, which they are for the first 62 GiB.
const EQUAL_PARTS: usize = 8_000;
pub const PART_BYTES: usize = 8 << 20;
/// Of the parts after those, which makes room for 312 GiB.
const LATE_PART_BYTES: usize = 128 << 20;
const UNDER_WAY_BYTES: usize = 24 << 20;

/// Starts to send the part with this number, from 1. The task gives the name by which the server knows it.
type SendPart = dyn FnMut(usize, Bytes) -> JoinHandle<Result<String>> + Send;
type Finish = dyn FnOnce(Vec<String>) -> Result<()> + Send;

pub struct PartWriter {
    send: Box<SendPart>,
    finish: Box<Finish>,
    buffer: Vec<u8>,
    /// The names of the parts that have arrived.
    sent: Vec<String>,
    /// In order.
    under_way: VecDeque<JoinHandle<Result<String>>>,
}

impl PartWriter {
    /// `finish` gets the names of all parts. There is at least one, and only a single one may be empty.
    pub fn new(send: Box<SendPart>, finish: Box<Finish>) -> Self {
        Self { send, finish, buffer: Vec::new(), sent: Vec::new(), under_way: VecDeque::new() }
    }

    fn parts(&self) -> usize {
        self.sent.len() + self.under_way.len()
    }

    fn part_bytes(&self) -> usize {
        if self.parts() < EQUAL_PARTS { PART_BYTES } else { LATE_PART_BYTES }
    }

    fn send_part(&mut self) -> Result<()> {
        if self.parts() == MAX_PARTS {
            return Err(
                Error::needs_person("an object can hold 312 GiB at most").with_help("split it, as with `max_size`")
            );
        }
        self.wait_until((UNDER_WAY_BYTES / self.part_bytes()).saturating_sub(1))?;
        let (number, body) = (self.parts() + 1, Bytes::from(std::mem::take(&mut self.buffer)));
        self.under_way.push_back((self.send)(number, body));
        Ok(())
    }

    fn wait_until(&mut self, left: usize) -> Result<()> {
        while self.under_way.len() > left
            && let Some(part) = self.under_way.pop_front()
        {
            self.sent.push(RUNTIME.block_on(part).map_err(Error::outage)??);
        }
        Ok(())
    }
}

impl Write for PartWriter {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == self.part_bytes() {
            self.send_part()?;
            self.buffer.reserve_exact(self.part_bytes());
        }
        let count = data.len().min(self.part_bytes() - self.buffer.len());
        self.buffer.extend_from_slice(&data[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for PartWriter {
    /// A part that is not full can only be the last.
    fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.send_part()?;
        self.wait_until(0)?;
        (self.finish)(self.sent)
    }
}
