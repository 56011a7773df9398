//! A file's columns: their names and types, and how Arrow is to decode them.
//!
//! Arrow is shown the schema without the annotations of its values, and so hands each over as it is stored. Otherwise
//! one text that is not UTF-8 would fail a whole batch, and an interval or an old INT96 time would lose a part.

use std::sync::Arc;

use arrow_schema::{DataType as ArrowType, FieldRef, Fields};
use parquet::arrow::{FieldLevels, ProjectionMask, parquet_to_arrow_field_levels, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, Repetition, Type as Physical};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use tidepoll_base::error::Result;
use tidepoll_record::{ColumnType, DataType, MAX_DEPTH, Schema};
use tidepoll_value::TextType;

use super::meaning::{Meaning, unreadable};
use crate::header::unique_names;
use crate::limits::{MAX_COLUMNS, too_deep, too_many_columns};
use crate::parquet::source_type::SourceType;

const INT96_BYTES: i32 = 12;

pub struct Table {
    pub schema: Arc<Schema>,
    pub levels: FieldLevels,
    /// Of each column of values, at any depth.
    pub meanings: Vec<Meaning>,
}

impl Table {
    pub fn new(file: &FileMetaData) -> Result<Self> {
        let columns = file.schema_descr();
        if columns.num_columns() > MAX_COLUMNS {
            return Err(too_many_columns().with_help("have fewer columns sent"));
        }
        let roots = columns.root_schema().get_fields().iter().map(|root| bare(root, 1)).collect::<Result<_>>()?;
        let root = Type::group_type_builder("schema").with_fields(roots).build().map_err(unreadable)?;
        let bare = SchemaDescriptor::new(Arc::new(root));
        let fields = parquet_to_arrow_schema(&bare, None).map_err(unreadable)?.fields;
        let hint: Fields = fields.iter().map(with_views).collect();
        let levels = parquet_to_arrow_field_levels(&bare, ProjectionMask::all(), Some(&hint)).map_err(unreadable)?;

        let meanings = Meaning::of_each(file);
        let mut leaves = meanings.iter().zip(columns.columns()).map(|(meaning, column)| meaning.data_type(column));
        let types = fields.iter().map(|field| Some(source_type(field.data_type(), &mut leaves)?.into_column_type()));
        let mut types: Vec<_> = types.collect();
        if types.contains(&None) || leaves.next().is_some() {
            return Err(unreadable("its schema does not match its columns"));
        }
        for (leaf, _) in
            meanings.iter().enumerate().filter(|(_, it)| matches!(it, Meaning::Duration { .. } | Meaning::Interval))
        {
            if let Some(Some(ColumnType { data: DataType::Text { .. }, native: Some(native), .. })) =
                types.get_mut(columns.get_column_root_idx(leaf))
            {
                native.text_type = Some(TextType::Interval);
            }
        }
        let names = unique_names(fields.iter().map(|field| field.name().clone()).collect());
        Ok(Self { schema: Schema::typed(names, types, None), levels, meanings })
    }
}

fn repetition(field: &Type) -> Repetition {
    let info = field.get_basic_info();
    if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED }
}

/// `field` with no annotations but those of well-formed lists and maps. Any other group is a struct.
fn bare(field: &Type, depth: usize) -> Result<TypePtr> {
    let built = match *field {
        Type::PrimitiveType { physical_type, type_length, .. } => {
            let (physical, length) = match physical_type {
                Physical::INT96 => (Physical::FIXED_LEN_BYTE_ARRAY, INT96_BYTES),
                other => (other, type_length),
            };
            let value = Type::primitive_type_builder(field.name(), physical);
            value.with_length(length).with_repetition(repetition(field)).build()
        }
        // A list is two groups deep.
        Type::GroupType { .. } if depth >= MAX_DEPTH - 1 => return Err(too_deep()),
        Type::GroupType { ref fields, .. } => {
            let is_repeated = |field: &Type| repetition(field) == Repetition::REPEATED;
            let is_pair = |entry: &Type| {
                entry.is_group()
                    && matches!(entry.get_fields(), [key, value] if !is_repeated(key) && !is_repeated(value))
            };
            let annotation = match (field.get_basic_info().converted_type(), &fields[..]) {
                (_, []) => return Err(unreadable(format_args!("the group {:?} has no fields", field.name()))),
                (_, [inner]) if is_repeated(field) || !is_repeated(inner) => ConvertedType::NONE,
                (ConvertedType::LIST, [_]) => ConvertedType::LIST,
                (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [entry]) if is_pair(entry) => ConvertedType::MAP,
                _ => ConvertedType::NONE,
            };
            // Each level that JSON gets counts as two.
            let step = if annotation == ConvertedType::NONE && !is_repeated(field) { 2 } else { 1 };
            let fields = fields.iter().map(|inner| bare(inner, depth + step)).collect::<Result<_>>()?;
            let group = Type::group_type_builder(field.name()).with_repetition(repetition(field));
            group.with_converted_type(annotation).with_fields(fields).build()
        }
    };
    built.map(Arc::new).map_err(unreadable)
}

/// Asks for bytes as views of their pages, so that a dictionary's long value is not copied for each row.
fn with_views(field: &FieldRef) -> FieldRef {
    let wanted = match field.data_type() {
        ArrowType::Binary => ArrowType::BinaryView,
        ArrowType::List(item) => ArrowType::List(with_views(item)),
        ArrowType::Map(entry, is_sorted) => ArrowType::Map(with_views(entry), *is_sorted),
        ArrowType::Struct(members) => ArrowType::Struct(members.iter().map(with_views).collect()),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(wanted))
}

/// Takes the types of its values from `leaves`.
fn source_type(of: &ArrowType, leaves: &mut dyn Iterator<Item = DataType>) -> Option<SourceType> {
    let mut inner = |field: &FieldRef| source_type(field.data_type(), leaves);
    Some(match of {
        ArrowType::List(item) => SourceType::List(inner(item)?.into()),
        ArrowType::Map(entry, _) => {
            let ArrowType::Struct(pair) = entry.data_type() else { return None };
            SourceType::Map(inner(pair.first()?)?.into(), inner(pair.get(1)?)?.into())
        }
        ArrowType::Struct(members) => SourceType::Struct(
            members.iter().map(|member| Some((member.name().clone(), inner(member)?))).collect::<Option<_>>()?,
        ),
        _ => SourceType::Value(leaves.next()?),
    })
}
