//! The parents that have failed in a poll. The poll goes on without them, and fails at its end.

use parking_lot::Mutex;
use tidepoll_base::error::{Class, Error, Result};

use super::resource::Resource;

/// After so many in a row, the API is asked whether it is down as a whole.
const MOST_IN_A_ROW: u32 = 32;

pub struct Failures<'a> {
    /// The outermost list.
    top: &'a Resource,
    so_far: Mutex<SoFar>,
}

#[derive(Default)]
struct SoFar {
    /// The first that needs a person, or else the first.
    worst: Option<Error>,
    count: u64,
    in_a_row: u32,
}

impl<'a> Failures<'a> {
    pub fn new(top: &'a Resource) -> Self {
        Self { top, so_far: Mutex::default() }
    }

    pub fn note(&self, error: Error) {
        let mut so_far = self.so_far.lock();
        so_far.count += 1;
        if so_far.worst.as_ref().is_none_or(|worst| worst.class() == Class::Outage && error.class() != Class::Outage) {
            so_far.worst = Some(error);
        }
    }

    /// Takes one parent's outcome. Fails if no other parent is worth trying.
    pub async fn go_on(&self, outcome: Result<()>) -> Result<()> {
        let Err(error) = outcome else {
            self.so_far.lock().in_a_row = 0;
            return Ok(());
        };
        if matches!(error.class(), Class::Superseded | Class::Fatal) {
            return Err(error);
        }
        self.note(error);
        let in_a_row = {
            let mut so_far = self.so_far.lock();
            so_far.in_a_row += 1;
            so_far.in_a_row
        };
        if in_a_row.is_multiple_of(MOST_IN_A_ROW) { self.top.check(None).await.map(drop) } else { Ok(()) }
    }

    pub fn verdict(&self) -> Result<()> {
        let so_far = self.so_far.lock();
        match so_far.worst.clone() {
            None => Ok(()),
            Some(error) if so_far.count == 1 => Err(error),
            Some(error) => Err(error.at(format!("{} parents have failed, among them", so_far.count))),
        }
    }
}
