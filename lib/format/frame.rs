//! The header and the footer around the records of a file that is written, with the file's number, count and totals.

use serde_json::json;
use tidepoll_base::error::{Error, Result};
use tidepoll_config::Names;
use tidepoll_record::Record;

use super::jq_lines::{JqLines, names_after};
use super::totals::Totals;
use super::writing::Writer;

/// Each file has a copy of its own, which counts its records.
#[derive(Clone)]
pub struct Frame {
    header: Option<JqLines>,
    footer: Option<JqLines>,
    line_end: &'static [u8],
    pub seq: u64,
    count: u64,
    totals: Totals,
}

impl Frame {
    /// `None` if none of the three keys is set.
    pub fn new(
        header: Option<&str>,
        footer: Option<&str>,
        totals: &Names,
        line_end: &'static [u8],
        compile: impl Fn(&'static str, &str) -> Result<JqLines>,
    ) -> Result<Option<Self>> {
        if header.is_none() && footer.is_none() && totals.0.is_empty() {
            return Ok(None);
        }
        // jq would give null for these, and the line would be wrong without any error.
        if let Some(name) = names_after(header.unwrap_or(""), ".").find(|name| matches!(*name, "count" | "totals")) {
            return Err(Error::setting("header", format!("`header` comes before the records, so it has no .{name}"))
                .with_help("it sees only .seq; `footer` sees .count and .totals too"));
        }
        let is_unknown = |name: &&str| !totals.0.iter().any(|total| total == name);
        if let Some(name) = names_after(footer.unwrap_or(""), ".totals.").find(is_unknown) {
            return Err(Error::setting(
                "footer",
                format!("`footer` uses .totals.{name}, which `totals` does not list"),
            )
            .with_help(format!("add {name:?} to `totals`")));
        }
        let sums = serde_json::Value::from_iter(totals.0.iter().map(|name| (name.as_str(), 1)));
        let (of_header, of_footer) = (json!({ "seq": 1 }), json!({ "seq": 1, "count": 1, "totals": sums }));
        Ok(Some(Self {
            header: header.map(|expression| compile("header", expression)?.seeing(&of_header)).transpose()?,
            footer: footer.map(|expression| compile("footer", expression)?.seeing(&of_footer)).transpose()?,
            line_end,
            seq: 0,
            count: 0,
            totals: Totals::new(&totals.0)?,
        }))
    }

    /// Counts a record of the file. One that is refused changes nothing.
    pub fn add(&mut self, record: Record<'_>) -> Result<()> {
        self.totals.add_record(record)?;
        self.count += 1;
        Ok(())
    }

    pub fn header(&self, writer: &dyn Writer) -> Result<Vec<u8>> {
        let Some(header) = &self.header else { return Ok(Vec::new()) };
        header
            .run(&format!(r#"{{"seq":{}}}"#, self.seq), self.line_end, |json, out| writer.nested_line(json, out))
            .map_err(|error| error.with_help(format!("file number {} is written once `header` is fixed", self.seq)))
    }

    /// As it would be if the file ended now.
    pub fn footer(&self, writer: &dyn Writer) -> Result<Vec<u8>> {
        let Self { footer: Some(footer), seq, count, .. } = self else { return Ok(Vec::new()) };
        let input = format!(r#"{{"seq":{seq},"count":{count},"totals":{}}}"#, self.totals.to_json());
        footer.run(&input, self.line_end, |json, out| writer.nested_line(json, out)).map_err(|error| {
            error.with_help(format!(
                "the file of {count} records was not published, and nothing is lost. Fix `footer`; if a count or total \
                 has outgrown its place, widen that, or set `max_records`"
            ))
        })
    }
}
