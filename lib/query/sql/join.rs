//! A compiled join of two streams: what each side keeps of a record, which pairs match, and the columns that come out.

use std::ops::RangeInclusive;

use super::eval::expr::Expr;
use super::plan::Plan;

/// Places in `Join::sides`.
pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

/// The slots of a pair are the values of its left row, and then those of its right row.
#[derive(Clone, Debug)]
pub struct Join {
    pub sides: [Side; 2],
    /// So many values of each side, from the first on, are its keys.
    pub keys: usize,
    /// The right row's time less the left row's, in microseconds.
    pub bound: RangeInclusive<i64>,
    /// What else `ON` asks of a pair.
    pub conditions: Vec<Expr>,
    /// `LEFT JOIN`: a left row without a match comes out with NULLs.
    pub keeps_unmatched: bool,
    /// Its `filter` is `WHERE`. That and its columns read only slots.
    pub plan: Plan,
    /// The same for two texts that differ only in spacing, comments and case.
    pub normal_form: String,
}

#[derive(Clone, Debug, Default)]
pub struct Side {
    /// Whether it is `input`, and not the second source.
    pub is_input: bool,
    /// Its fields, and the conditions on a record.
    pub plan: Plan,
    pub values: Vec<Expr>,
}
