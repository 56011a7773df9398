//! What a reader has added up of a file so far, for `footer_check`.
//!
//! Nothing says which decimal mark a file has, so it is summed with each, until an amount rules one out.

use tidepoll_base::error::{Error, Result};

use super::totals::Totals;

#[derive(Clone, Default)]
pub struct Tally {
    /// One for each mark that every amount so far allows. Empty without `totals`.
    readings: Vec<Totals>,
    /// The first line that was bad, and so added nothing, with its fault.
    first_bad: Option<(u64, Error)>,
}

impl Tally {
    pub fn new(names: &[String]) -> Result<Self> {
        let totals = Totals::new(names)?;
        let marks = ['.', ','].into_iter().filter(|_| !names.is_empty());
        Ok(Self { readings: marks.map(|mark| totals.clone().with_decimal_mark(mark)).collect(), first_bad: None })
    }

    pub fn names(&self) -> &[String] {
        self.readings.first().map_or(&[], Totals::names)
    }

    pub fn readings(&self) -> &[Totals] {
        &self.readings
    }

    /// Where each of the names stands among a table's `columns`, in any letter case.
    pub fn find_in(&self, columns: &[String]) -> Result<Vec<usize>> {
        let find = |name: &String| {
            let in_any_case = || columns.iter().position(|column| column.to_lowercase() == name.to_lowercase());
            columns.iter().position(|column| column == name).or_else(in_any_case).ok_or_else(|| {
                Error::bad_record(format!("`totals` names the column {name:?}, which the file does not have"))
                    .with_help("check the file's header, or change `totals`")
            })
        };
        self.names().iter().map(find).collect()
    }

    /// As `Totals::add`.
    #[inline]
    pub fn add<T: AsRef<str>>(&mut self, cells: impl Iterator<Item = (usize, T)> + Clone) -> Result<()> {
        let ruled_out = match &mut self.readings[..] {
            [only] => return only.add(cells),
            [point, comma] => match (point.add(cells.clone()), comma.add(cells)) {
                (Ok(()), Ok(())) => return Ok(()),
                (Err(error), Err(_)) => return Err(error),
                (with_point, _) => usize::from(with_point.is_ok()),
            },
            _ => return Ok(()),
        };
        self.readings.remove(ruled_out);
        Ok(())
    }

    pub fn note_bad(&mut self, line: u64, error: &Error) {
        self.first_bad.get_or_insert_with(|| (line, error.clone()));
    }

    pub fn first_bad(&self) -> Option<&(u64, Error)> {
        self.first_bad.as_ref()
    }
}
