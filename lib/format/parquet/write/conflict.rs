//! What a user is told when a field's values and the type of its column part ways.

use tidepoll_base::error::Error;
use tidepoll_record::{Cell, DataType};

use super::stored::{MAX_PRECISION, ParquetType};
use crate::parquet::source_type::SourceType;

const MIXED_FOLDER: &str = "A reader that goes by the first file, as DuckDB does, silently rounds or converts the \
    values of the others: read the folder with union_by_name = true, or move the earlier files away";

/// Where `union_by_name` would choose the earlier type.
pub const WRITE_ANEW: &str = "DuckDB converts the values of later files to the earlier type, even with union_by_name = true: \
    move the earlier files away, or write all anew by giving the sink another folder and resetting the job";

/// How to read a folder whose earlier files hold a field as `old`, and whose later ones do as text or as another type.
pub fn reading_advice(old: &ParquetType, is_now_text: bool) -> &'static str {
    let prevails = matches!(old, ParquetType::Text | ParquetType::Json | ParquetType::Float | ParquetType::Double);
    if prevails && !is_now_text { WRITE_ANEW } else { MIXED_FOLDER }
}

/// `cell` does not fit the type that the column `name` has had so far.
pub fn conflict(name: &str, stored: &ParquetType, cell: &Cell<'_>) -> Error {
    let is_whole = |cell| ParquetType::BIGINT.holds(cell, true);
    let as_decimal =
        || ParquetType::choose(Some(&SourceType::Value(DataType::Decimal(None))), std::slice::from_ref(cell));
    let (what, cast) = match (cell, stored) {
        (Cell::Number(_), ParquetType::Integer { .. }) if is_whole(cell) => ("a number beyond its range", "int"),
        (Cell::Number(_), ParquetType::Decimal { precision: MAX_PRECISION, .. }) => {
            ("a number with more digits", "text")
        }
        (Cell::Number(_), _) if as_decimal() == ParquetType::Text => ("a number with more digits", "text"),
        (Cell::Number(_), ParquetType::Integer { .. }) => ("a fraction or a very large number", "decimal"),
        (Cell::Number(_), ParquetType::Float | ParquetType::Double | ParquetType::Decimal { .. }) => {
            ("a number with more digits", "decimal")
        }
        (Cell::Text(_), ParquetType::Integer { .. }) if is_whole(cell) => ("a number as text", "int"),
        (
            Cell::Text(_),
            ParquetType::Integer { .. } | ParquetType::Float | ParquetType::Double | ParquetType::Decimal { .. },
        ) if cell.as_text().is_some_and(|text| tidepoll_value::Decimal::of_short(text.as_bytes()).is_some()) => {
            ("a number as text", "decimal")
        }
        _ => ("a value of another type", "text"),
    };
    let rounding = match (cell, stored) {
        (Cell::Number(_), ParquetType::Decimal { scale, .. }) if cast == "text" => {
            format!(" To keep the column's type instead, round the field in a `sql` transform, with ROUND(…, {scale}).")
        }
        _ => String::new(),
    };
    let advice = reading_advice(stored, cast == "text");
    Error::needs_person(format!("the field {name:?} has {what}, but this sink's Parquet files hold it as {stored}"))
        .with_help(format!(
            "nothing is lost. Add a `fields` transform with cast = {{ {name:?} = \"{cast}\" }} after all others, \
             as a [[sink.transform]] if the sink has any, and the job goes on.{rounding} Files that are already published \
             keep their type. {advice}"
        ))
}

/// The first values of the column `name` would have made it `wanted`.
pub fn after_only_nulls(name: &str, wanted: &ParquetType) -> Error {
    let cast = match wanted {
        ParquetType::Bool => "bool",
        ParquetType::Integer { .. } => "int",
        _ => "decimal",
    };
    Error::needs_person(format!(
        "the field {name:?} has values of type {wanted}, but this sink's Parquet files hold it as text, since it had only nulls"
    ))
    .with_help(format!(
        "nothing is lost. Add a `fields` transform after all others, as a [[sink.transform]] if the sink has any, and the \
         job goes on. With cast = {{ {name:?} = \"text\" }} all files agree. With cast = {{ {name:?} = \"{cast}\" }} later \
         files have that type, but {WRITE_ANEW}"
    ))
}

pub fn twins(one: &str, other: &str) -> Error {
    Error::needs_person(format!(
        "a Parquet file would get both the columns {one:?} and {other:?}, which readers that ignore case mix up or refuse"
    ))
    .with_help("nothing is lost. Rename one with a `fields` transform, or if they are one field, give it one name with a `map`")
}

pub fn warn_of_new_type(name: &str, old: &ParquetType, new: &ParquetType) {
    let advice = reading_advice(old, *new == ParquetType::Text);
    tracing::warn!(
        "from now on the Parquet files hold {name:?} as {new}, while earlier ones hold it as {old}. {advice}"
    );
}
