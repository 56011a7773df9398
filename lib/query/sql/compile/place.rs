//! Errors that say where in the query they are.

use std::fmt::Display;

use sqlparser::ast::{Expr, ObjectName, ObjectNamePart};
use sqlparser::tokenizer::Location;
use tidepoll_base::error::Error;

pub const NOWHERE: Location = Location { line: 0, column: 0 };

pub fn wrong(at: Location, message: impl Display) -> Error {
    match at.line {
        0 => Error::invalid(message),
        line => Error::invalid(format!("{message} (line {line}, column {} of the query)", at.column)),
    }
}

pub fn locate(at: Location, error: &Error) -> Error {
    let located = wrong(at, error.message());
    error.help().map_or(located.clone(), |help| located.with_help(help))
}

pub fn of_name(name: &ObjectName) -> Location {
    name.0.first().and_then(ObjectNamePart::as_ident).map_or(NOWHERE, |ident| ident.span.start)
}

/// Where `expr` starts, about. The parser's own answer takes stack for each link of a chain such as `1 + 1 + …`.
pub fn of(mut expr: &Expr) -> Option<Location> {
    loop {
        expr = match expr {
            Expr::Identifier(ident) => return Some(ident.span.start),
            Expr::CompoundIdentifier(idents) => return idents.first().map(|ident| ident.span.start),
            Expr::Value(value) => return Some(value.span.start),
            Expr::TypedString(typed) => return Some(typed.value.span.start),
            Expr::Function(function) => return Some(of_name(&function.name)),
            Expr::Case { case_token, .. } => return Some(case_token.0.span.start),
            Expr::Subquery(query) | Expr::Exists { subquery: query, .. } => {
                return query.body.as_select().map(|select| select.select_token.0.span.start);
            }
            Expr::Interval(interval) => &interval.value,
            Expr::BinaryOp { left: inner, .. }
            | Expr::Nested(inner)
            | Expr::IsNull(inner)
            | Expr::IsNotNull(inner)
            | Expr::AtTimeZone { timestamp: inner, .. }
            | Expr::CompoundFieldAccess { root: inner, .. }
            | Expr::UnaryOp { expr: inner, .. }
            | Expr::In { expr: inner, .. }
            | Expr::Between { expr: inner, .. }
            | Expr::Like { expr: inner, .. }
            | Expr::SimilarTo { expr: inner, .. }
            | Expr::RLike { expr: inner, .. }
            | Expr::Cast { expr: inner, .. }
            | Expr::Extract { expr: inner, .. }
            | Expr::Floor { expr: inner, .. }
            | Expr::Ceil { expr: inner, .. } => inner,
            _ => return None,
        };
    }
}
