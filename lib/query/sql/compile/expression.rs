//! Compiles the expressions of one `SELECT`, but for calls of functions by name.

use std::cmp::Ordering;

use sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, InTarget, TrimWhereField, UnaryOperator,
};
use sqlparser::tokenizer::Location;
use tidepoll_base::error::{Error, Result};
use tidepoll_value::{Arithmetic, Interval};

use super::relation::{Relation, Setting};
use super::{literals, place};
use crate::sql::eval::aggregate::Aggregate;
use crate::sql::eval::expr::{Expr, Op};
use crate::sql::eval::functions::{DATE_PARTS, Function};
use crate::sql::eval::row::{Row, is_same_name};
use crate::sql::eval::value::{Owned, Value};
use crate::sql::plan::{Column, Over};

const MAX_DEPTH: usize = 100;
/// A subquery's column counts again wherever it is named.
const MAX_TERMS: usize = 100_000;

type Call = fn(&mut Expressions<'_>, &ast::Function) -> Result<Expr>;

pub struct Expressions<'a> {
    pub relation: &'a mut Relation,
    pub setting: Setting<'a>,
    pub named_windows: &'a [ast::NamedWindowDefinition],
    /// The slot of the first aggregate. `None` where there can be none.
    pub first_slot: Option<usize>,
    pub aggregates: Vec<Aggregate>,
    pub overs: Vec<Over>,
    /// Columns of the `SELECT` that may be named, outside aggregates.
    pub aliases: Vec<Column>,
    /// The place of the last thing that was looked at.
    pub at: Location,
    call: Call,
    depth: usize,
    terms: usize,
}

pub fn call(op: Op, args: impl Into<Vec<Expr>>) -> Expr {
    Expr::Call(op, args.into())
}

pub fn function(name: &str, args: impl Into<Vec<Expr>>) -> Expr {
    call(Op::Function(Function::named(name).expect("the table has the functions that syntax stands for")), args)
}

fn negated_if(is_negated: bool, expr: Expr) -> Expr {
    if is_negated { call(Op::Not, [expr]) } else { expr }
}

pub fn equal(left: Expr, right: Expr) -> Expr {
    call(Op::Compare(Ordering::Equal, true), [left, right])
}

/// Its depth, and how many terms it has.
fn measure(expr: &Expr) -> (usize, usize) {
    let Expr::Call(_, args) = expr else { return (1, 1) };
    args.iter().map(measure).fold((1, 1), |(depth, terms), arg| (depth.max(arg.0 + 1), terms + arg.1))
}

impl<'a> Expressions<'a> {
    /// `call` compiles the call of a function by its name.
    pub fn new(relation: &'a mut Relation, setting: Setting<'a>, at: Location, call: Call) -> Self {
        let (aggregates, overs, aliases) = (Vec::new(), Vec::new(), Vec::new());
        Self {
            relation,
            setting,
            named_windows: &[],
            first_slot: None,
            aggregates,
            overs,
            aliases,
            at,
            call,
            depth: 0,
            terms: 0,
        }
    }

    /// Gives `error` the place of the last thing that was looked at.
    pub fn locate(&self, error: Error) -> Error {
        place::locate(self.at, &error)
    }

    pub fn compile(&mut self, expr: &ast::Expr) -> Result<Expr> {
        self.at = place::of(expr).unwrap_or(self.at);
        self.depth += 1;
        self.count(0, 1)?;
        let compiled = self.term(expr)?;
        self.depth -= 1;
        Ok(compiled)
    }

