//! Compiles the call of a function by its name: plain, aggregate, or sliding with `OVER`.

use std::cmp::Ordering;
use std::ops::RangeInclusive;

use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArguments, NamedWindowExpr, NullTreatment,
    OrderBySort, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};
use sqlparser::tokenizer::Location;
use tidepoll_base::error::{Error, Result, nearest};
use tidepoll_value::Arithmetic;

use super::expression::{Expressions, call, equal, floor_to};
use super::place;
use crate::sql::eval::aggregate::{Aggregate, STATISTICS, Statistic};
use crate::sql::eval::expr::{Expr, Op};
use crate::sql::eval::functions::{FUNCTIONS, Function};
use crate::sql::eval::row::is_same_name;
use crate::sql::eval::value::Value;
use crate::sql::plan::{Frame, Over};

/// The furthest that `ROWS` and `LAG` reach back.
const MAX_ROWS_BACK: usize = 100_000;
const MAX_AGGREGATES: usize = 500;
const OTHER_NAMES: [&str; 10] =
    ["STEP", "DATE_TRUNC", "COALESCE", "IFNULL", "NULLIF", "MOD", "LAG", "ROW_NUMBER", "CAST", "EXTRACT"];
const EVERY_ROW: Expr = Expr::Literal(Value::Bool(true));

pub fn name_of(function: &ast::Function) -> String {
    function.name.to_string().to_uppercase()
}

/// `*` counts as no argument.
pub fn plain_arguments(args: &[FunctionArg]) -> Result<Vec<&ast::Expr>> {
    let mut plain = Vec::new();
    for arg in args {
        match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => plain.push(expr),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if args.len() == 1 => {}
            _ => return Err(Error::invalid("arguments are expressions, given in order and without names")),
        }
    }
    Ok(plain)
}

pub fn arguments(function: &ast::Function) -> Result<Vec<&ast::Expr>> {
    match (&function.args, &function.parameters) {
        (FunctionArguments::None, FunctionArguments::None) => Ok(Vec::new()),
        (FunctionArguments::List(list), FunctionArguments::None)
            if list.clauses.is_empty() && function.within_group.is_empty() =>
        {
            plain_arguments(&list.args)
        }
        _ => Err(Error::invalid(format!("{} takes only expressions between its brackets", name_of(function)))),
    }
}

fn expect_arguments(name: &str, given: usize, wanted: RangeInclusive<usize>) -> Result<()> {
    let count = match (*wanted.start(), *wanted.end()) {
        _ if wanted.contains(&given) => return Ok(()),
        (1, 1) => "1 argument".to_owned(),
        (least, usize::MAX) => format!("{least} or more arguments"),
        (least, most) if least == most => format!("{least} arguments"),
        (least, most) => format!("{least} to {most} arguments"),
    };
    Err(Error::invalid(format!("{name} takes {count}, not {given}")))
}

fn is_distinct(function: &ast::Function) -> bool {
    matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct))
}

pub fn compile(scope: &mut Expressions<'_>, function: &ast::Function) -> Result<Expr> {
    let (name, args) = (name_of(function), arguments(function)?);
    let name = name.as_str();
    if STATISTICS.iter().any(|(known, _)| *known == name) || matches!(name, "LAG" | "ROW_NUMBER") {
        let first_slot = scope.first_slot.take().ok_or_else(|| {
            Error::invalid(format!("{name} cannot stand in WHERE, in GROUP BY or inside another aggregate"))
                .with_help("use HAVING, or compute it in a subquery and filter on its name outside")
        })?;
        let compiled = aggregate(scope, function, name, &args, first_slot)?;
        scope.first_slot = Some(first_slot);
        return Ok(compiled);
    }
    if !OTHER_NAMES.contains(&name) && Function::named(name).is_none() {
        return Err(unknown(name));
    }
    if function.over.is_some() || function.filter.is_some() || is_distinct(function) {
        return Err(Error::invalid(format!("{name} is no aggregate, so it takes no OVER, FILTER or DISTINCT")));
    }
    let expect = |wanted| expect_arguments(name, args.len(), wanted);
    match name {
        "STEP" => {
            expect(2..=2).map_err(|error| error.with_help("write STEP(ROWTIME BY INTERVAL '1' MINUTE)"))?;
            Ok(call(Op::Step(scope.length_of_time(args[1])?), [scope.compile(args[0])?]))
        }
        "DATE_TRUNC" => {
            expect(2..=2)?;
            let unit = scope.constant(args[0])?;
            floor_to(scope.compile(args[1])?, &unit.text())
        }
        "COALESCE" | "IFNULL" => {
            expect(1..=usize::MAX)?;
            Ok(call(Op::Coalesce, scope.compile_all(args)?))
        }
        "NULLIF" => {
            expect(2..=2)?;
            let value = scope.compile(args[0])?;
            Ok(call(Op::Case, [equal(scope.copy(&value)?, scope.compile(args[1])?), Expr::Literal(Value::Null), value]))
        }
        "MOD" => {
            expect(2..=2)?;
            Ok(call(Op::Math(Arithmetic::Remainder), scope.compile_all(args)?))
        }
        _ => {
            let function = Function::named(name).ok_or_else(|| {
                Error::invalid(format!("{name} is written CAST(value AS type) or EXTRACT(part FROM time)"))
            })?;
            expect(function.least_args..=function.most_args)?;
            Ok(call(Op::Function(function), scope.compile_all(args)?))
        }
    }
}

