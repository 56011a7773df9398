//! `sequence`: files go in the order of the numbers in their names, and none is left out or comes twice unless someone allows it.
//!
//! The number that is due moves on in the transaction that delivers a file, so one that is unreadable leaves its gap.

use serde::{Deserialize, Serialize};
use tidepoll_base::error::{Error, Result};
use tidepoll_store::Txn;
use tidepoll_store::codec::{decode, trailing_number};

use super::ledger::Ledger;
use super::numbering::{FileNumber, MAX_DIGITS, Numbering};

/// Holds a `Due`.
const DUE: &[u8] = b"sequence";
/// Counts each `trigger --allow-gap`.
pub const GAP_ALLOWANCES: &[u8] = b"gap-allowances";
/// How many of those have been used, or have found nothing to allow.
const ALLOWANCES_USED: &[u8] = b"gap-allowances-used";

/// What may come next.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Due {
    next: FileNumber,
    /// The number after a lower one that was allowed. That was either late or a new start, which only the next file shows.
    restarted: Option<i64>,
}

/// Where a file stands against what is due.
#[derive(Clone, Copy)]
enum Turn {
    Next(FileNumber),
    Restarted(FileNumber),
    /// With the number that it would have if the count had not wrapped around.
    AfterGap(FileNumber, i64),
    Passed(FileNumber),
    Unnumbered,
}

/// What one poll knows.
pub struct Sequence {
    numbering: Numbering,
    /// `None` until the first file has been begun.
    due: Option<Due>,
    /// The count of `GAP_ALLOWANCES`, while one of them waits to be used.
    allowance: Option<u64>,
}

impl Sequence {
    pub fn load(numbering: &Numbering, ledger: &Ledger) -> Result<Self> {
        let values = ledger.wait(ledger.scope.get_many([DUE, GAP_ALLOWANCES, ALLOWANCES_USED]))?;
        let allowances = values[1].as_deref().map_or(Ok(0), trailing_number)?;
        let used: u64 = values[2].as_deref().map_or(Ok(0), decode)?;
        let due = values[0].as_deref().map(decode).transpose()?;
        Ok(Self { numbering: numbering.clone(), due, allowance: (allowances != used).then_some(allowances) })
    }

    fn turn_of(&self, file: &[u8]) -> Turn {
        let Some(number) = self.numbering.number_of(file) else { return Turn::Unnumbered };
        let Some(Due { next, restarted }) = self.due else { return Turn::Next(number) };
        // 998 is followed by 001 rather than preceded by it. Without its zeros, 1 might as well have come again.
        let is_near = number.value + number.limit() - next.value <= number.limit() / 10;
        let has_wrapped = number.digits == next.digits && number.is_padded() && is_near;
        match number.value {
            value if value == next.value => Turn::Next(number),
            value if Some(value) == restarted => Turn::Restarted(number),
            0 | 1 if has_wrapped && next.value == next.limit() => Turn::Next(number),
            value if has_wrapped => Turn::AfterGap(number, value + number.limit()),
            value if value > next.value => Turn::AfterGap(number, value),
            _ => Turn::Passed(number),
        }
    }

    /// Files are read in the order of this. Those that have no turn come last, so that they hold up no other, and so that
    /// an allowance goes to a gap first, which is what the job has reported.
    pub fn order_of(&self, file: &[u8]) -> i64 {
        let (next, restarted) = self.due.map_or((0, None), |due| (due.next.value, due.restarted));
        match self.turn_of(file) {
            Turn::Next(number) if number.value < next => number.value + number.limit(),
            Turn::Next(number) | Turn::Restarted(number) => number.value,
            Turn::Passed(number) if restarted.is_some_and(|restarted| restarted < number.value) => number.value,
            Turn::AfterGap(_, unwrapped) => unwrapped,
            Turn::Passed(number) => i64::MAX / 2 + number.value,
            Turn::Unnumbered => i64::MAX,
        }
    }

