//! `TUMBLE`, `HOP` and `SESSION` in `FROM`.

use sqlparser::ast;
use tidepoll_base::error::{Error, Result};

use super::calls::{arguments, name_of};
use super::expression::Expressions;
use crate::sql::eval::expr::Expr;
use crate::sql::plan::{Column, WINDOW_END, WINDOW_START, Window};

/// The most hopping windows that one row may fall into.
const MAX_WINDOWS_PER_ROW: i64 = 10_000;

pub fn misspelled(name: &str) -> Error {
    let usage = match name {
        "HOP" => "HOP(TABLE input, DESCRIPTOR(time), slide, size)",
        "SESSION" => "SESSION(TABLE input PARTITION BY key, DESCRIPTOR(time), gap)",
        _ => "TUMBLE(TABLE input, DESCRIPTOR(time), size)",
    };
    Error::invalid(format!("{name} cannot be read")).with_help(format!("write FROM TABLE({usage})"))
}

/// `args` are those after the table.
pub fn apply(scope: &mut Expressions<'_>, name: &str, args: &[&ast::Expr]) -> Result<()> {
    let descriptor = args.iter().enumerate().find_map(|(place, arg)| match arg {
        ast::Expr::Function(function) if name_of(function) == "DESCRIPTOR" => Some((place, arguments(function))),
        _ => None,
    });
    let (place, time) = descriptor.ok_or_else(|| misspelled(name))?;
    let &[time] = time?.as_slice() else { return Err(misspelled(name)) };
    let time = scope.compile(time)?;
    scope.relation.order_by_time(&time)?;

    let keys = args[..place].iter().flat_map(|key| match key {
        ast::Expr::Tuple(keys) => keys.as_slice(),
        key => std::slice::from_ref(*key),
    });
    let keys: Vec<Expr> = scope.compile_all(keys)?;
    let lengths = args[place + 1..].iter().map(|arg| scope.length_of_time(arg)).collect::<Result<Vec<_>>>()?;
    if name != "TUMBLE" && lengths.iter().any(|length| length.months != 0) {
        return Err(Error::invalid(format!("{name} needs a fixed length of time")).with_help("give it in days"));
    }
    let window = match (name, lengths.as_slice(), keys.is_empty()) {
        ("TUMBLE", [size], true) => Window::Tumbling(*size),
        ("HOP", [slide, size], true) if (size.micros - 1) / slide.micros >= MAX_WINDOWS_PER_ROW => {
            return Err(Error::invalid(format!("each row would fall into more than {MAX_WINDOWS_PER_ROW} windows"))
                .with_help("make the slide longer, or use a sliding window with OVER"));
        }
        ("HOP", [slide, size], true) if slide.micros > size.micros => {
            return Err(Error::invalid("the slide is longer than the size, so some rows would be in no window")
                .with_help("the slide comes first, and then the size"));
        }
        ("HOP", [slide, size], true) => Window::Hopping { slide_micros: slide.micros, size_micros: size.micros },
        ("SESSION", [gap], _) => Window::Session { gap_micros: gap.micros },
        _ => return Err(misspelled(name)),
    };
    let edges = [("window_start", WINDOW_START), ("window_end", WINDOW_END)];
    let columns = &mut scope.relation.plan.columns;
    columns.retain(|column| edges.iter().all(|(name, _)| column.name.as_deref() != Some(*name)));
    columns.extend(edges.map(|(name, value)| Column { name: Some(name.to_owned()), value }));
    scope.relation.window = Some((window, keys));
    Ok(())
}
