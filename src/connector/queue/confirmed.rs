//! The messages that a broker took of a request which then failed. The engine sends all of it again, and these are left out.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::connector::sink::{Member, Request};

/// Beyond this many, the earlier ones are forgotten, and may be repeated.
const MOST_KEYS: usize = 64 * 1024;

/// By idempotency key.
#[derive(Default)]
pub struct Confirmed(Mutex<HashSet<u128>>);

impl Confirmed {
    /// The members of `request` that the broker does not have yet.
    pub fn rest_of<'r>(&self, request: &'r Request) -> Vec<&'r Member> {
        let keys = self.0.lock();
        request.members.iter().filter(|member| keys.is_empty() || !keys.contains(&member.key)).collect()
    }

    /// Only for messages that have overtaken none which failed. Any other must come again, after that one.
    pub fn note(&self, confirmed: impl Iterator<Item = u128>) {
        let mut keys = self.0.lock();
        if keys.len() > MOST_KEYS {
            keys.clear();
        }
        keys.extend(confirmed);
    }

    /// `request` has been answered.
    pub fn forget(&self, request: &Request) {
        let mut keys = self.0.lock();
        if !keys.is_empty() {
            for member in &request.members {
                keys.remove(&member.key);
            }
        }
    }
}