    pub fn compile_all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.compile(expr)).collect()
    }

    /// For a second use of `expr`.
    pub fn copy(&mut self, expr: &Expr) -> Result<Expr> {
        let (depth, terms) = measure(expr);
        self.count(depth, terms).map(|()| expr.clone())
    }

    fn count(&mut self, depth: usize, terms: usize) -> Result<()> {
        self.terms += terms;
        if self.depth + depth > MAX_DEPTH {
            return Err(Error::invalid(format!("an expression is more than {MAX_DEPTH} operations deep")));
        }
        if self.terms > MAX_TERMS {
            return Err(Error::invalid(format!(
                "the query has more than {MAX_TERMS} terms, with its subqueries written out"
            )));
        }
        Ok(())
    }

    pub fn constant(&mut self, expr: &ast::Expr) -> Result<Owned> {
        let compiled = self.compile(expr)?;
        if compiled.reads_record() || compiled.has_slot() {
            return Err(Error::invalid("this must be a constant"));
        }
        Ok(compiled.eval(&Row::default())?.into_owned())
    }

    pub fn whole_number(&mut self, expr: &ast::Expr) -> Result<usize> {
        let number = self.constant(expr)?.number()?.and_then(|number| usize::try_from(number.as_isize()?).ok());
        number.ok_or_else(|| Error::invalid("this must be a whole number, and not negative"))
    }

    pub fn length_of_time(&mut self, expr: &ast::Expr) -> Result<Interval> {
        match self.constant(expr)? {
            Value::Interval(interval) if interval.is_positive() => Ok(interval),
            _ => Err(Error::invalid("this must be a length of time above zero, such as INTERVAL '5' MINUTE")),
        }
    }

    fn term(&mut self, expr: &ast::Expr) -> Result<Expr> {
        use ast::Expr as Sql;
        let truth = |truth| Expr::Literal(Value::Bool(truth));
        Ok(match expr {
            Sql::Identifier(ident) => self.name(std::slice::from_ref(ident))?,
            Sql::CompoundIdentifier(path) => self.name(path)?,
            Sql::Nested(inner) => self.compile(inner)?,
            Sql::Value(value) => Expr::Literal(literals::value(&value.value)?),
            Sql::TypedString(typed) => {
                let text = Expr::Literal(literals::value(&typed.value.value)?);
                let cast = call(Op::Cast(literals::data_type(&typed.data_type)?), [text]);
                Expr::Literal(cast.eval(&Row::default())?.into_owned())
            }
            Sql::Interval(interval) => {
                Expr::Literal(Value::Interval(literals::interval(&self.constant(&interval.value)?.text(), interval)?))
            }
            Sql::Function(function) => (self.call)(self, function)?,
            Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => self.chain(expr, op)?,
            Sql::BinaryOp { left, op, right } => call(operator(op)?, [self.compile(left)?, self.compile(right)?]),
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => call(Op::Not, [self.compile(expr)?]),
            Sql::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                let sign = Value::int(if *op == UnaryOperator::Minus { -1 } else { 1 });
                call(Op::Math(Arithmetic::Multiply), [self.compile(expr)?, Expr::Literal(sign)])
            }
            Sql::IsNull(inner) | Sql::IsUnknown(inner) => call(Op::IsNull, [self.compile(inner)?]),
            Sql::IsNotNull(inner) | Sql::IsNotUnknown(inner) => {
                negated_if(true, call(Op::IsNull, [self.compile(inner)?]))
            }
            Sql::IsTrue(inner) | Sql::IsNotTrue(inner) | Sql::IsFalse(inner) | Sql::IsNotFalse(inner) => {
                let wanted = truth(matches!(expr, Sql::IsTrue(_) | Sql::IsNotTrue(_)));
                let is_negated = matches!(expr, Sql::IsNotTrue(_) | Sql::IsNotFalse(_));
                negated_if(is_negated, call(Op::IsSame, [self.compile(inner)?, wanted]))
            }
            Sql::IsDistinctFrom(left, right) | Sql::IsNotDistinctFrom(left, right) => {
                let same = call(Op::IsSame, [self.compile(left)?, self.compile(right)?]);
                negated_if(matches!(expr, Sql::IsDistinctFrom(..)), same)
            }
            Sql::In { expr, target: InTarget::List(list), negated, .. } => {
                negated_if(*negated, call(Op::In, self.compile_all([&**expr].into_iter().chain(list))?))
            }
            Sql::Between { expr, negated, low, high } => {
                let value = self.compile(expr)?;
                let from = call(Op::Compare(Ordering::Less, false), [self.copy(&value)?, self.compile(low)?]);
                let to = call(Op::Compare(Ordering::Greater, false), [value, self.compile(high)?]);
                negated_if(*negated, call(Op::And, [from, to]))
            }
            Sql::Like { negated, any: false, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let mut args = self.compile_all([&**text, &**pattern].into_iter().chain(escape_char.as_deref()))?;
                if matches!(expr, Sql::ILike { .. }) {
                    args = args.into_iter().map(|arg| function("LOWER", [arg])).collect();
                }
                negated_if(*negated, function("LIKE", args))
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())?
            }
            Sql::Cast { kind, expr, data_type, format: None } => {
                let value = self.compile(expr)?;
                let cast = call(Op::Cast(literals::data_type(data_type)?), [value]);
                if matches!(kind, CastKind::TryCast | CastKind::SafeCast) { call(Op::Try, [cast]) } else { cast }
            }
            Sql::Extract { field, expr, .. } => {
                let part = field.to_string().to_uppercase();
                if !DATE_PARTS.contains(&part.trim_end_matches('S')) {
                    let help = format!("use {}", DATE_PARTS.join(", "));
                    return Err(Error::invalid(format!("{part} cannot be extracted")).with_help(help));
                }
                function("DATE_PART", [Expr::Literal(Value::Text(part.into())), self.compile(expr)?])
            }
            Sql::Floor { expr, field } => self.rounded("FLOOR", expr, field)?,
            Sql::Ceil { expr, field } => self.rounded("CEIL", expr, field)?,
            Sql::Position { expr, r#in } => function("STRPOS", self.compile_all([&**r#in, &**expr])?),
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                let start =
                    substring_from.as_ref().map_or(Ok(Expr::Literal(Value::int(1))), |from| self.compile(from))?;
                let mut args = self.compile_all([&**expr].into_iter().chain(substring_for.as_deref()))?;
                args.insert(1, start);
                function("SUBSTRING", args)
            }
            Sql::Trim { trim_where, trim_what, expr, trim_characters } => {
                let characters = trim_what.as_deref().or(trim_characters.iter().flatten().next());
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "LTRIM",
                    Some(TrimWhereField::Trailing) => "RTRIM",
                    Some(TrimWhereField::Both) | None => "TRIM",
                };
                function(name, self.compile_all([&**expr].into_iter().chain(characters))?)
            }
            Sql::Subquery(_) | Sql::Exists { .. } | Sql::In { .. } => {
                return Err(Error::invalid("a subquery can stand only in FROM")
                    .with_help("to bring in values from a table or a file, put a `lookup` transform before this one"));
            }
            _ => {
                return Err(
                    Error::invalid("this kind of expression is not supported").with_help("a `map` transform may do it")
                );
            }
        })
    }

    fn name(&mut self, path: &[ast::Ident]) -> Result<Expr> {
        let is_meant = |alias: &&Column| alias.name.as_ref().is_some_and(|name| is_same_name(name, &path[0].value));
        let value = match self.aliases.iter().find(is_meant).filter(|_| path.len() == 1 && self.first_slot.is_some()) {
            Some(alias) => alias.value.clone(),
            None => self.relation.resolve(path, self.setting)?,
        };
        self.copy(&value)
    }

    /// A long run of `AND` or `OR` is one operation, not a deep one.
    fn chain(&mut self, mut expr: &ast::Expr, wanted: &BinaryOperator) -> Result<Expr> {
        let mut terms = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = expr
            && op == wanted
        {
            terms.push(&**right);
            expr = left;
        }
        terms.push(expr);
        Ok(call(
            if *wanted == BinaryOperator::And { Op::And } else { Op::Or },
            self.compile_all(terms.into_iter().rev())?,
        ))
    }

    fn case(&mut self, operand: Option<&ast::Expr>, arms: &[ast::CaseWhen], other: Option<&ast::Expr>) -> Result<Expr> {
        let (operand, mut args) = (operand.map(|operand| self.compile(operand)).transpose()?, Vec::new());
        for arm in arms {
            let condition = self.compile(&arm.condition)?;
            args.push(match &operand {
                Some(operand) => equal(self.copy(operand)?, condition),
                None => condition,
            });
            args.push(self.compile(&arm.result)?);
        }
        args.push(other.map_or(Ok(Expr::Literal(Value::Null)), |other| self.compile(other))?);
        Ok(call(Op::Case, args))
    }

    fn rounded(&mut self, name: &str, expr: &ast::Expr, to: &CeilFloorKind) -> Result<Expr> {
        let value = self.compile(expr)?;
        match to {
            CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => Ok(function(name, [value])),
            CeilFloorKind::Scale(places) => Ok(function(name, [value, Expr::Literal(literals::value(&places.value)?)])),
            CeilFloorKind::DateTimeField(unit) if name == "FLOOR" => floor_to(value, &unit.to_string()),
            CeilFloorKind::DateTimeField(unit) => Err(Error::invalid("CEIL does not take a time")
                .with_help(format!("write FLOOR(time TO {unit}) + INTERVAL '1' {unit} for the end of that span"))),
        }
    }
}

