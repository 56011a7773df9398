//! Exact sums of named fields, for the trailer of a file that is read or written.

use std::sync::Arc;

use tidepoll_base::error::{Error, Result};
use tidepoll_query::missing::no_such_field;
use tidepoll_record::{Cell, DELETED_FIELD, Record};
use tidepoll_value::{Arithmetic, Decimal, Number, read};

const ZERO: Decimal = Decimal { digits: 0, scale: 0 };

/// A sum has as many decimal places as the amount with the most. An empty or null field adds nothing.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    names: Arc<[String]>,
    sums: Vec<Decimal>,
    /// The sums with the record that is being added.
    next: Vec<Decimal>,
    decimal_mark: Option<char>,
}

impl Totals {
    /// `names` is the setting `totals`. An amount that could have a decimal comma is refused.
    pub fn new(names: &[String]) -> Result<Self> {
        if let Some((_, name)) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name)) {
            return Err(Error::setting("totals", format!("{name:?} is listed twice")));
        }
        Ok(Self { names: names.into(), sums: vec![ZERO; names.len()], ..Self::default() })
    }

    #[must_use]
    pub fn with_decimal_mark(self, mark: char) -> Self {
        Self { decimal_mark: Some(mark), ..self }
    }

    pub fn decimal_mark(&self) -> Option<char> {
        self.decimal_mark
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// Adds one record: each of `cells` is an index into `names`, and that field's text. After an error, which is a
    /// `BadRecord`, nothing has been added.
    pub fn add<T: AsRef<str>>(&mut self, cells: impl IntoIterator<Item = (usize, T)>) -> Result<()> {
        self.next.clone_from(&self.sums);
        for (index, text) in cells {
            let fault =
                |what: &str| Error::bad_record(format!("{:?}, which is in `totals`, {what}", self.names[index]));
            let amount = read::amount(text.as_ref(), self.decimal_mark).map_err(|what| {
                fault(what).with_help("an amount has digits, one decimal mark at most, and a sign before or after it")
            })?;
            let sum = self.next[index].calculate(Arithmetic::Add, amount);
            self.next[index] = sum.ok_or_else(|| fault("makes a sum of more than 38 digits"))?;
        }
        std::mem::swap(&mut self.sums, &mut self.next);
        Ok(())
    }

    /// As `add`, with the fields of `record`. It must have them all, unless it is a delete, which holds only its key.
    pub fn add_record(&mut self, record: Record<'_>) -> Result<()> {
        let missing = |name: &str| {
            let known: Vec<String> = record.fields().into_iter().flatten().map(|(name, _)| name.into_owned()).collect();
            no_such_field("totals", name, &known)
        };
        let may_lack = || (record.field(DELETED_FIELD) == Some(Cell::Bool(true))).then_some(Cell::Null);
        let cells = self.names.iter().map(|name| record.field(name).or_else(may_lack).ok_or_else(|| missing(name)));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        self.add(cells.iter().map(|cell| cell.as_text().unwrap_or("")).enumerate())
    }

    /// Each name with its sum.
    pub fn sums(&self) -> impl Iterator<Item = (&str, Number)> {
        self.names.iter().zip(&self.sums).map(|(name, sum)| (name.as_str(), sum.into_number()))
    }

    /// An object with a number for each name.
    pub fn to_json(&self) -> String {
        let members: Vec<_> = self.sums().map(|(name, sum)| format!("{}:{sum}", serde_json::json!(name))).collect();
        format!("{{{}}}", members.join(","))
    }
}