fn unknown(name: &str) -> Error {
    let plain = FUNCTIONS.iter().flat_map(|function| function.names).copied();
    let known = STATISTICS.iter().map(|(name, _)| *name).chain(OTHER_NAMES).chain(plain);
    let help = match (name, nearest(name, known).first()) {
        ("NOW" | "LOCALTIMESTAMP" | "CURRENT_TIMESTAMP" | "CURRENT_DATE" | "CURRENT_TIME", _) => {
            "a result depends only on the records; use ROWTIME".to_owned()
        }
        ("LEAD", _) => "a stream cannot look ahead; use LAG in the later row".to_owned(),
        ("TUMBLE" | "HOP" | "SESSION" | "TUMBLE_START" | "TUMBLE_END" | "HOP_START" | "HOP_END", _) => {
            "write FROM TABLE(TUMBLE(TABLE input, DESCRIPTOR(ROWTIME), INTERVAL '1' MINUTE)), and group by window_start"
                .to_owned()
        }
        (_, Some(near)) => format!("did you mean {near}?"),
        (_, None) => "a `map` transform may do it".to_owned(),
    };
    Error::invalid(format!("there is no function {name}")).with_help(help)
}

fn aggregate(
    scope: &mut Expressions<'_>,
    function: &ast::Function,
    name: &str,
    args: &[&ast::Expr],
    first_slot: usize,
) -> Result<Expr> {
    let wanted = match name {
        "COUNT" => usize::from(is_distinct(function))..=1,
        "ROW_NUMBER" => 0..=0,
        "LAG" => 1..=3,
        _ => 1..=1,
    };
    expect_arguments(name, args.len(), wanted)?;
    let mut statistic = STATISTICS.iter().find(|(known, _)| *known == name).map(|(_, statistic)| *statistic);
    let skips_null = function.null_treatment == Some(NullTreatment::IgnoreNulls);
    if is_distinct(function) {
        if statistic != Some(Statistic::Count) || function.over.is_some() {
            return Err(Error::invalid("DISTINCT works only in COUNT, and with GROUP BY rather than OVER"));
        }
        statistic = Some(Statistic::CountDistinct);
    }
    if statistic.is_none() && (function.over.is_none() || function.filter.is_some() || skips_null) {
        return Err(Error::invalid(format!("{name} needs OVER, and takes no FILTER or IGNORE NULLS")));
    }
    let argument = args.first().map_or(Ok(EVERY_ROW), |arg| scope.compile(arg))?;
    let mut filter = scope.compile_all(function.filter.as_deref())?;
    if skips_null {
        filter.push(call(Op::Not, [call(Op::IsNull, [scope.copy(&argument)?])]));
    }
    let Some(over) = &function.over else {
        let aggregate = Aggregate::new(statistic.unwrap_or(Statistic::Count), argument, filter);
        return slot(&mut scope.aggregates, aggregate, first_slot);
    };
    let (partition, frame) = window(scope, over)?;
    let over = |statistic, argument, frame| Over {
        aggregate: Aggregate::new(statistic, argument, filter.clone()),
        partition: partition.clone(),
        frame,
    };
    if name != "LAG" {
        let frame = if statistic.is_some() { frame } else { Frame::Rows(None) };
        return slot(&mut scope.overs, over(statistic.unwrap_or(Statistic::Count), argument, frame), 0);
    }
    // The first of the last n + 1 rows, if there are that many.
    let back = args.get(1).map_or(Ok(1), |back| rows_back(scope, back))?;
    let default = args.get(2).map_or(Ok(Expr::Literal(Value::Null)), |default| scope.compile(default))?;
    let rows = slot(&mut scope.overs, over(Statistic::Count, EVERY_ROW, Frame::Rows(Some(back))), 0)?;
    let first = slot(&mut scope.overs, over(Statistic::First, argument, Frame::Rows(Some(back))), 0)?;
    let has_enough = call(Op::Compare(Ordering::Greater, true), [rows, Expr::Literal(Value::int(back as i64))]);
    Ok(call(Op::Case, [has_enough, first, default]))
}

