//! The formats with one record a line: `jsonl` and `lines`. A bad line never harms the next.

use std::sync::{Arc, LazyLock};

use super::json;
use super::parser::{Layout, Parsed, Parser, Passed, Step, View, too_large};
use crate::error::Result;
use crate::record::Schema;

pub struct LinesParser;

impl Parser for LinesParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let mut at = 0;
        while let Some((end, next)) = view.line(at).filter(|_| !out.is_full()) {
            if end - at > out.max_record_bytes {
                return out.stop_at(at, || Ok(Step::Bad(next, too_large(out.max_record_bytes))));
            }
            out.push(at..end);
            out.end_row(next, u64::from(next > end));
            at = next;
        }
        out.stop_at(at, || Ok(Step::More))
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        Ok(pass_line(view))
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::new(Layout::Lines)
    }

    fn schema(&self) -> Option<Arc<Schema>> {
        static SCHEMA: LazyLock<Arc<Schema>> = LazyLock::new(|| Schema::new(vec!["line".into()]));
        Some(Arc::clone(&SCHEMA))
    }
}

pub struct JsonLinesParser;

impl Parser for JsonLinesParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let (mut at, mut blank_lines) = (0, 0);
        while let Some((end, next)) = view.line(at).filter(|_| !out.is_full()) {
            let start = json::skip_space(&view.text[..end], at);
            if start == end {
                if out.is_empty() {
                    return Ok(Step::Skip(next));
                }
                blank_lines += 1;
            } else if let Err(error) = json::push_line(&view.text[..end], start, out) {
                return out.stop_at(at, || Ok(Step::Bad(next, error)));
            } else {
                out.line += std::mem::take(&mut blank_lines);
                out.end_row(next, u64::from(next > end));
            }
            at = next;
        }
        out.stop_at(at, || Ok(Step::More))
    }

    fn pass(&mut self, view: View<'_>) -> Result<Passed> {
        Ok(pass_line(view))
    }

    fn layout(&self) -> Arc<Layout> {
        Arc::new(Layout::JsonLines)
    }
}

fn pass_line(view: View<'_>) -> Passed {
    match view.line(0) {
        Some((_, next)) => Passed::End(next),
        None if view.last => Passed::End(0),
        None => Passed::Part(view.text.len()),
    }
}