    /// Whether the file's number has been passed, or it has none. Such a file may be left out without leaving a gap.
    pub fn has_no_turn(&self, file: &[u8]) -> bool {
        matches!(self.turn_of(file), Turn::Passed(_) | Turn::Unnumbered)
    }

    /// Why the file cannot go now.
    pub fn refusal(&self, file: &[u8]) -> Option<Error> {
        let allow = format!("`tidepoll trigger {} --allow-gap`", self.numbering.job);
        let (message, help) = match self.turn_of(file) {
            Turn::Next(_) | Turn::Restarted(_) => return None,
            Turn::AfterGap(..) | Turn::Passed(_) if self.allowance.is_some() => return None,
            Turn::AfterGap(number, _) => (
                format!("`sequence` has a gap: this is number {}, but {} is due", number.value, self.due_text()),
                format!("it follows once what is missing has been delivered; to go on without that, run {allow}"),
            ),
            Turn::Passed(number) => (
                format!("number {} of `sequence` comes again or too late: {} is due", number.value, self.due_text()),
                format!(
                    "remove the file or `exclude` it; to deliver it, also where the count starts anew, run {allow}"
                ),
            ),
            Turn::Unnumbered => (
                format!("`sequence` finds no number of up to {MAX_DIGITS} digits in its name"),
                "rename the file, or leave it out with `include` or `exclude`".to_owned(),
            ),
        };
        Some(Error::needs_person(message).public().with_help(help))
    }

    fn due_text(&self) -> String {
        match self.due {
            Some(Due { next, restarted: Some(restarted) }) => format!("{restarted} or {}", next.value),
            Some(Due { next, .. }) if next.digits > 1 && next.value == next.limit() => format!("1 or {}", next.value),
            Some(Due { next, .. }) => next.value.to_string(),
            None => "any".to_owned(),
        }
    }

    /// Makes the file the one that is due, unless that is refused. Adds the change to `txn`.
    pub fn begin(&mut self, file: &[u8], txn: &mut Txn) -> Result<()> {
        self.refusal(file).map_or(Ok(()), Err)?;
        let turn = self.turn_of(file);
        if let Some(allowance) = self.allowance.take_if(|_| matches!(turn, Turn::AfterGap(..) | Turn::Passed(_))) {
            txn.save(ALLOWANCES_USED, &allowance);
        }
        let due = match turn {
            Turn::Next(next) | Turn::AfterGap(next, _) => Some(Due { next, restarted: None }),
            Turn::Passed(number) => self.due.map(|due| Due { restarted: Some(number.value), ..due }),
            Turn::Restarted(_) | Turn::Unnumbered => self.due,
        };
        self.set(due, txn);
        Ok(())
    }

    /// For the transaction that delivers the file which was begun.
    pub fn finish(&mut self, file: &[u8], txn: &mut Txn) {
        let due = match self.turn_of(file) {
            Turn::Next(number) => Some(Due { next: number.next(), restarted: None }),
            Turn::Restarted(number) => self.due.map(|due| {
                // Once the two meet, there is one count again.
                Due { restarted: Some(number.value + 1).filter(|value| *value != due.next.value), ..due }
            }),
            _ => self.due,
        };
        self.set(due, txn);
    }

    fn set(&mut self, due: Option<Due>, txn: &mut Txn) {
        if let Some(changed) = due.filter(|_| due != self.due) {
            txn.save(DUE, &changed);
        }
        self.due = due;
    }

    /// Once a poll has met no file that needs it. It must not be kept for a gap that nobody has seen yet.
    pub fn drop_allowance(&mut self, ledger: &Ledger) -> Result<()> {
        let Some(allowance) = self.allowance.take() else { return Ok(()) };
        let mut txn = Txn::default();
        txn.save(ALLOWANCES_USED, &allowance);
        ledger.commit(txn)
    }
}
