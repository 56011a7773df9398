//! What a `sql` transform stored in format 2. The types are those of format 2 and 3, and never change; `Owned` and `Partial`
//! only gain variants at their ends.

use std::ops::Range;

use bytes::Bytes;
use serde::Serialize;
use tidepoll_query::sql::eval::aggregate::Partial;
use tidepoll_query::sql::eval::value::Owned;
use tidepoll_store::codec::{encode, pack};

use super::format_1::read;

/// The new value of the entry at `key` in the scope of a sink. One that is damaged stays as it is, and is an error of its own job
/// alone.
pub fn rewritten(key: &[u8], value: &[u8]) -> Option<Vec<u8>> {
    if key.starts_with(b"sql/window/") {
        return if key.ends_with(&u64::MAX.to_be_bytes()) { Some(finished(value)) } else { ranked(value) };
    }
    key.starts_with(b"keyed/value/").then(|| history(value))?
}

#[derive(Serialize)]
enum Finished {
    Lines { count: usize, size_bytes: usize, lz4: Bytes },
}

/// The rows of closed windows were plain JSON Lines.
fn finished(json: &[u8]) -> Vec<u8> {
    let count = memchr::memchr_iter(b'\n', json).count();
    encode(&Finished::Lines { count, size_bytes: json.len(), lz4: lz4_flex::block::compress(json).into() })
}

/// Its start and end, whether they have a zone, its keys and its aggregates.
type Group = (i64, i64, bool, Vec<Owned>, Vec<Partial>);

/// Each hopping window was stored by itself. It becomes a pane whose keys and values rank before all that come later. Other
/// windows do not read the ranks.
fn ranked(value: &[u8]) -> Option<Vec<u8>> {
    let (.., partials): Group = read(value)?;
    Some([value, &pack(&vec![(i64::MIN, i64::MIN); 1 + partials.len()])].concat())
}

/// The past of a sliding window was a list of rows. Each becomes a span, and none of them is in a page yet.
fn history(value: &[u8]) -> Option<Vec<u8>> {
    // A key's sessions lie under the same prefix. So does the time of a `dedupe` key, which is too short to be read as rows.
    if read::<(Vec<u8>, Vec<Group>, Option<i64>, Option<i64>)>(value).is_some() {
        return None;
    }
    let (rows, expiry): (Vec<(i64, Partial)>, Option<i64>) = read(value)?;
    let spans = (0_u64..).zip(rows).map(|(number, (micros, partial))| (number, 1_u64, micros, 0_i64, partial));
    let paged: Range<u64> = 0..0;
    Some(pack(&(Vec::from_iter(spans), paged, expiry)))
}
