//! Finds where IDs are missing in a page of rows. No I/O.

use std::ops::Range;

use tidepoll_database::Value;
use tidepoll_record::DataType;

use super::watch::RANGE_WEIGHT;
use crate::connector::sql::source::layout::Layout;
use crate::connector::sql::source::page::Page;
use crate::connector::sql::source::stored::Edge;

/// An old page with more gaps than this has sparse IDs. Only those that are far wider than the others are kept.
const MOST_OLD_GAPS: usize = 32;
const WIDE_GAPS: usize = 4;
const WIDE_FACTOR: i128 = 1000;

/// A range that is to be watched, and the rows of the page that lie in it.
pub struct Part {
    pub from: Edge,
    pub to: Edge,
    pub rows: Range<usize>,
}

/// Whether the watermark is a whole number and the key, so that no row can come between two that follow each other.
pub fn has_whole_ids(layout: &Layout) -> bool {
    let ([id], [_]) = (&layout.order[..], &layout.key[..]) else { return false };
    let declared = layout.delivered.position(&id.name).and_then(|at| layout.delivered.column_type(at));
    declared.is_some_and(|declared| matches!(declared.data, DataType::Integer { .. }))
}

/// The lowest ID that is past `edge`.
fn first_past(edge: &Edge) -> Option<i128> {
    let id: i128 = edge.first()?.to_string().parse().ok()?;
    id.checked_add(matches!(edge, Edge::After(_)).into())
}

/// The gaps of a page that has all rows between two edges. Gaps that lie close together make one part. With
/// `continues`, the range before `from` is watched, and the first part may join it. `None` if an ID is no whole number.
pub fn parts(page: &Page, from: &Edge, to: &Edge, is_recent: bool, continues: bool) -> Option<Vec<Part>> {
    let (slot, count) = (page.layout.order[0].slot, page.len());
    let id = |row: usize| page.all.record(row).cell(slot).as_text()?.parse::<i128>().ok();
    let missing = |low: Option<i128>, high: Option<i128>| low.zip(high).map_or(i128::MAX, |(a, b)| b.saturating_sub(a));
    // Most pages have no gap, which their ends show.
    let is_sure = page.layout.is_unique && page.layout.dialect.untyped.is_none();
    if is_sure && missing(first_past(from), first_past(to)) == count as i128 {
        return Some(Vec::new());
    }
    // Each gap is the place of the row after it, and its width.
    let (mut gaps, mut expected) = (Vec::new(), first_past(from));
    for place in 0..=count {
        let found = if place < count { Some(id(place)?) } else { first_past(to) };
        gaps.extend(Some((place, missing(expected, found))).filter(|(_, width)| *width > 0));
        expected = found.map(|found| found.saturating_add(1));
    }
    if !is_recent && gaps.len() > MOST_OLD_GAPS {
        let middle = gaps.len() / 2;
        let usual = gaps.select_nth_unstable_by_key(middle, |(_, width)| *width).1.1;
        gaps.retain(|(_, width)| *width > usual.saturating_mul(WIDE_FACTOR));
        gaps.sort_unstable_by_key(|(_, width)| -width);
        gaps.truncate(WIDE_GAPS);
        gaps.sort_unstable();
    }
    let value = |row: usize| id(row).map(|id| Value::Number(id.to_string()));
    let part = |close: &[(usize, i128)]| {
        let (first, last) = (close[0].0, close[close.len() - 1].0);
        let first = if continues && first < RANGE_WEIGHT { 0 } else { first };
        Some(Part {
            from: if first == 0 { from.clone() } else { Edge::After(vec![value(first - 1)?]) },
            to: if last == count { to.clone() } else { Edge::From(value(last)?) },
            rows: first..last,
        })
    };
    gaps.chunk_by(|a, b| b.0 - a.0 < RANGE_WEIGHT).map(part).collect()
}
