//! Reads `lines`: each line is a record. A bad line never harms the next.

use std::sync::{Arc, LazyLock};

use tidepoll_base::error::Result;
use tidepoll_record::Schema;

use super::bookmark::Layout;
use super::limits::too_large;
use super::text::parser::{Parsed, Parser, Passed, Step, View, pass_line};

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
