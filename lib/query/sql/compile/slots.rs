//! Rewrites the expressions that are computed after a window, so that they read its slots and not the record.

use sqlparser::tokenizer::Location;
use tidepoll_base::error::{Error, Result};

use crate::sql::eval::expr::{Expr, Op};
use crate::sql::eval::row::Fields;
use crate::sql::plan::{Column, Operator, Plan, Sliding, SortKey};

/// What one `SELECT` computes, each with its place in the query.
#[derive(Default)]
pub struct Results {
    pub columns: Vec<(Column, Location)>,
    pub having: Option<(Expr, Location)>,
    pub order: Vec<(SortKey, Location)>,
}

impl Results {
    pub fn values(&mut self) -> impl Iterator<Item = (&mut Expr, Location)> {
        let columns = self.columns.iter_mut().map(|(column, at)| (&mut column.value, *at));
        let having = self.having.iter_mut().map(|(condition, at)| (condition, *at));
        columns.chain(having).chain(self.order.iter_mut().map(|(key, at)| (&mut key.value, *at)))
    }
}

/// Puts its slot in the place of each part that is `known`. No other part may read the record.
pub fn replace(expr: &mut Expr, known: &[(Expr, Expr)], fields: &Fields) -> Result<()> {
    if let Some((_, slot)) = known.iter().find(|(part, _)| part == expr) {
        *expr = slot.clone();
        return Ok(());
    }
    let name = match expr {
        Expr::Call(_, args) => return args.iter_mut().try_for_each(|arg| replace(arg, known, fields)),
        Expr::Literal(_) | Expr::Slot(_) => return Ok(()),
        Expr::Field(field) => fields.names[*field].as_str(),
        Expr::RowTime => "ROWTIME",
        Expr::Record => "*",
    };
    Err(Error::invalid(format!("{name} has no one value for a whole group"))
        .with_help("write it as it stands in GROUP BY, add it there, or put it in an aggregate such as LAST_VALUE"))
}

fn keep(expr: &mut Expr, sliding: &mut Sliding) {
    let place = sliding.kept.iter().position(|kept| kept == expr).unwrap_or(sliding.kept.len());
    let kept = std::mem::replace(expr, Expr::Slot(sliding.calls.len() + place));
    sliding.kept.extend((place == sliding.kept.len()).then_some(kept));
}

/// Has all that needs no window computed as the record comes in, so that a bad value makes a bad record. A part that
/// may never be asked for is left alone.
pub fn keep_early(expr: &mut Expr, sliding: &mut Sliding) {
    if !expr.reads_record() {
        return;
    }
    if !expr.has_slot() {
        return keep(expr, sliding);
    }
    if let Expr::Call(op, args) = expr {
        let is_lazy = matches!(op, Op::And | Op::Or | Op::Case | Op::Coalesce | Op::In);
        let certain = if *op == Op::Try {
            0
        } else if is_lazy {
            1
        } else {
            args.len()
        };
        args[..certain].iter_mut().for_each(|arg| keep_early(arg, sliding));
    }
}

/// Has each sliding row keep the fields that are still read after its window.
pub fn keep_fields(plan: &mut Plan) {
    fn visit(expr: &mut Expr, sliding: &mut Sliding) {
        match expr {
            Expr::Call(_, args) => args.iter_mut().for_each(|arg| visit(arg, sliding)),
            Expr::Field(_) | Expr::RowTime | Expr::Record => keep(expr, sliding),
            Expr::Literal(_) | Expr::Slot(_) => {}
        }
    }
    let Some(Operator::Sliding(sliding)) = &mut plan.operator else { return };
    let (columns, order) =
        (plan.columns.iter_mut().map(|it| &mut it.value), plan.order.iter_mut().map(|it| &mut it.value));
    columns.chain(order).chain(&mut plan.having).for_each(|expr| visit(expr, sliding));
}
