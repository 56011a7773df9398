//! The rows at the end of a table that are not records, and the check that the file must pass there.

use tidepoll_base::error::{Error, Result};
use tidepoll_config::{Context, Names};
use tidepoll_query::jq::Jq;

use super::limits::excerpt;
use super::tally::Tally;
use super::totals::Totals;

const MAX_ROWS: usize = 1000;
/// What `footer_check` sees besides the layouts, so that none can have these names. One may be called `footer`, and then
/// takes the place of the footer's rows.
pub const OWN_NAMES: [&str; 3] = ["count", "counts", "totals"];

#[derive(Clone)]
pub struct Footer {
    pub rows: usize,
    check: Option<Jq>,
    /// That of a file without records.
    pub tally: Tally,
}

/// What a file has come to at its end.
pub struct Ending<'a> {
    pub count: u64,
    pub tally: &'a Tally,
    /// What else the check sees: members of a JSON object, each with a comma before it.
    pub members: &'a str,
    /// What a message says of the file's end.
    pub described: String,
}

impl<'a> Ending<'a> {
    /// For a table whose footer is quoted as `shown`.
    pub fn of_table(shown: &str, count: u64, tally: &'a Tally) -> Self {
        Self { count, tally, members: "", described: format!("for the footer {}", excerpt(shown.trim())) }
    }
}

impl Footer {
    pub fn new(
        skip_footer: Option<usize>,
        footer_check: Option<&str>,
        totals: &Names,
        context: &Context,
    ) -> Result<Self> {
        let rows = skip_footer.unwrap_or(usize::from(footer_check.is_some()));
        if rows > MAX_ROWS {
            return Err(Error::setting("skip_footer", format!("a footer has at most {MAX_ROWS} rows")));
        }
        if !totals.0.is_empty() && footer_check.is_none() {
            return Err(Error::setting("totals", "only `footer_check` sees `totals`, and there is none")
                .with_help("add one, such as '(.footer[1] | tonumber) == .totals.amount'"));
        }
        // The trailer spells its sums as the records do their amounts.
        let start = if totals.0.is_empty() { "" } else { "def tonumber: _amount($decimal_mark); " };
        let compile = |jq: &str| Jq::compile("footer_check", &[start, jq].concat(), &["decimal_mark"]);
        let check = footer_check.map(compile).transpose()?;
        Ok(Self { rows, check: check.map(|jq| jq.in_zone(context.time_zone)), tally: Tally::new(&totals.0)? })
    }

    pub fn has_check(&self) -> bool {
        self.check.is_some()
    }

    pub fn has_totals(&self) -> bool {
        !self.tally.names().is_empty()
    }

    pub fn verify(&self, footer: &[impl serde::Serialize], ending: &Ending<'_>) -> Result<()> {
        let Some(check) = &self.check else { return Ok(()) };
        let (Ending { count, tally, members, described }, footer) = (ending, serde_json::json!(footer));
        let fault = |totals: Option<&Totals>| {
            let mark = serde_json::json!(totals.and_then(Totals::decimal_mark)).to_string();
            let totals = totals.map_or_else(|| "{}".to_owned(), Totals::to_json);
            match check.run(&format!(r#"{{"footer":{footer},"count":{count},"totals":{totals}{members}}}"#), &[&mark]) {
                Ok(answers) if !answers.is_empty() && answers.iter().all(|answer| answer == "true") => None,
                Ok(_) => Some("it is not true".to_owned()),
                Err(error) => Some(error.message().to_owned()),
            }
        };
        let mut readings = tally.readings().iter();
        let Some(cause) = fault(readings.next()) else { return Ok(()) };
        if readings.any(|totals| fault(Some(totals)).is_none()) {
            return Ok(());
        }
        let message = format!("footer_check fails {described} after {count} records: {cause}");
        Err(match tally.first_bad() {
            Some((line, fault)) => Error::bad_record(format!("{message}. Line {line} is bad: {}", fault.message()))
                .with_help(fault.help().unwrap_or("fix that line, or have the file sent again")),
            None => Error::bad_record(message).with_help("the file may be cut short: have it sent again"),
        })
    }

    /// For a file that ends before its table starts.
    pub fn verify_empty(&self) -> Result<()> {
        match self.check {
            None => Ok(()),
            Some(_) => Err(Error::bad_record("the file is empty, so it has no footer for footer_check")
                .with_help("it may be cut short: have it sent again")),
        }
    }
}
