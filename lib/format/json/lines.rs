//! Reads JSON Lines. A bad line never harms the next.

use std::sync::Arc;

use tidepoll_base::error::Result;

use super::read::{push_line, skip_space};
use crate::bookmark::Layout;
use crate::text::parser::{Parsed, Parser, Passed, Step, View, pass_line};

pub struct JsonLinesParser;

impl Parser for JsonLinesParser {
    fn parse(&mut self, view: View<'_>, out: &mut Parsed) -> Result<Step> {
        let (mut at, mut blank_lines) = (0, 0);
        while let Some((end, next)) = view.line(at).filter(|_| !out.is_full()) {
            let start = skip_space(&view.text[..end], at);
            if start == end {
                if out.is_empty() {
                    return Ok(Step::Skip(next));
                }
                blank_lines += 1;
            } else if let Err(error) = push_line(&view.text[..end], start, out) {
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

    fn for_block(&self) -> Option<Box<dyn Parser>> {
        Some(Box::new(Self))
    }
}
