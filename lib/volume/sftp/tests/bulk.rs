use bytes::{Buf, BufMut};
use tidepoll_servers::noise;

use super::*;

/// Answers reads as the protocol allows and OpenSSH never does: short, and in any order.
struct Wayward {
    file: Vec<u8>,
    fails_at: u64,
    random: fastrand::Rng,
    owed: Vec<Vec<u8>>,
    sent: VecDeque<u8>,
}

impl Wayward {
    fn answer(&mut self, mut request: &[u8]) -> Vec<u8> {
        let (kind, id) = (request.get_u8(), request.get_u32());
        let status = |code: u32| (101, [&code.to_be_bytes()[..], b"\0\0\0\x08Bad disk"].concat());
        let (kind, body) = match kind {
            1 => (2, Vec::new()),
            5 => {
                request.advance(5);
                let (offset, length) = (request.get_u64(), request.get_u32() as usize);
                let rest = self.file.get(offset as usize..).unwrap_or_default();
                let given = rest.len().min(self.random.usize(1..=2 * length).min(length));
                match given {
                    0 => status(1),
                    _ if (offset..offset + given as u64).contains(&self.fails_at) => status(4),
                    _ => (103, [&(given as u32).to_be_bytes(), &rest[..given]].concat()),
                }
            }
            8 => (105, [&1_u32.to_be_bytes()[..], &(self.file.len() as u64).to_be_bytes()].concat()),
            _ => status(0),
        };
        let mut reply = Vec::new();
        reply.put_u32(body.len() as u32 + 5);
        reply.put_u8(kind);
        reply.put_u32(id);
        [reply, body].concat()
    }
}

impl Write for Wayward {
    fn write(&mut self, all: &[u8]) -> io::Result<usize> {
        let mut rest = all;
        while !rest.is_empty() {
            let length = rest.get_u32() as usize;
            let reply = self.answer(&rest.copy_to_bytes(length));
            self.owed.push(reply);
        }
        Ok(all.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Wayward {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.sent.is_empty() {
            self.sent.extend(self.owed.swap_remove(self.random.usize(..self.owed.len())));
        }
        self.sent.read(buffer)
    }
}

fn download(file: &[u8], expected: Range<u64>, fails_at: u64, seed: u64) -> Bulk<Wayward> {
    let random = fastrand::Rng::with_seed(seed);
    let server = Wayward { file: file.to_vec(), fails_at, random, owed: Vec::new(), sent: VecDeque::new() };
    Bulk::new(Wire::greet(server).unwrap(), Bytes::from("h"), expected, 100, 800)
}

#[test]
fn short_replies_in_any_order_give_the_file_as_it_is_now() {
    let file = noise(3000);
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (start, listed_size) = (random.u64(..=3000), random.u64(2000..4000));
        let (mut bulk, mut bytes) = (download(&file, start..listed_size, u64::MAX, seed), Vec::new());
        bulk.read_to_end(&mut bytes).unwrap();
        assert!(bytes == file[start as usize..], "seed {seed}");
        assert_eq!(bulk.finish().unwrap().1.unwrap().size, Some(3000));
    }
}

#[test]
fn a_read_that_fails_is_neither_skipped_nor_taken_for_the_end() {
    let file = noise(3000);
    let (mut bulk, mut bytes) = (download(&file, 0..3000, 1500, 1), Vec::new());
    assert_eq!(bulk.read_to_end(&mut bytes).unwrap_err().to_string(), "the server says: Bad disk");
    assert!(bytes.len() > 1400 && file[..1500].starts_with(&bytes));
    assert!(bulk.read(&mut [0; 10]).is_err());
}