fn slot<T: PartialEq>(known: &mut Vec<T>, wanted: T, first_slot: usize) -> Result<Expr> {
    let place = known.iter().position(|known| *known == wanted).unwrap_or(known.len());
    if place == MAX_AGGREGATES {
        return Err(Error::invalid(format!("the query has more than {MAX_AGGREGATES} aggregates")));
    }
    known.extend((place == known.len()).then_some(wanted));
    Ok(Expr::Slot(first_slot + place))
}

fn rows_back(scope: &mut Expressions<'_>, count: &ast::Expr) -> Result<usize> {
    match scope.whole_number(count)? {
        count @ ..=MAX_ROWS_BACK => Ok(count),
        _ => Err(Error::invalid(format!("a window reaches back {MAX_ROWS_BACK} rows at most"))),
    }
}

/// The specifications that make up a window, its own first and then those that it names.
fn specifications<'a>(
    windows: &'a [ast::NamedWindowDefinition],
    over: &'a WindowType,
    at: &mut Location,
) -> Result<Vec<&'a WindowSpec>> {
    let (mut specs, mut name) = match over {
        WindowType::WindowSpec(spec) => (vec![spec], spec.window_name.as_ref()),
        WindowType::NamedWindow(name) => (Vec::new(), Some(name)),
    };
    for _ in 0..=windows.len() {
        let Some(wanted) = name else { return Ok(specs) };
        *at = wanted.span.start;
        let found = windows.iter().find(|window| is_same_name(&window.0.value, &wanted.value)).ok_or_else(|| {
            let near = nearest(&wanted.value, windows.iter().map(|window| window.0.value.as_str()));
            Error::invalid(format!("there is no window {}", wanted.value)).with_help(match near.first() {
                Some(near) => format!("did you mean {near}?"),
                None => format!("define it after FROM and WHERE: WINDOW {} AS (…)", wanted.value),
            })
        })?;
        name = match &found.1 {
            NamedWindowExpr::NamedWindow(other) => Some(other),
            NamedWindowExpr::WindowSpec(spec) => {
                specs.push(spec);
                spec.window_name.as_ref()
            }
        };
    }
    Err(Error::invalid("a window is defined by itself"))
}

fn window(scope: &mut Expressions<'_>, over: &WindowType) -> Result<(Vec<Expr>, Frame)> {
    let specs = specifications(scope.named_windows, over, &mut scope.at)?;
    let partition = scope.compile_all(specs.iter().flat_map(|spec| &spec.partition_by))?;
    for order in specs.iter().flat_map(|spec| &spec.order_by) {
        let time = scope.compile(&order.expr)?;
        scope.at = place::of(&order.expr).unwrap_or(scope.at);
        if !matches!(order.options.sort, None | Some(OrderBySort::Asc)) {
            return Err(Error::invalid("a window goes forwards in time").with_help("remove DESC"));
        }
        scope.relation.order_by_time(&time)?;
    }
    scope.relation.row_time(scope.setting)?;
    let Some(frame) = specs.iter().find_map(|spec| spec.window_frame.as_ref()) else {
        return Ok((partition, Frame::Range(None)));
    };
    let refusal = || {
        Error::invalid("a window reaches from some way back to the current row")
            .with_help("write RANGE INTERVAL '5' MINUTE PRECEDING, or ROWS 10 PRECEDING")
    };
    if !matches!(frame.end_bound, None | Some(WindowFrameBound::CurrentRow)) {
        return Err(refusal());
    }
    let frame = match (&frame.units, &frame.start_bound) {
        (WindowFrameUnits::Rows, WindowFrameBound::CurrentRow) => Frame::Rows(Some(0)),
        (WindowFrameUnits::Range, WindowFrameBound::CurrentRow) => Frame::Range(Some(0)),
        (WindowFrameUnits::Rows, WindowFrameBound::Preceding(count)) => {
            Frame::Rows(count.as_ref().map(|count| rows_back(scope, count)).transpose()?)
        }
        (WindowFrameUnits::Range, WindowFrameBound::Preceding(None)) => Frame::Range(None),
        (WindowFrameUnits::Range, WindowFrameBound::Preceding(Some(length))) => match scope.constant(length)? {
            Value::Interval(length) if length.months == 0 && length.micros >= 0 => Frame::Range(Some(length.micros)),
            _ => return Err(refusal()),
        },
        _ => return Err(refusal()),
    };
    Ok((partition, frame))
}
