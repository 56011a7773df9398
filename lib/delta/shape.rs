//! A table's columns, and how the log spells them.

use serde_json::{Value, json};
use tidepoll_format::parquet::ParquetType;

/// Delta ignores the case of names.
pub fn is_same_name(one: &str, other: &str) -> bool {
    one == other || one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

#[derive(Clone, PartialEq)]
pub struct Column {
    pub name: String,
    pub kind: ParquetType,
    /// As the log has it, with its comment and whatever else others have added.
    pub field: Value,
}

impl Column {
    pub fn new(name: &str, kind: ParquetType) -> Self {
        Self { name: name.to_owned(), field: field(name, &kind), kind }
    }

    pub fn is_required(&self) -> bool {
        self.field["nullable"] == false
    }

    pub fn set_kind(&mut self, kind: ParquetType) {
        (self.field["type"], self.kind) = (spelling(&kind), kind);
    }

    /// For messages.
    pub fn type_name(&self) -> &str {
        self.field["type"].as_str().or(self.field["type"]["type"].as_str()).unwrap_or_default()
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Shape {
    pub columns: Vec<Column>,
    pub partition_by: Vec<String>,
}

impl Shape {
    /// The error says what cannot be written.
    pub fn parse(schema: &str, partition_by: &[String]) -> Result<Self, String> {
        let schema: Value = serde_json::from_str(schema).map_err(|_| "a schema that is no JSON")?;
        let column = |field: &Value| {
            let name = field["name"].as_str().ok_or("a column without a name")?;
            let kind =
                kind_of(&field["type"]).ok_or_else(|| format!("the type {} in column {name:?}", field["type"]))?;
            Ok(Column { name: name.to_owned(), kind, field: field.clone() })
        };
        let fields = schema["fields"].as_array().ok_or("a schema without columns")?;
        Ok(Self {
            columns: fields.iter().map(column).collect::<Result<_, String>>()?,
            partition_by: partition_by.to_vec(),
        })
    }

    pub fn schema(&self) -> String {
        json!({"type": "struct", "fields": Vec::from_iter(self.columns.iter().map(|column| &column.field))}).to_string()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let exact = self.columns.iter().position(|column| column.name == name);
        exact.or_else(|| self.columns.iter().position(|column| is_same_name(&column.name, name)))
    }

    pub fn is_partitioned_by(&self, name: &str) -> bool {
        self.partition_by.iter().any(|own| is_same_name(own, name))
    }

    pub fn has_local_times(&self) -> bool {
        self.columns.iter().any(|column| has_local_times(&column.kind))
    }
}

fn has_local_times(kind: &ParquetType) -> bool {
    match kind {
        ParquetType::List(item) => has_local_times(item),
        ParquetType::Map(key, item) => has_local_times(key) || has_local_times(item),
        ParquetType::Struct(members) => members.iter().any(|(_, member)| has_local_times(member)),
        _ => *kind == ParquetType::Timestamp { is_utc: false },
    }
}

/// The nearest type that Delta has. It has neither unsigned integers nor JSON.
pub fn storable(kind: ParquetType) -> ParquetType {
    let inner = |kind: Box<ParquetType>| Box::new(storable(*kind));
    match kind {
        ParquetType::Integer { bits: 64, is_signed: false } => ParquetType::Decimal { precision: 20, scale: 0 },
        ParquetType::Integer { bits, is_signed: false } => ParquetType::Integer { bits: bits * 2, is_signed: true },
        ParquetType::Json => ParquetType::Text,
        ParquetType::List(item) => ParquetType::List(inner(item)),
        ParquetType::Map(key, item) => ParquetType::Map(inner(key), inner(item)),
        ParquetType::Struct(members) => {
            ParquetType::Struct(members.into_iter().map(|(name, member)| (name, storable(member))).collect())
        }
        other => other,
    }
}

const PLAIN_TYPES: [(&str, ParquetType); 12] = [
    ("boolean", ParquetType::Bool),
    ("byte", ParquetType::Integer { bits: 8, is_signed: true }),
    ("short", ParquetType::Integer { bits: 16, is_signed: true }),
    ("integer", ParquetType::Integer { bits: 32, is_signed: true }),
    ("long", ParquetType::BIGINT),
    ("float", ParquetType::Float),
    ("double", ParquetType::Double),
    ("date", ParquetType::Date),
    ("timestamp", ParquetType::Timestamp { is_utc: true }),
    ("timestamp_ntz", ParquetType::Timestamp { is_utc: false }),
    ("binary", ParquetType::Bytes),
    ("string", ParquetType::Text),
];

fn field(name: &str, kind: &ParquetType) -> Value {
    json!({"name": name, "type": spelling(kind), "nullable": true, "metadata": {}})
}

fn spelling(kind: &ParquetType) -> Value {
    match kind {
        ParquetType::Decimal { precision, scale } => format!("decimal({precision},{scale})").into(),
        ParquetType::List(item) => json!({"type": "array", "elementType": spelling(item), "containsNull": true}),
        ParquetType::Map(key, item) => {
            json!({"type": "map", "keyType": spelling(key), "valueType": spelling(item), "valueContainsNull": true})
        }
        ParquetType::Struct(members) => {
            json!({"type": "struct", "fields": Vec::from_iter(members.iter().map(|(name, own)| field(name, own)))})
        }
        _ => PLAIN_TYPES.into_iter().find(|(_, own)| own == kind).map_or("string", |(name, _)| name).into(),
    }
}

/// `None` also for a part that may not be null, since nothing checks that.
fn kind_of(spelled: &Value) -> Option<ParquetType> {
    if let Some(name) = spelled.as_str() {
        let Some(digits) = name.strip_prefix("decimal(") else {
            return PLAIN_TYPES.into_iter().find(|(own, _)| *own == name).map(|(_, kind)| kind);
        };
        let (precision, scale) = digits.strip_suffix(')')?.split_once(',')?;
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        return ((1..=38).contains(&precision) && scale <= precision)
            .then_some(ParquetType::Decimal { precision, scale });
    }
    let part = |name: &str| kind_of(&spelled[name]).map(Box::new);
    match spelled["type"].as_str()? {
        "array" if spelled["containsNull"] != false => Some(ParquetType::List(part("elementType")?)),
        "map" if spelled["valueContainsNull"] != false => Some(ParquetType::Map(part("keyType")?, part("valueType")?)),
        "struct" => {
            let member = |field: &Value| {
                let kind = kind_of(&field["type"]).filter(|_| field["nullable"] != false)?;
                Some((field["name"].as_str()?.to_owned(), kind))
            };
            spelled["fields"].as_array()?.iter().map(member).collect::<Option<_>>().map(ParquetType::Struct)
        }
        _ => None,
    }
}