pub fn floor_to(time: Expr, unit: &str) -> Result<Expr> {
    let size = literals::unit(unit)?;
    if Some(size) == Interval::unit("week") {
        return Err(Error::invalid("windows count from 1970, so a week would start on Thursday")
            .with_help("if that will do, write STEP(time BY INTERVAL '7' DAY)"));
    }
    Ok(call(Op::Step(size), [time]))
}

fn operator(operator: &BinaryOperator) -> Result<Op> {
    Ok(match operator {
        BinaryOperator::Plus => Op::Math(Arithmetic::Add),
        BinaryOperator::Minus => Op::Math(Arithmetic::Subtract),
        BinaryOperator::Multiply => Op::Math(Arithmetic::Multiply),
        BinaryOperator::Divide => Op::Math(Arithmetic::Divide),
        BinaryOperator::Modulo => Op::Math(Arithmetic::Remainder),
        BinaryOperator::Eq => Op::Compare(Ordering::Equal, true),
        BinaryOperator::NotEq => Op::Compare(Ordering::Equal, false),
        BinaryOperator::Lt => Op::Compare(Ordering::Less, true),
        BinaryOperator::GtEq => Op::Compare(Ordering::Less, false),
        BinaryOperator::Gt => Op::Compare(Ordering::Greater, true),
        BinaryOperator::LtEq => Op::Compare(Ordering::Greater, false),
        BinaryOperator::StringConcat => Op::Function(Function::named("||").expect("the table has it")),
        other => return Err(Error::invalid(format!("there is no operator {other}"))),
    })
}
