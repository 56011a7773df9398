//! A result's columns, and how their values are spelled. A record's field may change its type from row to row, so it is text.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use pgwire::messages::data::{DataRow, FieldDescription, RowDescription};
use tidepoll_base::error::{Error, Result};
use tidepoll_record::Cell;

use super::parameters::{BOOL, INT4, INT8, TEXT, is_binary};
use super::wire::without_nul;

#[derive(Clone)]
pub struct ResultColumn {
    pub name: String,
    /// PostgreSQL's number for its type.
    oid: u32,
}

impl ResultColumn {
    pub fn text(name: String) -> Self {
        Self { name, oid: TEXT }
    }

    /// For a query without records: a health check compares `SELECT 1` with a number, and takes any text for true.
    pub fn take_type_of(&mut self, value: &Cell<'_>) {
        self.oid = match value {
            Cell::Bool(_) => BOOL,
            Cell::Number(digits) if digits.parse::<i32>().is_ok() => INT4,
            Cell::Number(digits) if digits.parse::<i64>().is_ok() => INT8,
            _ => TEXT,
        };
    }

    /// `None` if the value is not of the column's type.
    fn spell<'a>(&self, value: &'a str, is_binary: bool) -> Option<Cow<'a, [u8]>> {
        Some(match (self.oid, is_binary) {
            (BOOL, true) => vec![u8::from(value.parse::<bool>().ok()?)].into(),
            (BOOL, false) => value.as_bytes().get(..1)?.into(),
            (INT4, true) => value.parse::<i32>().ok()?.to_be_bytes().to_vec().into(),
            (INT8, true) => value.parse::<i64>().ok()?.to_be_bytes().to_vec().into(),
            _ => value.as_bytes().into(),
        })
    }
}

/// `formats` are those that the client has asked for.
pub fn description(columns: &[ResultColumn], formats: &[i16]) -> RowDescription {
    let field = |(at, column): (usize, &ResultColumn)| {
        FieldDescription::new(without_nul(&column.name), 0, 0, column.oid, -1, -1, i16::from(is_binary(formats, at)))
    };
    RowDescription::new(columns.iter().enumerate().map(field).collect())
}

pub fn row_of(values: &[Option<&str>], columns: &[ResultColumn], formats: &[i16]) -> Result<DataRow> {
    let mut data = BytesMut::new();
    for (at, (value, column)) in values.iter().zip(columns).enumerate() {
        let Some(value) = *value else {
            data.put_i32(-1);
            continue;
        };
        let bytes = column.spell(value, is_binary(formats, at)).ok_or_else(|| {
            Error::invalid(format!("the column \"{}\" has changed its type", column.name))
                .with_help("prepare the statement again")
        })?;
        data.put_i32(i32::try_from(bytes.len()).unwrap_or(i32::MAX));
        data.put_slice(&bytes);
    }
    Ok(DataRow::new(data, i16::try_from(values.len()).unwrap_or(i16::MAX)))
}
