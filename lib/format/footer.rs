//! The rows at the end of a table that are not records, and the check that they must pass.

use tidepoll_base::error::{Error, Result};
use tidepoll_query::jq::Jq;

use super::limits::excerpt;

const MAX_ROWS: usize = 1000;

#[derive(Clone)]
pub struct Footer {
    pub rows: usize,
    check: Option<Jq>,
}

impl Footer {
    pub fn new(skip_footer: Option<usize>, footer_check: Option<&str>) -> Result<Self> {
        let rows = skip_footer.unwrap_or(usize::from(footer_check.is_some()));
        if rows > MAX_ROWS {
            return Err(Error::setting("skip_footer", format!("a footer has at most {MAX_ROWS} rows")));
        }
        Ok(Self { rows, check: footer_check.map(|jq| Jq::compile("footer_check", jq, &[])).transpose()? })
    }

    /// `footer` follows `count` records, and is quoted as `shown`.
    pub fn verify(&self, footer: &[impl serde::Serialize], shown: &str, count: u64) -> Result<()> {
        let Some(check) = &self.check else { return Ok(()) };
        let cause = match check.run(&serde_json::json!({ "footer": footer, "count": count }).to_string(), &[]) {
            Ok(answers) if !answers.is_empty() && answers.iter().all(|answer| answer == "true") => return Ok(()),
            Ok(_) => "it is not true".to_owned(),
            Err(error) => error.message().to_owned(),
        };
        let shown = excerpt(shown.trim());
        Err(Error::bad_record(format!("footer_check fails for the footer {shown} after {count} records: {cause}"))
            .with_help("the file may be cut short: have it sent again"))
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
