//! Compiles the clauses of one `SELECT` on top of what its `FROM` gives.

use sqlparser::ast::{self, Distinct, GroupByExpr, OrderByKind, OrderBySort, SelectItem};
use sqlparser::tokenizer::Location;
use tidepoll_base::error::{Error, Result};

use super::calls::name_of;
use super::expression::Expressions;
use super::place;
use super::relation::Pair;
use super::slots::{self, Results};
use crate::sql::eval::expr::{Expr, Op};
use crate::sql::eval::row::is_same_name;
use crate::sql::plan::{
    Column, FIRST_KEY_SLOT, Grouping, Operator, Sliding, SortKey, WINDOW_END, WINDOW_START, Window,
};

/// Stands for the first aggregate until the number of keys is known.
const FIRST_AGGREGATE: usize = 1 << 32;

pub fn apply(
    scope: &mut Expressions<'_>,
    select: &ast::Select,
    order: Option<&ast::OrderBy>,
    is_stream: bool,
) -> Result<()> {
    let start = scope.at;
    if let Some(condition) = &select.selection {
        let condition = scope.compile(condition)?;
        if scope.relation.window.is_some() && condition.has_slot() {
            return Err(edge_too_early());
        }
        scope.relation.restrict(condition);
    }
    scope.first_slot = Some(FIRST_AGGREGATE);
    let mut results = Results::default();
    for item in &select.projection {
        add_item(scope, item, &mut results)?;
    }
    if let Some(having) = &select.having {
        let condition = with_aliases(scope, &results.columns, having)?;
        results.having = Some((condition, place::of(having).unwrap_or(start)));
    }
    if let Some(order) = order {
        add_order(scope, order, &mut results, is_stream)?;
    }
    scope.first_slot = None;
    let keys = group_keys(scope, select, &results.columns, is_stream)?;

    scope.at = start;
    let is_grouped = !keys.is_empty() || !scope.aggregates.is_empty() || results.having.is_some();
    let is_sliding = !scope.overs.is_empty();
    if let Some(pair) = &mut scope.relation.pair {
        pair.is_selected = true;
        if is_grouped || is_sliding {
            return Err(Pair::with_window());
        }
    }
    if usize::from(is_grouped) + usize::from(is_sliding) + usize::from(scope.relation.plan.operator.is_some()) > 1 {
        return Err(Error::invalid("a query has one GROUP BY, or one SELECT with OVER, and no more").with_help(
            match is_stream {
                true => "feed its rows to a second `sql` transform, whose `event_time` is one of their columns",
                false => "put the first in a subquery",
            },
        ));
    }
    if is_grouped {
        let grouping = group(scope, keys, &mut results, is_stream)?;
        scope.relation.plan.operator = Some(Operator::Grouping(grouping));
    } else if scope.relation.window.is_some() {
        return Err(needs_edges());
    } else if is_sliding {
        let mut sliding = Sliding { calls: std::mem::take(&mut scope.overs), kept: Vec::new() };
        results.values().for_each(|(value, _)| slots::keep_early(value, &mut sliding));
        scope.relation.plan.operator = Some(Operator::Sliding(sliding));
    }
    let plan = &mut scope.relation.plan;
    plan.having.extend(results.having.map(|(condition, _)| condition));
    plan.columns = results.columns.into_iter().map(|(column, _)| column).collect();
    plan.order = results.order.into_iter().map(|(key, _)| key).collect();
    Ok(())
}

fn edge_too_early() -> Error {
    Error::invalid("window_start and window_end are known only once the rows are grouped")
        .with_help("use them in GROUP BY as they are, and in SELECT or HAVING outside any aggregate")
}

fn needs_edges() -> Error {
    Error::invalid("the rows of TUMBLE, HOP and SESSION must be grouped by their window")
        .with_help("add GROUP BY window_start, window_end")
}

