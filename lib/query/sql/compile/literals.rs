//! The parts of a query that are known before any row: values, intervals, counts and types.

use sqlparser::ast::{self, CharacterLength, DataType, ExactNumberInfo};
use tidepoll_base::error::{Error, Result};
use tidepoll_value::Number;
use tidepoll_value::time::Interval;

use crate::sql::eval::expr::Type;
use crate::sql::eval::value::{Owned, Value};

pub fn value(value: &ast::Value) -> Result<Owned> {
    Ok(match value {
        ast::Value::Null => Value::Null,
        ast::Value::Boolean(truth) => Value::Bool(*truth),
        ast::Value::SingleQuotedString(text) | ast::Value::NationalStringLiteral(text) => {
            Value::Text(text.clone().into())
        }
        ast::Value::Number(digits, _) => {
            Value::Number(Number::parse(digits).ok_or_else(|| Error::invalid(format!("{digits} is not a number")))?)
        }
        ast::Value::Placeholder(_) => return Err(Error::invalid("a query takes no parameters; write the value in it")),
        other => return Err(Error::invalid(format!("{other} is not a number, a 'text', TRUE, FALSE or NULL"))),
    })
}

pub fn unit(name: &str) -> Result<Interval> {
    Interval::unit(name).ok_or_else(|| {
        Error::invalid(format!("{name} is not a unit of time")).with_help(format!("use {}", Interval::UNITS))
    })
}

/// `INTERVAL '5' MINUTE`, `INTERVAL 5 MINUTES` or `INTERVAL '1 hour 30 minutes'`.
pub fn interval(amount: &str, interval: &ast::Interval) -> Result<Interval> {
    let wrong = || Error::invalid("this interval cannot be read").with_help("write it as INTERVAL '90' SECOND");
    let text = interval.leading_field.as_ref().map_or_else(|| amount.to_owned(), |unit| format!("{amount} {unit}"));
    let words: Vec<&str> = text.split_whitespace().collect();
    if interval.last_field.is_some() || words.is_empty() || !words.len().is_multiple_of(2) {
        return Err(wrong());
    }
    words.chunks_exact(2).try_fold(Interval::of_micros(0), |sum, pair| {
        Ok(sum.plus(unit(pair[1])?.times(Number::parse(pair[0]).ok_or_else(wrong)?.as_f64())?)?)
    })
}

pub fn data_type(data_type: &DataType) -> Result<Type> {
    let name = data_type.to_string().to_uppercase();
    Ok(match data_type {
        DataType::Decimal(digits) | DataType::Numeric(digits) | DataType::Dec(digits) => match *digits {
            ExactNumberInfo::None => Type::Number,
            ExactNumberInfo::Precision(precision) => decimal(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => decimal(precision, scale)?,
        },
        DataType::Varchar(Some(CharacterLength::IntegerLength { length, .. }))
        | DataType::Char(Some(CharacterLength::IntegerLength { length, .. })) => {
            Type::Text { max_chars: usize::try_from(*length).ok() }
        }
        _ => match name.split([' ', '(']).next().unwrap_or_default() {
            "INT" | "INTEGER" | "BIGINT" | "SMALLINT" | "TINYINT" | "INT2" | "INT4" | "INT8" => decimal(38, 0)?,
            "DOUBLE" | "FLOAT" | "REAL" | "FLOAT4" | "FLOAT8" => Type::Double,
            "VARCHAR" | "CHAR" | "CHARACTER" | "TEXT" | "STRING" => Type::Text { max_chars: None },
            "BOOLEAN" | "BOOL" => Type::Bool,
            "DATE" => Type::Date,
            "TIMESTAMP" | "TIMESTAMPTZ" | "DATETIME" => Type::Timestamp,
            _ => {
                return Err(Error::invalid(format!("there is no type {name}"))
                    .with_help("use INTEGER, DECIMAL, DOUBLE, VARCHAR, BOOLEAN, DATE or TIMESTAMP"));
            }
        },
    })
}

fn decimal(precision: u64, scale: i64) -> Result<Type> {
    match (1..=38).contains(&precision) && (0..=precision.cast_signed()).contains(&scale) {
        true => Ok(Type::Decimal { precision: precision as u32, scale: scale as u32 }),
        false => Err(Error::invalid("a DECIMAL has from 1 to 38 digits, and no more than that after the point")),
    }
}