fn add_item(scope: &mut Expressions<'_>, item: &SelectItem, results: &mut Results) -> Result<()> {
    let columns = &mut results.columns;
    let (expr, alias) = match item {
        SelectItem::UnnamedExpr(expr) => (expr, None),
        SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
        SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) => {
            scope.at = options.wildcard_token.0.span.start;
            let qualifier = match item {
                SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    Some(name.to_string())
                }
                _ => None,
            };
            let all = scope.relation.all_columns(qualifier.as_deref().map(|name| name.trim_matches('"')))?;
            for Column { name, value } in all {
                match columns.iter().find(|(known, _)| known.name == name) {
                    None => columns.push((Column { name, value: scope.copy(&value)? }, scope.at)),
                    Some((known, _)) if scope.relation.pair.is_some() && name.is_none() && known.value != value => {
                        return Err(Error::invalid("the fields of one side of a join could hide those of the other")
                            .with_help("write * for one side, as in o.*, and name the columns of the other"));
                    }
                    Some((known, _)) if scope.relation.pair.is_some() && known.value != value => {
                        return Err(Error::invalid(format!("two columns are named {}", name.unwrap_or_default()))
                            .with_help("give one another name with AS"));
                    }
                    Some(_) => {}
                }
            }
            return Ok(());
        }
        SelectItem::ExprWithAliases { .. } => return Err(Error::invalid("a column has one name")),
    };
    let (at, value) = (place::of(expr).unwrap_or(scope.at), scope.compile(expr)?);
    let is_taken = |name: &str| columns.iter().any(|(known, _)| known.name.as_deref() == Some(name));
    let mut name = match (alias, expr) {
        (Some(name), _) | (None, ast::Expr::Identifier(name)) => name.value.clone(),
        (None, ast::Expr::CompoundIdentifier(path)) => path.last().map(|last| last.value.clone()).unwrap_or_default(),
        (None, ast::Expr::Function(function)) => name_of(function).to_lowercase(),
        (None, _) => format!("column{}", columns.len() + 1),
    };
    if let Some(alias) = alias.filter(|_| is_taken(&name)) {
        scope.at = alias.span.start;
        return Err(Error::invalid(format!("two columns are named {name}")).with_help("give one another name with AS"));
    }
    if is_taken(&name) {
        name = (2..).map(|n| format!("{name}_{n}")).find(|name| !is_taken(name)).unwrap_or_default();
    }
    columns.push((Column { name: Some(name), value }, at));
    Ok(())
}

/// Compiles an expression of `HAVING` or `ORDER BY`, which may name the aggregates of `SELECT`.
fn with_aliases(scope: &mut Expressions<'_>, columns: &[(Column, Location)], expr: &ast::Expr) -> Result<Expr> {
    scope.aliases =
        columns.iter().map(|(column, _)| column).filter(|column| column.value.has_slot()).cloned().collect();
    let compiled = scope.compile(expr);
    scope.aliases.clear();
    compiled
}

/// The column of `SELECT` that `expr` stands for, by its number or its name.
fn selected(scope: &mut Expressions<'_>, columns: &[(Column, Location)], expr: &ast::Expr) -> Result<Option<Expr>> {
    let mut columns = columns.iter().map(|(column, _)| column);
    let found = match expr {
        ast::Expr::Identifier(name) => {
            columns.find(|column| column.name.as_ref().is_some_and(|known| is_same_name(known, &name.value)))
        }
        ast::Expr::Value(value) if matches!(value.value, ast::Value::Number(..)) => {
            let place = scope.whole_number(expr)?.wrapping_sub(1);
            let column = columns.take_while(|column| column.name.is_some()).nth(place);
            Some(column.ok_or_else(|| Error::invalid("SELECT names no column of this number"))?)
        }
        _ => None,
    };
    found.map(|column| scope.copy(&column.value)).transpose()
}

fn add_order(scope: &mut Expressions<'_>, order: &ast::OrderBy, results: &mut Results, is_stream: bool) -> Result<()> {
    let OrderByKind::Expressions(keys) = &order.kind else {
        return Err(Error::invalid("name the columns of ORDER BY"));
    };
    for key in keys {
        let at = place::of(&key.expr).unwrap_or(scope.at);
        if is_stream {
            scope.at = at;
            return Err(Error::invalid("a stream never ends, so it cannot be sorted")
                .with_help("remove ORDER BY; windows come out in the order of their time"));
        }
        let value = match selected(scope, &results.columns, &key.expr)? {
            Some(value) => value,
            None => with_aliases(scope, &results.columns, &key.expr)?,
        };
        let is_descending = matches!(key.options.sort, Some(OrderBySort::Desc));
        let has_nulls_first = key.options.nulls_first.unwrap_or(is_descending);
        results.order.push((SortKey { value, is_descending, has_nulls_first }, at));
    }
    Ok(())
}

fn group_keys(
    scope: &mut Expressions<'_>,
    select: &ast::Select,
    columns: &[(Column, Location)],
    is_stream: bool,
) -> Result<Vec<(Expr, Location)>> {
    let is_aggregate = |value: &Expr| value.any(&|part| matches!(part, Expr::Slot(FIRST_AGGREGATE..)));
    let of_columns = || {
        let plain = columns.iter().filter(|(column, _)| !is_aggregate(&column.value));
        plain.map(|(column, at)| (column.value.clone(), *at)).collect()
    };
    match (&select.group_by, &select.distinct) {
        (GroupByExpr::Expressions(keys, modifiers), None | Some(Distinct::All)) if modifiers.is_empty() => {
            let key = |key: &ast::Expr| {
                let value = match selected(scope, columns, key)?.filter(|value| !is_aggregate(value)) {
                    Some(value) => value,
                    None => scope.compile(key)?,
                };
                Ok((value, place::of(key).unwrap_or(scope.at)))
            };
            keys.iter().map(key).collect()
        }
        (GroupByExpr::All(modifiers), None) if modifiers.is_empty() => Ok(of_columns()),
        (GroupByExpr::Expressions(keys, _), Some(Distinct::Distinct)) if keys.is_empty() && !is_stream => {
            Ok(of_columns())
        }
        (_, Some(_)) => Err(Error::invalid("SELECT DISTINCT works only over a finite input, and without GROUP BY")
            .with_help("use a `dedupe` transform, or GROUP BY with a window")),
        _ => Err(Error::invalid("GROUP BY takes only a list of expressions")),
    }
}

fn group(
    scope: &mut Expressions<'_>,
    mut keys: Vec<(Expr, Location)>,
    results: &mut Results,
    is_stream: bool,
) -> Result<Grouping> {
    let (mut known, start) = (Vec::new(), scope.at);
    let window = if let Some((window, partition)) = scope.relation.window.take() {
        let count = keys.len();
        keys.retain(|(key, _)| *key != WINDOW_START && *key != WINDOW_END);
        if keys.len() == count {
            return Err(needs_edges());
        }
        let are_same = keys.iter().all(|(key, _)| partition.contains(key))
            && partition.iter().all(|part| keys.iter().any(|(key, _)| key == part));
        if matches!(window, Window::Session { .. }) && !are_same {
            return Err(Error::invalid("a session's PARTITION BY and its GROUP BY must name the same keys"));
        }
        window
    } else if is_stream {
        let steps = keys.iter().enumerate().filter_map(|(place, (key, at))| match key {
            Expr::Call(Op::Step(size), time) => Some((place, *size, time[0].clone(), *at)),
            _ => None,
        });
        let mut steps: Vec<_> = steps.collect();
        // The shortest of those that go by the event time is the window.
        steps.sort_by_key(|(_, size, time, _)| (*time != Expr::RowTime, *size));
        let Some((place, size, time, at)) = steps.into_iter().next() else {
            scope.at = keys.first().map_or(start, |(_, at)| *at);
            return Err(Error::invalid("a stream never ends, so its rows can be aggregated only in a window")
                .with_help("add STEP(ROWTIME BY INTERVAL '1' MINUTE) to GROUP BY, or use OVER for a running value"));
        };
        scope.at = at;
        scope.relation.order_by_time(&time)?;
        known.push((keys.remove(place).0, WINDOW_START));
        Window::Tumbling(size)
    } else {
        Window::Whole
    };
    let aggregates = std::mem::take(&mut scope.aggregates);
    let reads_edge = aggregates.iter().any(|it| it.argument.has_slot() || it.filter.iter().any(Expr::has_slot));
    if keys.iter().any(|(key, _)| key.has_slot()) || reads_edge {
        return Err(edge_too_early());
    }
    let keys: Vec<Expr> = keys.into_iter().map(|(key, _)| key).collect();
    known.extend(keys.iter().cloned().zip((FIRST_KEY_SLOT..).map(Expr::Slot)));
    let first_aggregate = FIRST_KEY_SLOT + keys.len();
    known.extend((0..aggregates.len()).map(|n| (Expr::Slot(FIRST_AGGREGATE + n), Expr::Slot(first_aggregate + n))));
    for (value, at) in results.values() {
        scope.at = at;
        slots::replace(value, &known, &scope.relation.plan.fields)?;
    }
    Ok(Grouping { window, keys, aggregates })
}
